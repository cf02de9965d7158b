"""What the user already knows about the tasks."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_camrl.curriculum.pooling import squared_distances


def read_priors(priors: object, names: list[str]) -> np.ndarray:
    """One difficulty rank per task, (T,), or the expected transfer [source, target], (T, T).

    :param priors: An array, the path of an ``.npy`` file, ``{task: rank}`` or ``{source: {target: value}}``
    """
    if isinstance(priors, str | os.PathLike):
        try:
            priors = np.load(priors, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise ValueError(f"priors: cannot read {priors} as an .npy file: {error}") from error
    elif isinstance(priors, Mapping):
        priors = _in_task_order(priors, names)
    try:
        array = np.array(priors, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"priors must hold numbers, in rows of equal length: {error}") from error
    n_tasks = len(names)
    if array.shape not in ((n_tasks,), (n_tasks, n_tasks)):
        raise ValueError(
            f"priors for {n_tasks} tasks must be {n_tasks} difficulty ranks or a {n_tasks} x {n_tasks} matrix, "
            f"not of shape {array.shape}."
        )
    if array.ndim == 2:
        np.fill_diagonal(array, 0)
    if not np.isfinite(array).all():
        raise ValueError("priors must be finite.")
    return array


def _in_task_order(priors: Mapping[str, Any], names: list[str]) -> list[object]:
    rows = [row for row in priors.values() if isinstance(row, Mapping)]
    if unknown := [name for mapping in (priors, *rows) for name in mapping if name not in names]:
        raise ValueError(f"priors name the unknown tasks {unknown}; the tasks are {names}.")
    if rows and len(rows) == len(priors):
        return [[priors.get(source, {}).get(target, 0) for target in names] for source in names]
    if missing := [name for name in names if name not in priors]:
        raise ValueError(f"priors give no difficulty rank for the tasks {missing}.")
    return [priors[name] for name in names]


def extend_priors(priors: np.ndarray, source: int) -> np.ndarray:
    """With one more task: the hardest of all, or one that only its source is expected to teach."""
    if priors.ndim == 1:
        return np.append(priors, priors.max() + 1)
    extended = np.pad(priors, (0, 1))
    extended[source, -1] = priors.max() if priors.max() > 0 else 1
    return extended


def prior_caps(expected_transfer: np.ndarray) -> np.ndarray:
    """The largest entry gets the whole radius, and an entry of zero or less gets none."""
    largest = expected_transfer.max()
    return np.maximum(expected_transfer, 0) / (largest if largest > 0 else 1)


def drawn_together(gram: np.ndarray, expected_transfer: np.ndarray) -> np.ndarray:
    """Inner products of actors, under which those are also nearer that are expected to transfer. Both count alike."""

    def in_spreads(products: np.ndarray) -> np.ndarray:
        spread = squared_distances(products)[~np.eye(len(products), dtype=bool)].std()
        return products / spread if spread > 1e-9 * np.abs(products).max() else np.zeros_like(products)

    return in_spreads(gram) + in_spreads(expected_transfer)
