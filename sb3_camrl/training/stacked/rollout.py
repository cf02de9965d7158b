"""Several rollout buffers as one set of tensors on the training device."""

from collections.abc import Hashable

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_camrl.updates.networks import RowTasks
from sb3_camrl.updates.ppo import Minibatch

_SCALARS = ("values", "log_probs", "advantages", "returns")


class Rollout:
    """A buffer's rows are in the order that SB3 flattens them to, and one buffer follows another.

    :param n_networks: K, among which a minibatch's rows are shared out in order
    """

    def __init__(self, n_networks: int, device: th.device) -> None:
        self._n_networks = n_networks
        self._device = device
        self._shape: tuple[int, ...] = ()
        self._tensors: dict[Hashable, th.Tensor] = {}
        self._keys: list[str] | None = None

    def load(self, buffers: list[RolloutBuffer], tasks: np.ndarray) -> bool:
        """Returns whether the tensors have moved, as they do for another size, so that no recording finds them.

        :param tasks: (buffers, rows), as ``RowTasks`` takes them
        """
        have_moved = tasks.shape != self._shape
        if have_moved:
            self._shape = tasks.shape
            self._tensors = {}
        observations = buffers[0].observations
        self._keys = list(observations) if isinstance(observations, dict) else None
        for key in self._keys or ():
            self._copy(("observations", key), [each.observations[key] for each in buffers])
        if self._keys is None:
            self._copy("observations", [each.observations for each in buffers], th.float32)
        self._copy("actions", [each.actions for each in buffers], th.float32)
        for name in _SCALARS:
            self._copy(name, [getattr(each, name) for each in buffers], th.float32)
        self._copy("tasks", list(tasks[:, :, None]))
        return have_moved

    def _copy(self, name: Hashable, arrays: list[np.ndarray], dtype: th.dtype | None = None) -> None:
        """:param arrays: Each (steps, envs, ...)"""
        parts = [th.from_numpy(array).transpose(0, 1) for array in arrays]
        if name not in self._tensors:
            self._tensors[name] = th.empty(
                len(parts), *parts[0].shape, dtype=dtype or parts[0].dtype, device=self._device
            )
        for target, part in zip(self._tensors[name], parts, strict=True):
            target.copy_(part)

    def minibatch(self, rows: th.Tensor, n_tasks: int) -> Minibatch:
        def read(name: Hashable) -> th.Tensor:
            whole = self._tensors[name].flatten(0, 2)
            numbers = whole.view(-1) if whole.numel() == len(whole) else whole  # several times as quick as rows of one
            return numbers.index_select(0, rows).view(self._n_networks, -1, *whole.shape[1:])

        keys = self._keys
        observations = (
            read("observations").flatten(2) if keys is None else {key: read(("observations", key)) for key in keys}
        )
        values, log_probs, advantages, returns = map(read, _SCALARS)
        return Minibatch(
            observations, read("actions"), values, log_probs, advantages, returns, RowTasks(read("tasks"), n_tasks)
        )
