"""Reaching the envs inside a ``VecEnv`` of a task set."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
)

from sb3_camrl.multitask.env import TaskSetEnv
from sb3_camrl.multitask.task_set import TaskSet


def wrapped_task_set(env: VecEnv) -> TaskSet | None:
    return env.env_method("wrapped_task_set", indices=0)[0].var if env.has_attr("wrapped_task_set") else None


def pooled_tasks(env: VecEnv) -> TaskSet | None:
    """The tasks of an env that runs on envpool or on batched simulators, or None for any other env."""
    return getattr(env.unwrapped, "task_set", None)


def local_envs(env: VecEnv) -> list[gym.Env]:
    """The slots' envs, if they are in this process."""
    return env.unwrapped.envs if isinstance(env.unwrapped, DummyVecEnv) else []


def is_in_subprocesses(env: VecEnv) -> bool:
    return isinstance(env.unwrapped, SubprocVecEnv)


def innermost(env: VecEnv) -> list[object]:
    return [env.unwrapped, *(each.unwrapped for each in local_envs(env))]


def task_set_envs(env: VecEnv) -> list[TaskSetEnv]:
    return [each for each in innermost(env) if isinstance(each, TaskSetEnv)]


def tell_envs(env: VecEnv, method: str, *arguments: object, slots: list[int] | None = None) -> list[Any]:
    """Call a method of ``TaskSetEnv``, and do nothing on envs that are of another kind."""
    return env.env_method(method, *arguments, indices=slots) if env.has_attr(method) else []
