"""The steps that teachers and demonstrations save. It makes the runs that results/teachers.csv lacks.

python -m benchmarks teachers            # about 30 core-minutes from an empty file
python -m benchmarks teachers --seeds 0  # only the table
"""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
import minari
import numpy as np
from metaworld.policies import ENV_POLICY_MAP
from minari.data_collector import EpisodeBuffer

from benchmarks.common.printing import print_table, spread
from benchmarks.common.runs import Run, complete, run_parser
from benchmarks.common.variant_sets import HELD_OUT
from benchmarks.scores.curriculum import SUBSETS
from sb3_camrl import CAMRL, TaskSet, metaworld_suite

RESULTS = Path(__file__).parents[1] / "results" / "teachers.csv"
N_DEMONSTRATIONS = 20
DEMONSTRATION_STEPS = {"Pushes": 150}  # as long as training's episodes
EPISODES = 10
GUIDES = ("none", "teacher", "demonstrations", "random teacher", "reversed teacher")
RUNS = [
    *(("Acrobots", guide, 16_000) for guide in GUIDES),
    ("Acrobots", "none", 4_000),
    ("Acrobots", "random teacher", 4_000),
    *(("Cars", guide, 6_000) for guide in GUIDES),
    ("Pushes", "none", 30_000),
    ("Pushes", "random teacher", 30_000),
    ("Pushes", "teacher", 60_000),
    ("Pushes", "demonstrations", 99_000),
]
POINTS = {  # by a run's steps, those after which it is scored
    4_000: (4_000,),
    6_000: (2_000, 6_000),
    16_000: (4_000, 16_000),
    30_000: (30_000,),
    60_000: (20_000, 40_000, 60_000),
    99_000: (33_000, 66_000, 99_000),
}
MORE_SEEDS = {4_000: 3}  # by a run's steps, a factor. So early, the return swings widely with the seed.
SUITES = ("Acrobots", "Cars", "Pushes")
SOLVED = 0.9  # the mean success at which a run on Meta-World ends


class Result(NamedTuple):
    """The first three are by point of the curve. The teachers' returns are by task, and of training's episodes."""

    steps: list[float]
    returns: list[float]
    success: list[float]
    teachers_return: list[float]


def car(power: float) -> gym.Env:
    env = gym.make("MountainCarContinuous-v0", max_episode_steps=300)
    env.unwrapped.power = power
    return env


def tasks_of(suite: str) -> TaskSet:
    if suite == "Acrobots":
        return TaskSet(dict(list(HELD_OUT["acrobots"].items())[:4]))
    if suite == "Cars":
        return TaskSet({f"power {power}": partial(car, power) for power in (0.0012, 0.0015, 0.0018)})
    return metaworld_suite(SUBSETS[suite])


def rule_of_thumb(suite: str, task: str, sign: int = 1) -> Callable[[np.ndarray], Any]:
    """Push along the swing, or Meta-World's scripted expert."""
    if suite == "Acrobots":
        return lambda observation: 2 * int(sign * observation[5] > 0)
    if suite == "Cars":
        return lambda observation: np.float32([sign if observation[1] > 0 else -sign])
    return ENV_POLICY_MAP[task]().get_action


def record(env: gym.Env, act: Callable, name: str, n_steps: int | None, seed: int) -> minari.MinariDataset:
    episodes = []
    for number in range(N_DEMONSTRATIONS):
        observations = [env.reset(seed=1000 * seed + number)[0].copy()]
        steps = []
        while len(steps) != n_steps and not (steps and any(steps[-1][2:4])):
            action = act(observations[-1].copy())
            if isinstance(space := env.action_space, gym.spaces.Box):
                action = np.clip(action, space.low, space.high).astype(space.dtype)
            observation, reward, terminated, truncated, info = env.step(action)
            observations.append(observation.copy())
            steps.append((action, reward, terminated, truncated, info.get("success", 0)))
        actions, rewards, terminations, truncations, successes = map(np.array, zip(*steps, strict=True))
        columns = np.array(observations), actions, rewards, terminations, truncations
        episodes.append(EpisodeBuffer(number, None, None, *columns, infos={"success": np.append(0, successes)}))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers(name, episodes, **spaces)


def guide(model: CAMRL, run: Run) -> None:
    for number, task in enumerate(model.task_names):
        rule = rule_of_thumb(run.suite, task, -1 if run.variant == "reversed teacher" else 1)
        if run.variant == "demonstrations":
            with model.task_set.make_task(task) as env, tempfile.TemporaryDirectory() as folder:
                os.environ["MINARI_DATASETS_PATH"] = folder
                dataset = record(env, rule, f"task{number}-v0", DEMONSTRATION_STEPS.get(run.suite), run.seed)
                model.add_demonstrations(task, dataset)
        elif run.variant == "random teacher":
            actions = model.task_set.spaces.own_actions[task]
            actions.seed(run.seed)
            model.add_teacher(task, lambda _, actions=actions: actions.sample())
        elif run.variant != "none":
            model.add_teacher(task, rule)


def perform(run: Run) -> Result:
    warnings.simplefilter("ignore")  # Minari asks for an author, and the experts tell of their clipped actions
    on_metaworld = run.suite in SUBSETS
    model = CAMRL(tasks_of(run.suite), seed=run.seed, verbose=0, **{"simulator": "envpool"} if on_metaworld else {})
    guide(model, run)
    result = Result([], [], [], [])
    for steps in POINTS[run.steps]:
        model.learn(max(steps - model.num_timesteps, 0), reset_num_timesteps=False)
        scores = model.evaluate(EPISODES if on_metaworld else EPISODES // 2)
        result.steps.append(model.num_timesteps)
        result.returns.append(fmean(scores.mean_return.values()))
        if on_metaworld:
            result.success.append(fmean(scores.success_rate.values()))
            if round(result.success[-1], 3) >= SOLVED:
                break
    result.teachers_return.extend(each.mean_return for each in model.teachers)
    return result


def curve(points: tuple[int, ...], runs: list[list[float]]) -> str:
    return "; ".join(
        f"{steps:,}: {spread(scores)}" + f" on {len(scores)}" * (len(scores) < len(runs))
        for point, steps in enumerate(points)
        if (scores := [each[point] for each in runs if len(each) > point])
    )


def table(results: dict[Run, Result]) -> Iterator[list]:
    yield ["Tasks", "Guide", "Seeds", "The guide's return", "Return, by steps", "Success, by steps"]
    for key in RUNS:
        if runs := [each for run, each in sorted(results.items()) if run[:3] == key]:
            suite, name, steps = key
            own = spread(np.nanmean(each.teachers_return) for each in runs) if name != "none" else ""
            returns = curve(POINTS[steps], [each.returns for each in runs])
            success = curve(POINTS[steps], [each.success for each in runs])
            yield [suite, name, len(runs), own, returns, success]


def main() -> None:
    parser = run_parser(__doc__, seeds=3, results=RESULTS)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--guides", nargs="+", choices=GUIDES, default=GUIDES)
    options = parser.parse_args()
    chosen = [each for each in RUNS if each[0] in options.suites and each[1] in options.guides]
    runs = [Run(*each, seed + 1) for each in chosen for seed in range(options.seeds * MORE_SEEDS.get(each[2], 1))]
    print_table(table(complete(options.results, Result, runs, perform, options.jobs)))


if __name__ == "__main__":
    main()
