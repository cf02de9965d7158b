"""The CAMRL paper's ten Ravens tasks as a suite."""

import os
from collections.abc import Sequence
from functools import partial

import gymnasium as gym

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.suites.ravens.checkout import find_checkout
from sb3_camrl.suites.ravens.task import MAX_OBJECTS, RavensTask
from sb3_camrl.suites.suite import chosen_names, suite_env

RAVENS10 = tuple(MAX_OBJECTS)
TIMEOUT = 300.0  # seconds; a reset renders the table once for each object that it lays out


def make_suite(
    checkout: str | os.PathLike | None = None,
    tasks: Sequence[str] = RAVENS10,
    observation: str = "poses",
    render_mode: str | None = None,
) -> gym.Env:
    names = chosen_names("A Ravens task", tasks, RAVENS10)
    check_choice("observation", observation, ["poses", "image"])
    root = str(find_checkout(checkout))
    factories = {name: partial(RavensTask, root, name, observation) for name in names}
    sources = TaskSet(factories, isolate=True, timeout=TIMEOUT).sources
    arguments = {"checkout": root, "tasks": names, "observation": observation}
    return suite_env("Ravens-v0", sources, render_mode, arguments=arguments)


def ravens_suite(
    checkout: str | os.PathLike | None = None, tasks: Sequence[str] = RAVENS10, observation: str = "poses"
) -> TaskSet:
    """The CAMRL paper's ten Ravens tasks, or some of them, with each env in a process of its own.

    :param checkout: The path of a clone of https://github.com/google-research/ravens
    :param observation: "poses" of the objects, or a small "image" from above
    """
    return TaskSet(make_suite(checkout, tasks, observation))
