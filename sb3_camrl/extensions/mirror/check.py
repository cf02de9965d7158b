"""The simulator as the judge of a symmetry: a step from M_s s with M_a a must give M_s s' and the same reward."""

import copy
import warnings
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_camrl.extensions.mirror.maps import Symmetry
from sb3_camrl.extensions.mirror.placing import infer_placing, read_variables
from sb3_camrl.multitask.spaces import Observation, by_key, select, stack

Place = Callable[[gym.Env, Observation], None]

_EPISODE_STEPS = 50  # so that the play sees several starts, and whatever is drawn at each
_NOISE_MARGIN = 3  # a gap counts once it is this many times that between two equal steps
_REPEATABLE = 0.1  # the share of its std within which an entry must be repeated, to be judged at all
_ROUNDING = 1e-5  # relative, for float32 and a step's worth of arithmetic
_ADVICE = "Pass place=, a function that puts an env into the state behind an observation."


class _Play(NamedTuple):
    observations: Observation
    actions: np.ndarray
    outcomes: np.ndarray  # (steps, the next observation's entries + 2): then the reward, and whether it terminated
    variables: list[dict[str, np.ndarray]]


def check_symmetry(
    symmetry: Symmetry, env: gym.Env, place: Place | None, n_steps: int, tolerance: float, seed: int
) -> None:
    """See ``Mirror.check``."""
    play = _play(env, n_steps, seed)
    rng = np.random.default_rng(seed)
    place = place or infer_placing(play.variables, _flat(env.observation_space, play.observations))
    # The mirrored steps are held against placed ones, not played ones, so what placing loses is lost on both sides.
    plain, again = (_repeat(env, place, play.observations, play.actions, rng) for _ in range(2))
    images = symmetry.observations(play.observations), symmetry.actions(play.actions, env.action_space)
    mirrored = _repeat(env, place, *images, rng)

    names, order, signs = _outcome_map(symmetry, env.observation_space)
    spread = play.outcomes.std(axis=0)
    rounding = _ROUNDING * np.abs(play.outcomes).max(axis=0)
    judged = np.median(np.abs(plain - play.outcomes), axis=0) <= _REPEATABLE * spread + rounding
    informative = judged & (np.median(np.abs(play.outcomes - np.roll(play.outcomes, n_steps // 2, axis=0)), axis=0) > 0)
    if not informative.any() and not judged.all():
        raise RuntimeError(f"The check cannot repeat this task's steps, so it cannot judge the symmetry. {_ADVICE}")
    judged &= judged[order]
    gaps = np.abs(mirrored - signs * plain[:, order]).mean(axis=0)
    allowed = _NOISE_MARGIN * np.abs(plain - again).mean(axis=0) + tolerance * spread + rounding
    if len(wrong := np.flatnonzero(judged & ~(gaps <= np.maximum(allowed, allowed[order])))):
        # One wrong sign spoils the reward too, but the entry is what the user can correct.
        worst, *others = sorted(wrong, key=lambda column: (column >= len(names) - 2, -gaps[column]))
        rest = f" Also off: {_listing([names[column] for column in others])}." if others else ""
        raise ValueError(
            f"The symmetry is false: after a mirrored step, {names[worst]} is off by {gaps[worst]:.3g} on average."
            + rest
        )
    if not judged.all():
        warnings.warn(
            f"The symmetry was not checked in {_listing([names[column] for column in np.flatnonzero(~judged)])}, "
            f"where equal steps gave other results. Is the task random there, or is some state hidden? {_ADVICE}",
            stacklevel=3,
        )


def _play(env: gym.Env, n_steps: int, seed: int) -> _Play:
    """Play random actions, and record each step."""
    space = copy.deepcopy(env.action_space)
    space.seed(seed)
    observations = []
    actions = []
    outcomes = []
    variables = []
    observation, _ = env.reset(seed=seed)
    for step in range(1, n_steps + 1):
        observations.append(copy.deepcopy(observation))
        variables.append(read_variables(env))
        actions.append(space.sample())
        observation, outcome = _step(env, actions[-1])
        outcomes.append(outcome)
        if step % _EPISODE_STEPS == 0:
            observation, _ = env.reset()
    return _Play(stack(observations), np.stack(actions), np.stack(outcomes), variables)


def _repeat(
    env: gym.Env, place: Place, observations: Observation, actions: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The outcome of each action from its observation. The order is random, so that hidden state acts as noise."""
    outcomes = {}
    for row in rng.permutation(len(actions)):
        place(env, copy.deepcopy(select(observations, row)))
        outcomes[row] = _step(env, actions[row].copy())[1]
    return np.stack([outcomes[row] for row in range(len(actions))])


def _step(env: gym.Env, action: np.ndarray) -> tuple[Observation, np.ndarray]:
    """What the env shows afterwards, in a new episode if need be, and the step's outcome."""
    observation, reward, terminated, truncated, _ = env.step(action)
    outcome = np.append(_flat(env.observation_space, stack([observation]))[0], [float(reward), terminated])
    return env.reset()[0] if terminated or truncated else observation, outcome


def _flat(space: spaces.Space, batch: Observation) -> np.ndarray:
    """(rows, entries), in the order of ``gymnasium.spaces.flatten``."""
    parts = by_key(batch)
    return np.concatenate([parts[key].reshape(len(parts[key]), -1) for key in by_key(space)], axis=1, dtype=float)


def _outcome_map(symmetry: Symmetry, space: spaces.Space) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The name of each column of an outcome, and the permutation and the signs that mirror it."""
    names: list[str] = []
    order = []
    signs = []
    for key in by_key(space):
        own = symmetry.observation[key]
        order += list(len(names) + own.order)
        signs += list(own.signs)
        names += [
            f"observation entry {entry}" + (f" of {key!r}" if symmetry.keyed else "") for entry in range(own.size)
        ]
    return (
        [*names, "the reward", "termination"],
        np.array([*order, len(names), len(names) + 1]),
        np.array([*signs, 1, 1]),
    )


def _listing(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
