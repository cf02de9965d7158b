"""Plots of what CAMRL's coordinator did, as means over the seeds."""

from typing import TYPE_CHECKING

import numpy as np

from sb3_camrl.multitask.checks import check_choice, import_extra
from sb3_camrl.report.drawing import COLOURS, colour, legend, new_figure, plain, style
from sb3_camrl.report.results import Results, records_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def with_curriculum(results: Results) -> list[str]:
    return [algo for algo in results.algos if any(record["curriculum"] for record in records_of(results, algo))]


def _history(results: Results, algo: str, name: str) -> np.ndarray:
    """With time as the first axis."""
    check_choice("algo", algo, with_curriculum(results))
    return np.mean([record["curriculum"][name] for record in records_of(results, algo)], axis=0)


def _tasks(results: Results, algo: str) -> list[str]:
    """Those of B's rows, which stay as they were trained if results.csv drops or renames one."""
    check_choice("algo", algo, with_curriculum(results))
    return records_of(results, algo)[0].get("tasks", results.tasks)


def plot_transfer(results: Results, algo: str = "camrl") -> "Figure":
    """B as a heat map, averaged over training."""
    names = [plain(task) for task in _tasks(results, algo)]
    side = 3.6 + 0.2 * len(names)
    figure, transfer = new_figure(side + 1, side), _history(results, algo, "transfer").mean(axis=0)
    axes = figure.add_subplot()
    image = axes.imshow(transfer, cmap="Blues", vmin=0, vmax=transfer.max() or 1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="pupil", ylabel="teacher")
    figure.colorbar(image, shrink=0.8).ax.set_title("B")
    return figure


def plot_teachers(results: Results, algo: str = "camrl") -> "Figure":
    """Who taught whom over time: for each task, its column of B as stacked bands."""
    steps, transfer = _history(results, algo, "step"), _history(results, algo, "transfer")
    tasks = _tasks(results, algo)
    given, n_tasks = transfer.sum(axis=(0, 2)), len(tasks)
    teachers = sorted(source for source in np.argsort(-given)[: len(COLOURS)] if given[source] > 0)
    others = np.delete(transfer, teachers, axis=1).sum(axis=1, keepdims=True)
    bands = np.concatenate([transfer[:, teachers], others], axis=1) / (1.1 * transfer.sum(axis=1).max() or 1)
    colours = [*COLOURS[: len(teachers)], "#cccccc"]
    figure = new_figure(10, 1 + 0.5 * n_tasks)
    axes = figure.add_subplot()
    for pupil in range(n_tasks):
        floor = n_tasks - 1 - pupil
        edges = floor + np.cumsum(np.pad(bands[..., pupil], ((0, 0), (1, 0))), axis=1)
        for band, shade in enumerate(colours):
            axes.fill_between(steps, edges[:, band], edges[:, band + 1], color=shade, linewidth=0)
        axes.axhline(floor, color="#999999", linewidth=0.5)
    axes.set_yticks(np.arange(n_tasks)[::-1] + 0.45, map(plain, tasks))
    style(axes, xlabel="steps", ylabel="pupil", xlim=(0, results.steps[-1]), ylim=(0, n_tasks))
    names = [tasks[source] for source in teachers] + ["others"] * bool(others.any())
    patch = import_extra("matplotlib.patches", "report").Patch
    legend(figure, [patch(color=shade) for shade in colours[: len(names)]], names, title="teacher")
    return figure


def plot_mode_switch(results: Results, algo: str = "camrl") -> "Figure":
    """The switch's indicator, and the share of epochs in which it called for a new plan."""
    figure, steps = new_figure(6.4, 3.2), _history(results, algo, "step")
    axes = figure.add_subplot()
    lines = [
        axes.plot(steps, _history(results, algo, name), color=colour(index))[0]
        for index, name in enumerate(("indicator", "mode"))
    ]
    style(axes, xlabel="steps", ylabel="share", xlim=(0, results.steps[-1]), ylim=(0, 1.02))
    legend(figure, lines, ["indicator", "curriculum epochs"])
    return figure
