"""A task that is added to a trained model, or trained alone. The set changes on the way, so `compare` cannot do it."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.measure import Every, score_task
from benchmarks.common.runs import Run
from benchmarks.scores.experiments import CURVE_POINTS, EXPERIMENTS, Result, folder_of, ladder_settings
from sb3_camrl import CAMRL, Independent, TaskSet
from sb3_camrl.suites.minigrid import Level, MiniGridTask

NEWCOMER = {"Unlock": partial(MiniGridTask, Level("Unlock"))}
RUNS = [
    Run("Unlock", *each, run.seed)
    for run in EXPERIMENTS["newcomer"]
    for each in [("added", 20_480), ("alone", 204_800)]
]


def perform(results: Path, run: Run) -> Result:
    return _add_newcomer(results, run) if run.variant == "added" else _train_newcomer_alone(run)


def _newcomer_curve(model: Any, interval: int) -> Every:
    return Every(interval, lambda: score_task(model, TaskSet(NEWCOMER), "Unlock", 20, "success"))


def _add_newcomer(results: Path, run: Run) -> Result:
    """The steps are the newcomer's own. The scores are the probes' steps, then the old tasks' before and after."""
    trained = folder_of(results, EXPERIMENTS["newcomer"][0]) / "runs" / f"camrl_{run.seed}.zip"
    model, ladder = CAMRL.load(trained, device="cpu"), TaskSet("MiniGridLadder")

    def old_tasks() -> float:
        return float(np.mean([score_task(model, ladder, name, 20, "success") for name in ladder.names]))

    before, steps_before = old_tasks(), model.num_timesteps
    with warnings.catch_warnings(action="ignore"):  # that training moves to the official envs
        model.add_task("Unlock", NEWCOMER["Unlock"])
    probe_steps, total = model.num_timesteps - steps_before, run.steps * len(model.task_names)
    curve = _newcomer_curve(model, total // CURVE_POINTS)
    model.learn(total, curve, log_interval=None)
    return Result([probe_steps, before, old_tasks()], curve.values, [])


def _train_newcomer_alone(run: Run) -> Result:
    model = Independent(NEWCOMER, seed=run.seed, device="cpu", **ladder_settings() | {"rest": False})
    model.learn(run.steps, curve := _newcomer_curve(model, run.steps // CURVE_POINTS), log_interval=None)
    return Result([], curve.values, [])
