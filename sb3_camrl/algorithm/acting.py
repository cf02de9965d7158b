"""From the forms of observation that ``predict`` takes to actions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.masked import MaskedLearner
from sb3_camrl.learners.recurrent import RecurrentLearner
from sb3_camrl.multitask.masks import as_masks, common_mask, mask_size
from sb3_camrl.multitask.spaces import TASK_KEY, Observation, TaskSpaces, arrays_of, select, task_indices

Act: TypeAlias = Callable[[np.ndarray, Observation], np.ndarray]
"""From each row's task, or one task for all, and observations in the common space, to actions in the common space."""


def act_in_given_spaces(task_spaces: TaskSpaces, act: Act, observation: Any, task: str | None) -> np.ndarray:
    """Act in the spaces that the observation is from: a task-set env's, or the named task's own."""
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        raise ValueError("predict got the (observation, info) pair of env.reset(). Pass the observation alone.")
    names = task_spaces.names
    if isinstance(observation, Mapping) and TASK_KEY in observation:
        if task is not None:
            raise ValueError(f"This observation of a task-set env says which task it is. Leave out task={task!r}.")
        arrays = {key: np.asarray(part) for key, part in observation.items()}
        return act(task_indices(arrays, len(names)), task_spaces.without_task(arrays))
    if task is None and len(names) > 1:
        raise ValueError(f"Say which task this observation is from, with task= one of {names}.")
    task = names[0] if task is None else task
    index = np.array(task_spaces.index(task))
    try:
        action = act(index, task_spaces.encode(task, observation))
    except ValueError as error:
        raise ValueError(f"Task {task!r}: {error}") from error
    return np.asarray(task_spaces.decode(task, action))


def act_by_learner(
    acting_for: Callable[[int], Learner], tasks: np.ndarray, observation: Observation, deterministic: bool
) -> np.ndarray:
    """:param acting_for: From a task to its learner. Tasks that have the same one act in one batch."""
    learners = {task: acting_for(task) for task in np.unique(tasks).tolist()}
    distinct = list(dict.fromkeys(learners.values()))
    places = np.array([distinct.index(learners[task]) for task in tasks.ravel().tolist()])
    return _by_task(distinct, places, observation, lambda learner, own, _: learner.predict(own, deterministic))


def _by_task(learners: list[Learner], tasks: np.ndarray, observation: Observation, act: Callable) -> np.ndarray:
    """Have each task's learner act on its own rows.

    :param act: From a learner, its observations and their rows
    """
    distinct = sorted(set(tasks.ravel().tolist()))
    space = learners[0].model.action_space
    if len(distinct) == 1:
        return act(learners[distinct[0]], observation, slice(None))
    actions = np.zeros((len(tasks), *space.shape), space.dtype)
    for task in distinct:
        actions[tasks == task] = act(learners[task], select(observation, tasks == task), tasks == task)
    return actions


@dataclass
class Prediction:
    """One call of ``predict``, with its arguments. ``state`` moves on as it acts."""

    task_spaces: TaskSpaces
    learners: list[Learner]
    task: str | None
    deterministic: bool
    state: tuple[np.ndarray, ...] | None
    episode_start: np.ndarray | None
    action_masks: ArrayLike | None

    def __call__(
        self, observation: Observation, act_without_extras: Callable[..., np.ndarray]
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """:param act_without_extras: Acts for learners that need neither masks nor state"""
        first = self.learners[0]
        if self.action_masks is not None and not first.masked:
            raise ValueError(f"action_masks needs algo='MaskablePPO', and this model has {type(first.model).__name__}.")
        plain: Act = partial(act_without_extras, deterministic=self.deterministic)
        act = self._with_masks if first.masked else self._with_state if first.memory_size else plain
        return act_in_given_spaces(self.task_spaces, act, observation, self.task), self.state

    def _n_rows(self, observation: Observation) -> int:
        batched = self.learners[0].model.policy.is_vectorized_observation(observation)
        return len(arrays_of(observation)[0]) if batched else 1

    def _with_masks(self, tasks: np.ndarray, observation: Observation) -> np.ndarray:
        n_rows = self._n_rows(observation)
        names = self.task_spaces.names
        if self.action_masks is None:
            masks = np.stack([common_mask(self.task_spaces, names[task]) for task in np.broadcast_to(tasks, n_rows)])
        elif self.task is not None:
            masks = common_mask(self.task_spaces, self.task, self.action_masks, (n_rows,))
        else:
            masks = as_masks(self.action_masks, (n_rows, mask_size(self.task_spaces.action)), "a task-set env")

        def act(learner: MaskedLearner, own: Observation, rows: np.ndarray | slice) -> np.ndarray:
            return learner.predict(own, self.deterministic, masks[rows])

        return _by_task(self.learners, tasks, observation, act)

    def _with_state(self, tasks: np.ndarray, observation: Observation) -> np.ndarray:
        """Act with an LSTM. Without a task's name its state fits the largest LSTM, as a row may change its task."""
        learners = cast(list[RecurrentLearner], self.learners if self.task is None else [self.learners[int(tasks)]])
        n_layers, n_units = np.max([each.state_shape for each in learners], axis=0).tolist()
        shape = 2, n_layers, self._n_rows(observation), n_units
        state = np.zeros(shape, np.float32) if self.state is None else np.array(self.state, np.float32)
        if state.shape != shape:
            raise ValueError(f"state must be what predict last gave: two arrays {shape[1:]}, not {state.shape[1:]}.")
        if self.episode_start is not None:
            state[:, :, np.broadcast_to(np.asarray(self.episode_start, bool), shape[2])] = 0

        def act(learner: RecurrentLearner, own: Observation, rows: np.ndarray | slice) -> np.ndarray:
            actions, state[:, :, rows] = learner.recall(own, self.deterministic, state[:, :, rows])
            return actions

        actions = _by_task(self.learners, tasks, observation, act)
        self.state = tuple(state)
        return actions
