"""Rows that belong to different networks, as one rectangular batch."""

import numpy as np
import torch as th


class RowGroups:
    """Deals rows to the networks that should see them, as a zero-padded batch, and collects the results."""

    def __init__(self, owners: np.ndarray, n_networks: int, device: th.device) -> None:
        self.owners = owners.copy()
        by_owner = np.argsort(owners, kind="stable")
        counts = np.bincount(owners, minlength=n_networks)
        place = np.empty_like(owners)
        place[by_owner] = np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)
        self._shape = (n_networks, int(counts.max()))
        self._index = owners * self._shape[1] + place
        self._device = device
        self._tensor_index = th.as_tensor(self._index, device=device)

    def deal(self, rows: np.ndarray) -> th.Tensor:
        batch = np.zeros((self._shape[0] * self._shape[1], rows[0].size), np.float32)
        batch[self._index] = rows.reshape(len(rows), -1)
        return th.as_tensor(batch.reshape(*self._shape, -1), device=self._device)

    def collect(self, batch: th.Tensor) -> th.Tensor:
        return batch.flatten(0, 1).index_select(0, self._tensor_index)
