"""Timing contenders against each other on a machine whose speed drifts.

Each lives in a process of its own. They take turns at short slices of work, so that the drift slows all alike, and a
ratio is the median over those turns.
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch as th
from rich.progress import track

from benchmarks import CHECKOUT_VARIABLE
from benchmarks.common.printing import print_table
from benchmarks.speed.workloads import Workload


def use_cores(count: int) -> None:
    """The last ones, so that all contenders share the very last."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])
    th.set_num_threads(count)


def _serve(make_workload: Callable[[], Workload], n_cores: int, pipe: Connection) -> None:
    use_cores(n_cores)
    work = make_workload()
    work()  # compiles and allocates
    pipe.send(None)
    while pipe.recv():
        start = time.perf_counter()
        units = work()
        pipe.send((time.perf_counter() - start) / units)
    # ru_maxrss would start from the parent's.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    pipe.send(int(peak.split()[1]) / 1024)


def _ask(pipe: Connection, go_on: bool) -> Any:
    pipe.send(go_on)
    return pipe.recv()


def importing_from(checkout: str | None) -> AbstractContextManager:
    """Processes that are spawned within it import sb3_camrl from the checkout, if one is given."""
    return patch.dict(os.environ, {CHECKOUT_VARIABLE: checkout or ""})


def race(
    title: str,
    unit: str,
    contenders: dict[str, Callable[[], Workload]],
    repeats: int,
    checkouts: tuple[str, ...] = (),
    on_two_cores: tuple[str, ...] = (),
) -> dict[str, float]:
    """Print each contender's mean time per unit, also as a multiple of the last one's. Returns the seconds per unit.

    :param checkouts: The contenders whose name is the folder to import sb3_camrl from
    """
    context = multiprocessing.get_context("spawn")
    pipes = {}
    for name, make_workload in contenders.items():
        pipes[name], child_end = context.Pipe()
        arguments = make_workload, 2 if name in on_two_cores else 1, child_end
        with importing_from(name if name in checkouts else None):
            context.Process(target=_serve, args=arguments, daemon=True).start()
        child_end.close()
        pipes[name].recv()
    counted = track(range(repeats), title, auto_refresh=False, transient=True)  # a thread would take a core's time
    turns = [{name: _ask(pipe, True) for name, pipe in pipes.items()} for _ in counted]
    seconds, last = {name: statistics.mean(turn[name] for turn in turns) for name in pipes}, list(pipes)[-1]
    rows = [[title, f"ms per {unit}", "Per second", "Time over the last row's", "Peak MB"]]
    for name, pipe in pipes.items():
        ratios = [turn[name] / turn[last] for turn in turns]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        pace = f"{seconds[name] * 1e3:.3f}", f"{1 / seconds[name]:,.0f}"
        rows.append([name, *pace, ratio, f"{_ask(pipe, False):,.0f}"])
    print_table(rows)
    return seconds
