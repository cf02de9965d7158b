"""The differentiable ranking loss R(b, key), for several keys at once."""

import numpy as np

MAX_LEVELS = 64  # R compares every pair of levels, at each Frank-Wolfe step of each row


def descending_ranks(keys: np.ndarray) -> np.ndarray:
    """Ranks along the last axis: 1 is the largest, ties share their mean, and NaN gives 0, meaning left out."""
    ranks = np.zeros(keys.shape)
    for at in np.ndindex(keys.shape[:-1]):
        known = ~np.isnan(keys[at])
        _, tie, sizes = np.unique(-keys[at][known], return_inverse=True, return_counts=True)
        ranks[at][known] = (np.cumsum(sizes) - (sizes - 1) / 2)[tie]
    return ranks


def _levels(row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that are compared, and which of them stands for each entry.

    A short row's are its entries. A long row's range is cut into equal parts, and each part's mean stands for it.
    """
    if len(row) <= MAX_LEVELS:
        return row, np.arange(len(row))
    level_of = (row * ((MAX_LEVELS - 1) / max(row.max(), 1e-12)) + 0.5).astype(int)
    return np.bincount(level_of, row) / np.maximum(np.bincount(level_of), 1), level_of


def _by_level(values: np.ndarray, level_of: np.ndarray) -> np.ndarray:
    """Sums, from (keys, T) to (keys, levels)."""
    return values if len(level_of) <= MAX_LEVELS else np.array([np.bincount(level_of, each) for each in values])


def _rank_errors(row: np.ndarray, ranks: np.ndarray, sharpness: float) -> tuple[np.ndarray, ...]:
    included = np.sign(ranks)
    (levels, level_of) = _levels(row)
    counts = _by_level(included, level_of)
    above = np.tanh(sharpness * (levels[:, None] - levels))  # [s, j]: about 1 if level s is above level j
    soft_ranks = 0.5 + counts @ (0.5 + 0.5 * above)
    return included * (soft_ranks.take(level_of, axis=1) - ranks), included, counts, above, level_of


def ranking_losses(row: np.ndarray, ranks: np.ndarray, sharpness: float) -> np.ndarray:
    """R = sum_j (rank_j - softrank_j(b))^2.

    :param row: b, at least 0
    :param ranks: (keys, T), from ``descending_ranks``
    :return: (keys,)
    """
    errors, *_ = _rank_errors(row, ranks, sharpness)
    return (errors**2).sum(axis=1)


def ranking_gradients(row: np.ndarray, ranks: np.ndarray, sharpness: float) -> np.ndarray:
    """dR/db, as (keys, T)."""
    errors, included, counts, above, level_of = _rank_errors(row, ranks, sharpness)
    slope = sharpness * (1 - above * above)
    on_others = _by_level(errors, level_of) @ slope
    on_itself = counts @ slope
    return included * on_others.take(level_of, axis=1) - errors * on_itself.take(level_of, axis=1)
