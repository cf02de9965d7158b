"""What a bare ``learn`` shows on a terminal."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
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


def terminal_is_free(logger: Logger, callback: BaseCallback) -> bool:
    """Whether progress can be shown: no log or bar is drawn already, and no other run shares the terminal."""
    alone = multiprocessing.parent_process() is None and threading.current_thread() is threading.main_thread()
    logs = any(isinstance(each, HumanOutputFormat) and _is_terminal(each.file) for each in logger.output_formats)
    return _is_terminal(sys.stdout) and alone and not logs and not _has_bar(callback)


def _is_terminal(stream: object) -> bool:
    return hasattr(stream, "isatty") and stream.isatty()


def _has_bar(callback: BaseCallback) -> bool:
    return isinstance(callback, ProgressBarCallback) or any(map(_has_bar, getattr(callback, "callbacks", ())))


def headline(steps: int, first: int, total: int, seconds: float, ended: bool) -> str:
    """:param first: The step at which the clock of ``seconds`` started"""
    filled = _BAR_WIDTH * min(steps, total) // max(total, 1)
    line = f"[{'#' * filled:.<{_BAR_WIDTH}}] {steps:,} of {total:,} steps"
    if ended:
        return f"{line}, in {timedelta(seconds=round(seconds))}"
    if steps == first or seconds <= 0:
        return line
    rate = (steps - first) / seconds
    return f"{line}, {timedelta(seconds=round(max(total - steps, 0) / rate))} left, {rate:,.0f} a second"


@contextmanager
def showing_progress(rows: Callable[[], list[TaskRow]], total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call at every step, which redraws when that is due. What is printed goes above."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)  # what others print stays as it is
    started = time.monotonic()
    first = sum(row.steps for row in rows())
    drawn_at = started

    def frame(ended: bool = False) -> Text:
        now = rows()
        (width, height) = console.size
        if ended:
            now = [row._replace(state="") if row.state in WHILE_LEARNING else row for row in now]
        top = headline(sum(row.steps for row in now), first, total, time.monotonic() - started, ended)
        text = "\n".join([top, *table(now, height - 3, width)])
        return Text(text.encode(console.encoding, "replace").decode(console.encoding), no_wrap=True, overflow="crop")

    def redraw_if_due() -> None:
        nonlocal drawn_at
        if time.monotonic() - drawn_at >= _SECONDS_A_FRAME:
            live.update(frame(), refresh=True)
            drawn_at = time.monotonic()

    # With no thread of its own, which would read the tasks while they change.
    with Live(frame(), console=console, auto_refresh=False, redirect_stderr=_is_terminal(sys.stderr)) as live:
        console.show_cursor()  # a killed run could not bring it back
        try:
            yield redraw_if_due
        finally:
            live.update(frame(ended=True))
