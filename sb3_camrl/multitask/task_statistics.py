"""Carrying what the tasks' wrappers have learned out of a ``VecEnv``, and into another."""

from collections.abc import Mapping

from stable_baselines3.common.vec_env import (
    VecEnv,
)

from sb3_camrl.multitask.vec_env import is_in_subprocesses, local_envs
from sb3_camrl.multitask.wrapper_state import (
    Statistics,
    read_statistics,
    running_mean_statistics,
    with_running_mean_statistics,
    write_statistics,
)


def read_task_statistics(env: VecEnv, names: list[str]) -> dict[str, Statistics]:
    """The statistics that the wrappers in each task's first env have learned."""
    if env.has_attr("task_statistics"):
        found = {name: each for by_task in env.env_method("task_statistics")[::-1] for name, each in by_task.items()}
    elif is_in_subprocesses(env) and env.has_attr("obs_rms"):  # the one kind that is within reach there
        found = {names[0]: running_mean_statistics(env.get_attr("obs_rms", 0)[0])}
    else:
        found = dict(zip(names, map(read_statistics, local_envs(env)), strict=False))
    return {name if len(names) > 1 else names[0]: statistics for name, statistics in found.items() if statistics}


def write_task_statistics(env: VecEnv, by_task: Mapping[str, Statistics]) -> None:
    if not by_task:
        return
    if env.has_attr("set_task_statistics"):
        env.env_method("set_task_statistics", by_task)
    elif is_in_subprocesses(env) and env.has_attr("obs_rms"):
        running_mean = with_running_mean_statistics(env.get_attr("obs_rms", 0)[0], *by_task.values())
        env.env_method("set_wrapper_attr", "obs_rms", running_mean)
    else:
        for each in local_envs(env):
            write_statistics(each, *by_task.values())
