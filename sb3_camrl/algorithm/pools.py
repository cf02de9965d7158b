"""Who learns as one from the start, and who does now."""

import math
from collections.abc import Hashable

import numpy as np
from gymnasium.spaces import flatdim

from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.curriculum.pooling import Pooling
from sb3_camrl.learners.learner import have_same_settings
from sb3_camrl.learners.sac_layers import n_own_actions
from sb3_camrl.multitask.family import TaskFamily
from sb3_camrl.suites import SUITES_OF_VARIANTS
from sb3_camrl.training.selection import why_not_stacked

_LARGEST_POOL = 64  # each update touches every member's correction, so in a larger pool a step would cost more


def start_pools(parts: Parts, look_for_variants: bool = True) -> None:
    """Put the tasks into the teams that the user has listed, or else into those of the variants among them."""
    assert parts.curriculum is not None
    roster = parts.curriculum.roster
    teams = roster.settings.given_pools(parts.names)
    for team in (each for each in teams or () if len(each) > 1):
        if obstacle := _obstacle(parts, team):
            raise ValueError(f"pooling: the tasks {roster.named(team)} cannot learn as one, because of {obstacle}.")
    if teams is None:
        teams = _variants(parts) if roster.settings.pooling and look_for_variants else []
    roster.pooling = Pooling.starting_with(teams, len(parts.names))


def _variants(parts: Parts) -> list[list[int]]:
    """Tasks of one simulator, with the same spaces and settings."""
    tasks = parts.tasks.known_tasks
    if tasks is None or not parts.settings.own["shared_init"]:
        return []
    priors = parts.adviser.priors if parts.adviser and parts.settings.own["priors"] is not None else None
    if priors is not None and priors.ndim == 2:  # the user has said who gives to whom, which a pool would ignore
        return []
    spaces = parts.tasks.spaces
    report = parts.group.report()
    teams: dict[Hashable, list[int]] = {}
    for task, name in enumerate(parts.names):
        may_pool = name not in tasks.suite_tasks or tasks.suite in SUITES_OF_VARIANTS
        if may_pool and not isinstance(tasks.sources[name], TaskFamily):
            shapes = spaces.own_observations[name].shape, flatdim(spaces.own_actions[name])
            kind = tasks.simulators[name], shapes, report.kin[task]
            teams.setdefault(kind, []).append(task)
    able = [team for team in teams.values() if not _obstacle(parts, team)]
    return [part.tolist() for team in able for part in np.array_split(team, math.ceil(len(team) / _LARGEST_POOL))]


def join_variants(parts: Parts, newcomer: int, variant: int) -> bool:
    """Put a new task into a variant's team, if CAMRL chooses the pools and they can learn as one."""
    if parts.curriculum is None or parts.curriculum.roster.settings.pooling is not True:
        return False
    pooling = parts.curriculum.roster.pooling
    team = pooling.among(variant, pooling.variants_in_teams())
    if variant not in team or len(team) >= _LARGEST_POOL or _obstacle(parts, [*team, newcomer]):
        return False
    pooling.join(newcomer, variant)
    pooling.variants.append(newcomer)
    return True


def _obstacle(parts: Parts, team: list[int]) -> str | None:
    learners = parts.group.learners
    own = parts.settings.own
    if own["engine"] == "sb3" or own["schedule"] == "sequential":
        return "engine='sb3'" if own["engine"] == "sb3" else "schedule='sequential'"
    if obstacle := why_not_stacked(learners[team[0]]):
        return f"{obstacle}, which the stacked engine does not implement"
    if not have_same_settings(learners[task] for task in team):
        return "their task_kwargs, which differ"
    if len({n_own_actions(learners[task].model) for task in team}) > 1:
        return "action_entropy, with different numbers of actions"
    return None


def present_pools(parts: Parts) -> list[list[int]]:
    if parts.group.learners[0].shared:
        return [list(range(len(parts.names)))]
    if parts.curriculum:
        return parts.curriculum.pools(parts.group.report())
    directive = parts.direction.directive
    pools = parts.given.without_them(directive.pools if directive else [])
    return [list(map(parts.names.index, pool)) for pool in pools if len(pool) > 1]
