"""Plots of scores: a comparison's evaluations, or one model's training episodes."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.report.drawing import Line, colour, draw_lines, legend, new_figure, plain, style, text_width
from sb3_camrl.report.ranking import estimate
from sb3_camrl.report.results import (
    Results,
    chosen_metric,
    final_scores,
    known_metrics,
    known_scores,
    minutes,
    scored_tasks,
)
from sb3_camrl.report.statistics import interquartile_mean, profile
from sb3_camrl.report.training import Source, Training, read

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS_IN_A_ROW = 4
_BARS = np.arange(101) / 100
_SHARE = -0.03, 1.03


class Chart(NamedTuple):
    """What one pair of axes shows, in a figure or on the page."""

    lines: list[Line]
    xlabel: str
    ylabel: str
    is_share: bool
    stairs: bool = False
    end: float | None = None

    def draw(self, axes: "Axes", n_markers: int = 10) -> list["Artist"]:
        handles = draw_lines(axes, self.lines, n_markers, self.stairs)
        style(axes, xlabel=self.xlabel, ylabel=self.ylabel, xlim=(0, self.end), ylim=_SHARE if self.is_share else None)
        return handles


def _metric_of(run: Results | Training, metric: str | None) -> str:
    if isinstance(run, Training) and not run.metrics:
        raise ValueError(run.why_no_curves)
    return chosen_metric(metric, known_metrics(run) if isinstance(run, Results) else run.metrics)


def _held(scores: np.ndarray) -> np.ndarray:
    """With each gap filled by the score before it."""
    return scores[np.maximum.accumulate(np.where(np.isnan(scores), 0, np.arange(len(scores))))]


def mean_chart(run: Results | Training, metric: str, against: str = "steps") -> Chart:
    lines = []
    if isinstance(run, Training):
        if against == "minutes":
            raise ValueError("A model keeps no times, so its curves go against steps. A comparison has minutes too.")
        steps, by_task = zip(*run.curves(metric).values(), strict=True)
        scores = np.array([_held(each) for each in by_task])
        begun = ~np.isnan(scores).all(axis=0)
        lines.append(Line(run.algo, steps[0][begun], np.nanmean(scores[:, begun], axis=0, keepdims=True)))
    else:
        for algo in run.algos:
            if (times := np.array([run.steps]) if against == "steps" else minutes(run, algo)) is None:
                raise ValueError(f"The times of {algo} are in its runs' records, which this folder lacks.")
            lines.append(Line(algo, times.mean(axis=0), known_scores(run, algo, metric).mean(axis=1)))
    return Chart(lines, against, f"mean {metric}", metric == "success")


def task_charts(run: Results | Training, metric: str) -> dict[str, Chart]:
    if isinstance(run, Training):
        known = {task: (steps[~np.isnan(y)], y[None, ~np.isnan(y)]) for task, (steps, y) in run.curves(metric).items()}
        lines = {task: [Line(run.algo, *points)] for task, points in known.items()}
    else:
        scores = {algo: known_scores(run, algo, metric) for algo in run.algos}
        tasks = enumerate(scored_tasks(run, metric))
        lines = {name: [Line(algo, run.steps, each[:, task]) for algo, each in scores.items()] for task, name in tasks}
    end = 1.05 * (run.steps_taken if isinstance(run, Training) else run.steps[-1]) or None
    return {task: Chart(each, "steps", metric, metric == "success", end=end) for task, each in lines.items()}


def scaled_finals(results: Results, metric: str) -> dict[str, np.ndarray]:
    """From 0 to 1. Returns go from each task's worst run to its best, and are a half where all runs agree."""
    finals = {algo: final_scores(results, algo, metric) for algo in results.algos}
    if metric == "success":
        return finals
    runs = np.ma.masked_invalid(np.concatenate(list(finals.values())))
    worst = runs.min(axis=0).filled(0)
    span = np.ma.ptp(runs, axis=0).filled(0)
    return {
        algo: np.where(span > 0, (each - worst) / np.where(span > 0, span, 1), 0.5) for algo, each in finals.items()
    }


