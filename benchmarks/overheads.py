"""What a run spends beside training: on planning with 500 tasks, and on ``evaluate``.

    python benchmarks/overheads.py planning [--tasks 500] [--epochs 1]
    python benchmarks/overheads.py evaluate --against CHECKOUT [--repeats 2] [--episodes 2]

Needs Linux and, for evaluate, the extras metaworld, minigrid and fast.
"""

import argparse
import importlib
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch as th
import yaml
from speed import race

from sb3_camrl import CAMRL
from sb3_camrl.suites.pendulum import make_pendulum

th.set_num_threads(1)


def pendulums(n_tasks: int, rest: bool) -> CAMRL:
    """With MT10's settings, but for a warm-up that ends within the first epoch and a plan in every epoch."""
    entry = yaml.safe_load((Path(__file__).parents[1] / "zoo" / "hyperparams" / "camrl.yml").read_text())["MT10-v0"]
    settings = {name: entry[name] for name in entry.keys() - {"n_envs", "vec_env_wrapper", "env_kwargs"}}
    settings |= entry["env_kwargs"] | {"learning_starts": 196, "mode_switch": False, "rest": rest}
    tasks = {f"{gravity:.3f}": partial(make_pendulum, gravity) for gravity in np.linspace(6, 12, n_tasks)}
    return CAMRL(tasks, seed=0, device="cpu", **settings)


def planning_share(model: CAMRL, n_epochs: int) -> tuple[float, float]:
    """CPU seconds between epochs (statistics, order, Frank-Wolfe, anchors and engines), and those of the whole.

    The clock starts once the first epoch, the warm-up, is over, and stops as many line-ups later as there are epochs.
    """
    spent, marks = [], []

    def timed(method: Callable, name: str) -> Callable:
        def wrapper(*arguments: Any) -> Any:
            start = time.process_time()
            result = method(*arguments)
            spent.append(time.process_time() - start)
            if name == "_line_up":
                marks.append((sum(spent), time.process_time()))
            return result

        return wrapper

    group = importlib.import_module("sb3_camrl.training.group").Group  # which a release to race against may lack
    with ExitStack() as patches:
        for owner, name in ((group, "end_epoch"), (group, "_line_up"), (type(model.director), "direct")):
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name), name)))
        model.learn(callback=lambda *_: len(marks) < n_epochs + 2, total_timesteps=10**9, log_interval=None)
    return marks[-1][0] - marks[1][0], marks[-1][1] - marks[1][1]


def planning(n_tasks: int, n_epochs: int) -> None:
    print(f"\nPlanning, {n_tasks} pendulums\n\n| | s an epoch | of them planning | share |\n|---|---|---|---|")
    for rest in (False, True):
        planned, whole = planning_share(pendulums(n_tasks, rest), n_epochs)
        print(
            f"| rest={rest} | {whole / n_epochs:.1f} | {planned / n_epochs:.2f} | {planned / whole:.1%} |", flush=True
        )


def evaluation(suite: str, n_episodes: int, **settings: Any) -> Callable[[], int]:
    """Of untrained policies, whose episodes are the longest."""
    model = CAMRL(suite, seed=0, device="cpu", **settings)

    def work() -> int:
        model.evaluate(n_episodes)
        return n_episodes * len(model.task_names)

    return work


def evaluate(checkout: Path, repeats: int, n_episodes: int) -> None:
    for title, workload in {
        "MT10": partial(evaluation, "MT10", n_episodes),
        "MiniGridLadder, envpool": partial(evaluation, "MiniGridLadder", n_episodes, simulator="envpool"),
    }.items():
        contenders = {str(checkout): workload, "this code": workload}
        race(f"evaluate({n_episodes}), {title}", "episode", contenders, repeats, (str(checkout),))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    sections = parser.add_subparsers(dest="section", required=True)
    planning_options, evaluate_options = sections.add_parser("planning"), sections.add_parser("evaluate")
    planning_options.add_argument("--tasks", type=int, default=500)
    planning_options.add_argument("--epochs", type=int, default=1)
    evaluate_options.add_argument("--against", type=Path, metavar="CHECKOUT", required=True)
    evaluate_options.add_argument("--repeats", type=int, default=2)
    evaluate_options.add_argument("--episodes", type=int, default=2, help="of each task")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"
    if options.section == "planning":
        planning(options.tasks, options.epochs)
    elif (options.against / "sb3_camrl").is_dir():
        evaluate(options.against.resolve(), options.repeats, options.episodes)
    else:
        parser.error("--against takes a checkout of sb3_camrl")


if __name__ == "__main__":
    main()
