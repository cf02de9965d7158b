"""The steps that variants of one simulator save. It makes the runs that results/families.csv lacks.

    python -m benchmarks families --jobs 2   # about two core-hours from an empty file
    python -m benchmarks families --seeds 0  # only the tables

`CAMRL` gets no setting. The control is `Independent` with the same learner, once as it comes and once with twice as
many updates a step, of which the better counts.
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from benchmarks.common.printing import print_table, spread
from benchmarks.common.runs import Run, complete, run_parser
from benchmarks.common.variant_sets import HELD_OUT, N_VARIANTS, AnyVariant
from sb3_camrl import CAMRL, Independent

RESULTS = Path(__file__).parents[1] / "results" / "families.csv"
STEPS = 48_000
POINTS = 2.0 ** np.arange(-4, 0.1, 0.5)  # of the curve, as shares of the steps
EPISODES = 4  # of each task, and the same ones at each point
CONTROLS = ("control", "control, twice the updates")
ABLATIONS = {"no pull": {"pull_strength": 0}, "even B": {"use_planner": False}}
ONE_MODEL = "one model"
STOCK = "stock SB3"


class Plan(NamedTuple):
    families: tuple[str, ...]
    variants: tuple[str, ...]
    steps: int = STEPS


PLANS = [
    Plan(tuple(HELD_OUT), ("camrl", *CONTROLS)),
    Plan(("walkers", "acrobots"), (ONE_MODEL,)),
    Plan(("hopper speeds", "acrobots"), tuple(ABLATIONS)),
    Plan(("strangers",), ("camrl", CONTROLS[0]), 4 * STEPS),
]


class Result(NamedTuple):
    """By point of the curve. All but CAMRL's own runs are scored only at the last."""

    steps: list[float]
    returns: list[float]
    cpu_seconds: list[float]


Results = dict[Run, Result]


def build(run: Run) -> CAMRL | Independent:
    tasks = HELD_OUT[run.suite]
    if run.variant == ONE_MODEL:
        return Independent({"all": partial(AnyVariant, tasks)}, seed=run.seed)
    if run.variant not in CONTROLS:
        return CAMRL(tasks, seed=run.seed, **ABLATIONS.get(run.variant, {}))
    model = Independent(tasks, seed=run.seed)
    if run.variant == CONTROLS[0]:
        return model
    rhythm = "train_freq" if model.settings["algo"] == "SAC" else "n_steps"
    more = {rhythm: model.settings[rhythm] // 2} | ({"batch_size": 64} if rhythm == "n_steps" else {})
    return Independent(tasks, seed=run.seed, **more)


def time_stock(run: Run) -> Result:
    """A loop over SB3 takes as long for each task, so one task's share of the steps is timed."""
    env = HELD_OUT[run.suite]["v0"]()
    model = (SAC if isinstance(env.action_space, spaces.Box) else PPO)("MlpPolicy", env, seed=run.seed, device="cpu")
    start = time.process_time()
    model.learn(run.steps // N_VARIANTS)
    return Result([model.num_timesteps], [], [time.process_time() - start])


def perform(run: Run) -> Result:
    if run.variant == STOCK:
        return time_stock(run)
    model = build(run)
    result = Result([], [], [])
    seconds = 0.0
    for share in POINTS if (run.variant, run.steps) == ("camrl", STEPS) else POINTS[-1:]:
        start = time.process_time()
        model.learn(max(round(share * run.steps) - model.num_timesteps, 0), reset_num_timesteps=False)
        seconds += time.process_time() - start
        returns = model.evaluate(EPISODES * N_VARIANTS // len(model.task_names)).mean_return
        result.steps.append(model.num_timesteps)
        result.returns.append(float(np.mean(list(returns.values()))))
        result.cpu_seconds.append(seconds)
    return result


def runs_of(results: Results, family: str, variant: str, steps: int = STEPS) -> list[Result]:
    return [each for run, each in sorted(results.items()) if run[:3] == (family, variant, steps)]


def finals(results: Results, family: str, variant: str, steps: int = STEPS) -> list[float]:
    return [each.returns[-1] for each in runs_of(results, family, variant, steps)]


def point_at(goal: float, returns: np.ndarray) -> int | None:
    """The first from which the curve stays at the goal or above."""
    stays = np.minimum.accumulate(returns[::-1])[::-1] >= goal
    return int(stays.argmax()) if stays.any() else None


def savings(results: Results) -> Iterator[list]:
    yield ["Family", "CAMRL", "Control", "Times fewer steps", "By seed", "Times fewer CPU seconds than SB3"]
    for family in HELD_OUT:
        ours = runs_of(results, family, "camrl")
        controls = [finals(results, family, name) for name in CONTROLS]
        if not (ours and all(controls)):
            continue
        control = max(controls, key=np.mean)
        steps, returns, seconds = np.mean(ours, axis=0)
        point = point_at(np.mean(control), returns)
        own_points = [point_at(np.mean(control), np.array(each.returns)) for each in ours]
        factor, *by_seed = ("none" if at is None else f"{STEPS / steps[at]:.1f}" for at in (point, *own_points))
        stock = [each.cpu_seconds[0] / each.steps[0] * STEPS for each in runs_of(results, family, STOCK)]
        quicker = f"{np.mean(stock) / seconds[point]:.0f}" if stock and point is not None else ""
        yield [family, spread(finals(results, family, "camrl")), spread(control), factor, ", ".join(by_seed), quicker]


def final_returns(results: Results, plan: Plan) -> Iterator[list]:
    variants = list(dict.fromkeys(["camrl", *plan.variants]))
    yield [f"After {plan.steps:,} steps", *variants]
    for family in plan.families:
        yield [family, *(spread(finals(results, family, each, plan.steps)) for each in variants)]


def main() -> None:
    parser = run_parser(__doc__, seeds=3, results=RESULTS)
    parser.add_argument("--families", nargs="+", choices=list(HELD_OUT), default=list(HELD_OUT))
    parser.add_argument("--variants", nargs="+", help="by default all")
    options = parser.parse_args()
    runs = [
        Run(family, variant, plan.steps, seed)
        for plan in PLANS
        for seed in range(1, options.seeds + 1)
        for family in plan.families
        for variant in plan.variants
    ]
    runs += [Run(family, STOCK, STEPS, 1) for family in HELD_OUT if options.seeds]
    runs = [run for run in runs if run.suite in options.families and run.variant in (options.variants or [run.variant])]
    results = complete(options.results, Result, runs, perform, options.jobs)
    print_table(savings(results))
    for plan in PLANS[1:]:
        print_table(final_returns(results, plan))


if __name__ == "__main__":
    main()
