"""Runs kept as lines of JSON, so that a benchmark can stop, go on, and print its table without training again."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch as th

RESULTS = Path(__file__).parents[1] / "results"


def parse_arguments(description: str, name: str, seeds: list[int]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    parser.add_argument(
        "--results", type=Path, default=RESULTS / f"{name}.jsonl", help="name a new file to make every run again"
    )
    return parser.parse_args()


def kept_run(path: Path, run: Callable[..., dict[str, Any]], **arguments: Any) -> dict[str, Any]:
    """The file's row for these arguments. If it has none, ``run(**arguments)`` gives one, which is added."""
    for row in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if arguments.items() <= row.items():
            return row
    print("Making the run", *(f"{name}={value}" for name, value in arguments.items()), file=sys.stderr, flush=True)
    th.set_num_threads(1)
    th.distributions.Distribution.set_default_validate_args(False)  # for speed alone
    start = time.process_time()
    result = run(**arguments)
    row = arguments | {"cpu_seconds": round(time.process_time() - start, 1)} | result
    with path.open("a") as file:
        print(json.dumps(row), file=file)
    return row
