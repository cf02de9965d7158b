"""Refusals that name the setting at fault and say what to do."""

import importlib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from types import ModuleType

from sb3_camrl.spelling import did_you_mean


def check_choice(setting: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"{setting} must be one of {choices}, not {value!r}.{did_you_mean(value, choices)}")


def check_count(setting: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{setting} must be a whole number of at least {minimum}, not {value!r}.")


def check_flag(setting: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{setting} must be True or False, not {value!r}.")


def check_finite(setting: str, value: object, minimum: float = -math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value) or float(value) < minimum:
        bound = f" of at least {minimum}" if math.isfinite(minimum) else ""
        raise ValueError(f"{setting} must be a finite number{bound}, not {value!r}.")


def check_fraction(setting: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{setting} must be a number from 0 to 1, not {value!r}.")


def check_positive(setting: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{setting} must be a positive number, not {value!r}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{error.name} is not installed. In a clone of sb3_camrl, run: pip install '.[{extra}]'"
        ) from error
