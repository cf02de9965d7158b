"""The steps to a mean success of 0.8 on MT10, which speed.py turns into minutes.

    python benchmarks/solving.py --jobs 2   # makes the runs that are missing from results/solving.csv

The peers would take hours a run. ``Independent`` stands in for each, with those of MT10's SAC options that it has.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measure import Every, score_task
from printing import print_table, spread
from runs import Run, complete
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_camrl import CAMRL, Independent, TaskSet

RESULTS = Path(__file__).parent / "results" / "solving.csv"
GOAL, MAX_STEPS, INTERVAL, EPISODES = 0.8, 1_000_000, 20_000, 10
# All unsolved tasks get equal shares, and a solved one stops.
_LOOP = partial(Independent, rest=True, tasks_at_once=512, restarts=False, mean_target=False, noise_correlation=0.0)
VARIANTS: dict[str, Any] = {
    "camrl": CAMRL,
    "sbx": _LOOP,
    "sb3": partial(_LOOP, critic_layer_norm=False, policy_delay=1),
}


class Result(NamedTuple):
    """By task, at the first check that met the goal, or at the end of the budget."""

    task_steps: list[float]
    scores: list[float]

    def steps(self, early_stopping: bool = True) -> float:
        """Without early stopping, every task trains as long as the last, and a solved one is taken to stay solved."""
        return sum(self.task_steps) if early_stopping else max(self.task_steps) * len(self.task_steps)

    @property
    def solved(self) -> bool:
        return np.mean(self.scores) >= GOAL - 1e-9


def perform(run: Run) -> Result:
    tasks = TaskSet(run.suite)
    model = VARIANTS[run.variant](tasks, seed=run.seed, device="cpu", simulator="envpool")
    scores, scored_at = dict.fromkeys(tasks.names, 0.0), dict.fromkeys(tasks.names, 0)

    def check(to_the_end: bool = False) -> bool:
        """Scoring is dear, so it takes the worst tasks first, skips unchanged ones, and stops once the goal is lost."""
        lost = 0.0
        for name in sorted(scores, key=scores.get):
            if scored_at[name] != model.task_steps[name]:
                scores[name] = score_task(model, tasks, name, EPISODES, "success")
                scored_at[name] = model.task_steps[name]
            lost += (1 - scores[name]) / len(scores)
            if lost > 1 - GOAL + 1e-9 and not to_the_end:
                return False
        return True

    checks = Every(INTERVAL, check)
    model.learn(run.steps, [checks, ConvertCallback(lambda *_: not any(checks.values))], log_interval=None)
    check(to_the_end=True)
    return Result([model.task_steps[name] for name in tasks.names], list(scores.values()))


def table(results: dict[Run, Result]) -> Iterator[list]:
    yield ["Variant", "Seeds", "Reach the goal", "Thousand steps", "Without early stopping"]
    for variant in VARIANTS:
        if own := [result for run, result in results.items() if run.variant == variant]:
            stopped, equal = (spread(each.steps(stops) / 1000 for each in own) for stops in (True, False))
            yield [variant, len(own), sum(each.solved for each in own), stopped, equal * (variant != "camrl")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3, help="0 only reports")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to make every run again")
    options = parser.parse_args()
    wanted = [Run("MT10", variant, MAX_STEPS, seed + 1) for seed in range(options.seeds) for variant in VARIANTS]
    print_table(table(complete(options.results, Result, wanted, perform, options.jobs)))


if __name__ == "__main__":
    main()
