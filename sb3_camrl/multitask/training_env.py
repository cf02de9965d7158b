"""Making the env that trains, in which slot ``i`` always plays task ``i mod T``."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecMonitor,
)

from sb3_camrl.multitask.env import TaskSetEnv
from sb3_camrl.multitask.given_env import added_wrappers
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.vec_env import task_set_envs


def make_training_env(
    task_set: TaskSet, envs_per_task: int, max_episode_steps: int | None, tasks: Sequence[int] | None = None
) -> VecEnv:
    """A ``DummyVecEnv`` in which each slot keeps one task.

    :param tasks: Those that get slots, by default all
    """
    played = range(len(task_set)) if tasks is None else tasks
    n_slots = envs_per_task * len(played)
    task_set.check_enough_envs(envs_per_task)
    env = DummyVecEnv([partial(make_slot, task_set, played, max_episode_steps, slot) for slot in range(n_slots)])
    check_own_envs(env)
    return env


def make_slot(
    task_set: TaskSet, played: Sequence[int], max_episode_steps: int | None, slot: int, monitor_file: str | None = None
) -> gym.Env:
    env = TaskSetEnv(task_set, object_index=slot // len(played))
    env.assign_tasks(played[slot % len(played)], len(task_set))
    env.current_env()  # now, so that a broken factory fails in the constructor
    limited = gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env
    return Monitor(limited, monitor_file and f"{monitor_file}{slot}")


def check_own_envs(env: VecEnv) -> None:
    """Refuse slots that play one and the same env, as from ``lambda: env``."""
    seen = set()
    for slot in task_set_envs(env):
        if id(slot.current_env().unwrapped) in seen:
            raise ValueError(
                f"Task {slot.task_name!r} has an env object that another slot plays too. "
                "Pass a function that makes a new env at every call."
            )
        seen.add(id(slot.current_env().unwrapped))


def make_pooled_env(
    task_set: TaskSet, envs_per_task: int, max_episode_steps: int | None, seed: int | None, replaces: VecEnv | None
) -> VecEnv:
    """The training env on envpool.

    :param replaces: The env that RL Zoo made. This env's episodes go beside its monitor files.
    """
    if task_set.timeout is not None:
        raise ValueError("simulator='envpool' runs all tasks in this process, so it cannot go with isolate=True.")
    if task_set.make_pooled_env is None:
        raise ValueError(
            f"simulator='envpool' needs a Meta-World, DeepMind Control or MiniGrid suite, without v1 rewards, "
            f"families or added tasks, not {task_set}."
        )
    monitor_file = monitor_beside(replaces, "envpool", "simulator='envpool'")
    seed = int(np.random.randint(2**31)) if seed is None else seed
    return VecMonitor(task_set.make_pooled_env(task_set, envs_per_task, seed, max_episode_steps), monitor_file)


def check_replaceable(replaced: VecEnv | None, setting: str) -> None:
    if replaced is not None and (not isinstance(replaced.unwrapped, DummyVecEnv) or added_wrappers(replaced)):
        raise ValueError(f"{setting} replaces the env, so it cannot keep its wrappers or subprocesses.")


def monitor_beside(replaced: VecEnv | None, name: str, setting: str) -> str | None:
    """Check that a setting may replace this env, and name a monitor file beside the env's own, if it has any."""
    check_replaceable(replaced, setting)
    if replaced is None:
        return None
    if replaced.has_attr("results_writer") and (writer := replaced.get_attr("results_writer", 0)[0]):
        return str(Path(writer.file_handler.name).with_name(name))
    return None
