"""Sampling all tasks' replay buffers with one indexing operation per field."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.replay import gather
from sb3_camrl.learners.replay_state import FIELDS
from sb3_camrl.multitask.normalization import scale_rewards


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
    """The models' own SB3 buffers keep storing; this only reads them.

    :param everyone: All learners' buffers of this size share the arrays, so that none is copied when a stack changes.
    :param n_batches: One for each member or, in a pool, one for all
    """

    def __init__(self, members: list[Learner], everyone: list[Learner], n_batches: int) -> None:
        self._n_batches = n_batches
        self._members, self._buffers = members, [each.model.replay_buffer for each in members]
        first = self._buffers[0]
        peers = [each.model.replay_buffer for each in everyone if _is_like(each.model.replay_buffer, first)]
        stacks = {field: _stack_in_place(peers, field) for field in FIELDS}
        end_to_end = {field: stack.reshape(-1, *stack.shape[2:]) for field, stack in stacks.items()}
        self._arrays = SimpleNamespace(buffer_size=first.buffer_size, n_envs=first.n_envs, **end_to_end)
        self._first_steps = np.array([[peers.index(buffer) * first.buffer_size] for buffer in self._buffers])

    def sample(self, batch_size: int) -> ReplayBatch:
        sizes = np.array([[buffer.size() * buffer.n_envs] for buffer in self._buffers])
        picks = (np.random.random_sample((len(sizes), batch_size)) * sizes).astype(np.int64)
        return self.gather(*np.divmod(picks, self._arrays.n_envs))

    def gather(self, steps: np.ndarray, envs: np.ndarray) -> ReplayBatch:
        """The transitions that start at these (T, batch) positions of each task's buffer."""
        first, buffer = self._members[0], self._buffers[0]
        self._arrays.pos = np.array([[each.pos] for each in self._buffers])
        factors = np.array([each.reward_scaler.factors for each in self._members])
        raw = gather(
            self._arrays,
            steps,
            envs,
            getattr(buffer, "n_steps", 1),
            getattr(buffer, "gamma", first.model.gamma),
            lambda rewards: scale_rewards(rewards, factors, first.reward_scaler.reward_scale),
            self._first_steps,
        )
        inputs, next_inputs = first.standardizer(raw.observations), first.standardizer(raw.next_observations)
        fields = (
            each.reshape(self._n_batches, steps.size // self._n_batches, -1)
            for each in (inputs, raw.actions, next_inputs, *raw[3:])
        )
        return ReplayBatch(*(th.as_tensor(field, dtype=th.float32, device=buffer.device) for field in fields))


def _is_like(buffer: Any, other: Any) -> bool:
    return type(buffer) is type(other) and buffer.buffer_size == other.buffer_size and not buffer.optimize_memory_usage
