"""Putting training's episodes back, after an evaluation on the envs that train or from a checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecMonitor,
)

from sb3_camrl.multitask.batched.env import BatchedEnv
from sb3_camrl.multitask.given_env import added_wrappers
from sb3_camrl.multitask.vec_env import (
    innermost,
    is_in_subprocesses,
    local_envs,
    task_set_envs,
    tell_envs,
)
from sb3_camrl.multitask.wrapper_state import (
    layers,
    left_unchanged,
    muted,
)
from sb3_camrl.type_aliases import State


def steps_training(env: VecEnv, training: VecEnv) -> bool:
    """Whether stepping this env steps one that trains, as when one object is given as a task and for evaluation."""
    trained = innermost(training) + [slot.current_env().unwrapped for slot in task_set_envs(training)]
    return not {*map(id, innermost(env))}.isdisjoint(map(id, trained))


@contextmanager
def evaluating_on(env: VecEnv, is_training: bool) -> Iterator[None]:
    """Spans an evaluation, which leaves no trace in the seeds, statistics or monitors of an env that trains."""
    with ExitStack() as undo:
        tell_envs(env, "begin_evaluation", is_training)
        undo.callback(tell_envs, env, "end_evaluation")
        if is_training:
            undo.enter_context(left_unchanged(local_envs(env)))
            undo.callback(setattr, env.unwrapped, "_seeds", list(env.unwrapped._seeds))  # noqa: SLF001 (SB3's)
            for slot, generator in enumerate(env.get_attr("np_random") if is_in_subprocesses(env) else ()):
                undo.callback(env.env_method, "set_wrapper_attr", "np_random", generator, indices=slot)
            for monitor in (wrapper for wrapper in layers(env)[:-1] if isinstance(wrapper, VecMonitor)):
                undo.enter_context(muted(monitor))
        yield


def replay_interrupted_episodes(env: VecEnv) -> bool:
    """Put back the env objects that someone else has played during their episodes. False if one cannot be."""
    if isinstance(env, BatchedEnv):
        return not env.is_interrupted()
    return all(slot.replay_episode() for slot in task_set_envs(env) if slot.is_interrupted())


def episode_records(env: VecEnv) -> list[State | None] | None:
    """How each slot's episode has gone so far. None if the env keeps no records, or wrappers may hold more state."""
    return env.env_method("episode_record") if env.has_attr("episode_record") and not added_wrappers(env) else None


def replay_episodes(env: VecEnv, records: list | None, expected: dict[str, np.ndarray], slots: list[int]) -> bool:
    """Play these slots' episodes again from their start, and say whether all gave the same return and last observation.

    This needs no access to a simulator's state, and no pickle: only that it draws from its own ``np_random``.
    """
    if records is None or not env.has_attr("rewind") or added_wrappers(env):
        return False
    for slot in slots:
        if records[slot] is None:
            return False
        env.env_method("rewind", records[slot], indices=slot)
        ((observation, _),) = env.env_method("reset", indices=slot)
        for action in records[slot]["actions"]:
            ((observation, _, terminated, truncated, _),) = env.env_method("step", action, indices=slot)
            if terminated or truncated:
                return False
        if env.env_method("episode_record", indices=slot)[0]["return"] != records[slot]["return"]:
            return False
        if not all(_same(observation[key], batch[slot]) for key, batch in expected.items()):
            return False
    return True


def _same(observed: np.ndarray, expected: np.ndarray) -> bool:
    """An image may have been turned channels first on its way to the model."""
    return np.array_equal(observed, expected) or (
        observed.ndim == 3 and np.array_equal(observed.transpose(2, 0, 1), expected)
    )
