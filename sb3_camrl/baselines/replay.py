"""One replay buffer for all tasks, which each fills at its own pace."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer

from sb3_camrl.learners.learner import Experience, Learner
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.learners.replay_state import FIELDS
from sb3_camrl.multitask.env_batch import TRUNCATED_KEY
from sb3_camrl.multitask.spaces import OBS_KEY, TASK_KEY
from sb3_camrl.training.stacked.mirror import Fields, Uploaded
from sb3_camrl.training.stacked.replay import Replay
from sb3_camrl.type_aliases import Info
from sb3_camrl.updates.networks import Inputs, RowTasks


class SharedReplayBuffer(DictReplayBuffer):
    """Each env has a position of its own, so that a paused one leaves no gap. ``pos`` is that of the fullest.

    The task is kept as a number, since two one-hots of many tasks would outweigh the observations.
    """

    def __init__(
        self, buffer_size: int, observation_space: spaces.Dict, *args: Any, n_envs: int, n_tasks: int, **kwargs: Any
    ) -> None:
        self.positions = np.zeros(n_envs, int)
        self._has_wrapped = np.zeros(n_envs, bool)
        states = spaces.Dict({key: part for key, part in observation_space.items() if key != TASK_KEY})
        super().__init__(buffer_size, states, *args, n_envs=n_envs, **kwargs)  # type: ignore[misc]
        self.one_hots = np.eye(spaces.flatdim(observation_space[TASK_KEY]), dtype=np.float32)[-n_tasks:]
        self.tasks = np.zeros((self.buffer_size, self.n_envs), np.int16)
        self.tasks[0] = -1  # the row that is sampled from an env that has stored nothing

    @property
    def sizes(self) -> np.ndarray:
        """By env, the steps that it holds."""
        return np.where(self._has_wrapped, self.buffer_size, self.positions)

    @property
    def pos(self) -> int:
        return int(self.positions[self.sizes.argmax()])

    @pos.setter
    def pos(self, position: int) -> None:
        self.positions[:] = position

    @property
    def full(self) -> bool:
        return bool(np.count_nonzero(self._has_wrapped))

    @full.setter
    def full(self, full: bool) -> None:
        self._has_wrapped[:] = full

    def add(
        self, obs: Any, next_obs: Any, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: list[Info]
    ) -> None:
        timeouts = np.array([info.get(TRUNCATED_KEY, False) for info in infos])
        self.add_some(np.arange(self.n_envs), obs, next_obs, action, reward, done, timeouts)

    def add_some(
        self,
        envs: np.ndarray,
        observations: dict[str, np.ndarray],
        results: dict[str, np.ndarray],
        *columns: np.ndarray,
    ) -> None:
        """Store these envs' rows.

        :param columns: The actions, rewards, dones and timeouts. All arrays have a row for every env.
        """
        places = self.positions[envs], envs
        pairs = list(zip((self.actions, self.rewards, self.dones, self.timeouts), columns, strict=True))
        pairs += [(array, observations[key]) for key, array in self.observations.items()]
        pairs += [(array, results[key]) for key, array in self.next_observations.items()]
        for array, column in pairs:
            array[places] = np.reshape(column, array.shape[1:])[envs]
        self.tasks[places] = observations[TASK_KEY][envs, -len(self.one_hots) :].argmax(axis=1)
        self.positions[envs] += 1
        self._has_wrapped |= self.positions == self.buffer_size
        self.positions %= self.buffer_size

    def cut_off(self, envs: np.ndarray) -> None:
        """Mark these envs' episodes as cut off, or n-step returns would run on into the next ones."""
        latest = self.positions[envs] - 1
        running = (self.dones[latest, envs] == 0) & (self.sizes[envs] > 0)
        self.dones[latest[running], envs[running]] = self.timeouts[latest[running], envs[running]] = 1

    def extra_state(self) -> dict[str, np.ndarray]:
        return {"positions": self.positions, "has_wrapped": self._has_wrapped}

    def restore_extra(self, state: dict[str, np.ndarray]) -> None:
        self.positions[:] = state["positions"]
        self._has_wrapped[:] = state["has_wrapped"]


class SharedSacLearner(OffPolicyLearner):
    """Stores only the slots that have played."""

    def _add_to_replay(self, experience: Experience, rows: slice) -> None:
        step = experience.step
        columns = experience.actions, step.rewards, experience.ends, step.truncated
        self.model.replay_buffer.add_some(
            step.playing.nonzero()[0], experience.observations, experience.results, *columns
        )

    def _cut_off_replay(self, rows: np.ndarray) -> None:
        self.model.replay_buffer.cut_off(rows.nonzero()[0])


class SharedReplay(Replay):
    """As many rows from the slots of each task that is awake. Under a sampler those hold what it chose.

    :param awake: By task
    :param active: By task, whether it is not set aside. It is read before every update.
    """

    def __init__(self, learner: Learner, awake: np.ndarray, active: np.ndarray) -> None:
        buffer = learner.model.replay_buffer
        origins = np.arange(buffer.n_envs).reshape(-1, learner.n_tasks).T[awake]
        self._envs = origins
        self._awake_and_active = awake.copy(), active
        arrays = {field: getattr(buffer, field) for field in (*FIELDS, "tasks")}
        super().__init__(learner, arrays, origins, n_networks=1)

    def _read_from(self, fields: Fields, origins: th.Tensor, width: int) -> None:
        super()._read_from(fields, origins, width)
        self._tasks = fields["tasks"][OBS_KEY]
        self._one_hots = th.from_numpy(self._learner.model.replay_buffer.one_hots).to(self._home)
        self._awake, self._active = (Uploaded(each, self._home) for each in self._awake_and_active)

    def _follow_buffers(self) -> None:
        buffer = self._learner.model.replay_buffer
        sizes = buffer.sizes[self._envs]
        has_steps = sizes > 0  # an empty slot has none, and those are a task's last
        self._limits[0, :, 0] = sizes.min(axis=1, where=has_steps, initial=max(sizes.max(), 1))
        self._limits[0, ~has_steps.any(axis=1)] = 1
        self._limits[1, :, 0] = np.where(has_steps.any(axis=1), has_steps.sum(axis=1), sizes.shape[1])
        self._newest.array[:] = (buffer.positions[self._envs] - 1) % buffer.buffer_size
        self._factors.array[:] = self._learner.reward_scaler.factors
        self._active.renew()

    def _horizon(self) -> tuple[int, float]:
        return self._learner.model.n_steps, self._learner.model.gamma

    def _tasks_at(self, rows: th.Tensor) -> th.Tensor:
        return self._tasks.take(rows).long()

    def _inputs(self, observations: dict[str, th.Tensor], tasks: th.Tensor) -> Inputs:
        return observations | {TASK_KEY: self._by_network(self._one_hots.index_select(0, tasks.flatten().clamp(min=0)))}

    def _owners(self, tasks: th.Tensor) -> tuple[RowTasks, th.Tensor]:
        counted = tasks.masked_fill(~self._active.tensor.take(tasks), -1)
        learning = self._active.tensor & self._awake.tensor
        return RowTasks(self._by_network(counted.flatten()), len(learning)), self._by_network(learning)
