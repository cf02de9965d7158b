"""Putting the envs back where a checkpoint left them."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.given_env import added_wrappers
from sb3_camrl.type_aliases import State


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
