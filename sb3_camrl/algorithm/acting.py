"""From the forms of observation that ``predict`` takes to actions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.spaces import TASK_KEY, Observation, TaskSpaces, map_arrays, select, task_indices


def answer(
    task_spaces: TaskSpaces, act: Callable[[np.ndarray, Observation], np.ndarray], observation: Any, task: str | None
) -> np.ndarray:
    """:param act: In the common spaces, from one task for each row, or one for all"""
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        raise ValueError("predict got the (observation, info) pair of env.reset(). Pass the observation alone.")
    names = task_spaces.names
    if isinstance(observation, Mapping) and TASK_KEY in observation:
        if task is not None:
            raise ValueError(f"This observation of a task-set env says which task it is. Leave out task={task!r}.")
        return act(task_indices(observation, len(names)), map_arrays(np.asarray, task_spaces.without_task(observation)))
    if task is None and len(names) > 1:
        raise ValueError(f"Say which task this observation is from, with task= one of {names}.")
    task = names[0] if task is None else task
    index = np.array(task_spaces.index(task))
    try:
        action = act(index, task_spaces.encode(task, observation))
    except ValueError as error:
        raise ValueError(f"Task {task!r}: {error}") from error
    return np.asarray(task_spaces.decode(task, action))


def act_by_task(
    learners: list[Learner], tasks: np.ndarray, observation: Observation, deterministic: bool
) -> np.ndarray:
    distinct, space = sorted(set(tasks.ravel().tolist())), learners[0].model.action_space
    if len(distinct) == 1:
        return learners[distinct[0]].predict(observation, deterministic)
    actions = np.zeros((len(tasks), *space.shape), space.dtype)
    for task in distinct:
        actions[tasks == task] = learners[task].predict(select(observation, tasks == task), deterministic)
    return actions
