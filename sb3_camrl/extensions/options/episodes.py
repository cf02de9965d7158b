"""Recording the episodes that options are fitted to."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th

from sb3_camrl.extensions.options.codec import Codec


class Episode(NamedTuple):
    task: int
    features: th.Tensor
    """(steps, features)"""
    actions: th.Tensor
    """(steps, entries), as ``Codec.action_vector`` gives them"""


def record_episode(model: Any, env: gym.Env, codec: Codec, max_steps: int, seed: int | None) -> Episode:
    features, actions = map(np.stack, zip(*_play(model, env, codec, max_steps, seed), strict=True))
    if not np.isfinite(features).all():
        raise ValueError(f"Task {codec.task!r} gave a non-finite observation, so no options were fitted.")
    return Episode(model.task_names.index(codec.task), th.as_tensor(features), th.as_tensor(actions))


def _play(
    model: Any, env: gym.Env, codec: Codec, max_steps: int, seed: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As ``evaluate`` plays: continuous actions are the policy's mean, and discrete ones are drawn."""
    greedy, state = isinstance(env.action_space, gym.spaces.Box), None
    observation, _ = env.reset(seed=seed)
    for step in range(max_steps):
        action, state = model.predict(observation, state, np.array([step == 0]), deterministic=greedy, task=codec.task)
        action = action[()]  # envs that look actions up in a dict need a scalar
        yield codec.features(observation), codec.action_vector(action)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            return
