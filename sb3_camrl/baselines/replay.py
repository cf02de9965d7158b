"""One replay buffer for all tasks."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.replay_state import FIELDS
from sb3_camrl.multitask.spaces import TASK_KEY
from sb3_camrl.training.stacked.replay import Replay
from sb3_camrl.updates.networks import Inputs, RowTasks


class SharedReplayBuffer(DictReplayBuffer):
    """Keeps the task as a number, since two one-hots of many tasks would outweigh the observations."""

    def __init__(self, buffer_size: int, observation_space: Any, *args: Any, n_tasks: int, **kwargs: Any) -> None:
        states = spaces.Dict({key: part for key, part in observation_space.items() if key != TASK_KEY})
        super().__init__(buffer_size, states, *args, **kwargs)
        self.one_hots = np.eye(spaces.flatdim(observation_space[TASK_KEY]), dtype=np.float32)[-n_tasks:]
        self.tasks = np.zeros((self.buffer_size, self.n_envs), np.int16)

    def add(self, obs: dict[str, np.ndarray], *transition: Any) -> None:  # type: ignore[override]
        """The blank rows of a task that is set aside get the task -1."""
        one_hots = obs[TASK_KEY][:, -len(self.one_hots) :]
        self.tasks[self.pos] = np.where(one_hots.any(axis=1), one_hots.argmax(axis=1), -1)
        super().add(obs, *transition)


class SharedReplay(Replay):
    """As many rows from each task's slots, which under a sampler hold what it chose.

    :param active: By task, whether it is not set aside. It is read before every update.
    """

    def __init__(self, learner: Learner, active: np.ndarray) -> None:
        buffer, n_tasks = learner.model.replay_buffer, learner.n_tasks
        origins = np.arange(buffer.n_envs).reshape(-1, n_tasks).T
        super().__init__(learner, {field: getattr(buffer, field) for field in FIELDS}, origins, n_networks=1)
        self._tasks = th.from_numpy(buffer.tasks)
        self._one_hots = th.from_numpy(buffer.one_hots)
        self._active = th.from_numpy(active)

    def _follow_buffers(self) -> None:
        self._follow_buffer(slice(None), self._learner)

    def _horizon(self) -> tuple[int, float]:
        return self._learner.model.n_steps, self._learner.model.gamma

    def _tasks_at(self, rows: th.Tensor) -> th.Tensor:
        return self._tasks.take(rows).long()

    def _inputs(self, observations: dict[str, th.Tensor], tasks: th.Tensor) -> Inputs:
        return observations | {TASK_KEY: self._by_network(self._one_hots.index_select(0, tasks.flatten().clamp(min=0)))}

    def _owners(self, tasks: th.Tensor) -> tuple[RowTasks, th.Tensor]:
        counted = tasks.masked_fill(~self._active.take(tasks), -1)
        return RowTasks(self._by_network(counted.flatten()), len(self._active)), self._by_network(self._active)
