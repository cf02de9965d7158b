"""The page of one model: how each task stands, its curves, who taught whom, and the timeline."""

from collections.abc import Iterator, Sequence

import numpy as np

from sb3_camrl.curriculum.events import Event
from sb3_camrl.report import curriculum_plots as plots
from sb3_camrl.report.markup import Html, document, note, panels, section, table, wide_figure
from sb3_camrl.report.ranking import counted, number_format
from sb3_camrl.report.results import Results
from sb3_camrl.report.score_plots import mean_chart, task_charts
from sb3_camrl.report.tables import Table, without_empty_columns
from sb3_camrl.report.timeline import NO_TIMELINE, plot_timeline
from sb3_camrl.report.training import Training

_TEACHERS_NAMED = 3


def model_page(training: Training, title: str) -> str:
    timeline = timeline_figure(training, training.algo) if training.events else note(NO_TIMELINE)
    body = [
        note(headline(training)),
        table(task_table(training), "whole"),
        note("Scores are means over the latest training episodes, where the model has kept any."),
        section("Who taught whom", *_teachers(training)),
        section("Learning curves", *_curves(training)),
        section("The timeline", timeline),
    ]
    return document(title, body)


def headline(training: Training) -> str:
    return f"{training.algo} on {counted(len(training.tasks), 'task')}, after {counted(training.steps_taken, 'step')}."


def task_table(training: Training) -> Table:
    rows = [["Task", "Steps", "Return", "Success"]]
    signals = training.curves("success")
    latest = zip(training.task_steps.items(), training.latest["return"], training.latest["success"], strict=True)
    for (task, steps), mean_return, success in latest:
        scores = [
            f"{mean_return:{number_format([mean_return])}}",
            f"{success:.2f}" if success or task in signals else "",
        ]
        rows.append([task, f"{steps:,}", *(scores if np.isfinite(mean_return) else ["", ""])])
    return without_empty_columns(rows)


def teacher_table(tasks: list[str], transfer: np.ndarray, events: Sequence[Event] = ()) -> Table:
    """All three ways to learn from another task. A task that used none has no row."""
    rows = [["Pupil", "Pulled toward (B)", "Started from", "Pooled with"]]
    for pupil, column in zip(tasks, transfer.T, strict=True):
        ordered = [f"{tasks[each]} ({column[each]:.2g})" for each in np.argsort(-column) if column[each] > 0]
        n_more = len(ordered) - _TEACHERS_NAMED
        pulls = ordered[:_TEACHERS_NAMED] + [f"{n_more} more"] * (n_more > 0)
        own = [(event.kind, other) for event in events if event.task == pupil for other in event.others]
        starts = dict.fromkeys(other for kind, other in own if kind in ("adopts", "restarts"))
        mates = dict.fromkeys(other for kind, other in own if kind == "pools")
        if pulls or starts or mates:
            rows.append([pupil, *map(", ".join, (pulls, starts, mates))])
    return without_empty_columns(rows)


def teachers_of(training: Training) -> Table:
    return [] if training.transfer is None else teacher_table(*plots.mean_transfer(training), training.events)


def gaps(training: Training) -> list[str]:
    """What the model has no data for, in sentences."""
    no_curves = [] if training.metrics else [training.why_no_curves]
    return no_curves + _teaching_gaps(training) + ([] if training.events else [NO_TIMELINE])


def _teaching_gaps(training: Training) -> list[str]:
    if training.transfer is None:
        return [plots.why_no_teachers(training)]
    if training.chronicle.curriculum() is None:
        return [plots.ONLY_THE_LAST_B]
    return [] if teachers_of(training) else ["No task has taught another so far."]


def _teachers(training: Training) -> Iterator[Html]:
    yield from map(note, _teaching_gaps(training))
    if rows := teachers_of(training):
        yield table(rows, "words whole")
        yield from teaching_figures(training, training.algo)


def _curves(training: Training) -> Iterator[Html]:
    if not training.metrics:
        yield note(training.why_no_curves)
        return
    yield note("Scores of training episodes and exams, since the steps were last counted from 0.")
    means = {f"Mean {metric} of the tasks that have begun": mean_chart(training, metric) for metric in training.metrics}
    yield panels(means)
    for metric in training.metrics:
        yield note(f"Each task's {metric}, against the steps of all:")
        yield panels(task_charts(training, metric), small=True)
    if idle := [task for task in training.tasks if task not in training.curves("return")]:
        yield note(f"No episode of these has ended in that time: {', '.join(idle)}.")


def timeline_figure(run: Results | Training, algo: str) -> Html:
    return wide_figure(plot_timeline(run, algo), "What each task did. A number is the teacher's row.", algo)


def teaching_figures(run: Results | Training, algo: str) -> Iterator[Html]:
    """Those that have anything to show."""
    only_the_last = isinstance(run, Training) and run.chronicle.curriculum() is None
    if not plots.mean_transfer(run, algo)[1].any():
        yield note("B was 0 throughout: no task's weights were pulled toward another's.")
        return
    when = "at the end" if only_the_last else "averaged over training"
    yield wide_figure(plots.plot_transfer(run, algo), f"B: how hard a pupil is pulled toward a teacher, {when}", algo)
    if only_the_last:
        return
    yield wide_figure(plots.plot_teachers(run, algo), "B over time: a band's height is its teacher's entry", algo)
    if not np.isin(plots.teaching(run, algo).history["indicator"][1:], (0, 1)).all():
        yield wide_figure(plots.plot_mode_switch(run, algo), "The mode switch", algo)
