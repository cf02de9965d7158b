"""Scores on unseen variants, and of distillation. It makes the runs that results/contexts.csv lacks.

    python -m benchmarks contexts            # about 10 core-minutes from an empty file
    python -m benchmarks contexts --seeds 0  # only the table
    python -m benchmarks contexts --time     # the seconds of each call on 4 tasks and on 100, in about 3 minutes

Scores are shares of the way from a random policy to a reference. On unseen variants that is `Independent`, trained
there from scratch. For `distill` it is the tasks' own policies.
"""

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.common.printing import print_table, spread
from benchmarks.common.runs import Run, complete, run_parser
from benchmarks.common.variant_sets import Door
from benchmarks.features.teachers import record
from sb3_camrl import CAMRL, Independent, export_onnx

RESULTS = Path(__file__).parents[1] / "results" / "contexts.csv"
EPISODES = 10
DISTILL_STEPS = 10_000


class Boat(gym.Env):
    """It must hold its place against a current that it cannot see."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, east: float, north: float) -> None:
        self._current = np.array([east, north])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._place, self._speed, self._time = self.np_random.uniform(-1, 1, 2), np.zeros(2), 0
        return np.float32([*self._place, *self._speed]), {}

    def step(self, action: Any) -> Any:
        self._speed = 0.8 * self._speed + 0.04 * (action + self._current)
        self._place = self._place + self._speed
        self._time += 1
        return np.float32([*self._place, *self._speed]), -np.linalg.norm(self._place), False, self._time == 50, {}


def acrobot(upper: float, lower: float) -> gym.Env:
    env = gym.make("Acrobot-v1", max_episode_steps=300)
    env.unwrapped.LINK_MASS_1, env.unwrapped.LINK_MASS_2 = upper, lower
    return env


def pendulum(length: float) -> gym.Env:
    env = gym.make("Pendulum-v1")
    env.unwrapped.l = length
    return env


def door(hour: float) -> gym.Env:
    return Door(hour)


class Family(NamedTuple):
    """:param fresh_steps: Of each unseen variant's reference"""

    make: Callable[..., gym.Env]
    keys: tuple[str, ...]
    trained: list[tuple[float, ...]]
    unseen: list[tuple[float, ...]]
    steps: int
    fresh_steps: int


def _corners_and_middle(low: float, high: float) -> list[tuple[float, ...]]:
    return [(low, low), (low, high), (high, low), (high, high), ((low + high) / 2,) * 2]


FAMILIES = {
    "boats": Family(Boat, ("east", "north"), _corners_and_middle(-0.7, 0.7), [(0.6, 0), (-0.1, -0.5)], 15_000, 4_000),
    "pendulums": Family(pendulum, ("length",), [(0.8,), (1,), (1.2,)], [(0.88,), (1.12,)], 7_500, 3_000),
    "doors": Family(door, ("hour",), [(0,), (2,), (4,), (6,)], [(1,), (4.8,)], 48_000, 16_000),
    "acrobots": Family(
        acrobot, ("upper", "lower"), _corners_and_middle(0.7, 1.4), [(1, 0.8), (1.3, 1.1)], 40_000, 16_000
    ),
}


class Result(NamedTuple):
    """Mean returns. The first five are by unseen variant, and the next three by trained task."""

    random: list[float]
    fresh: list[float]
    nearest: list[float]
    for_context: list[float]
    added: list[float]
    own_random: list[float]
    own: list[float]
    distilled: list[float]
    says_conflict: list[float]


def score(env: gym.Env, act: Callable[[np.ndarray], Any]) -> float:
    total = 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=10**6 + episode)
        ended = False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += reward
            ended = terminated or truncated
    return total / EPISODES


def score_model(env: gym.Env, model: Any, **task: str) -> float:
    """As ``evaluate`` plays: greedily, but for discrete actions."""
    greedy = isinstance(env.action_space, gym.spaces.Box)
    return score(env, lambda observation: model.predict(observation, deterministic=greedy, **task)[0])


