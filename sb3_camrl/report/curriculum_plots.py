"""Plots of what CAMRL's coordinator did, in one model or as means over a comparison's seeds."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.report.drawing import (
    COLOURS,
    Line,
    draw_lines,
    legend_above,
    new_figure,
    patch,
    plain,
    style,
    text_width,
)
from sb3_camrl.report.results import Results, records_of
from sb3_camrl.report.training import Source, Training, check_algo, read

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ONLY_THE_LAST_B = "The model has only its last B: it was saved by a release that kept no more, or has ended no epoch."


class Teaching(NamedTuple):
    """:param history: As ``Chronicle.curriculum`` gives it"""

    tasks: list[str]
    history: dict[str, np.ndarray]
    end: int


def with_curriculum(results: Results) -> list[str]:
    return [algo for algo in results.algos if any(record.get("curriculum") for record in records_of(results, algo))]


def why_no_teachers(training: Training) -> str:
    return f"A model of {training.algo} has no teachers. Only CAMRL pulls one task's weights toward another's."


def teaching(run: Results | Training, algo: str = "camrl") -> Teaching:
    if isinstance(run, Results):
        return _mean_over_seeds(run, algo)
    check_algo(run, algo)
    if run.transfer is None:
        raise ValueError(why_no_teachers(run))
    if (history := run.chronicle.curriculum()) is None:
        raise ValueError(ONLY_THE_LAST_B)
    n_new = len(run.tasks) - history["transfer"].shape[1]
    history["transfer"] = np.pad(history["transfer"], [(0, 0), (0, n_new), (0, n_new)])
    return Teaching(run.tasks, history, run.steps_taken)


def _mean_over_seeds(results: Results, algo: str) -> Teaching:
    """At the first seed's steps, since each seed's epochs end at steps of their own."""
    if not with_curriculum(results):
        raise ValueError("No algorithm here has teachers. They are in the records of CAMRL's runs, under runs/.")
    check_choice("algo", algo, with_curriculum(results))
    records = [record for record in records_of(results, algo) if record.get("curriculum")]
    seeds = [record["curriculum"] for record in records]
    nearest = [np.abs(np.subtract.outer(seeds[0]["step"], seed["step"])).argmin(axis=1) for seed in seeds]
    history = {
        name: np.mean([np.array(seed[name])[points] for seed, points in zip(seeds, nearest, strict=True)], axis=0)
        for name in seeds[0]
    }
    # B's rows stay as they were trained if results.csv drops or renames a task.
    return Teaching(records[0].get("tasks", results.tasks), history, results.steps[-1])


def mean_transfer(run: Results | Training, algo: str = "camrl") -> tuple[list[str], np.ndarray]:
    """The tasks, and B over training. Of a model that has kept no more, the last B."""
    if isinstance(run, Training) and run.transfer is not None and run.chronicle.curriculum() is None:
        check_algo(run, algo)
        return run.tasks, run.transfer
    tasks, history, _ = teaching(run, algo)
    return tasks, history["transfer"].mean(axis=0)


def plot_transfer(results: Source, algo: str = "camrl") -> "Figure":
    """Draw the transfer matrix B as a heat map, averaged over training. An old file shows its last B.

    :param results: A comparison's results or folder, or a model of CAMRL or its file
    :param algo: The algorithm to show, if ``results`` is a comparison
    :return: A Matplotlib figure
    """
    tasks, transfer = mean_transfer(read(results), algo)
    names = [plain(task) for task in tasks]
    side = 1.8 + 0.16 * len(names) + text_width(names)
    figure = new_figure(side + 0.8, side)
    axes = figure.add_subplot()
    image = axes.imshow(transfer, cmap="Blues", vmin=0, vmax=transfer.max() or 1, interpolation="none")
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="pupil", ylabel="teacher")
    figure.colorbar(image, shrink=min(2.5 / side, 0.8)).ax.set_title("B")
    return figure


def plot_teachers(results: Source, algo: str = "camrl") -> "Figure":
    """Draw who taught whom over time: each task's column of B, stacked.

    :param results: A comparison's results or folder, or a model of CAMRL or its file
    :param algo: The algorithm to show, if ``results`` is a comparison
    :return: A Matplotlib figure
    """
    tasks, history, end = teaching(read(results), algo)
    steps = history["step"]
    transfer = history["transfer"]
    if len(steps) == 1:  # a band needs a width
        steps = np.array([0, end])
        transfer = transfer[[0, 0]]
    given = transfer.sum(axis=(0, 2))
    n_tasks = len(tasks)
    teachers = sorted(source for source in np.argsort(-given)[: len(COLOURS)] if given[source] > 0)
    others = np.delete(transfer, teachers, axis=1).sum(axis=1, keepdims=True)
    bands = np.concatenate([transfer[:, teachers], others], axis=1) / (1.1 * transfer.sum(axis=1).max() or 1)
    colours = [*COLOURS[: len(teachers)], "#cccccc"]
    figure = new_figure(10, 1.3 + (0.5 if n_tasks <= 12 else 0.3) * n_tasks)
    axes = figure.add_subplot()
    for pupil in range(n_tasks):
        edges = n_tasks - 1 - pupil + np.cumsum(np.pad(bands[..., pupil], ((0, 0), (1, 0))), axis=1)
        for band in np.flatnonzero(bands[..., pupil].any(axis=0)):
            axes.fill_between(steps, edges[:, band], edges[:, band + 1], color=colours[band], linewidth=0)
    axes.hlines(range(n_tasks), 0, end, color="#999999", linewidth=0.5)
    axes.set_yticks(np.arange(n_tasks)[::-1] + 0.45, map(plain, tasks))
    style(axes, xlabel="steps", ylabel="pupil", xlim=(0, max(end, 1)), ylim=(0, n_tasks))
    names = [tasks[source] for source in teachers] + ["others"] * bool(others.any())
    title = "teacher" if names else "no teacher"
    legend_above(figure, [patch(shade) for shade in colours[: len(names)]], names, title=title)
    return figure


def plot_mode_switch(results: Source, algo: str = "camrl") -> "Figure":
    """Draw the mode switch's indicator over time, and the share of curriculum epochs.

    :param results: A comparison's results or folder, or a model of CAMRL or its file
    :param algo: The algorithm to show, if ``results`` is a comparison
    :return: A Matplotlib figure
    """
    _, history, end = teaching(read(results), algo)
    labels = {"indicator": "indicator", "mode": "curriculum epochs"}
    lines = [Line(label, history["step"], history[name][None]) for name, label in labels.items()]
    figure = new_figure(6.4, 3.2)
    axes = figure.add_subplot()
    legend_above(figure, draw_lines(axes, lines), list(labels.values()))
    style(axes, xlabel="steps", ylabel="share", xlim=(0, max(end, 1)), ylim=(0, 1.02))
    return figure
