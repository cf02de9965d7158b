"""A comparison's scores as arrays."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.report.records import Record, Records, info_keywords_of, read_records
from sb3_camrl.report.score_file import Scores, read_scores

METRICS = ("success", "return")


@dataclass(frozen=True)
class Results:
    """A comparison's scores, as ``load_results`` and ``run_comparison`` give them.

    :param tasks: The tasks' names, in the order of the arrays
    :param steps: The step of each point on the curves
    :param seeds: Each algorithm's seeds, in the order of the arrays
    :param records: The content of each file ``runs/ALGO_SEED.json``, by ``(algo, seed)``
    """

    tasks: list[str]
    steps: list[int]
    seeds: dict[str, list[int]]
    _scores: Scores
    records: Records
    _finals: Scores | None = None

    @property
    def algos(self) -> list[str]:
        """The names of the algorithms."""
        return list(self.seeds)

    @property
    def has_own_finals(self) -> bool:
        """Whether ``final`` comes from final.csv, and not from the curves' last step."""
        return self._finals is not None

    @property
    def info_keywords(self) -> list[str]:
        """Those that the runs were scored on. Their values come from the records in runs/."""
        return info_keywords_of(self.records) if all(records_of(self, algo) for algo in self.algos) else []

    def scores(self, algo: str, metric: str) -> np.ndarray:
        """Give an algorithm's learning curves.

        :param algo: Its name
        :param metric: "return", "success" or an info keyword
        :return: An array of shape ``(seeds, tasks, steps)``, with NaN for a task that does not give the metric
        """
        return self._points(algo, metric)[..., :-1]

    def final(self, algo: str, metric: str) -> np.ndarray:
        """Give an algorithm's scores on the final episodes.

        :param algo: Its name
        :param metric: "return", "success" or an info keyword
        :return: An array of shape ``(seeds, tasks)``
        """
        return self._points(algo, metric)[..., -1]

    def is_scored(self, metric: str) -> np.ndarray:
        return ~np.isnan(np.concatenate([self._arrays[algo, metric] for algo in self.algos])).all(axis=(0, 2))

    def _points(self, algo: str, metric: str) -> np.ndarray:
        check_choice("algo", algo, self.algos)
        if metric not in METRICS:
            check_choice("metric", metric, [*METRICS, *self.info_keywords])
            return info_values(self, algo, metric)
        scores = self._arrays[algo, metric]
        # Some envs mention success only when it happens.
        return np.where(np.isnan(scores) & self.is_scored(metric)[:, None] & (metric == "success"), 0, scores)

    @cached_property
    def _arrays(self) -> dict[tuple[str, str], np.ndarray]:
        """By algorithm and metric, with the final scores after the last step's."""
        points = [*((self._scores, step) for step in self.steps), (self._finals or self._scores, self.steps[-1])]

        def of_run(algo: str, seed: int, metric: str) -> list[list[float]]:
            return [[scores[algo, seed, task, step][metric] for scores, step in points] for task in self.tasks]

        return {
            (algo, metric): np.array([of_run(algo, seed, metric) for seed in seeds])
            for algo, seeds in self.seeds.items()
            for metric in METRICS
        }


def scored_tasks(results: Results, metric: str) -> list[str]:
    return [task for task, scored in zip(results.tasks, results.is_scored(metric), strict=True) if scored]


def known_scores(results: Results, algo: str, metric: str) -> np.ndarray:
    """As ``scores``, for the ``scored_tasks``."""
    return results.scores(algo, metric)[:, results.is_scored(metric)]


def final_scores(results: Results, algo: str, metric: str) -> np.ndarray:
    """As ``final``, for the ``scored_tasks``."""
    return results.final(algo, metric)[:, results.is_scored(metric)]


def known_metrics(results: Results) -> list[str]:
    return [metric for metric in METRICS if scored_tasks(results, metric)]


def chosen_metric(metric: str | None, known: list[str]) -> str:
    """By default success, where there is any."""
    if not known:
        raise ValueError("There is no score to show: every return is NaN, and no task tells of success.")
    check_choice("metric", metric := known[0] if metric is None else metric, known)
    return metric


def records_of(results: Results, algo: str) -> list[Record]:
    """One for each seed, or none where ``results.csv`` has come without them."""
    keys = [(algo, seed) for seed in results.seeds[algo]]
    return [results.records[key] for key in keys] if results.records.keys() >= set(keys) else []


def info_values(results: Results, algo: str, keyword: str) -> np.ndarray:
    """(seeds, tasks, steps + 1), with the final values after the last step's."""

    def of_run(record: Record) -> np.ndarray:
        points = [*record["evaluations"], record["final"] if results.has_own_finals else record["evaluations"][-1]]
        by_task = np.transpose([point["info"][keyword] for point in points])
        return by_task[[record["tasks"].index(task) for task in results.tasks]]

    return np.array([of_run(record) for record in records_of(results, algo)])


def minutes(results: Results, algo: str) -> np.ndarray | None:
    """(seeds, steps) of training time, where there are records."""
    seconds = [[point["seconds"] for point in record["evaluations"]] for record in records_of(results, algo)]
    return np.divide(seconds, 60) if seconds else None


def load_results(folder: str | os.PathLike) -> Results:
    """Read what ``sb3-camrl compare`` wrote. ``results.csv`` alone is enough for the scores against steps.

    You may edit that file first: sort it, add titles, empty rows or columns, delete whole runs, tasks or steps, or join
    files. Save it as UTF-8, with commas between cells and points in numbers. Anything else, such as semicolons or two
    different scores for one evaluation, is an error that names the line. ``compare`` writes the file anew from runs/.
    There a name that a spreadsheet would run or change, such as =1+1 or 007, has an apostrophe in front.

    Final scores come from ``final.csv`` if it has all runs and tasks of ``results.csv`` at its last step, and otherwise
    from that step. In a folder with records of format 1, every curve's last point is the final score.

    :param folder: The command's ``--out``
    :return: The ``algos``, ``seeds``, ``tasks`` and ``steps``; ``scores(algo, metric)`` as an array of (seeds, tasks,
        steps); and ``final(algo, metric)``
    """
    path = Path(folder, "results.csv")
    if not path.is_file():
        raise FileNotFoundError(f"{folder} has no results.csv. Name the --out folder of sb3-camrl compare.")
    scores = read_scores(path)
    runs = sorted({cell[:2] for cell in scores})
    steps = sorted({cell[3] for cell in scores})
    records = _records_at(read_records(Path(folder)), steps)
    named = dict.fromkeys(cell[2] for cell in scores)
    trained = [task for record in records.values() for task in record.get("tasks", ()) if task in named]
    tasks = list(dict.fromkeys([*trained, *named]))  # in the set's order, however the rows are sorted
    seeds = {algo: [seed for each, seed in runs if each == algo] for algo, _ in runs}
    finals = read_scores(path) if (path := Path(folder, "final.csv")).is_file() else {}
    covers_all = all((*run, task, steps[-1]) in finals for run in runs for task in tasks)
    return Results(tasks, steps, seeds, scores, records, finals if covers_all else None)


def _records_at(records: Records, steps: list[int]) -> Records:
    """With the evaluations at these steps alone. A record that lacks one is of another run than the scores are."""
    kept = {}
    for run, record in records.items():
        by_step = {point["step"]: point for point in record["evaluations"]}
        if by_step.keys() >= set(steps):
            kept[run] = record | {"evaluations": [by_step[step] for step in steps]}
    return kept
