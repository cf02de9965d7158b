"""Attributes that SB3's users expect on a model, where ours live in its parts."""

import json
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.learners.learner import change_all
from sb3_camrl.training.group import Group

_PARTS_OF_A_MODEL = ("policy", "actor", "critic", "critic_target", "rollout_buffer", "log_ent_coef", "ent_coef_tensor")
_PARTS_OF_A_Q_LEARNER = ("q_net", "quantile_net", "exploration_rate", "exploration_schedule")

Value = TypeVar("Value")


def _built_parts(algorithm: object) -> Parts | None:
    """The model's parts, or None until they have a group, as while SB3's constructor sets its attributes."""
    parts = vars(algorithm).get("_parts")
    return parts if hasattr(parts, "group") else None


def from_group(read: Callable[[Group], Value], write: Callable[[Group, Value], None] | None = None) -> Any:
    """A property of the algorithm. SB3's constructor sets it before there is a group, which does nothing."""

    def set_value(algorithm: object, value: Value) -> None:
        if write is not None and (parts := _built_parts(algorithm)):
            write(parts.group, value)

    return property(lambda algorithm: read(vars(algorithm)["_parts"].group), set_value)


def read_setting(algorithm: object, name: str) -> object:
    """The learners' setting of this name. Raises AttributeError if they have none."""
    parts = _built_parts(algorithm)
    if parts and name in parts.group.learners[0].settings.names:
        learners = parts.group.learners
        own = parts.settings.task_kwargs
        plain = [each for each in learners if name not in {*own.get(each.name, ()), *each.settings.edits}]
        return (plain or learners)[0].settings.read(name)
    if parts:
        _refuse_part_of_a_model(parts, name)
    raise AttributeError(f"{type(algorithm).__name__!r} object has no attribute {name!r}")


def write_setting(algorithm: object, name: str, value: object) -> bool:
    """Change the learners' setting of this name. Returns False if they have none."""
    parts = _built_parts(algorithm)
    if parts is None:
        return False
    if name in parts.group.learners[0].settings.names:
        change_all(parts.group.learners, {name: value})
        return True
    if name not in vars(algorithm):
        _refuse_part_of_a_model(parts, name)
        if name in parts.settings.flat():
            warnings.warn(f"Setting model.{name} changes nothing. Give it to the constructor or to load.", stacklevel=3)
    return False


def _refuse_part_of_a_model(parts: Parts, name: str) -> None:
    first = parts.group.learners[0]
    if name in _PARTS_OF_A_MODEL or (name in _PARTS_OF_A_Q_LEARNER and hasattr(first.model, name)):
        inner = "model" if first.shared else "models[task]"
        raise AttributeError(f"{name} belongs to the SB3 model inside: use model.{inner}.{name}.")


class TaskModels(dict):
    """The dict that ``models`` gives. It refuses changes, since they would not reach the model."""

    def __setitem__(self, task: object, model: object = None) -> None:
        raise TypeError("A task's model cannot be replaced or removed. Use import_model(task, model).")

    __delitem__ = pop = update = __setitem__  # type: ignore[assignment]

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


def own_attributes(algorithm: BaseAlgorithm, built_in: set[str], included: set[str]) -> dict[str, object]:
    """The attributes to save: those that ``include`` names, and the user's own if they are plain data."""
    if unknown := sorted(name for name in included if not hasattr(algorithm, name)):
        raise ValueError(f"include names {unknown}, which the model does not have.")
    added = [name for name in vars(algorithm) if name not in built_in and not name.startswith("_")]
    return {
        name: value
        for name, value in vars(algorithm).items()
        if name in included or (name in added and _is_plain(value))
    }


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value, default=lambda array: array.shape)
    except (AttributeError, TypeError, ValueError):
        return False
    return True