def profile_chart(results: Results, metric: str) -> Chart:
    lines = [Line(algo, _BARS, profile(each, _BARS)) for algo, each in scaled_finals(results, metric).items()]
    xlabel = "success" if metric == "success" else "return, from a task's worst run to its best"
    return Chart(lines, xlabel, "share of tasks above it", is_share=True, stairs=True)


def _as_figure(chart: Chart) -> "Figure":
    names = [line.name for line in chart.lines]
    figure = new_figure(6 + text_width(map(plain, names)), 4)
    legend(figure, chart.draw(figure.add_subplot()), names)
    return figure


def _comparison(results: Source, plot: str) -> Results:
    if isinstance(run := read(results), Training):
        raise ValueError(f"{plot} needs a comparison's results. One model has no seeds or rivals to compare.")
    return run


def plot_curves(results: Source, metric: str | None = None, against: str = "steps") -> "Figure":
    """Draw the mean score over tasks during training, with its mean and range over seeds.

    :param results: A comparison's results or folder, or a model or its file. A model gives the scores of its training
        episodes, as the mean over the tasks that have played so far.
    :param metric: "success", the default where there is any, or "return"
    :param against: "steps", or a comparison's "minutes" of training without the evaluations
    :return: A Matplotlib figure
    """
    check_choice("against", against, ["steps", "minutes"])
    return _as_figure(mean_chart(run := read(results), _metric_of(run, metric), against))


def plot_task_curves(results: Source, metric: str | None = None) -> "Figure":
    """Draw a panel for each task, with its score during training.

    :param results: A comparison's results or folder, or a model or its file
    :param metric: "success", the default where there is any, or "return"
    :return: A Matplotlib figure
    """
    charts = task_charts(run := read(results), _metric_of(run, metric))
    n_columns = min(len(charts), _PANELS_IN_A_ROW)
    n_rows = math.ceil(len(charts) / _PANELS_IN_A_ROW)
    figure = new_figure(2.8 * n_columns + 1.6, 2.3 * n_rows)
    for place, (task, chart) in enumerate(charts.items()):
        axes = figure.add_subplot(n_rows, n_columns, place + 1)
        handles = chart._replace(ylabel="" if place % n_columns else chart.ylabel).draw(axes)
        axes.set_title(plain(task), fontsize="medium")
    legend(figure, handles, [line.name for line in chart.lines])
    return figure


def plot_profiles(results: Source, metric: str | None = None) -> "Figure":
    """Draw performance profiles: the share of tasks whose final score is above each value, with the seeds' range.

    :param results: A comparison's results or folder
    :param metric: "success", the default where there is any, or "return", which is scaled for each task
    :return: A Matplotlib figure
    """
    results = _comparison(results, "plot_profiles")
    return _as_figure(profile_chart(results, _metric_of(results, metric)))


def plot_intervals(results: Source, metric: str | None = None) -> "Figure":
    """Draw each algorithm's final interquartile mean over seeds and tasks, with its 95% interval over whole runs.

    :param results: A comparison's results or folder
    :param metric: "success", the default where there is any, or "return"
    :return: A Matplotlib figure
    """
    results = _comparison(results, "plot_intervals")
    metric = _metric_of(results, metric)
    figure = new_figure(6.4, 0.9 + 0.35 * len(results.algos))
    axes = figure.add_subplot()
    for index, algo in enumerate(results.algos):
        value, low, high = estimate(results, algo, metric, interquartile_mean)
        axes.plot([low, high], [index, index], color=colour(index), linewidth=9, alpha=0.35, solid_capstyle="butt")
        axes.plot(value, index, "o", color=colour(index))
    axes.set_yticks(range(len(results.algos)), map(plain, results.algos))
    style(axes, xlabel=f"interquartile mean of {metric}", ylim=(len(results.algos) - 0.5, -0.5))
    return figure
