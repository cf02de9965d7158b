"""The steps to a mean success of 0.8 on MT10, which speed.py turns into minutes.

    python -m benchmarks solving --jobs 2   # makes the runs that are missing from results/solving.csv

The peers would take hours a run. ``Independent`` stands in for each, with those of MT10's SAC options that it has.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import ConvertCallback

from benchmarks.common.measure import Every
from benchmarks.common.printing import print_table, spread
from benchmarks.common.runs import Run, complete, run_parser
from sb3_camrl import CAMRL, Independent, TaskSet
from sb3_camrl.multitask.evaluation import EVALUATION_SEED

RESULTS = Path(__file__).parents[1] / "results" / "solving.csv"
GOAL, EPISODES = 0.8, 10
FIRST_CHECK, INTERVAL, MAX_STEPS = 100_000, 20_000, 1_000_000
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


def _outcomes(model: Any, tasks: TaskSet, name: str, skip: int) -> Iterator[bool]:
    """Of the episodes that ``evaluate`` would play, after the first ``skip``. Each stops at its first success."""
    with tasks.make_task(name) as env:
        for episode in range(EPISODES):
            observation, _ = env.reset(seed=None if episode else EVALUATION_SEED)
            success, over = False, episode < skip
            while not (success or over):
                observation, _, _, over, info = env.step(model.predict(observation, task=name, deterministic=True)[0])
                success = bool(info["success"])
            if episode >= skip:
                yield success


def perform(run: Run) -> Result:
    tasks = TaskSet(run.suite)
    model = VARIANTS[run.variant](tasks, seed=run.seed, device="cpu", simulator="envpool")
    played, played_at = {name: [False] for name in tasks.names}, dict.fromkeys(tasks.names, -1)
    allowed_failures = round((1 - GOAL) * EPISODES * len(tasks))

    def check(to_the_end: bool = False) -> bool:
        """Scoring is dear, so it takes the worst tasks first, skips unchanged ones, and stops once the goal is lost."""
        failures = 0
        for name in sorted(played, key=lambda name: np.mean(played[name])):
            if played_at[name] != model.task_steps[name]:
                played[name], played_at[name] = [], model.task_steps[name]
            failures += played[name].count(False)
            for success in _outcomes(model, tasks, name, len(played[name])) if len(played[name]) < EPISODES else ():
                played[name].append(success)
                failures += not success
                if failures > allowed_failures and not to_the_end:
                    return False
        return failures <= allowed_failures

    checks = Every(INTERVAL, lambda: model.num_timesteps >= FIRST_CHECK and check())
    model.learn(run.steps, [checks, ConvertCallback(lambda *_: not any(checks.values))], log_interval=None)
    check(to_the_end=True)
    return Result([model.task_steps[name] for name in tasks.names], [np.mean(each) for each in played.values()])


def table(results: dict[Run, Result]) -> Iterator[list]:
    yield ["Variant", "Seeds", "Reach the goal", "Thousand steps", "Without early stopping"]
    for variant in VARIANTS:
        if own := [result for run, result in results.items() if run.variant == variant]:
            stopped, equal = (spread(each.steps(stops) / 1000 for each in own) for stops in (True, False))
            yield [variant, len(own), sum(each.solved for each in own), stopped, equal * (variant != "camrl")]


def main() -> None:
    options = run_parser(__doc__, seeds=3, results=RESULTS).parse_args()
    wanted = [Run("MT10", variant, MAX_STEPS, seed + 1) for seed in range(options.seeds) for variant in VARIANTS]
    print_table(table(complete(options.results, Result, wanted, perform, options.jobs)))


if __name__ == "__main__":
    main()
