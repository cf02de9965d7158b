"""The slices of work that speed.py times. Each factory sets up and warms up; what it returns does one slice.

But for ``planning_share`` they use only names that every release has, so that they can time an earlier one too.
"""

import importlib
import inspect
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch as th
import yaml
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from sb3_camrl import CAMRL, TaskSet
from sb3_camrl.suites.pendulum import make_pendulum

Workload = Callable[[], int]
"""Does some work and returns how many units of it."""

N_TASKS, N_OBSERVATIONS, N_ACTIONS = 10, 39, 4
WARM_UP = 200  # steps per task, for everyone

# Timings stay comparable when the YAML is tuned, since these are laid over it.
_FIXED = {
    "MT10": {"envs_per_task": 1, "train_freq": 2, "batch_size": 128, "n_steps": 3, "max_episode_steps": 200},
    "MiniGridLadder": {"envs_per_task": 8, "n_steps": 64, "batch_size": 128, "n_epochs": 4},
}
_TRANSFER = {"fresh_anchors": False, "pull_critic": "auto", "probe_share": 0.1, "evidence_caps": False}
# The same work as the peers': equal shares and stock SAC. An older checkout has nothing else, and no such settings.
_SAC_OPTIONS = {"critic_layer_norm": False, "mean_target": False, "policy_delay": 1, "noise_correlation": 0.0}
_EQUAL_SHARES = {"rest": False} if hasattr(CAMRL, "resting") else {}

th.set_num_threads(1)


def suite_settings(suite: str) -> dict[str, Any]:
    entry = yaml.safe_load((Path(__file__).parents[1] / "zoo" / "hyperparams" / "camrl.yml").read_text())[f"{suite}-v0"]
    left_out = {"n_envs", "vec_env_wrapper", "env_kwargs", "rest", *_SAC_OPTIONS}
    return {name: entry[name] for name in entry.keys() - left_out} | _FIXED[suite]


class NoiseEnv(gym.Env):
    """Meta-World's shapes, to fill a replay buffer quickly."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (N_OBSERVATIONS,))
    action_space = gym.spaces.Box(-1, 1, (N_ACTIONS,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.standard_normal(N_OBSERVATIONS, np.float32), {}

    def step(self, action: Any) -> Any:
        return self.reset()[0], self.np_random.random(), False, self.np_random.random() < 0.005, {}


def _update_settings(width: int, batch_size: int) -> dict[str, Any]:
    sizes = {"policy_kwargs": {"net_arch": [width, width]}, "batch_size": batch_size}
    return sizes | {"learning_starts": 10_000, "buffer_size": 10_000, "seed": 0, "device": "cpu"}


def peer_update(package: str, width: int, batch_size: int) -> Workload:
    """One model stands for a loop over tasks, which leaves the peer all of the cache."""
    model = importlib.import_module(package).SAC("MlpPolicy", NoiseEnv(), **_update_settings(width, batch_size))
    model.learn(1000)

    def work() -> int:
        model.train(gradient_steps=100, batch_size=batch_size)
        return 100

    return work


def stacked_update(width: int, batch_size: int) -> Workload:
    """With sampling, and with a pull on every task's actor."""
    tasks, pull = {str(task): NoiseEnv for task in range(N_TASKS)}, {"use_planner": False, "pull_critic": False}
    settings = _update_settings(width, batch_size) | {"learning_starts": 1000, "gradient_steps": 100, "epoch_steps": 1}
    model = CAMRL(tasks, **settings | pull | _EQUAL_SHARES).learn(1002 * N_TASKS)

    def work() -> int:
        model.learn(N_TASKS, reset_num_timesteps=False, log_interval=None)
        return 100 * N_TASKS

    return work


def matrix_products(width: int, batch_size: int) -> Workload:
    """The floor: one SAC update's multiply-adds, at the rate of a large square product."""
    actor = [n_in * n_out for n_in, n_out in pairwise([N_OBSERVATIONS, width, width, 2 * N_ACTIONS])]
    critic = [n_in * n_out for n_in, n_out in pairwise([N_OBSERVATIONS + N_ACTIONS, width, width, 1])]
    # The actor: two forward passes and one backward. A critic: three forward, one backward, one back to the action.
    per_row = 3 * sum(actor) + sum(actor[1:]) + 2 * (4 * sum(critic) + 2 * sum(critic[1:]) + N_ACTIONS * width)
    square, out = th.randn(256, 256), th.empty(256, 256)

    def work() -> int:
        for _ in range(round(100 * batch_size * per_row / 256**3)):
            th.mm(square, square, out=out)
        return 100

    return work


