"""Make the runs on families of variants that results/families.csv lacks, and print their table.

    python benchmarks/families.py --jobs 2   # about a core-hour from an empty file
    python benchmarks/families.py --seeds 0  # only the table

`CAMRL` gets no setting. The control is `Independent` with the same learner, once as it comes and once with twice as
many updates a step, of which the better counts.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from printing import print_table, spread
from runs import Run, complete
from variant_sets import HELD_OUT

from sb3_camrl import CAMRL, Independent

RESULTS = Path(__file__).parent / "results" / "families.csv"
STEPS = 48_000
POINTS = 2.0 ** np.arange(-4, 0.1, 0.5)  # of the curve, as shares of the steps
EPISODES = 4  # of each task, and the same ones at each point
CONTROLS = ("control", "control, twice the updates")
VARIANTS = ("camrl", *CONTROLS, "no pull")


class Result(NamedTuple):
    """By point of the curve. A control is scored only at the last."""

    steps: list[float]
    returns: list[float]
    cpu_seconds: list[float]


def build(run: Run) -> CAMRL | Independent:
    tasks = HELD_OUT[run.suite]
    if run.variant not in CONTROLS:
        return CAMRL(tasks, seed=run.seed, verbose=0, **{"pull_strength": 0} if run.variant == "no pull" else {})
    model = Independent(tasks, seed=run.seed, verbose=0)
    if run.variant == CONTROLS[0]:
        return model
    rhythm = "train_freq" if model.settings["algo"] == "SAC" else "n_steps"
    more = {rhythm: model.settings[rhythm] // 2} | ({"batch_size": 64} if rhythm == "n_steps" else {})
    return Independent(tasks, seed=run.seed, verbose=0, **more)


def perform(run: Run) -> Result:
    model, result, seconds = build(run), Result([], [], []), 0.0
    for share in POINTS if run.variant == "camrl" else POINTS[-1:]:
        start = time.process_time()
        model.learn(max(round(share * run.steps) - model.num_timesteps, 0), reset_num_timesteps=False)
        seconds += time.process_time() - start
        returns = model.evaluate(EPISODES).mean_return
        result.steps.append(model.num_timesteps)
        result.returns.append(float(np.mean(list(returns.values()))))
        result.cpu_seconds.append(seconds)
    return result


def steps_to(goal: float, result: Result) -> float:
    """The first point from which the curve stays at the goal or above. Infinite if it ends below."""
    stays = np.minimum.accumulate(result.returns[::-1])[::-1] >= goal
    return result.steps[stays.argmax()] if stays.any() else np.inf


def table(results: dict[Run, Result]) -> Iterator[list]:
    yield ["Family", *VARIANTS, "Times fewer steps, by seed", "CPU seconds: camrl, control"]
    for family in HELD_OUT:
        runs = {name: [each for run, each in sorted(results.items()) if run[:2] == (family, name)] for name in VARIANTS}
        finals = {name: [each.returns[-1] for each in own] for name, own in runs.items()}
        if runs["camrl"] and all(finals[name] for name in CONTROLS):
            best = max(CONTROLS, key=lambda name: np.mean(finals[name]))
            factors = [STEPS / steps_to(np.mean(finals[best]), each) for each in runs["camrl"]]
            seconds = [f"{np.mean([each.cpu_seconds[-1] for each in runs[name]]):.0f}" for name in ("camrl", best)]
            yield [
                family,
                *map(spread, finals.values()),
                ", ".join(f"{each:.1f}" for each in factors),
                ", ".join(seconds),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--families", nargs="+", choices=list(HELD_OUT), default=list(HELD_OUT))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    runs = [Run(each, name, STEPS, seed) for seed in seeds for each in options.families for name in options.variants]
    print_table(table(complete(options.results, Result, runs, perform, options.jobs)))


if __name__ == "__main__":
    main()
