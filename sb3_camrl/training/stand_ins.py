"""What a stock ``train()`` is handed in place of its buffer and of ``VecNormalize``."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from torch.utils._pytree import tree_map

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.training.engine import enough_rows, minibatches, rows_of_each
from sb3_camrl.updates.networks import RowTasks
from sb3_camrl.updates.ppo import normalize_per_task


def as_vec_normalize(learner: Learner) -> SimpleNamespace:
    """Replay stays raw, and SB3 normalises what it samples."""
    return SimpleNamespace(normalize_obs=learner.standardizer, normalize_reward=learner.reward_scaler)


def own_rollouts(learners: list[OnPolicyLearner]) -> list["RolloutBuffer | _OwnRows"]:
    """The learners' full rollouts without the rows that probes played. Empty ones are left out."""
    rollouts = []
    for learner in (each for each in learners if each.model.rollout_buffer.full):
        model = learner.model
        own = learner.own_rows
        rows = rows_of_each(model.batch_size, len(learners)) if hasattr(model, "batch_size") else len(own)
        if own.all():
            rollouts.append(model.rollout_buffer)
        elif own.sum() >= learner.least_own_rows:
            kind = _OwnSequences if learner.memory_size else _OwnRows
            if (buffer := kind(model.rollout_buffer, own, learner.passes(rows))).has_work:
                rollouts.append(buffer)
    return rollouts


class _OwnRows:
    """Stands for a rollout buffer, and leaves out of each minibatch the rows that another task's policy played."""

    def __init__(self, buffer: Any, own_rows: np.ndarray, passes: list[int]) -> None:
        self._buffer = buffer
        self._own_rows = own_rows
        self._epochs = [
            [
                rows[own_rows[rows]]
                for rows in self._minibatches(batch_size)
                if enough_rows(own_rows[rows].sum(), len(rows))
            ]
            for batch_size in passes
        ]
        self.has_work = any(self._epochs)

    def __getattr__(self, name: str) -> object:
        return getattr(self._buffer, name)

    def get(self, batch_size: int | None = None) -> Iterator[tuple]:
        if not self._buffer.generator_ready:  # the stock get() flattens the arrays; its shuffle is not wanted
            random_state = np.random.get_state()
            next(self._buffer.get(1))
            np.random.set_state(random_state)
        return map(self._samples, self._epochs.pop(0))

    def _minibatches(self, batch_size: int) -> list[np.ndarray]:
        return minibatches(self._own_rows, batch_size)

    def _samples(self, rows: np.ndarray) -> tuple:
        return self._buffer._get_samples(rows)


class _OwnSequences(_OwnRows):
    """For a recurrent policy, whose rows stay in their order. A new sequence begins after a probe's rows."""

    def _minibatches(self, batch_size: int) -> list[np.ndarray]:
        n_rows = len(self._own_rows)
        return np.split(np.roll(np.arange(n_rows), -np.random.randint(n_rows)), range(batch_size, n_rows, batch_size))

    def _samples(self, rows: np.ndarray) -> tuple:
        breaks = ~np.roll(self._own_rows, 1)
        breaks[:: self._buffer.buffer_size] = True  # each slot's first
        return self._buffer._get_samples(rows, breaks[:, None])


def joined(buffers: Sequence[object], learners: list[Learner]) -> object:
    return buffers[0] if len(buffers) == 1 else _JoinedBuffers(buffers, learners)


class _JoinedBuffers:
    """Stands for a pool's buffers: each gives an equal part of a batch."""

    def __init__(self, buffers: Sequence[Any], learners: list[Learner]) -> None:
        self._buffers = buffers
        self._learners = learners
        self._normalizes = getattr(learners[0].model, "normalize_advantage", False)

    def __getattr__(self, name: str) -> object:
        return getattr(self._buffers[0], name)

    def get(self, batch_size: int | None = None) -> Iterator[tuple]:
        rows = batch_size and rows_of_each(batch_size, len(self._learners))
        for parts in zip(*(buffer.get(rows) for buffer in self._buffers), strict=False):
            yield _concatenated(list(map(_normalised, parts)) if self._normalizes else parts)

    def sample(self, batch_size: int, env: object = None, *args: object, **kwargs: object) -> tuple:
        pairs = zip(self._buffers, map(as_vec_normalize, self._learners), strict=True)
        rows = batch_size // len(self._buffers)
        return _concatenated([buffer.sample(rows, own, *args, **kwargs) for buffer, own in pairs])


def _normalised(batch: RolloutBufferSamples) -> RolloutBufferSamples:
    """Normalise one task's advantages alone, or a task that is seldom rewarded would count for nothing."""
    advantages = batch.advantages[None]
    one_task = RowTasks(th.zeros_like(advantages, dtype=th.int64), 1)
    return batch._replace(advantages=normalize_per_task(advantages, one_task)[0])


def _concatenated(batches: Sequence[tuple]) -> tuple:
    def join(*columns: Any) -> object:
        if columns[0] is None:
            return None
        return th.cat(columns) if isinstance(columns[0], th.Tensor) else np.concatenate(columns)

    return tree_map(join, *batches)
