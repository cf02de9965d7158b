"""The settings of the curriculum that spends the budget. docs/curriculum.md has its rules."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from sb3_camrl.curriculum.messages import check_known
from sb3_camrl.type_aliases import KeywordMap

OFF_POLICY_TURN = 6_000
ON_POLICY_TURN = 10_000
TRANSFERS = ("adoption", "pooling")  # CAMRL's alone


@dataclass(frozen=True)
class CurriculumSettings:
    """``help(Independent)`` and ``help(CAMRL)`` explain each one."""

    rest: bool = False
    aim: str = "return"
    tasks_at_once: int | None = None
    turn_steps: int = OFF_POLICY_TURN
    restarts: bool = True
    reward_threshold: float | Mapping[str, float] | None = None
    adoption: bool = False
    pooling: bool | Sequence[Sequence[str]] = False

    def __post_init__(self) -> None:
        if self.aim not in ("return", "success"):
            raise ValueError(f"aim must be 'return' or 'success', not {self.aim!r}.")
        for name in ("rest", "restarts", "adoption"):
            if not isinstance(value := getattr(self, name), bool):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        for name in ["turn_steps"] + ["tasks_at_once"] * (self.tasks_at_once is not None):
            if isinstance(value := getattr(self, name), bool) or not isinstance(value, Integral) or int(value) < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")

    @classmethod
    def among(cls, settings: KeywordMap, chosen: Container[str]) -> "CurriculumSettings":
        """:param chosen: The names of those that the user has just given"""
        own = cls(**{name: settings[name] for name in vars(cls()) if name in settings})
        asked = sorted(
            name for name, value in vars(own).items() if name in chosen and value is not None and value is not False
        )
        if asked and not own.rest:
            raise ValueError(f"{asked[0]} acts only with rest=True.")
        return own

    def given_pools(self, names: list[str]) -> list[list[int]] | None:
        """Those that the user has listed, or None if ``pooling`` is True or False."""
        if isinstance(self.pooling, bool):
            return None
        if not isinstance(self.pooling, list | tuple) or not all(
            isinstance(each, list | tuple) for each in self.pooling
        ):
            raise ValueError(
                f"pooling must be True, False or lists of tasks, such as [{names[:2]}], not {self.pooling!r}."
            )
        listed = [name for pool in self.pooling for name in pool]
        check_known("pooling", map(str, listed), names)
        if len(set(listed)) < len(listed):
            raise ValueError(f"pooling has task {max(listed, key=listed.count)!r} more than once.")
        return [list(map(names.index, pool)) for pool in self.pooling]

    def thresholds(self, names: list[str]) -> dict[str, float]:
        given = self.reward_threshold
        by_task = dict(given) if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(names, given)
        check_known("reward_threshold", by_task, names)
        for value in by_task.values():
            if isinstance(value, bool) or not isinstance(value, int | float | np.number) or math.isnan(value):
                raise ValueError(f"reward_threshold must be a number, or map tasks to numbers, not {value!r}.")
        return by_task
