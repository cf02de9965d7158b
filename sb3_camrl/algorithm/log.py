"""What a group writes to SB3's logger."""

import time

import numpy as np
from stable_baselines3.common.logger import Logger

from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.curriculum.events import STATES
from sb3_camrl.curriculum.roster import Roster
from sb3_camrl.training.episodes import log_labels
from sb3_camrl.training.group import Group


def record_model(logger: Logger, parts: Parts, n_steps: int, since_ns: float) -> None:
    """:param n_steps: Those taken since the time ``since_ns``"""
    _record_group(logger, parts.group)
    if parts.curriculum:
        _record_states(logger, parts.curriculum.roster)
    labels = log_labels(parts.names) if parts.tutors else []
    for tutor in parts.tutors:
        logger.record(f"{tutor.kind}_weight/{labels[tutor.task]}", tutor.weight)
    if parts.driver is not None:
        logger.record("workers/epoch_bytes", parts.driver.epoch_bytes)
    _record_pace(logger, n_steps, since_ns)


def _record_group(logger: Logger, group: Group) -> None:
    group.episodes.record(logger)
    if group.engines.name:
        logger.record("train/engine", group.engines.name, exclude="tensorboard")
    available = group.available()
    for name, per_task in group.context.metrics.items():
        if (known := available & ~np.isnan(per_task)).any():
            logger.record(f"train/{name}", float(per_task[known].mean()))
    logger.record("time/epochs", group.epochs, exclude="tensorboard")
    logger.record("time/episodes", group.episodes.count, exclude="tensorboard")
    logger.record("time/total_timesteps", group.budget.spent, exclude="tensorboard")


def _record_states(logger: Logger, roster: Roster) -> None:
    for name, label in zip(roster.names, log_labels(roster.names), strict=True):
        if name in roster.states:
            logger.record(f"state/{label}", STATES[roster.states[name].kind], exclude="tensorboard")
    logger.record("curriculum/resting", sum(each.resting for each in roster.standings))


def _record_pace(logger: Logger, n_steps: int, since_ns: float) -> None:
    seconds = max((time.time_ns() - since_ns) / 1e9, 1e-9)
    logger.record("time/fps", int(n_steps / seconds))
    logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")


def describe_engines(group: Group) -> str:
    """Which engine trains, and why. Tasks are named only where they part."""
    plans = [plan for plan in group.engines.plans if plan.name]
    if len(plans) == 1:
        return f"Using the {plans[0].name} engine: {plans[0].reason}."
    return "\n".join(
        f"Using the {plan.name} engine for {[group.names[task] for task in plan.members]}: {plan.reason}."
        for plan in plans
    )