def perform(run: Run) -> Result:
    family = FAMILIES[run.suite]
    trained, unseen = (
        {str(point): dict(zip(family.keys, point, strict=True)) for point in points}
        for points in (family.trained, family.unseen)
    )
    makers = {name: partial(family.make, **context) for name, context in (trained | unseen).items()}
    model = CAMRL({name: makers[name] for name in trained}, contexts=trained, seed=run.seed, verbose=0).learn(run.steps)
    fresh = Independent({name: makers[name] for name in unseen}, seed=run.seed, verbose=0)
    fresh.learn(family.fresh_steps * len(unseen))

    result = Result(*([] for _ in Result._fields))
    for (name, context), point in zip(unseen.items(), family.unseen, strict=True):
        env = makers[name]()
        env.action_space.seed(run.seed)
        nearest = min(family.trained, key=lambda each: np.linalg.norm(np.subtract(each, point)))
        result.random.append(score(env, lambda _, env=env: env.action_space.sample()))
        result.fresh.append(score_model(env, fresh, task=name))
        result.nearest.append(score_model(env, model, task=str(nearest)))
        result.for_context.append(score_model(env, model.for_context(context)))

    with warnings.catch_warnings(record=True, action="always") as caught:
        scores = model.distill(DISTILL_STEPS).task_scores.values()
    for column, key in zip(result[5:8], ("random_return", "own_return", "mean_return"), strict=True):
        column.extend(each[key] for each in scores)
    result.says_conflict.append(any("conflict" in str(each.message) for each in caught))

    for name, context in unseen.items():
        model.add_task(name, makers[name], context=context)
    model.learn(fresh.num_timesteps // 10, reset_num_timesteps=False)  # shared with the trained tasks
    result.added.extend(score_model(makers[name](), model, task=name) for name in unseen)
    return result


def _share(returns: list[float], random: list[float], reference: list[float]) -> float:
    return (np.mean(returns) - np.mean(random)) / (np.mean(reference) - np.mean(random))


def table(results: dict[Run, Result]) -> Iterator[list]:
    yield ["Family", "Random", "Trained there", "Nearest task", "for_context", "add_task", "distill", "Says conflict"]
    for name in FAMILIES:
        if runs := [each for run, each in sorted(results.items()) if run.suite == name]:
            yield [
                name,
                *(spread(np.mean(each[column]) for each in runs) for column in (0, 1)),
                *(spread(_share(each[column], each.random, each.fresh) for each in runs) for column in (2, 3, 4)),
                spread(_share(each.distilled, each.own_random, each.own) for each in runs),
                f"{sum(each.says_conflict[0] for each in runs):.0f} of {len(runs)}",
            ]


def timings(n_tasks: int, folder: str) -> Iterator[tuple[str, float]]:
    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def steer(observation: np.ndarray) -> np.ndarray:
        return np.clip(-3 * observation[:2] - 8 * observation[2:], -1, 1)

    contexts = {f"boat {task}": {"east": task / n_tasks, "north": task % 2 / 2} for task in range(n_tasks)}
    tasks = {name: partial(Boat, **context) for name, context in contexts.items()}
    model = CAMRL(tasks, contexts=contexts, buffer_size=10_000, seed=0, verbose=0).learn(200 * n_tasks)
    learn = partial(model.learn, 8_000, reset_num_timesteps=False)
    between = {"east": 0.305, "north": 0.25}
    dataset = record(Boat(0, 0), steer, f"boats{n_tasks}-v0", None, 0)
    yield "for_context", timed(lambda: model.for_context(between))
    yield "distill(20_000)", timed(lambda: model.distill(20_000))
    yield "export_onnx", timed(partial(export_onnx, model.for_context(between), Path(folder, "policy.onnx")))
    yield "add_task(context=)", timed(lambda: model.add_task("new", partial(Boat, **between), context=between))
    yield "learn(8_000)", timed(learn)
    yield "add_teacher, for every task", timed(lambda: [model.add_teacher(task, steer) for task in tasks])
    yield "learn(8_000) with those", timed(learn)
    yield "add_demonstrations, for one task", timed(lambda: model.add_demonstrations("new", dataset))


def print_timings() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        few, many = (dict(timings(n_tasks, folder)) for n_tasks in (4, 100))
    print_table(
        [["Seconds", "4 tasks", "100 tasks"], *([call, f"{few[call]:.2f}", f"{many[call]:.2f}"] for call in few)]
    )


def main() -> None:
    parser = run_parser(__doc__, seeds=3, results=RESULTS)
    parser.add_argument("--families", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    if options.time:
        print_timings()
        return
    seeds = range(1, options.seeds + 1)
    runs = [Run(name, "camrl", FAMILIES[name].steps, seed) for seed in seeds for name in options.families]
    print_table(table(complete(options.results, Result, runs, perform, options.jobs)))


if __name__ == "__main__":
    main()
