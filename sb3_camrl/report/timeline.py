"""What the curriculum did with each task over a run, as a plot and as text."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sb3_camrl.curriculum.events import STATES, Event, spans
from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.report.drawing import COLOURS, legend_above, new_figure, patch, plain, style
from sb3_camrl.report.results import Results, records_of
from sb3_camrl.report.training import Source, check_algo, read

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure

_BARS = {"learns": COLOURS[0], "rests": COLOURS[2], "waits": "#e5e5e5"}
_POOL_COLOURS = (COLOURS[1], COLOURS[6], COLOURS[4], COLOURS[5])
_THICKNESS = {"learns": 0.6, "pools": 0.6, "waits": 0.6, "rests": 0.25}
_TAG = {"facecolor": "white", "linewidth": 0, "pad": 1}
NO_TIMELINE = "There is no timeline, since the model has not learned with rest=True."
_MARKERS = {"adopts": "v", "restarts": "X", "parts": "d", "returns": "<"}
_SIGNS = {"learns": "#", "pools": "=", "waits": " ", "rests": ".", "adopts": "A", "restarts": "R", "parts": "P"}


def with_events(results: Results) -> list[str]:
    return [algo for algo in results.algos if any(record.get("events") for record in records_of(results, algo))]


def plot_timeline(run: Source, algo: str = "camrl") -> "Figure":
    """Draw what each task did over time, with a row for each task.

    Tasks that learn as one have the same colour, and a teacher is given by its row's number.

    :param run: A model that has learned with ``rest=True`` or its file, or a comparison's results or folder
    :param algo: The algorithm whose first seed is shown, if ``run`` is a comparison
    :return: A Matplotlib figure
    """
    if isinstance(run := read(run), Results):
        if not with_events(run):
            raise ValueError("There is no timeline, since no algorithm here has learned with rest=True.")
        check_choice("algo", algo, with_events(run))
        record = next(record for record in records_of(run, algo) if record.get("events"))
        names = record["tasks"]
        events = [Event(*each) for each in record["events"]]
        end = record["steps_taken"]
    else:
        check_algo(run, algo)
        names = run.tasks
        events = run.events
        end = run.steps_taken
    if not events:
        raise ValueError(NO_TIMELINE)
    figure = new_figure(10, 0.9 + 0.25 * len(names))
    rows = {name: row for row, name in enumerate(names)}
    axes = figure.add_subplot()
    shades = _pool_shades(events)
    shown: dict[str, Artist] = {}
    for event, until in spans(events, end):
        shade = shades.get(event[:2]) or _BARS[event.kind]
        bar = [(event.step, until - event.step)]
        shown.setdefault(STATES[event.kind], patch(shade))
        axes.broken_barh(
            bar, (rows[event.task] - _THICKNESS[event.kind] / 2, _THICKNESS[event.kind]), color=shade, linewidth=0
        )
    for event in (each for each in events if each.kind in _MARKERS):
        place = event.step, rows[event.task]
        (shown[event.kind],) = axes.plot(*place, _MARKERS[event.kind], color="black", markeredgecolor="white", ms=8)
        for teacher in event.others:
            axes.annotate(str(rows[teacher]), place, (5, 0), textcoords="offset points", va="center", bbox=_TAG, size=9)
    axes.set_yticks(range(len(names)), [f"{plain(name)}  {row}" for name, row in rows.items()])
    style(axes, xlabel="steps", xlim=(0, max(end, 1)), ylim=(len(names) - 0.5, -0.5))
    legend_above(figure, list(shown.values()), list(shown))
    return figure


def _pool_shades(events: Iterable[Event]) -> dict[tuple, str]:
    """By step and task. A pool keeps its colour for as long as it only loses members."""
    pools: list[set[str]] = []
    shades = {}
    for event in (each for each in events if each.kind == "pools"):
        members = {event.task, *event.others}
        number = next((at for at, pool in enumerate(pools) if members <= pool or pool <= members), len(pools))
        pools[number : number + 1] = [members]
        shades[event[:2]] = _POOL_COLOURS[number % len(_POOL_COLOURS)]
    return shades


def timeline_text(names: Sequence[str], events: Sequence[Event], end: int, width: int = 60) -> str:
    rows = {name: [" "] * width for name in names}
    margin = max(map(len, names))

    def column(step: int) -> int:
        return min(step * width // max(end, 1), width - 1)

    for event, until in sorted(spans(events, end), key=lambda span: span.event.kind != "waits"):
        first = column(event.step)
        last = column(until)
        rows[event.task][first : last + 1] = _SIGNS[event.kind] * (last + 1 - first)
    for event in (each for each in events if each.kind in _SIGNS.keys() - STATES):
        rows[event.task][column(event.step)] = _SIGNS[event.kind]
    key = "  ".join(f"{sign} {kind}" for kind, sign in _SIGNS.items() if sign != " ")
    return "\n".join([*(f"{name:<{margin}} |{''.join(row)}|" for name, row in rows.items()), f"{'':<{margin}}  {key}"])
