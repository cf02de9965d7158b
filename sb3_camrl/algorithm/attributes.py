"""Attributes that SB3's users expect on a model, where ours live in its parts."""

import json
from collections.abc import Callable
from typing import Any

from sb3_camrl.learners.learner import Learner
from sb3_camrl.training.group import Group

_PARTS_OF_A_MODEL = ("policy", "actor", "critic", "critic_target", "rollout_buffer", "log_ent_coef", "ent_coef_tensor")
_PARTS_OF_A_Q_LEARNER = ("q_net", "quantile_net", "exploration_rate", "exploration_schedule")


def from_group(read: Callable[[Group], Any], write: Callable[[Group, Any], None] | None = None) -> Any:
    """A property of the algorithm. SB3's constructor sets it before there is a group, which does nothing."""

    def set_value(algorithm: Any, value: Any) -> None:
        if write is not None and "_group" in vars(algorithm):
            write(vars(algorithm)["_group"], value)

    return property(lambda algorithm: read(vars(algorithm)["_group"]), set_value)


def learners_with(algorithm: Any, setting: str) -> list[Learner]:
    """All, if this is a setting of theirs, and otherwise none."""
    group = vars(algorithm).get("_group")
    return group.learners if group and setting in group.learners[0].settings.names else []


def elsewhere(algorithm: Any, name: str) -> str | None:
    """Where to find a part of an SB3 model, if this is the name of one."""
    if (group := vars(algorithm).get("_group")) is None:
        return None
    if name not in _PARTS_OF_A_MODEL and not (name in _PARTS_OF_A_Q_LEARNER and hasattr(group.learners[0].model, name)):
        return None
    inner = "model" if algorithm.method.shared else "models[task]"
    return f"{name} belongs to the SB3 model inside: use model.{inner}.{name}."


class TaskModels(dict):
    """Refuses a change, which would reach nothing."""

    def __setitem__(self, task: Any, model: Any = None) -> None:
        raise TypeError("A task's model cannot be replaced or removed. Use import_model(task, model).")

    __delitem__ = pop = update = __setitem__  # type: ignore[assignment]

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


def own_attributes(algorithm: Any, built_in: set[str], included: set[str]) -> dict[str, Any]:
    """Those that the user has added, if they are plain data, and those that are asked for."""
    if unknown := sorted(name for name in included if not hasattr(algorithm, name)):
        raise ValueError(f"include names {unknown}, which the model does not have.")
    added = [name for name in vars(algorithm) if name not in built_in and not name.startswith("_")]
    return {
        name: value
        for name, value in vars(algorithm).items()
        if name in included or (name in added and _is_plain(value))
    }


def _is_plain(value: Any) -> bool:
    try:
        json.dumps(value, default=lambda array: array.shape)
    except (AttributeError, TypeError, ValueError):
        return False
    return True
