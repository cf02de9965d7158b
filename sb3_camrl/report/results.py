"""A comparison's scores as arrays."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sb3_camrl.compare.folder import Records, read_records
from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.report.score_file import Scores, read_scores

METRICS = ("success", "return")


@dataclass(frozen=True)
class Results:
    """What ``load_results`` gives."""

    tasks: list[str]
    steps: list[int]
    seeds: dict[str, list[int]]
    _scores: Scores
    records: Records

    @property
    def algos(self) -> list[str]:
        return list(self.seeds)

    def scores(self, algo: str, metric: str) -> np.ndarray:
        """(seeds, tasks, steps) of "return" or "success". A task without a success signal has NaN."""
        check_choice("algo", algo, self.algos)
        check_choice("metric", metric, METRICS)
        cells = [(algo, seed, task, step) for seed in self.seeds[algo] for task in self.tasks for step in self.steps]
        scores = np.reshape([self._scores[cell][metric] for cell in cells], (-1, len(self.tasks), len(self.steps)))
        # Some envs mention success only when it happens.
        return (
            np.where(np.isnan(scores) & self.is_scored(metric)[:, None], 0, scores) if metric == "success" else scores
        )

    def is_scored(self, metric: str) -> np.ndarray:
        named = {task for (_, _, task, _), row in self._scores.items() if not np.isnan(row[metric])}
        return np.array([task in named for task in self.tasks])


def scored_tasks(results: Results, metric: str) -> list[str]:
    return [task for task, scored in zip(results.tasks, results.is_scored(metric), strict=True) if scored]


def known_scores(results: Results, algo: str, metric: str) -> np.ndarray:
    """As ``scores``, for the ``scored_tasks``."""
    return results.scores(algo, metric)[:, results.is_scored(metric)]


def known_metrics(results: Results) -> list[str]:
    return [metric for metric in METRICS if scored_tasks(results, metric)]


def records_of(results: Results, algo: str) -> list[dict[str, Any]]:
    """One for each seed, or none where ``results.csv`` has come without them."""
    keys = [(algo, seed) for seed in results.seeds[algo]]
    return [results.records[key] for key in keys] if results.records.keys() >= set(keys) else []


def load_results(folder: str | os.PathLike) -> Results:
    """Read what ``sb3-camrl compare`` wrote. ``results.csv`` alone is enough for the scores against steps."""
    path = Path(folder, "results.csv")
    if not path.is_file():
        raise FileNotFoundError(f"{folder} has no results.csv. Name the --out folder of sb3-camrl compare.")
    scores = read_scores(path)
    runs, steps = sorted({cell[:2] for cell in scores}), sorted({cell[3] for cell in scores})
    records, named = _records_at(read_records(Path(folder)), steps), dict.fromkeys(cell[2] for cell in scores)
    trained = [task for record in records.values() for task in record.get("tasks", ()) if task in named]
    tasks = list(dict.fromkeys([*trained, *named]))  # in the set's order, however the rows are sorted
    seeds = {algo: [seed for each, seed in runs if each == algo] for algo, _ in runs}
    return Results(tasks, steps, seeds, scores, records)


def _records_at(records: Records, steps: list[int]) -> Records:
    """With the evaluations at these steps alone. A record that lacks one is of another run than the scores are."""
    kept = {}
    for run, record in records.items():
        by_step = {point["step"]: point for point in record["evaluations"]}
        if by_step.keys() >= set(steps):
            kept[run] = record | {"evaluations": [by_step[step] for step in steps]}
    return kept
