"""Refusals that name the setting at fault and say what to do."""

import difflib
import importlib
import math
import re
from collections.abc import Iterable
from numbers import Integral, Real
from types import ModuleType


def nearest(word: object, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of ``known``, or nothing if none is close."""
    by_lower_case = {name.lower(): name for name in known}
    by_lower_case |= {re.sub(r"-v\d+$", "", lower): name for lower, name in by_lower_case.items()}  # ids, unversioned
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""


def check_choice(setting: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"{setting} must be one of {choices}, not {value!r}.{nearest(value, choices)}")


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
