"""The progress bars of long calls, and the table of tasks that ``learn`` shows under its bar."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text
from stable_baselines3.common.callbacks import BaseCallback, ProgressBarCallback
from stable_baselines3.common.logger import HumanOutputFormat, Logger

from sb3_camrl.algorithm.overview import WHILE_LEARNING, TaskRow, table

_SECONDS_A_FRAME = 0.5
_BAR_WIDTH = 16


class _Default(int):
    def __reduce__(self) -> str:
        return "NOT_GIVEN"  # so that a copy is this one


NOT_GIVEN = _Default(0)
"""The default of ``verbose``. It is SB3's 0 to all who read it, but a 0 that was given asks for silence."""


def terminal_is_free() -> bool:
    """Whether stdout is a terminal that no other run shares."""
    alone = multiprocessing.parent_process() is None and threading.current_thread() is threading.main_thread()
    return alone and _is_terminal(sys.stdout)


def learn_shows_progress(progress_bar: bool, verbose: int, logger: Logger, callback: BaseCallback) -> bool:
    """It does if it is asked to, or if nothing else is written to the terminal. It never draws a second bar."""
    logs = any(isinstance(each, HumanOutputFormat) and _is_terminal(each.file) for each in logger.output_formats)
    by_default = verbose is NOT_GIVEN and terminal_is_free() and not logs
    return (progress_bar or by_default) and not _has_bar(callback)


def _is_terminal(stream: object) -> bool:
    return hasattr(stream, "isatty") and stream.isatty()


def _has_bar(callback: BaseCallback) -> bool:
    return isinstance(callback, ProgressBarCallback) or any(map(_has_bar, getattr(callback, "callbacks", ())))


def _count(bar: Task) -> str:
    return f"{bar.completed:,} of {bar.total:,} {bar.fields['unit']}"


class _Pace(ProgressColumn):
    def render(self, task: Task) -> Text:
        if task.finished:
            return Text("in all")
        return Text(f"left, {task.speed:,.0f} a second" if task.speed and task.speed >= 1 else "left")


class _Count(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_count(task))


class Bars(Progress):
    """Progress bars on stdout, with what is printed above them. A file or a pipe gets a line at each tenth instead.

    :param shown: If false, nothing is written.
    :param transient: The bars are wiped when they stop.
    :param auto_refresh: A thread redraws them.
    """

    below: RenderableType | None = None

    def __init__(self, shown: bool = True, transient: bool = True, auto_refresh: bool = True) -> None:
        # What others print stays as it is.
        console = Console(
            force_terminal=_is_terminal(sys.stdout), markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(_BAR_WIDTH),
            _Count(),
            TimeRemainingColumn(elapsed_when_finished=True),
            _Pace(),
            console=console,
            auto_refresh=auto_refresh,
            transient=transient,
            redirect_stderr=_is_terminal(sys.stderr),
            disable=not shown,
        )
        self._tenths: dict[TaskID, int] = {}

    def start(self) -> None:
        super().start()
        if not self.disable:
            self.console.show_cursor()  # a killed run could not bring it back

    def add_bar(self, name: str, total: int, unit: str = "steps", done: int = 0) -> TaskID:
        return self.add_task(name, total=total, completed=done, unit=unit)

    def show(self, bar: TaskID, done: int) -> None:
        self.update(bar, completed=done)
        if self.disable or self.console.is_interactive or self.console.is_jupyter:
            return
        task = self._tasks[bar]
        tenth = int(10 * done // (task.total or 1))
        if tenth != self._tenths.get(bar):
            self._tenths[bar] = tenth
            self.console.print(f"{task.description}: {_count(task)}")

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        if self.below is not None:
            yield self.below


@contextmanager
def showing_progress(rows: Callable[[], list[TaskRow]], total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call at every step, which redraws the bar and the table when that is due."""
    bars = Bars(transient=False, auto_refresh=False)  # a thread would read the tasks while they change
    bar = bars.add_bar("learn", total, done=_steps(rows()))
    drawn_at = time.monotonic()

    def draw(now: list[TaskRow]) -> None:
        width, height = bars.console.size
        encoding = bars.console.encoding
        text = "\n".join(table(now, height - 3, width))
        bars.below = Text(text.encode(encoding, "replace").decode(encoding), no_wrap=True, overflow="crop")
        bars.show(bar, _steps(now))
        bars.refresh()

    def redraw_if_due() -> None:
        nonlocal drawn_at
        if time.monotonic() - drawn_at >= _SECONDS_A_FRAME:
            draw(rows())
            drawn_at = time.monotonic()

    with bars:
        draw(rows())
        try:
            yield redraw_if_due
        finally:
            draw([row._replace(state="") if row.state in WHILE_LEARNING else row for row in rows()])


def _steps(rows: list[TaskRow]) -> int:
    return sum(row.steps for row in rows)
