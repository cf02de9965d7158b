"""What one model knows of its own training. A saved file is read without its pickles, so its tasks need not be here."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.curriculum.events import Event
from sb3_camrl.report.results import METRICS, Results, load_results
from sb3_camrl.saving.archive import read_archive
from sb3_camrl.saving.migration import migrated
from sb3_camrl.training.episodes import EpisodeLog


@dataclass(frozen=True)
class Training:
    """
    :param latest: By metric, each task's mean over its latest episodes, as in a director's ``Report``
    :param transfer: B as it is now, if the algorithm has one
    """

    algo: str
    task_steps: dict[str, int]
    latest: dict[str, list[float]]
    chronicle: Chronicle
    events: list[Event]
    transfer: np.ndarray | None

    @property
    def tasks(self) -> list[str]:
        return list(self.task_steps)

    @property
    def steps_taken(self) -> int:
        return sum(self.task_steps.values())

    def curves(self, metric: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Steps and scores, of the tasks that have any. A task that has just been added is not in the chronicle yet."""
        if (curves := self.chronicle.curves()) is None:
            return {}
        by_task = zip(self.tasks, (curves.success if metric == "success" else curves.returns).T, strict=False)
        return {task: (curves.steps, scores) for task, scores in by_task if not np.isnan(scores).all()}

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in METRICS if self.curves(metric)]

    @property
    def why_no_curves(self) -> str:
        if not self.steps_taken:
            return "There are no curves, since the model has not learned yet."
        return (
            "There are no curves. The model was saved by a release that kept none, "
            "or it stopped before the end of an epoch with a finished episode."
        )


Source: TypeAlias = Results | Training | MultiTaskAlgorithm | str | os.PathLike


def read(source: Source) -> Results | Training:
    """A comparison's results or folder, or a model or its file."""
    if isinstance(source, Results | Training):
        return source
    if isinstance(source, MultiTaskAlgorithm):
        return _of_model(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"A report needs a model of sb3_camrl, its file, or a comparison's folder or results, not {source!r}."
        )
    if not Path(source, "results.csv").is_file() and (Path(source).is_file() or Path(f"{Path(source)}.zip").is_file()):
        return _of_file(source)
    if not Path(source).exists():
        raise FileNotFoundError(f"There is no {source}. Name a saved model, or the --out folder of sb3-camrl compare.")
    return load_results(source)


def check_algo(training: Training, algo: str) -> None:
    """The plots' ``algo`` picks from a comparison, and "camrl" is its default."""
    if algo not in ("camrl", training.algo):
        raise ValueError(f"algo={algo!r} picks from a comparison, and this is one model of {training.algo}.")


def _of_model(model: MultiTaskAlgorithm) -> Training:
    now = model.report()
    latest = {"return": list(now.mean_return.values()), "success": list(now.success.values())}
    transfer = getattr(model, "transfer_matrix", None)
    return Training(model.zoo_name, model.task_steps, latest, model.chronicle, model.events, transfer)


def _of_file(path: str | os.PathLike) -> Training:
    if Path(path).suffix == ".csv":
        raise ValueError(f"{path} is a table. Call it results.csv, and name the folder that holds it.")
    archive = read_archive(path)
    if "algorithm" not in archive.state:
        raise ValueError(f"{path} holds no model of sb3_camrl.")
    state, _ = migrated(archive, {"algo": None})  # no setting bears on what is read here
    tasks = state["tasks"]
    training = state["training"]
    recent = EpisodeLog(tasks, len(training["group"]["episodes"]["recent"]))
    recent.restore(training["group"]["episodes"])
    events = (training["curriculum"] or {}).get("events", [])
    return Training(
        state["algorithm"],
        dict(zip(tasks, training["group"]["task_steps"], strict=True)),
        {"return": recent.mean_returns(), "success": recent.success_rates()},
        Chronicle(training.get("chronicle")),
        [Event(step, task, kind, tuple(others)) for step, task, kind, others in events],
        training["coordinator"]["plan"]["transfer"] if "coordinator" in training else None,
    )
