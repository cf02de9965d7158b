"""The numbers that describe each task, and what they say of who is near whom."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from sb3_camrl.curriculum.messages import check_known
from sb3_camrl.spelling import did_you_mean

Context: TypeAlias = Mapping[str, float]


def read_contexts(given: object, names: list[str]) -> dict[str, dict[str, float]]:
    """The setting ``contexts``, checked, as plain numbers in the order of the tasks."""
    if not isinstance(given, Mapping):
        raise TypeError(f"contexts must map each task to its numbers, as in {{{names[0]!r}: {{'mass': 1.5}}}}.")
    by_task = {str(task): context for task, context in given.items()}  # YAML reads a name such as 10 as a number
    check_known("contexts", by_task, names)
    if missing := [name for name in names if name not in by_task]:
        raise ValueError(f"contexts has none for the tasks {missing}.")
    first = read_context(by_task[names[0]], None, f"The context of task {names[0]!r}")
    return {name: read_context(by_task[name], list(first), f"The context of task {name!r}") for name in names}


def read_context(given: object, keys: list[str] | None, subject: str) -> dict[str, float]:
    """:param keys: Those that it must have, or None for any"""
    if not isinstance(given, Mapping) or not given or not all(isinstance(key, str) for key in given):
        example = dict.fromkeys(keys or ["mass"], 1.5)
        raise TypeError(f"{subject} must map names to numbers, as in {example}, not {given!r}.")
    keys = list(given) if keys is None else keys
    missing = [key for key in keys if key not in given]
    if unknown := [key for key in given if key not in keys]:
        hint = did_you_mean(unknown[0], missing)
        raise ValueError(f"{subject} has the unknown key {unknown[0]!r}; every context has the keys {keys}.{hint}")
    if missing:
        raise ValueError(f"{subject} lacks {missing}; every context has the keys {keys}.")
    return {key: _number(given[key], f"{subject}: {key}") for key in keys}


def _number(value: object, subject: str) -> float:
    try:
        number = float(value)  # type: ignore[arg-type]  # text too, since PyYAML reads 1e-3 as such
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{subject} must be one finite number, not {value!r}.")
    return number


class Contexts:
    """The tasks as points. Each key is measured in its own range, so that its unit does not matter.

    :param by_task: From ``read_contexts``
    """

    def __init__(self, by_task: Mapping[str, Context]) -> None:
        self.keys = list(next(iter(by_task.values())))
        values = np.array([list(context.values()) for context in by_task.values()])
        self._low = values.min(axis=0)
        self._high = values.max(axis=0)
        sizes = np.where(self._low != 0, np.abs(self._low), 1)  # for a key that all tasks have alike
        self._units = np.where(self._high > self._low, self._high - self._low, sizes)
        self._points = values / self._units

    def distances_to(self, context: Context) -> np.ndarray:
        return np.linalg.norm(self._points - np.array(list(context.values())) / self._units, axis=1)

    def _distances(self) -> np.ndarray:
        return np.linalg.norm(self._points[:, None] - self._points, axis=2)

    def expected_transfer(self) -> np.ndarray:
        """As a matrix of priors. It falls by a factor of e over the usual distance between neighbours."""
        distances = self._distances()
        to_neighbours = np.where(distances > 0, distances, np.inf).min(axis=0)
        return np.exp(-distances / np.median(to_neighbours)) * (1 - np.eye(len(distances)))

    def shares(self, context: Context, tasks: list[int]) -> np.ndarray:
        """Those of these tasks in a value at the context, by a linear spline. They sum to 1.

        A task's own context gives that task all. With one key, the two neighbours share in proportion. Beyond the
        range of a key, they are those of its edge.
        """
        within = np.clip(list(context.values()), self._low, self._high)
        distances = self.distances_to(dict(zip(self.keys, within, strict=True)))
        system = np.pad(self._distances()[np.ix_(tasks, tasks)], (0, 1), constant_values=1)
        system[-1, -1] = 0
        return np.linalg.lstsq(system, np.append(distances[tasks], 1), rcond=1e-9)[0][:-1]

    def outside(self, context: Context) -> tuple[float, str]:
        """By how many of its ranges a key lies beyond the tasks' values at most, and that in words."""
        values = np.array(list(context.values()))
        excess = np.maximum(self._low - values, values - self._high) / self._units
        key = int(excess.argmax())
        words = (
            f"{self.keys[key]}={values[key]:g} is outside the trained range, {self._low[key]:g} to {self._high[key]:g}"
        )
        return float(excess[key]), words