def _steps_per_slice(settings: dict[str, Any]) -> int:
    """Per task: one MT10 episode, or four rollouts."""
    return 200 if settings["algo"] == "SAC" else 4 * settings["n_steps"] * settings["envs_per_task"]


def _task_env(task_set: TaskSet, name: str, settings: dict[str, Any]) -> Any:
    def make() -> gym.Env:
        env = task_set.make_task(name)
        return gym.wrappers.TimeLimit(env, settings["max_episode_steps"]) if "max_episode_steps" in settings else env

    return make_vec_env(make, settings["envs_per_task"], seed=0)


def peer_suite(package: str, suite: str, **changes: Any) -> Workload:
    """A model per task, with the suite's settings but without normalisation, trained one after another."""
    task_set = TaskSet(suite)
    settings = suite_settings(suite)
    known = inspect.signature(getattr(stable_baselines3, settings["algo"])).parameters
    keywords = {key: value for key, value in settings.items() if key in known.keys() - {"policy"}}
    if settings["algo"] == "SAC":
        keywords["learning_starts"] = WARM_UP
    algo_class = getattr(importlib.import_module(package), settings["algo"])
    models = [
        algo_class("MlpPolicy", _task_env(task_set, name, settings), seed=0, device="cpu", **keywords | changes)
        for name in task_set.names
    ]
    for model in models:
        model.set_logger(Logger(None, []))

    def work() -> int:
        for model in models:
            model.learn(_steps_per_slice(settings), reset_num_timesteps=False)
        return _steps_per_slice(settings) * len(models)

    work()
    return work


def simulator_alone(suite: str) -> Workload:
    task_set = TaskSet(suite)
    settings = suite_settings(suite)
    envs = [_task_env(task_set, name, settings) for name in task_set.names]
    for env in envs:
        env.reset()

    def work() -> int:
        for env in envs:
            for action in np.random.uniform(-1, 1, (_steps_per_slice(settings), 1, N_ACTIONS)):
                env.step(action)
        return _steps_per_slice(settings) * len(envs)

    return work


def suite_model(suite: str, **changes: Any) -> CAMRL:
    sac = {"learning_starts": WARM_UP} | (_SAC_OPTIONS if _EQUAL_SHARES else {})
    own = _EQUAL_SHARES | (sac if suite_settings(suite)["algo"] == "SAC" else {})
    return CAMRL(suite, seed=0, device="cpu", **_FIXED[suite] | _TRANSFER | own | changes)


def pendulum_model(n_tasks: int, **changes: Any) -> CAMRL:
    """A simulator that costs next to nothing leaves our own overhead most visible."""
    tasks = {f"{gravity:.3f}": partial(make_pendulum, gravity) for gravity in np.linspace(6, 12, n_tasks)}
    settings = suite_settings("MT10") | _TRANSFER | _EQUAL_SHARES | {"learning_starts": WARM_UP}
    return CAMRL(tasks, seed=0, device="cpu", **settings | changes)


def _camrl(model: CAMRL) -> Workload:
    first = next(iter(model.models.values()))
    shape = {"algo": type(first).__name__, "n_steps": first.n_steps, "envs_per_task": first.n_envs}
    steps = _steps_per_slice(shape) * len(model.task_names)

    def work() -> int:
        model.learn(steps, reset_num_timesteps=False, log_interval=None)
        return steps

    while not model.transfer_matrix.any():  # time it with pulls and probes under way
        work()
    return work


def camrl_suite(suite: str, **changes: Any) -> Workload:
    return _camrl(suite_model(suite, **changes))


def camrl_pendulums(n_tasks: int, **changes: Any) -> Workload:
    return _camrl(pendulum_model(n_tasks, **changes))


def planning_share(model: CAMRL, n_slices: int) -> float:
    """The time between epochs (statistics, switch, order, Frank-Wolfe and anchors) over that of the run."""
    work, spent = _camrl(model), []

    def timed(method: Callable) -> Callable:
        def wrapper(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return wrapper

    group = importlib.import_module("sb3_camrl.training.group").Group
    with ExitStack() as patches:
        for owner, name in ((group, "end_epoch"), (group, "_line_up"), (type(model.director), "direct")):
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        start = time.perf_counter()
        for _ in range(n_slices):
            work()
    return sum(spent) / (time.perf_counter() - start)
