"""One replay buffer for all tasks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer

from sb3_camrl.learners.replay import gather
from sb3_camrl.multitask.spaces import TASK_KEY


class Transitions(NamedTuple):
    observations: dict[str, th.Tensor]
    actions: th.Tensor
    next_observations: dict[str, th.Tensor]
    rewards: th.Tensor
    discounts: th.Tensor  # of the next state's value: 0 where the episode has really ended
    tasks: th.Tensor


class SharedReplayBuffer(DictReplayBuffer):
    """Keeps the task as a number, since two one-hots of many tasks would outweigh the observations."""

    def __init__(self, buffer_size: int, observation_space: Any, *args: Any, n_tasks: int, **kwargs: Any) -> None:
        states = spaces.Dict({key: part for key, part in observation_space.items() if key != TASK_KEY})
        super().__init__(buffer_size, states, *args, **kwargs)
        self._one_hots = np.eye(spaces.flatdim(observation_space[TASK_KEY]), dtype=np.float32)[-n_tasks:]
        self.tasks = np.zeros((self.buffer_size, self.n_envs), np.int16)

    def add(self, obs: dict[str, np.ndarray], *transition: Any) -> None:  # type: ignore[override]
        """The blank rows of a task that is set aside get the task -1."""
        one_hots = obs[TASK_KEY][:, -len(self._one_hots) :]
        self.tasks[self.pos] = np.where(one_hots.any(axis=1), one_hots.argmax(axis=1), -1)
        super().add(obs, *transition)

    def sample_evenly(
        self, rows_per_task: int, n_steps: int, gamma: float, normalize: Callable, scale_rewards: Callable
    ) -> Transitions:
        """As many rows from each task's slots, which under a sampler hold what it chose."""
        n_tasks = len(self._one_hots)
        shape = (n_tasks, rows_per_task)
        envs = np.arange(n_tasks)[:, None] + n_tasks * np.random.randint(self.n_envs // n_tasks, size=shape)
        steps = np.random.randint(self.size(), size=envs.size)
        return self.gather(steps, envs.ravel(), n_steps, gamma, normalize, scale_rewards)

    def gather(
        self, steps: np.ndarray, envs: np.ndarray, n_steps: int, gamma: float, normalize: Callable, scale: Callable
    ) -> Transitions:
        tasks = self.tasks[steps, envs].astype(np.int64)
        one_hots = self.to_torch(self._one_hots[tasks], copy=False)

        def observed(parts: dict[str, np.ndarray]) -> dict[str, th.Tensor]:
            return {key: self.to_torch(part, False) for key, part in normalize(parts).items()} | {TASK_KEY: one_hots}

        raw = gather(self, steps, envs, n_steps, gamma, lambda rewards: scale(rewards, tasks))
        return Transitions(
            observed(raw.observations),
            self.to_torch(raw.actions, copy=False),
            observed(raw.next_observations),
            *(self.to_torch(column, copy=False) for column in (raw.rewards, raw.discounts, tasks)),
        )
