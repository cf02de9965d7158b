"""Whatever a user gives as a teacher, behind one call."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.learners.spec import is_a_tasks_model
from sb3_camrl.multitask.masks import mask_size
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
        self.owner: Any = _owner(teacher, method)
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

    def act(self, task_spaces: TaskSpaces, observation: object, slot: int, mask: np.ndarray | None) -> np.ndarray:
        """From the task's own observation to an action in the common space.

        :param mask: In the common space, if the pupil uses action masks
        """
        own = task_spaces.own_actions[self.task]
        keywords: dict[str, object] = {"deterministic": True} if "deterministic" in self._keywords else {}
        if mask is not None and "action_masks" in self._keywords:
            keywords["action_masks"] = mask[: mask_size(own)]
        if slot in self.memories:
            keywords["state"] = self.memories[slot]
        try:
            answer = self._method(observation, **keywords)
        except Exception as error:
            error.add_note(f"Raised by the teacher of task {self.task!r}.")
            raise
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


def without_training_state(task: str, teacher: object) -> object:
    """Of a stock SB3 model or its ``predict``, only what acts, behind its ``VecNormalize``.

    Its env and its buffer would be saved too.
    """
    model = getattr(teacher, "__self__", None) if getattr(teacher, "__name__", None) == "predict" else teacher
    if not isinstance(model, BaseAlgorithm) or hasattr(model, "task_names"):
        return teacher
    if is_a_tasks_model(model):
        raise TypeError(
            f"The teacher of task {task!r} is one of a model's `models`, which take normalised and padded inputs. "
            "Give functools.partial(model.predict, task=...), or the stock model that model.export writes."
        )
    is_stock = type(model).predict.__module__.startswith(("stable_baselines3.", "sb3_contrib."))
    actor = model.policy if is_stock else model
    normalizer = model.get_vec_normalize_env()
    if normalizer is None:
        return actor

    @wraps(actor.predict, assigned=())  # for its signature, which says what it is given
    def predict(observation: Any, **keywords: Any) -> object:
        return actor.predict(normalizer.normalize_obs(observation), **keywords)

    return predict


def _owner(teacher: object, method: object) -> object:
    owner = getattr(method, "__self__", teacher)
    if isinstance(owner, gym.Env):  # it may be the one that trains, which only training may reset or restore
        return method
    return teacher if isinstance(owner, type) else owner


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
