"""Make the runs that are missing from results/curriculum.csv, then print the tables of the default curriculum.

For example:
    python benchmarks/curriculum.py --jobs 2        # everything, in about twenty core-hours from an empty file
    python benchmarks/curriculum.py MT10 --seeds 3 --variants camrl control
    python benchmarks/curriculum.py --seeds 0       # only the tables
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from experiments import MODELS, STOCK_SAC
from measure import score_task
from own_sets import OWN_SETS
from printing import difference, print_table, spread
from runs import Run, complete

from sb3_camrl import CAMRL, Independent, MultiTaskPPO, TaskSet, metaworld_suite
from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.evaluation import EVALUATION_SEED

RESULTS = Path(__file__).parent / "results" / "curriculum.csv"
FAMILY = ["pick-place-v3", "push-v3", "push-wall-v3", "pick-place-wall-v3", "sweep-into-v3"]
RESTING = partial(CAMRL, rest=True)
VARIANTS: dict[str, Any] = {
    "camrl": RESTING,
    "control": partial(Independent, rest=True),
    "mtppo": MultiTaskPPO,
    "no rest": partial(CAMRL, rest=False),
    "no order": partial(RESTING, tasks_at_once=512),
    "no adoption": partial(RESTING, adoption=False),
    "no restarts": partial(RESTING, restarts=False),
    "no pooling": partial(RESTING, pooling=False),
    "stock SAC": partial(RESTING, **STOCK_SAC),
} | {f"{name}={value}": partial(RESTING, **{name: value}) for name, value in STOCK_SAC.items()}


class Experiment(NamedTuple):
    suite: str
    steps: int
    seeds: int
    variants: tuple[str, ...] = ("camrl", "control")
    ablations: tuple[str, ...] = ()
    episodes: int = 20
    first_seed: int = 1  # where it is 2, seed 1 has served for tuning


_OF_THE_LEARNER = tuple(name for name in VARIANTS if name == "stock SAC" or "=" in name)
EXPERIMENTS = [
    Experiment("MT10", 500_000, 5, ablations=("no rest", "no order", "no adoption", "no restarts", *_OF_THE_LEARNER)),
    Experiment("MT10", 1_000_000, 3),
    Experiment("Pushes", 300_000, 5, ablations=("no order", "no adoption")),
    Experiment("MT50", 2_500_000, 2, episodes=10),
    Experiment("MiniGridLadder", 800_000, 10, ablations=("no rest", "no adoption", "no pooling"), first_seed=2),
    Experiment("MiniGridDecoy", 800_000, 10),
    Experiment("MiniGridRemapped", 800_000, 5, first_seed=2),
    Experiment("MiniGrid9Families", 1_350_000, 5),
    Experiment("PendulumFamily", 7_200, 5),
    Experiment("PendulumConflict", 7_200, 5),
    *(
        Experiment(name, 180_000, 5, ("camrl", "control", "mtppo"), ("no rest", "no pooling"), 50)
        for name in ("Docks", "Sorters")
    ),
]
ABLATION_SEEDS = 3


class Result(NamedTuple):
    """
    :param scores: By task: success or, on the pendulums, the return
    :param rested_at: By task, the step at which it first rested, or infinity
    :param unseen: Meta-World's MT10 on goals that training has not seen: success at any step, and at the last
    """

    scores: list[float]
    rested_at: list[float]
    unseen: list[float]
    minutes: list[float]


def _unseen_goals(model: Any, name: str, n_episodes: int) -> np.ndarray:
    metaworld = import_extra("metaworld", "metaworld")
    benchmark, successes = metaworld.MT1(name, seed=EVALUATION_SEED), []
    env: gym.Env = benchmark.train_classes[name]()
    for goal in benchmark.train_tasks[:n_episodes]:
        env.unwrapped.set_task(goal)
        (observation, _), flags, over = env.reset(), [], False
        while not over:
            action, _ = model.predict(observation.astype(np.float32), task=name, deterministic=True)
            observation, _, _, over, info = env.step(action)
            flags.append(info["success"])
        successes.append([max(flags), flags[-1]])
    return np.mean(successes, axis=0)


def perform(run: Run) -> Result:
    episodes = next(each.episodes for each in EXPERIMENTS if each.suite == run.suite)
    if run.suite in OWN_SETS:  # as a user would, with SB3's own settings
        tasks, settings = TaskSet(OWN_SETS[run.suite]), {"algo": "PPO"}
    else:
        tasks = metaworld_suite(FAMILY) if run.suite == "Pushes" else TaskSet(run.suite)
        settings = {"simulator": "envpool"} if tasks.make_pooled_env else {}
    if run.suite == "MiniGridLadder":  # or the exams and auditions of its longest level take the budget
        settings["max_episode_steps"] = 640
    model, started = VARIANTS[run.variant](tasks, seed=run.seed, device="cpu", **settings), time.process_time()
    model.learn(run.steps, log_interval=None)
    minutes = (time.process_time() - started) / 60
    model.save(MODELS / "_".join(map(str, run)))  # for its timeline
    names = [name for name in tasks.names if not name.endswith("-decoy")]
    metric = "return" if run.suite.startswith("Pendulum") else "success"
    rests = {event.task: event.step for event in reversed(model.events) if event.kind == "rests"}
    unseen = [_unseen_goals(model, name, 10) for name in names] if run[:2] == ("MT10", "camrl") else [[]]
    scores = [score_task(model, tasks, name, episodes, metric) for name in names]
    return Result(scores, [rests.get(name, np.inf) for name in names], np.mean(unseen, axis=0).tolist(), [minutes])


def table(results: dict[Run, Result]) -> Iterator[list]:
    yield ["Suite", "Steps", "Variant", "Seeds", "Score", "Against `camrl`", "Thousand steps until all rest", "Minutes"]
    for suite, steps, _, variants, ablations, *_ in EXPERIMENTS:
        finals = {}
        for variant in variants + ablations:
            if own := [results[run] for run in sorted(results) if run[:3] == (suite, variant, steps)]:
                finals[variant] = [np.mean(each.scores) for each in own]
                lead = "" if variant == "camrl" else difference(finals[variant], finals.get("camrl", []))
                rested = [max(each.rested_at) / 1000 for each in own]
                ends = ", ".join(f"{each:.0f}" if np.isfinite(each) else "-" for each in rested) * (
                    min(rested) < np.inf
                )
                minutes = f"{np.median([each.minutes for each in own]):.1f}"
                yield [suite, f"{steps:,}", variant, len(own), spread(finals[variant]), lead, ends, minutes]


def unseen_table(results: dict[Run, Result]) -> Iterator[list]:
    yield ["MT10 on unseen goals", "Seeds", "Success at any step", "At the last step"]
    for steps in sorted({run.steps for run, result in results.items() if result.unseen}):
        rows = np.array([result.unseen for run, result in results.items() if result.unseen and run.steps == steps])
        yield [f"{steps:,} steps", len(rows), *map(spread, rows.T)]


def main() -> None:
    suites = list(dict.fromkeys(each.suite for each in EXPERIMENTS))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; by default all")
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--max-steps", type=int, default=np.inf, help="leave out longer runs")
    parser.add_argument("--seeds", type=int, default=10, help="make only the first N seeds; 0 only reports")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to make every run again")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"unknown suites {sorted(unknown)}")
    wanted = [
        Run(each.suite, variant, each.steps, each.first_seed + seed - 1)
        for seed in range(1, options.seeds + 1)
        for each in EXPERIMENTS
        for variant in each.variants * (seed <= each.seeds) + each.ablations * (seed <= ABLATION_SEEDS)
        if each.suite in (options.suites or suites) and variant in options.variants and each.steps <= options.max_steps
    ]
    print_table(table(results := complete(options.results, Result, wanted, perform, options.jobs)))
    print_table(unseen_table(results))


if __name__ == "__main__":
    main()
