"""Trying every existing policy on a task that is about to be added."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from sb3_camrl.multitask.evaluation import play_episode, private_randomness
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.training.faults import TaskFault


def audition(
    task_set: TaskSet, act: Callable[[int, Observation], np.ndarray], n_episodes: int, seed: int, time_limit: int | None
) -> tuple[list[float], int]:
    """Each earlier task's mean return on the set's last one, from the same seed, and the steps that this took.

    :param act: From the playing task and an observation to an action, both in the common spaces
    """
    *players, newcomer = task_set.names
    spaces, steps = task_set.spaces, 0
    returns: list[float] = []

    def own_action(_: str, observation: Any) -> Any:
        nonlocal steps
        steps += 1
        return spaces.decode(newcomer, act(len(returns), spaces.encode(newcomer, observation)))[()]

    with private_randomness(seed), closing(task_set.make_task(newcomer)) as env:
        for _ in players:
            seeds = [seed] + [None] * (n_episodes - 1)  # a family starts again from its first member at every seed
            episodes = [play_episode(newcomer, env, own_action, each, time_limit) for each in seeds]
            returns.append(float(np.mean([total_reward for total_reward, _ in episodes])))
    if not all(map(math.isfinite, returns)):
        raise TaskFault(f"Task {newcomer!r} gave a non-finite reward, and has not been added.")
    return returns, steps
