"""The measures of Agarwal et al. 2021 (arXiv 2108.13264), on scores of shape (runs, tasks).

The paper resamples each task's runs separately. Here one run trains all tasks, so only whole runs are resampled.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.05


class Estimate(NamedTuple):
    """A value and its 95% interval, whose bounds are NaN for one run."""

    value: float
    low: float
    high: float


class Improvement(NamedTuple):
    """
    :param probability: That a run of ours beats a run of theirs on a task drawn at random. A tie counts half.
    :param p_value: How often dealing the runs out anew gives one as far from a half. NaN if a side has one run.
    :param enough_runs: Whether any scores at all could bring the p-value down to ``LEVEL``
    """

    probability: float
    p_value: float
    enough_runs: bool

    @property
    def is_clear(self) -> bool:
        return self.p_value <= LEVEL


@np.errstate(invalid="ignore")  # a score may be infinite
def _over_runs(statistic: Callable[[np.ndarray], float], scores: np.ndarray) -> Estimate:
    """Student's interval on the jackknife's error. A percentile bootstrap of two runs is right only half the time."""
    value = float(statistic(scores))
    n_runs = len(scores)
    if n_runs < 2:
        return Estimate(value, math.nan, math.nan)
    without_each = [statistic(np.delete(scores, run, axis=0)) for run in range(n_runs)]
    margin = float(stats.t.isf(LEVEL / 2, n_runs - 1) * np.std(without_each) * math.sqrt(n_runs - 1))
    return Estimate(value, value - margin, value + margin)


def mean(scores: np.ndarray) -> Estimate:
    return _over_runs(np.mean, scores)


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all runs' and tasks' scores."""
    return _over_runs(lambda runs: stats.trim_mean(runs, 0.25, axis=None), scores)


def improvement(ours: np.ndarray, theirs: np.ndarray) -> Improvement:
    """A score of NaN loses to any other."""
    n = len(ours)
    m = len(theirs)
    both = np.concatenate([ours, theirs])
    rank_sums = stats.rankdata(np.where(np.isnan(both), -np.inf, both), axis=0).sum(axis=1)
    wins = rank_sums[:n].sum() / both.shape[1] - n * (n + 1) / 2  # Mann and Whitney's U, as a mean over tasks
    if min(n, m) < 2:
        return Improvement(wins / (n * m), math.nan, False)
    test = stats.permutation_test((rank_sums[:n], rank_sums[n:]), lambda own, _, axis: own.sum(axis), rng=0)
    return Improvement(wins / (n * m), float(test.pvalue), 2 / math.comb(n + m, n) <= LEVEL)


def profile(scores: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """(runs, bars): the share of each run's tasks that score above the bar."""
    return (scores[..., None] > bars).mean(axis=1)


def first_reaching(curves: np.ndarray, times: np.ndarray, threshold: float) -> np.ndarray:
    """For each run, the time of its first point at or above the threshold, or infinity.

    :param curves: (runs, points)
    """
    reached = (curves >= threshold) | np.isclose(curves, threshold, rtol=1e-12, atol=0)  # a mean of 0.7 and 0.1 is less
    return np.where(reached, times, np.inf).min(axis=1)
