"""Whatever a user gives as a teacher, behind one call."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.teaching.conversions import common_actions

_METHODS = ("predict", "get_action")  # the second is that of Meta-World's scripted policies


class Controller:
    """:param teacher: A function from an observation to an action, or an object with one of ``_METHODS``"""

    def __init__(self, task: str, teacher: object) -> None:
        self.task = task
        self.teacher = teacher
        self.memories: dict[int, object] = {}
        """By slot, the state that a recurrent ``predict`` last gave."""
        method: Any = next((getattr(teacher, name) for name in _METHODS if hasattr(teacher, name)), teacher)
        if isinstance(teacher, type) or not callable(method):
            raise TypeError(
                f"The teacher of task {task!r} must be a function from an observation to an action, or an object with "
                f"predict(observation), not {teacher!r}."
            )
        self.owner: Any = getattr(method, "__self__", teacher)
        """The object that has its state."""
        self._method: Callable[..., Any] = method
        self._keywords = _keywords_of(method)

    @property
    def follows_one_episode(self) -> bool:
        """One that can be reset keeps a state of its own, which the episodes of several envs would mix up."""
        return callable(getattr(self.owner, "reset", None))

    def begin_episode(self, slot: int) -> None:
        self.memories.pop(slot, None)
        if self.follows_one_episode:
            self.owner.reset()

    def act(self, task_spaces: TaskSpaces, observation: object, slot: int) -> np.ndarray:
        """From the task's own observation to an action in the common space."""
        keywords: dict[str, object] = {"deterministic": True} if "deterministic" in self._keywords else {}
        if slot in self.memories:
            keywords["state"] = self.memories[slot]
        try:
            answer = self._method(observation, **keywords)
        except Exception as error:
            error.add_note(f"Raised by the teacher of task {self.task!r}.")
            raise
        own = task_spaces.own_actions[self.task]
        if _has_state(answer, own.shape):
            answer, memory = answer
            if memory is not None and "state" in self._keywords:
                self.memories[slot] = memory
        try:
            action = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer, float)
            return common_actions(task_spaces, self.task, action.reshape(1, *(own.shape or ())))[0]
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"The teacher of task {self.task!r} gave {answer!r}, and the task's actions are {own}."
            ) from error


def without_training_state(teacher: object) -> object:
    """Of a stock SB3 model, only what acts, behind its ``VecNormalize``. Its env and its buffer would be saved too."""
    if not isinstance(teacher, BaseAlgorithm) or not type(teacher).predict.__module__.startswith("stable_baselines3."):
        return teacher
    policy = teacher.policy
    normalizer = teacher.get_vec_normalize_env()
    if normalizer is None:
        return policy

    def predict(observation: Any, state: Any = None) -> object:
        return policy.predict(normalizer.normalize_obs(observation), state, deterministic=True)

    return predict


def _keywords_of(method: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(method).parameters)
    except ValueError:  # a compiled function
        return set()


def _has_state(answer: object, action_shape: tuple[int, ...] | None) -> bool:
    """Whether it is SB3's pair of an action and a state, and not an action of two numbers."""
    if not isinstance(answer, tuple) or len(answer) != 2:
        return False
    return action_shape != (2,) or not all(np.isscalar(each) or getattr(each, "shape", None) == () for each in answer)
