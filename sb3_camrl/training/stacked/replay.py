"""Sampling all tasks' replay buffers with one indexing operation per field."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_camrl.learners.n_step import follow_n_steps
from sb3_camrl.learners.replay_file import FIELDS
from sb3_camrl.training.engine import Learners


class ReplayBatch(NamedTuple):
    """Each is (T, batch, features)."""

    observations: th.Tensor
    actions: th.Tensor
    next_observations: th.Tensor
    rewards: th.Tensor
    discounts: th.Tensor  # of the next state's value: 0 where the episode has really ended


def _stack_in_place(buffers: list[Any], field: str) -> np.ndarray:
    """One array for all buffers, of which each buffer's own becomes a view. It outlives the engine."""
    arrays = [getattr(buffer, field) for buffer in buffers]
    shape, stack = (len(arrays), *arrays[0].shape), arrays[0].base
    if getattr(stack, "shape", None) == shape and all(map(np.may_share_memory, arrays, stack)):
        return stack
    stack = np.zeros(shape, arrays[0].dtype)
    for buffer, array, view in zip(buffers, arrays, stack, strict=True):
        view[: buffer.size()] = array[: buffer.size()]  # untouched rows take no memory
        setattr(buffer, field, view)
    return stack


class StackedReplay:
    """The models' own SB3 buffers keep storing; this only reads them, n-step returns included."""

    def __init__(self, learners: Learners) -> None:
        self._learners = learners
        self._buffers = [model.replay_buffer for model in learners.models]
        first = self._buffers[0]
        self._capacity, self._n_envs, self._device = first.buffer_size, first.n_envs, first.device
        stacks = {field: _stack_in_place(self._buffers, field) for field in FIELDS}
        self._rows = {field: stack.reshape(-1, *stack.shape[3:]) for field, stack in stacks.items()}
        self._tasks = np.arange(len(self._buffers))[:, None]
        self._first_step = self._tasks * self._capacity

    def sample(self, batch_size: int) -> ReplayBatch:
        sizes = np.array([[buffer.size() * self._n_envs] for buffer in self._buffers])
        picks = (np.random.random_sample((len(sizes), batch_size)) * sizes).astype(np.int64)
        return self.gather(*np.divmod(picks, self._n_envs))

    def gather(self, steps: np.ndarray, envs: np.ndarray) -> ReplayBatch:
        """The transitions that start at these (T, batch) positions of each task's buffer."""
        rows, buffer = self._rows, self._buffers[0]

        def row_at(steps: np.ndarray) -> np.ndarray:
            return (self._first_step + steps % self._capacity) * self._n_envs + envs

        first, newest = row_at(steps), row_at(np.array([[each.pos - 1] for each in self._buffers]))
        n_steps, gamma = getattr(buffer, "n_steps", 1), getattr(buffer, "gamma", self._learners.models[0].gamma)
        scaled = partial(self._learners.reward_scaler, tasks=self._tasks)
        last, rewards, discounts = follow_n_steps(rows, row_at, steps, newest, n_steps, gamma, scaled)
        normalizer = self._learners.normalizer
        fields = (
            normalizer(rows["observations"].take(first, axis=0)),
            rows["actions"].take(first, axis=0),
            normalizer(rows["next_observations"].take(last, axis=0)),
            rewards,
            discounts,
        )
        return ReplayBatch(
            *(th.as_tensor(field.reshape(*first.shape, -1), dtype=th.float32, device=self._device) for field in fields)
        )
