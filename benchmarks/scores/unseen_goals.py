"""CAMRL's models of a Meta-World comparison, scored on goals that training has not seen."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.printing import spread
from benchmarks.common.runs import Run, complete, read_results
from sb3_camrl import CAMRL
from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.evaluation import EVALUATION_SEED
from sb3_camrl.report.records import read_records

GOALS = 10


class Result(NamedTuple):
    """Rates of success, by task."""

    at_any_step: list[float]
    at_the_last: list[float]


def _successes(model: Any, name: str) -> np.ndarray:
    benchmark, successes = import_extra("metaworld", "metaworld").MT1(name, seed=EVALUATION_SEED), []
    env = benchmark.train_classes[name]()
    for goal in benchmark.train_tasks[:GOALS]:
        env.set_task(goal)
        (observation, _), flags, over = env.reset(), [], False
        while not over:
            action, _ = model.predict(observation.astype(np.float32), task=name, deterministic=True)
            observation, _, _, over, info = env.step(action)
            flags.append(info["success"])
        successes.append([max(flags), flags[-1]])
    return np.mean(successes, axis=0)


def _score(folder: Path, run: Run) -> Result:
    model = CAMRL.load(folder / "runs" / f"camrl_{run.seed}.zip", device="cpu")
    return Result(*np.transpose([_successes(model, name) for name in model.task_names]).tolist())


def score_models(folder: Path, jobs: int) -> None:
    """Those that the folder's unseen.csv lacks."""
    records = [record for (name, _), record in read_records(folder).items() if name == "camrl"]
    runs = [Run(*each["protocol"]["env"], "camrl", each["protocol"]["n_timesteps"], each["seed"]) for each in records]
    complete(folder / "unseen.csv", Result, runs, partial(_score, folder), jobs)


def table(folders: list[Path]) -> Iterator[list]:
    yield ["On unseen goals", "Steps", "Seeds", "Success at any step", "At the last step"]
    for results in filter(None, (read_results(folder / "unseen.csv", Result) for folder in folders)):
        run, means = next(iter(results)), np.mean(list(results.values()), axis=2)
        yield [run.suite, f"{run.steps:,}", len(results), *map(spread, means.T)]
