"""The answer to a comparison: who leads, how sure that is, and how soon each got how far."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from sb3_camrl.multitask.checks import check_finite, check_fraction
from sb3_camrl.report.records import misses_budget
from sb3_camrl.report.results import (
    Results,
    chosen_metric,
    final_scores,
    known_metrics,
    known_scores,
    records_of,
    scored_tasks,
)
from sb3_camrl.report.statistics import Estimate, Improvement, improvement, mean

_SHARE_OF_THE_BEST = 0.8
_MOST_NAMES = 4


def unequal_steps(results: Results) -> dict[str, int]:
    """For each algorithm that missed the budget, the steps of its run that missed it most."""
    budget = results.steps[-1]
    furthest = {}
    for algo in results.algos:
        steps = [record.get("steps_taken", budget) for record in records_of(results, algo)]
        furthest[algo] = max(steps, key=lambda taken: abs(taken - budget), default=budget)
    return {algo: taken for algo, taken in furthest.items() if misses_budget(taken, budget)}


def estimate(results: Results, algo: str, metric: str, measure: Callable[[np.ndarray], Estimate] = mean) -> Estimate:
    found = measure(final_scores(results, algo, metric))
    return Estimate(*np.clip(found, 0, 1).tolist()) if metric == "success" else found


def number_format(values: Iterable[float]) -> str:
    """One for numbers that are read together."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    return ".2g" if 0 < largest < 0.01 else "z,.2f" if largest < 10 else "z,.1f" if largest < 100 else "z,.0f"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Ranking:
    """Algorithms in the order of their final mean over tasks and seeds. ``results`` has them in that order.

    :param threshold: For the mean over tasks. By default it lies most of the way to the highest end of a curve.
    """

    def __init__(self, results: Results, metric: str | None = None, threshold: float | None = None) -> None:
        self.metric = chosen_metric(metric, known_metrics(results))
        means = {algo: estimate(results, algo, self.metric) for algo in results.algos}
        # Rounded, since equal means can differ by the order of their sums.
        keys = {algo: float(f"{np.nan_to_num(each.value, nan=-np.inf):.12g}") for algo, each in means.items()}
        order = sorted(keys, key=keys.__getitem__, reverse=True)
        self.means = {algo: means[algo] for algo in order}
        self.ranks = {algo: 1 + sum(other > keys[algo] for other in keys.values()) for algo in order}
        self.results = replace(results, seeds={algo: results.seeds[algo] for algo in order})
        self.form = number_format(each.value for each in means.values())
        if threshold is not None:
            (check_fraction if self.metric == "success" else check_finite)(f"A threshold of {self.metric}", threshold)
        self.threshold = self._default_threshold() if threshold is None else threshold

    def curves(self, algo: str) -> np.ndarray:
        """(seeds, steps) of the mean over tasks."""
        return known_scores(self.results, algo, self.metric).mean(axis=1)

    def _default_threshold(self) -> float:
        """Counted from no success, or from the lowest mean return at any point, and rounded to be easy to read."""
        curves = np.ma.masked_invalid([self.curves(algo).mean(axis=0) for algo in self.means])
        best = float(curves.filled(-np.inf)[:, -1].max())  # not the final score, which is on other episodes
        floor = 0.0 if self.metric == "success" else float(curves.filled(np.inf).min())
        if not 0 < (span := best - floor) < math.inf:
            return 1.0 if self.metric == "success" else best
        return round(floor + _SHARE_OF_THE_BEST * span, 1 - math.floor(math.log10(span)))

    @cached_property
    def pairs(self) -> dict[tuple[str, str], Improvement]:
        """Each pair once, the higher ranked first."""
        finals = {algo: final_scores(self.results, algo, self.metric) for algo in self.means}
        return {pair: improvement(*map(finals.__getitem__, pair)) for pair in itertools.combinations(finals, 2)}

    def verdict(self, first: str, second: str) -> str:
        pair = self.pairs[first, second]
        if pair.is_clear:
            return f"{first if pair.probability > 0.5 else second} is better"
        return "No clear difference" if pair.enough_runs else "Too few seeds to tell"

    def answer(self) -> list[str]:
        """In sentences, the most important first."""
        (leader, *others) = self.means
        (value, low, high) = self.means[self.results.algos[0]]
        score = f"a mean {self.metric} of {value:{self.form}}"
        if len(self.results.seeds[leader]) == 1:
            score += " (one seed, so no interval)"
        else:
            score += f" (95% interval {low:{self.form}} to {high:{self.form}})"
        if not others:
            return [f"{leader} reaches {score}.", *self._caveats()]
        level = [algo for algo in others if self.ranks[algo] == 1]
        place = f"shares first place with {listed(level)}, at" if level else "ranks first, with"
        return [f"{leader} {place} {score}.", *self._against(leader, others), *self._caveats()]

    def _against(self, leader: str, others: list[str]) -> list[str]:
        groups: dict[str, list[str]] = {}
        for other in others:
            pair = self.pairs[leader, other]
            if not pair.enough_runs:
                sentence = "The seeds are too few to tell it from {}: a verdict takes 4 of each."
            elif not pair.is_clear:
                sentence = "It has no clear lead over {}: more seeds might tell."
            else:
                sentence = "Task by task it beats {}." if pair.probability > 0.5 else "Task by task it loses to {}."
            groups.setdefault(sentence, []).append(other)
        *smaller, (last_sentence, largest) = sorted(groups.items(), key=lambda group: len(group[1]))
        the_rest = f"the other {len(largest)}" if len(largest) > _MOST_NAMES else listed(largest)
        return [*(sentence.format(listed(names)) for sentence, names in smaller), last_sentence.format(the_rest)]

    def _caveats(self) -> list[str]:
        n_scored = len(scored_tasks(self.results, self.metric))
        n_tasks = len(self.results.tasks)
        caveats = [f"This counts only the {n_scored} of {n_tasks} tasks that report {self.metric}."] * (
            n_scored < n_tasks
        )
        if self.metric == "success" and len(self.ranks) > 1 and max(self.ranks.values()) == 1:
            caveats.append("All are level on success, so try --metric return.")
        for algo, taken in unequal_steps(self.results).items():
            caveats.append(f"The steps are not equal: a run of {algo} took {taken:,}, not {self.results.steps[-1]:,}.")
        return caveats
