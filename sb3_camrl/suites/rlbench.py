"""RLBench, over its Gymnasium ids. This has not been run on the simulator, only on a stand-in for it."""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import cast

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import check_choice, check_count
from sb3_camrl.multitask.sources import TaskSource, make_env, portable
from sb3_camrl.multitask.spaces import Observation, by_key
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.suites.suite import chosen_names, suite_env
from sb3_camrl.type_aliases import Keywords, ResetResult, StepResult

RLBENCH10 = (
    *("reach_target", "push_button", "pick_and_lift", "pick_up_cup", "put_knife_on_chopping_board"),
    *("take_money_out_safe", "put_money_in_safe", "take_umbrella_out_of_umbrella_stand", "stack_wine"),
    "slide_block_to_target",
)
TIME_LIMIT = 200
TIMEOUT = 300.0  # seconds; making an env launches CoppeliaSim
_TASK_STATE = "task_low_dim_state"


class RLBenchTask(gym.Wrapper):
    """One task, with its readings as one vector, actions in [-1, 1], a time limit and a success signal."""

    def __init__(self, name: str, source: TaskSource, time_limit: int, render_mode: str | None = None) -> None:
        env = make_env(name, source, render_mode)
        super().__init__(gym.wrappers.TimeLimit(env, time_limit))
        parts = by_key(env.observation_space)
        self._own_actions = cast(gym.spaces.Box, env.action_space)
        self._cameras = [key for key in parts if key.endswith("_rgb")]
        # Only the task's state differs in length. With it last, padding leaves the robot's readings aligned.
        self._readings = sorted(parts.keys() - set(self._cameras), key=lambda key: (key == _TASK_STATE, key))
        size = sum(gym.spaces.flatdim(parts[key]) for key in self._readings)
        state = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        images = {key: parts[key] for key in self._cameras}
        self.observation_space = gym.spaces.Dict(images | {"state": state}) if images else state
        self.action_space = gym.spaces.Box(-1, 1, self._own_actions.shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        # Without a seed RLBench takes one from the system, and a seeded run could not be repeated.
        seed = int(self.np_random.integers(2**32)) if seed is None else seed % 2**32
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation), info

    def step(self, action: np.ndarray) -> StepResult:
        low = self._own_actions.low
        high = self._own_actions.high
        own_action = np.clip(low + (np.asarray(action) + 1) / 2 * (high - low), low, high).astype(np.float32)
        observation, reward, terminated, truncated, info = self.env.step(own_action)
        success = float(reward) > 0  # an episode also terminates when it fails
        return self._observe(observation), float(reward), bool(terminated), truncated, info | {"success": success}

    def _observe(self, observation: dict[str, np.ndarray]) -> Observation:
        state = np.concatenate([np.ravel(observation[key]) for key in self._readings], dtype=np.float32)
        return {key: observation[key] for key in self._cameras} | {"state": state} if self._cameras else state


def _registered_ids(observation: str) -> dict[str, str]:
    suffix = f"-{observation}"
    specs = (spec for spec in gym.registry.values() if spec.namespace == "rlbench" and spec.name.endswith(suffix))
    return {spec.name.removesuffix(suffix): spec.id for spec in specs}


def _import_rlbench() -> None:
    try:
        importlib.import_module("rlbench")
    except ImportError as error:
        raise ImportError(
            f"RLBench cannot be imported ({error}). Install CoppeliaSim, PyRep and RLBench as "
            "https://github.com/stepjam/RLBench says, but without its 'gym' extra, which pins an old Gymnasium. "
            "The 'pyrep' on PyPI is an unrelated project."
        ) from error


def make_suite(
    tasks: Sequence[str] = RLBENCH10,
    observation: str = "state",
    time_limit: int = TIME_LIMIT,
    render_mode: str | None = None,
) -> gym.Env:
    check_choice("observation", observation, ["state", "vision"])
    check_count("time_limit", time_limit)
    if not _registered_ids(observation):
        _import_rlbench()
    ids = _registered_ids(observation)
    if not ids:
        raise ImportError("The installed RLBench registers no Gymnasium ids. Version 1.2 does.")
    names = chosen_names("An RLBench task", tasks, ids)
    factories = {name: partial(RLBenchTask, name, portable(name, ids[name]), int(time_limit)) for name in names}
    sources = TaskSet(factories, isolate=True, timeout=TIMEOUT).sources
    arguments = {"tasks": names, "observation": observation, "time_limit": int(time_limit)}
    return suite_env("RLBench-v0", sources, render_mode, arguments=arguments)


def rlbench_suite(
    tasks: Sequence[str] = RLBENCH10, observation: str = "state", time_limit: int = TIME_LIMIT
) -> TaskSet:
    """Make a set of the CAMRL paper's ten RLBench tasks, or any others, with each env in a process of its own.

    It has been tested against a stand-in only, and never run on the simulator.

    An action is seven joint increments and the gripper's position, rescaled to [-1, 1]. Success is a reward above 0,
    since an episode can also terminate by failing. An env's timeout is 300 s.

    :param tasks: Any of RLBench's names. In the default, take_umbrella_out_of_umbrella_stand is our reading of the
        paper's "Pick Up Umbrella".
    :param observation: "state" is the robot's readings in the order of their names and then the task's state, padded
        with zeros. "vision" is a Dict of RLBench's four cameras, and that vector as "state".
    :param time_limit: The steps of an episode, which RLBench itself does not limit
    :return: A ``TaskSet``, which any of the models takes as ``tasks``
    """
    return TaskSet(make_suite(tasks, observation, time_limit))
