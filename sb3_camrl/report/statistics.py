"""The interquartile mean and its interval, after Agarwal et al. 2021 (arXiv 2108.13264)."""

from typing import NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES = 5_000


class Estimate(NamedTuple):
    """The bounds are NaN for one seed."""

    value: float
    low: float
    high: float


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """Over all (seeds, tasks), with a 95% percentile interval from resampling each task's seeds separately."""

    def of_all(*per_task: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(np.concatenate(per_task, axis=axis), 0.25, axis=axis)

    value = float(of_all(*scores.T))
    if len(scores) < 2:
        return Estimate(value, np.nan, np.nan)
    resampled = stats.bootstrap(tuple(scores.T), of_all, n_resamples=_RESAMPLES, method="percentile", rng=0)
    return Estimate(value, *map(float, resampled.confidence_interval))
