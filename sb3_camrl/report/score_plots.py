"""Plots of all algorithms' scores. ``metric`` is "success" or "return"; the default is success where there is any."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.report.drawing import colour, legend, new_figure, plain, style
from sb3_camrl.report.results import Results, known_metrics, known_scores, records_of, scored_tasks
from sb3_camrl.report.statistics import interquartile_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_IN_A_ROW = 4


def _chosen(results: Results, metric: str | None) -> str:
    metric = known_metrics(results)[0] if metric is None else metric
    check_choice("metric", metric, known_metrics(results))
    return metric


def _draw_curve(axes: Any, x: Any, per_seed: np.ndarray, index: int) -> Any:
    axes.fill_between(x, per_seed.min(axis=0), per_seed.max(axis=0), color=colour(index), alpha=0.12, linewidth=0)
    return axes.plot(x, per_seed.mean(axis=0), ".-", color=colour(index))[0]


def _limits(metric: str) -> dict[str, Any]:
    return {"xlim": (0, None)} | ({"ylim": (-0.02, 1.02)} if metric == "success" else {})


def _minutes(results: Results, algo: str) -> np.ndarray:
    if not (records := records_of(results, algo)):
        raise ValueError(f"The times of {algo} are in its runs' records, which this folder lacks.")
    return np.mean([[point["seconds"] for point in record["evaluations"]] for record in records], axis=0) / 60


def plot_curves(results: Results, metric: str | None = None, against: str = "steps") -> "Figure":
    """The mean over tasks during training: its mean and range over seeds.

    :param against: "steps", or "minutes" of training without the evaluations
    """
    check_choice("against", against, ["steps", "minutes"])
    metric, figure, lines = _chosen(results, metric), new_figure(6.4, 3.6), []
    axes = figure.add_subplot()
    for index, algo in enumerate(results.algos):
        x = results.steps if against == "steps" else _minutes(results, algo)
        lines.append(_draw_curve(axes, x, known_scores(results, algo, metric).mean(axis=1), index))
    style(axes, xlabel=against, ylabel=f"mean {metric}", **_limits(metric))
    legend(figure, lines, results.algos)
    return figure


def plot_task_curves(results: Results, metric: str | None = None) -> "Figure":
    """As ``plot_curves``, with a panel for each task."""
    metric = _chosen(results, metric)
    tasks, scores = scored_tasks(results, metric), [known_scores(results, algo, metric) for algo in results.algos]
    n_columns, n_rows = min(len(tasks), _PANELS_IN_A_ROW), math.ceil(len(tasks) / _PANELS_IN_A_ROW)
    figure = new_figure(2.8 * n_columns + 1.6, 2.3 * n_rows)
    for task, name in enumerate(tasks):
        axes = figure.add_subplot(n_rows, n_columns, task + 1)
        lines = [_draw_curve(axes, results.steps, each[:, task], index) for index, each in enumerate(scores)]
        style(axes, xlabel="steps", ylabel="" if task % n_columns else metric, **_limits(metric))
        axes.set_title(plain(name), fontsize="medium")
    legend(figure, lines, results.algos)
    return figure


def plot_intervals(results: Results, metric: str | None = None) -> "Figure":
    """Each algorithm's final interquartile mean over seeds and tasks, with its stratified bootstrap interval."""
    metric, figure = _chosen(results, metric), new_figure(6.4, 0.9 + 0.35 * len(results.algos))
    axes = figure.add_subplot()
    for index, algo in enumerate(results.algos):
        value, low, high = interquartile_mean(known_scores(results, algo, metric)[..., -1])
        axes.plot([low, high], [index, index], color=colour(index), linewidth=9, alpha=0.35, solid_capstyle="butt")
        axes.plot(value, index, "o", color=colour(index))
    axes.set_yticks(range(len(results.algos)), map(plain, results.algos))
    style(axes, xlabel=f"interquartile mean of {metric}", ylim=(len(results.algos) - 0.5, -0.5))
    return figure
