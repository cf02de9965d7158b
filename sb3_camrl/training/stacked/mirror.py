"""Copies on a GPU of what SB3 keeps in NumPy arrays, at addresses where a recording finds them."""

import numpy as np
import torch as th

Fields = dict[str, dict[str, th.Tensor]]
"""Of replay buffers: by field and key, a tensor with a row for each transition."""

_ROWS_AT_ONCE = 2**16


class Uploaded:
    """A small array, and a tensor that follows it. On the CPU the two share their memory."""

    def __init__(self, array: np.ndarray, device: th.device) -> None:
        self.array = array
        self._host = th.from_numpy(array)
        self.tensor = self._host.to(device)

    def renew(self) -> None:
        if self.tensor is not self._host:
            self.tensor.copy_(self._host, non_blocking=True)  # which has read the array when it returns


def has_room(device: th.device, n_bytes: int) -> bool:
    """Whether the device is a GPU of whose free memory this is less than half."""
    return device.type == "cuda" and n_bytes < th.cuda.mem_get_info(device)[0] / 2


class ReplayMirror:
    """Some envs' transitions on the device. An env's step lies in the row ``origin + step * width``, as on the host.

    :param origins: (G, envs), and ``width``: those of the host's fields
    :param length: The steps after which a buffer begins to overwrite its oldest
    """

    def __init__(self, host: Fields, origins: th.Tensor, width: int, length: int, device: th.device) -> None:
        self._host = host
        self._host_origins = origins.flatten()
        self._host_width = width
        self._length = length
        self._device = device
        self._newest: th.Tensor | None = None
        self.width = origins.numel()
        self.origins = th.arange(self.width, device=device).view(origins.shape)
        self.fields = {
            field: {
                key: rows.new_zeros(length * self.width, *rows.shape[1:], device=device) for key, rows in parts.items()
            }
            for field, parts in host.items()
        }

    def follow(self, newest: np.ndarray, n_stored: int, may_have_lapped: bool) -> None:
        """Copy what has been stored since the last call, and the step before, which may have been cut off since.

        :param newest: (G, envs): each env's latest step
        :param n_stored: The most steps that an env holds
        :param may_have_lapped: A buffer may have gone round once more than its position shows.
        """
        now = th.from_numpy(newest.ravel().copy())
        if self._newest is None or may_have_lapped:
            first = th.zeros_like(now)
            n_steps = n_stored
        else:
            first = self._newest
            n_steps = int(((now - self._newest) % self._length).max()) + 1
        self._newest = now
        for ahead in th.arange(n_steps, device="cpu").split(max(_ROWS_AT_ONCE // self.width, 1)):
            self._copy((first + ahead[:, None]) % self._length)

    def _copy(self, steps: th.Tensor) -> None:
        """:param steps: (n, all envs)"""
        sources = self._host_origins.add(steps, alpha=self._host_width).flatten()
        targets = th.arange(self.width, device="cpu").add(steps, alpha=self.width).flatten()
        targets = targets.to(self._device, non_blocking=True)
        for field, parts in self._host.items():
            for key, rows in parts.items():
                new_rows = rows.index_select(0, sources).to(self._device, non_blocking=True)
                self.fields[field][key].index_copy_(0, targets, new_rows)
