"""A file of finished runs, making those that are missing from it, and the options that say which."""

import argparse
import csv
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import torch as th
from rich.progress import track


class Run(NamedTuple):
    suite: str
    variant: str
    steps: int
    seed: int


def run_parser(description: str, seeds: int, results: Path | None) -> argparse.ArgumentParser:
    """A parser with ``--seeds``, ``--jobs`` and ``--results``, given the defaults of the first and the last."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=seeds, help="make only the first N seeds; 0 only reports")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=results, help="name a new place to make every run again")
    return parser


def read_results(path: Path, result_class: type) -> dict[Run, Any]:
    """:param result_class: A named tuple of lists of numbers"""
    rows = list(csv.reader(path.read_text().splitlines()))[1:] if path.exists() else []
    return {
        Run(suite, variant, int(steps), int(seed)): result_class(*(list(map(float, cell.split())) for cell in cells))
        for suite, variant, steps, seed, *cells in rows
    }


def _append(path: Path, run: Run, result: Any) -> None:
    header = [] if path.exists() else [Run._fields + result._fields]
    cells = [" ".join(f"{round(value, 3):g}" for value in column) for column in result]
    with path.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([*header, [*run, *cells]])


def complete(path: Path, result_class: type, runs: Iterable[Run], perform: Callable, jobs: int) -> dict[Run, Any]:
    """Each run is kept as soon as it ends. Returns all that the file then holds."""
    done = read_results(path, result_class)
    with ProcessPoolExecutor(jobs, initializer=th.set_num_threads, initargs=(1,)) as pool:
        futures = {pool.submit(perform, run): run for run in runs if run not in done}
        try:
            ended = track(as_completed(futures), path.stem, len(futures), transient=True, disable=not futures)
            for count, future in enumerate(ended, start=1):
                _append(path, futures[future], future.result())
                print(f"{count}/{len(futures)} finished:", *futures[future], flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    return read_results(path, result_class)
