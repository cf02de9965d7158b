"""The settings of the curriculum that spends the budget."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sb3_camrl.curriculum.messages import check_known

OFF_POLICY_TURN, ON_POLICY_TURN = 6_000, 20_000
TRANSFERS = ("adoption", "pooling")  # CAMRL's alone


@dataclass(frozen=True)
class ScheduleSettings:
    """docs/curriculum.md explains each one."""

    rest: bool = False
    tasks_at_once: int | None = None
    turn_steps: int = OFF_POLICY_TURN
    restarts: bool = True
    reward_threshold: float | Mapping[str, float] | None = None
    adoption: bool = False
    pooling: bool = False

    def __post_init__(self) -> None:
        for name in ("rest", "restarts", "adoption", "pooling"):
            if not isinstance(value := getattr(self, name), bool):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        for name in ["turn_steps"] + ["tasks_at_once"] * (self.tasks_at_once is not None):
            if isinstance(value := getattr(self, name), bool) or not isinstance(value, Integral) or int(value) < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")

    @classmethod
    def among(cls, settings: Mapping[str, Any], chosen: Iterable[str]) -> "ScheduleSettings":
        """:param chosen: The names of those that the user has just given"""
        own = cls(**{name: settings[name] for name in vars(cls()) if name in settings})
        for name in sorted(name for name in chosen if getattr(own, name, None) not in (None, False) and not own.rest):
            raise ValueError(f"{name} acts only with rest=True.")
        return own

    def thresholds(self, names: list[str]) -> dict[str, float]:
        given: Any = self.reward_threshold
        by_task = dict(given) if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(names, given)
        check_known("reward_threshold", by_task, names)
        for value in by_task.values():
            if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
                raise ValueError(f"reward_threshold must be a number, or map tasks to numbers, not {value!r}.")
        return by_task
