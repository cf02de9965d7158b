"""From a suite's tasks to its registered env."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version

import gymnasium as gym

from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.suites.batches import PooledTask
from sb3_camrl.suites.pooled import PooledEnv
from sb3_camrl.type_aliases import Keywords

# Finding the common spaces makes every task once, which each of a VecEnv's slots would otherwise repeat.
_task_sets: dict[str, TaskSet] = {}


def suite_env(
    suite: str,
    tasks: Mapping[str, TaskSource],
    render_mode: str | None,
    pooled: Sequence[PooledTask] | None = None,
    arguments: Keywords | None = None,
) -> gym.Env:
    """
    :param pooled: The same tasks, in the same order, on envpool.
    :param arguments: What ``gym.make`` needs beside the id to make this set again, as JSON values
    """
    key = json.dumps([suite, arguments or {}])
    if key not in _task_sets:
        task_set = TaskSet(tasks)
        task_set.suite = suite
        task_set.suite_tasks = tuple(tasks)
        task_set.suite_arguments = arguments or {}
        if pooled is not None:
            task_set.make_pooled_env = partial(PooledEnv, dict(zip(tasks, pooled, strict=True)))
        _task_sets[key] = task_set
    return _task_sets[key].make_env(render_mode)


@cache
def has_release(package: str, release: str) -> bool:
    """:param release: Such as "3.1", which includes its patches"""
    try:
        return f"{version(package)}.".startswith(f"{release}.")
    except PackageNotFoundError:  # a checkout on the path
        return False


def chosen_names(what: str, chosen: object, known: Iterable[str]) -> list[str]:
    """A user's choice among a simulator's tasks, checked."""
    if not isinstance(chosen, list | tuple):
        raise TypeError(f"tasks must be a list of names, not {chosen!r}.")
    known = list(known)
    for name in chosen:
        if name not in known:
            raise ValueError(f"{what} named {name!r} does not exist.{did_you_mean(name, known)}")
        if chosen.count(name) > 1:
            raise ValueError(f"Task {name!r} is listed twice.")
    return list(chosen)
