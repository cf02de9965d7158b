"""The differentiable ranking loss R(b, key), for several keys at once."""

import numpy as np
from scipy.stats import rankdata


def descending_ranks(keys: np.ndarray) -> np.ndarray:
    """Ranks along the last axis: 1 is the largest, ties share their mean, and NaN gives 0, meaning left out."""
    missing = np.isnan(keys)
    return np.where(missing, 0.0, rankdata(np.where(missing, np.inf, -keys), axis=-1))


def _rank_errors(row: np.ndarray, ranks: np.ndarray, sharpness: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    included = (ranks > 0).astype(float)
    above = np.tanh(sharpness * (row[:, None] - row))  # [s, j]: about 1 if b_s is above b_j
    soft_ranks = 0.5 + included @ (0.5 + 0.5 * above)
    return included * (soft_ranks - ranks), included, above


def ranking_losses(row: np.ndarray, ranks: np.ndarray, sharpness: float) -> np.ndarray:
    """R = sum_j (rank_j - softrank_j(b))^2.

    :param ranks: (keys, T), from ``descending_ranks``
    :return: (keys,)
    """
    errors, _, _ = _rank_errors(row, ranks, sharpness)
    return (errors**2).sum(axis=1)


def ranking_gradients(row: np.ndarray, ranks: np.ndarray, sharpness: float) -> np.ndarray:
    """dR/db, as (keys, T)."""
    errors, included, above = _rank_errors(row, ranks, sharpness)
    slope = sharpness * (1 - above * above)
    return included * (errors @ slope) - errors * (included @ slope)
