"""Reading what a batched simulator returns: observations and infos, as arrays or tensors, with a row for each env."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import methodcaller
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.multitask.spaces import Nested, map_arrays
from sb3_camrl.type_aliases import Info


def as_array(values: object) -> np.ndarray:
    """A copy, since simulators write each step into the same memory."""
    return np.array(values.numpy(force=True) if isinstance(values, th.Tensor) else values)


def stacked(items: Sequence[Nested]) -> Nested:
    """One batch from the observations of single envs."""
    return map_arrays(lambda *parts: as_array(th.stack(parts) if isinstance(parts[0], th.Tensor) else parts), *items)


class BatchInfo:
    """One dict for a whole batch. As in Gymnasium, an entry ``_key`` says which rows have the entry ``key``.

    :param ended: By row: whether the simulator has reset the env, and moved its info under "final_info"
    """

    def __init__(self, info: Mapping[str, Any], ended: np.ndarray) -> None:
        self._info = map_arrays(_own_copy, dict(info))
        self._final = self._info.pop("final_info", None)
        self._ended = ended

    def numbers(self, key: str) -> np.ndarray | None:
        """An entry by row, with NaN where it is missing, or None if no row has it."""
        n_rows = len(self._ended)
        running = _numbers(self._info, key, n_rows)
        if self._final is None:
            return running
        final = _numbers(self._final, key, n_rows)
        if running is None and final is None:
            return None
        return np.where(self._ended, np.nan if final is None else final, np.nan if running is None else running)

    def of(self, row: int) -> Info:
        """The info that a single env would have given."""
        info = self._final if self._ended[row] and self._final is not None else self._info
        return _row(info, row, len(self._ended))


class InfoList(BatchInfo):
    """A dict for each env, as from SB3's ``VecEnv``."""

    def __init__(self, infos: Sequence[Info]) -> None:
        self.infos = list(map(dict, infos))

    def numbers(self, key: str) -> np.ndarray | None:
        return _numbers(self.infos, key, len(self.infos))

    def of(self, row: int) -> Info:
        return dict(self.infos[row])


def _own_copy(value: object) -> object:
    return value.clone() if isinstance(value, th.Tensor) else value.copy() if isinstance(value, np.ndarray) else value


def _numbers(info: Mapping[str, Any] | Sequence[Info] | np.ndarray, key: str, n_rows: int) -> np.ndarray | None:
    if not isinstance(info, Mapping):
        dicts: Sequence[Any] = [each or {} for each in info] if isinstance(info, np.ndarray) else info
        if not any(map(dict.__contains__, dicts, repeat(key))):
            return None
        values = list(map(methodcaller("get", key), dicts))
        info = {key: [np.nan if each is None else np.asarray(each).item() for each in values]}
    if key not in info:
        return None
    given = as_array(info[key])
    if given.size != n_rows or given.dtype.kind not in "biufO":
        raise ValueError(f"info[{key!r}] must have one bool or number for each of the {n_rows} envs, not {given!r}.")
    numbers = given.astype(float).ravel()
    return np.where(as_array(info[f"_{key}"]), numbers, np.nan) if f"_{key}" in info else numbers


def _row(info: Any, row: int, n_rows: int) -> Any:
    """What is not by env, such as the means in Isaac Lab's "log", goes to every row."""
    if isinstance(info, Mapping):
        keys = [key for key in info if not (str(key).startswith("_") and key[1:] in (*info, "final_info"))]
        return {key: _row(info[key], row, n_rows) for key in keys if f"_{key}" not in info or info[f"_{key}"][row]}
    if not isinstance(info, np.ndarray | th.Tensor) or info.shape[:1] != (n_rows,):
        return info
    return as_array(info[row])[()] if info.dtype != object else info[row]
