"""From a suite's tasks to its registered env."""

from collections.abc import Mapping
from functools import partial

import gymnasium as gym

from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.suites.pooled import PooledEnv, PooledTask

# Finding the common spaces makes every task once, which each of a VecEnv's slots would otherwise repeat.
_task_sets: dict[str, TaskSet] = {}


def suite_env(
    suite: str, tasks: Mapping[str, TaskSource], render_mode: str | None, pooled: list[PooledTask] | None = None
) -> gym.Env:
    """:param pooled: The same tasks, in the same order, on envpool."""
    if suite not in _task_sets:
        task_set = TaskSet(tasks)
        task_set._suite, task_set._suite_tasks = suite, tuple(tasks)
        if pooled is not None:
            task_set._make_pooled_env = partial(PooledEnv, task_set, pooled)
        _task_sets[suite] = task_set
    return _task_sets[suite].make_env(render_mode)
