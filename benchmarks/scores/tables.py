"""The tables of docs/results.md and docs/ablations.md, as Markdown."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.common.printing import difference, spread
from benchmarks.scores.experiments import ABLATIONS, MINIGRID, Result, Run
from sb3_camrl import TaskSet

Results = dict[Run, Result]
PENDULUM_GOAL, NEWCOMER_GOAL = -250, 0.8


def of(results: Results, suite: str, variant: str) -> dict[Run, Result]:
    return {run: results[run] for run in sorted(results) if run[:2] == (suite, variant)}


def finals(results: Results, suite: str, variant: str) -> list[float]:
    return [np.mean(result.scores) for result in of(results, suite, variant).values()]


def curves(results: Results, suite: str, variant: str) -> np.ndarray:
    return np.array([result.curve for result in of(results, suite, variant).values()])


def steps_to_reach(goal: float, run: Run, result: Result) -> float:
    """The first point of the curve at or above the goal; infinite if there is none."""
    reached = np.flatnonzero(np.array(result.curve) >= goal)
    return (reached[0] + 1) * run.steps / len(result.curve) if len(reached) else np.inf


def against_independent(results: Results) -> Iterator[list]:
    yield ["Suite", "Steps", "Seeds", "`CAMRL`", "`Independent`", "Difference"]
    rows = [(suite, "") for suite in MINIGRID] + [(MINIGRID[0], " A2C"), (MINIGRID[0], " A2C, longer")]
    for suite, learner in rows + [(suite, "") for suite in ("PendulumFamily", "PendulumConflict", "MT10")]:
        ours, theirs = (finals(results, suite, variant + learner) for variant in ("camrl", "independent"))
        if not ours:
            continue
        steps = next(iter(of(results, suite, "camrl" + learner))).steps
        seeds = len(ours) if len(theirs) in (0, len(ours)) else f"{len(ours)} and {len(theirs)}"
        yield [suite + learner, f"{steps:,}", seeds, spread(ours), spread(theirs), difference(ours, theirs)]


def against_constant_rate(results: Results) -> Iterator[list]:
    yield ["Suite", "Seeds", "`Independent` at a constant rate", "`CAMRL`'s lead"]
    for suite in MINIGRID[::2]:
        theirs = finals(results, suite, "independent, constant rate")
        yield [suite, len(theirs), spread(theirs), difference(finals(results, suite, "camrl"), theirs)]


def pendulum(results: Results) -> Iterator[list]:
    yield ["Suite", "Variant", "Seeds", f"Median steps to {PENDULUM_GOAL}", "Seeds that get there", "Area"]
    for suite in ("PendulumFamily", "PendulumConflict"):
        for variant in ("camrl", "independent", "stale anchors"):
            if steps := [steps_to_reach(PENDULUM_GOAL, *each) for each in of(results, suite, variant).items()]:
                areas = curves(results, suite, variant).mean(axis=1)
                yield [suite, variant, len(steps), f"{np.median(steps):,.0f}", np.isfinite(steps).sum(), spread(areas)]


def against_uniform(results: Results) -> Iterator[list]:
    yield ["Area under the curve", "`CAMRL`", "Uniform pull", "Difference"]
    areas = [np.array([curves(results, suite, v).mean(axis=1) for suite in MINIGRID]) for v in ("camrl", "uniform")]
    for name, ours, theirs in [*zip(MINIGRID, *areas, strict=True), ("All three", *(a.mean(axis=0) for a in areas))]:
        yield [name, spread(ours), spread(theirs), difference(ours, theirs)]


def hills(results: Results) -> Iterator[list]:
    yield ["Hills", "`CAMRL`", "`Independent`", "Difference"]
    ours, theirs = (curves(results, "Hills", variant).mean(axis=1) for variant in ("camrl", "independent"))
    yield ["Area under the curve", spread(ours), spread(theirs), difference(ours, theirs)]


def ablations(results: Results) -> Iterator[list]:
    yield ["Variant", "Seeds", *MINIGRID[::2], "Both, against the default"]
    areas = {
        variant: np.array([curves(results, suite, variant).mean(axis=1) for suite in MINIGRID[::2]])
        for variant in ABLATIONS
    }
    for variant, own in areas.items():
        change = "" if variant == "default" else difference(own.mean(axis=0), areas["default"].mean(axis=0))
        yield [variant, own.shape[1], *map(spread, own), change]


def newcomer(results: Results) -> Iterator[list]:
    yield ["Seed", "Alone", "Added: its own steps", "Probe steps", "Old tasks before", "After"]
    pairs = zip(*(of(results, "Unlock", variant).items() for variant in ("alone", "added")), strict=True)
    for alone, (run, added) in pairs:
        steps = [steps_to_reach(NEWCOMER_GOAL, *alone), steps_to_reach(NEWCOMER_GOAL, run, added), added.scores[0]]
        yield [run.seed, *(f"{each:,.0f}" for each in steps), *(f"{each:.2f}" for each in added.scores[1:])]


def by_task(suite: str, results: Results) -> Iterator[list]:
    columns = {variant: of(results, suite, variant) for variant in ("camrl", "independent", "random")}
    scores = {variant: np.array([each.scores for each in runs.values()]) for variant, runs in columns.items() if runs}
    yield [suite, *(f"{variant}, n = {len(each)}" for variant, each in scores.items())]
    for task, name in enumerate(TaskSet(suite).names):
        yield [name, *(spread(each[:, task]) for each in scores.values())]
    if suite != "Atari10":  # games' scores have no common scale
        yield ["**mean**", *(spread(each.mean(axis=1)) for each in scores.values())]


# Each table, and the experiments that must be complete for it. The others say how many seeds they have.
TABLES = {
    against_independent: [],
    against_constant_rate: ["constant"],
    pendulum: [],
    partial(by_task, "MT10"): [],
    **{partial(by_task, suite): [suite.lower()] for suite in ("MiniGrid9", "MT50", "Atari10")},
    against_uniform: ["minigrid", "uniform"],
    ablations: ["ablations"],
    hills: ["hills"],
    newcomer: ["newcomer"],
}
