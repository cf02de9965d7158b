"""``DiscreteSAC``'s replay: n-step returns on any observation, priorities, and frame stacks stored once."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl.learners.discrete_sac.frames import FramePool
from sb3_camrl.learners.replay import Ring
from sb3_camrl.multitask.env_batch import TRUNCATED_KEY
from sb3_camrl.multitask.spaces import OBS_KEY, by_key
from sb3_camrl.type_aliases import Info, State


class DiscreteSamples(NamedTuple):
    observations: PyTorchObs
    actions: th.Tensor
    next_observations: PyTorchObs
    rewards: th.Tensor
    discounts: th.Tensor  # of the next state's value: 0 where the episode has really ended
    odds: th.Tensor  # proportional to the chance with which each was drawn
    rows: np.ndarray


class DiscreteReplayBuffer(ReplayBuffer):
    observations: Any
    next_observations: Any

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        prioritized: bool = False,
        stacked_frames: bool = False,
    ) -> None:
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = True
        shape = (self.buffer_size, n_envs)
        self.frames = FramePool(observation_space, self.buffer_size, n_envs) if stacked_frames else None
        parts = by_key(observation_space)
        layouts = {key: (get_obs_shape(part), part.dtype) for key, part in parts.items()}
        if self.frames is not None:
            layouts = {OBS_KEY: (observation_space.shape[:1], np.int64)}
        self.observations, self.next_observations = (
            {key: np.zeros((*shape, *own), dtype) for key, (own, dtype) in layouts.items()} for _ in range(2)
        )
        self.actions = np.zeros(shape, np.int64)
        self.rewards, self.dones, self.timeouts = (np.zeros(shape, np.float32) for _ in range(3))
        self.priorities = np.zeros(shape, np.float32)
        self.prioritized = prioritized
        self.highest_priority = 1.0
        self.n_usable = 0  # the newest steps whose frames are all still there

    def add(
        self, obs: Any, next_obs: Any, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: list[Info]
    ) -> None:
        if self.frames is not None:
            latest = self.next_observations[OBS_KEY][self.pos - 1] if self.n_usable else None
            obs, next_obs = self.frames.store(obs, next_obs, latest)
        for arrays, observation in ((self.observations, obs), (self.next_observations, next_obs)):
            for key, part in by_key(observation).items():
                arrays[key][self.pos] = np.reshape(part, arrays[key].shape[1:])
        self.actions[self.pos] = np.ravel(action)
        self.rewards[self.pos] = reward
        self.dones[self.pos] = done
        self.timeouts[self.pos] = [info.get(TRUNCATED_KEY, False) for info in infos]
        self.priorities[self.pos] = self.highest_priority
        self.full |= self.pos + 1 == self.buffer_size
        self.pos = (self.pos + 1) % self.buffer_size
        self.n_usable = min(self.n_usable + 1, self.buffer_size)
        while self.frames is not None and not self.frames.holds(self.observations[OBS_KEY][self.pos - self.n_usable]):
            self.priorities[self.pos - self.n_usable] = 0
            self.n_usable -= 1

    def reset(self) -> None:
        super().reset()
        self.n_usable = 0
        self.priorities[:] = 0

    def sample(self, batch_size: int, env: VecNormalize | None = None, n_steps: int = 1, gamma: float = 1.0) -> Any:
        if self.prioritized:
            ends = self.priorities[: self.size()].cumsum(dtype=np.float64)
            rows = np.searchsorted(ends, np.random.random_sample(batch_size) * ends[-1], side="right")
        else:
            newest_first = np.random.randint(self.n_usable * self.n_envs, size=batch_size)
            rows = (self.pos * self.n_envs - 1 - newest_first) % self.rewards.size
        return self.gather(rows, env, n_steps, gamma)

    def gather(self, rows: np.ndarray, env: VecNormalize | None, n_steps: int, gamma: float) -> DiscreteSamples:
        """:param rows: Step times ``n_envs``, plus env"""
        steps, envs = np.divmod(rows, self.n_envs)
        ring = Ring(self.buffer_size, self.n_envs, *map(th.from_numpy, (self.rewards, self.dones, self.timeouts)))
        last_rows, rewards, discounts = ring.returns(
            th.from_numpy(envs),
            th.from_numpy(steps),
            (self.pos - 1) % self.buffer_size,
            n_steps,
            gamma,
            lambda raw: th.from_numpy(self._normalize_reward(raw.numpy(), env)),
        )
        return DiscreteSamples(
            self._observed(self.observations, rows, env),
            self.to_torch(self.actions.take(rows)),
            self._observed(self.next_observations, last_rows.numpy(), env),
            rewards.to(self.device),
            discounts.to(self.device),
            self.to_torch(self.priorities.take(rows)),
            rows,
        )

    def _observed(self, arrays: dict[str, np.ndarray], rows: np.ndarray, env: VecNormalize | None) -> PyTorchObs:
        parts = {key: array[np.divmod(rows, self.n_envs)] for key, array in arrays.items()}
        if isinstance(self.observation_space, spaces.Dict):
            normalized: Any = self._normalize_obs(parts, env)
            return {key: self.to_torch(part, copy=False) for key, part in normalized.items()}
        observations = parts[OBS_KEY] if self.frames is None else self.frames.stacks(parts[OBS_KEY])
        return self.to_torch(np.asarray(self._normalize_obs(observations, env)), copy=False)

    def set_priorities(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        self.priorities.put(rows, priorities)
        self.highest_priority = max(self.highest_priority, float(priorities.max()))

    def extra_state(self) -> State:
        """What a replay file needs besides the rows."""
        frames = None if self.frames is None else self.frames.state()
        return {
            "buffer_size": self.buffer_size,
            "n_usable": self.n_usable,
            "highest_priority": self.highest_priority,
            "frames": frames,
        }

    def restore_extra(self, state: State) -> None:
        self.n_usable = state["n_usable"]
        self.highest_priority = state["highest_priority"]
        if self.frames is not None:
            self.frames.restore(state.pop("frames"))
