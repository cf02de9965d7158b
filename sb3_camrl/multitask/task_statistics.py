"""Carrying what the tasks' wrappers have learned out of a ``VecEnv``, and into another."""

from collections.abc import Mapping

from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.vec_env import is_in_subprocesses, local_envs
from sb3_camrl.multitask.wrapper_state import (
    Statistics,
    read_from_subprocesses,
    read_statistics,
    write_statistics,
    write_to_subprocesses,
)


def read_task_statistics(env: VecEnv, names: list[str]) -> dict[str, Statistics]:
    """The statistics that the wrappers in each task's first env have learned."""
    if env.has_attr("task_statistics"):
        found = {name: each for by_task in env.env_method("task_statistics")[::-1] for name, each in by_task.items()}
    elif is_in_subprocesses(env):
        found = {names[0]: read_from_subprocesses(env.env_method)}
    else:
        found = dict(zip(names, map(read_statistics, local_envs(env)), strict=False))
    return {name if len(names) > 1 else names[0]: statistics for name, statistics in found.items() if statistics}


def write_task_statistics(env: VecEnv, by_task: Mapping[str, Statistics]) -> None:
    if not by_task:
        return
    if env.has_attr("set_task_statistics"):
        env.env_method("set_task_statistics", by_task)
    elif is_in_subprocesses(env):
        write_to_subprocesses(env.env_method, *by_task.values())
    else:
        for each in local_envs(env):
            write_statistics(each, *by_task.values())
