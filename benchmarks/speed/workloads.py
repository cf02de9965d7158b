"""The slices of work that speed.py times. Each factory sets up and warms up; what it returns does one slice.

All but ``planning_seconds`` use only public names, so that they can time the latest release too.
"""

import importlib
import inspect
import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import yaml
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

import sb3_camrl
from benchmarks.common.variant_sets import TUNED_ON
from sb3_camrl import CAMRL, TaskSet
from sb3_camrl.suites.pendulum import make_pendulum

Workload = Callable[[], int]
"""Does some work and returns how many units of it."""

N_TASKS, N_OBSERVATIONS, N_ACTIONS = 10, 39, 4
WARM_UP = 200  # steps per task, for everyone, so that every timed step has its share of updates


def suite_settings(suite: str) -> dict[str, Any]:
    """The suite's YAML as keywords."""
    entry = yaml.safe_load((Path(__file__).parents[2] / "zoo" / "hyperparams" / "camrl.yml").read_text())[f"{suite}-v0"]
    settings = {name: entry[name] for name in entry.keys() - {"n_envs", "vec_env_wrapper", "env_kwargs"}}
    settings |= {"learning_starts": WARM_UP} if entry["algo"] == "SAC" else {}
    return settings | entry.get("env_kwargs", {}) | {"envs_per_task": entry["n_envs"] // len(TaskSet(suite).names)}


class NoiseEnv(gym.Env):
    """Meta-World's shapes, to fill a replay buffer quickly."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (N_OBSERVATIONS,))
    action_space = gym.spaces.Box(-1, 1, (N_ACTIONS,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.standard_normal(N_OBSERVATIONS, np.float32), {}

    def step(self, action: Any) -> Any:
        return self.reset()[0], self.np_random.random(), False, self.np_random.random() < 0.005, {}


def _update_settings(width: int, batch_size: int, device: str) -> dict[str, Any]:
    sizes = {"policy_kwargs": {"net_arch": [width, width]}, "batch_size": batch_size}
    return sizes | {"learning_starts": 1000, "buffer_size": 10_000, "seed": 0, "device": device}


def peer_update(package: str, width: int, batch_size: int, device: str = "cpu") -> Workload:
    """One model stands for a loop over tasks, which leaves the peer all of the cache."""
    model = importlib.import_module(package).SAC("MlpPolicy", NoiseEnv(), **_update_settings(width, batch_size, device))
    model.learn(1000)

    def work() -> int:
        model.train(gradient_steps=50, batch_size=batch_size)
        return 50

    return work


def stacked_update(width: int, batch_size: int, device: str = "cpu") -> Workload:
    """With sampling, and with a pull on every task."""
    tasks, settings = {str(task): NoiseEnv for task in range(N_TASKS)}, _update_settings(width, batch_size, device)
    model = CAMRL(tasks, **settings, gradient_steps=50, epoch_steps=1, use_planner=False, rest=False).learn(
        1002 * N_TASKS
    )

    def work() -> int:
        model.learn(N_TASKS, reset_num_timesteps=False, log_interval=None)
        return 50 * N_TASKS

    return work


def sac_update(algorithm: str, n_tasks: int, **changes: Any) -> Workload:
    """Of one network, with MT10's settings."""
    rhythm = {"gradient_steps": 50, "train_freq": 1, "envs_per_task": 1}
    tasks, settings = {str(task): NoiseEnv for task in range(n_tasks)}, suite_settings("MT10") | rhythm | changes
    model = getattr(sb3_camrl, algorithm)(tasks, seed=0, device="cpu", **settings).learn((WARM_UP + 1) * n_tasks)

    def work() -> int:
        model.learn(4 * n_tasks, reset_num_timesteps=False, log_interval=None)
        return 200

    return work


def ppo_update(suite: str | None, n_tasks: int) -> Workload:
    """With so many epochs that the envs' steps do not show. Without a suite the tasks are cart poles."""
    task_set = TaskSet(suite or "CartPole-v1")
    tasks = {str(task): partial(task_set.make_task, task_set.names[0]) for task in range(n_tasks)}
    sizes = {"n_steps": 8, "envs_per_task": 16, "batch_size": 128 if suite else 64, "n_epochs": 500}
    model = sb3_camrl.Independent(tasks, "PPO", seed=0, device="cpu", **sizes)

    def work() -> int:
        model.learn(1, reset_num_timesteps=False, log_interval=None)
        return n_tasks * model.n_epochs * 128 // model.batch_size

    return work


def short_run(has_kernel: bool, steps: int) -> Workload:
    """From the constructor on, and without a warm-up, so the first call does nothing."""
    sizes = itertools.chain([0], itertools.repeat(steps))
    if not has_kernel:
        patch("torch.backends.cpu.get_cpu_capability", lambda: "none").start()

    def work() -> int:
        size = next(sizes)
        return size and CAMRL("PendulumFamily", seed=0, device="cpu").learn(size).num_timesteps

    return work


def _task_env(task_set: TaskSet, name: str, settings: dict[str, Any]) -> Any:
    def make() -> gym.Env:
        env = task_set.make_task(name)
        return gym.wrappers.TimeLimit(env, settings["max_episode_steps"]) if "max_episode_steps" in settings else env

    return make_vec_env(make, settings["envs_per_task"], seed=0)


def _steps_per_slice(settings: dict[str, Any]) -> int:
    """For each env: an episode's length, or four rollouts."""
    return settings["max_episode_steps"] if settings["algo"] == "SAC" else 4 * settings["n_steps"]


def peer_suite(package: str, suite: str, **changes: Any) -> Workload:
    """A model per task, trained one after another, with those of the suite's settings that the peer has."""
    task_set, settings = TaskSet(suite), suite_settings(suite)
    algo_class = getattr(importlib.import_module(package), settings["algo"])
    known = inspect.signature(algo_class).parameters
    keywords = {key: value for key, value in settings.items() if key in known} | changes
    if package == "sbx":
        keywords["policy_kwargs"] = settings["policy_kwargs"] | {"layer_norm": settings["critic_layer_norm"]}
    models = [algo_class(env=_task_env(task_set, each, settings), device="cpu", **keywords) for each in task_set.names]
    for model in models:
        model.set_logger(Logger(None, []))

    def work() -> int:
        before = sum(model.num_timesteps for model in models)
        for model in models:
            model.learn(_steps_per_slice(settings) * model.n_envs, reset_num_timesteps=False)
        return sum(model.num_timesteps for model in models) - before

    work()
    return work


def simulator_alone(suite: str) -> Workload:
    task_set, settings = TaskSet(suite), suite_settings(suite) | {"envs_per_task": 1}
    envs = [_task_env(task_set, name, settings) for name in task_set.names]
    for env in envs:
        env.reset()

    def work() -> int:
        for env in envs:
            for action in np.random.uniform(-1, 1, (_steps_per_slice(settings), 1, N_ACTIONS)):
                env.step(action)
        return _steps_per_slice(settings) * len(envs)

    return work


def _learning(model: CAMRL, steps: int) -> Workload:
    def work() -> int:
        before = model.num_timesteps
        model.learn(steps, reset_num_timesteps=False, log_interval=None)
        return model.num_timesteps - before

    while not model.transfer_matrix.any():  # time it with pulls and probes under way
        work()
    return work


def camrl_suite(suite: str, **changes: Any) -> Workload:
    off_policy = suite_settings(suite)["algo"] == "SAC"
    model = CAMRL(suite, seed=0, device="cpu", **({"learning_starts": WARM_UP} if off_policy else {}) | changes)
    work = _learning(model, 3000 if off_policy else 16384)
    while getattr(model, "settings", {}).get("rest") and not any(event.kind == "waits" for event in model.events):
        work()  # at first every task learns, and for the rest of the run few do
    return work


def camrl_run(suite: str, steps: int, n_slices: int) -> Workload:
    """A run from its first step, with no setting changed. It has no warm-up, so the first call does nothing."""
    model, sizes = CAMRL(suite, seed=1, device="cpu"), iter([0] + n_slices * [steps // n_slices])

    def work() -> int:
        before = model.num_timesteps
        if size := next(sizes):
            model.learn(size, reset_num_timesteps=False, log_interval=None)
        return model.num_timesteps - before

    return work


def variants_run(family: str, steps: int) -> Workload:
    """With no setting changed. The first call, which is not timed, holds the warm-up."""
    model = CAMRL(TUNED_ON[family], seed=0, device="cpu")

    def work() -> int:
        before = model.num_timesteps
        return model.learn(steps, reset_num_timesteps=False, log_interval=None).num_timesteps - before

    return work


class Unsolved(gym.Wrapper):
    """A pendulum with a success signal, without which the curriculum would give all tasks equal shares."""

    def __init__(self, gravity: float) -> None:
        super().__init__(make_pendulum(gravity))

    def step(self, action: Any) -> Any:
        return *self.env.step(action)[:4], {"success": False}


def _pendulums(n_tasks: int, make: Callable = make_pendulum, **changes: Any) -> CAMRL:
    """A simulator that costs next to nothing leaves our own overhead most visible."""
    tasks = {f"{gravity:.3f}": partial(make, gravity) for gravity in np.linspace(6, 12, n_tasks)}
    return CAMRL(tasks, seed=0, device="cpu", **suite_settings("MT10") | changes)


def camrl_pendulums(n_tasks: int, n_frozen: int = 0) -> Workload:
    """A frozen task teaches and takes no steps, as one that rests."""
    model = _pendulums(n_tasks, rest=False)
    work = _learning(model, max(3000, 100 * n_tasks))
    for name in model.task_names[:n_frozen]:
        model.freeze(name)
    return work


def planning_seconds(n_tasks: int, rest: bool) -> tuple[float, float]:
    """Those for statistics, order, Frank-Wolfe, anchors and engines, and all, while each task takes about 200 steps.

    The clock starts after the warm-up and, with ``rest``, once only some tasks learn. Short turns bring that on early.
    """
    curriculum = {"make": Unsolved, "turn_steps": 400} if rest else {}
    model = _pendulums(n_tasks, rest=rest, learning_starts=196, mode_switch=False, **curriculum)
    spent, marks, n_epochs = [], [], 5 if rest else 1

    def timed(method: Callable, name: str) -> Callable:
        def wrapper(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            spent.append(time.perf_counter() - start)
            if name == "_line_up" and (not arguments[0].routing.awake.all() if rest else model.num_timesteps):
                marks.append(np.array([sum(spent), time.perf_counter()]))
            return result

        return wrapper

    group = importlib.import_module("sb3_camrl.training.group").Group
    with ExitStack() as patches:
        for owner, name in ((group, "end_epoch"), (group, "_line_up"), (type(model.director), "direct")):
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name), name)))
        model.learn(10**9, lambda *_: len(marks) <= n_epochs, log_interval=None)
    return tuple(marks[-1] - marks[0])
