"""Settings as JSON values that are the same in every process, so that records can be held against each other."""

import inspect
import re
from collections.abc import Mapping
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

_MAX_DEPTH = 8  # an object may hold itself


def path_of(named: type | FunctionType) -> str:
    return f"{named.__module__}:{named.__qualname__}"


def described(value: object, depth: int = 0) -> Any:
    """Plain values stay as they are. Schedules, classes and other objects become what tells them apart."""
    inner = partial(described, depth=depth + 1)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if depth >= _MAX_DEPTH:
        return "..."
    if isinstance(value, Mapping):
        return {str(key): inner(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=str)
    if isinstance(value, type):
        return path_of(value)
    if isinstance(value, partial):
        return inner({"function": value.func, "arguments": value.args, **value.keywords})
    if inspect.isfunction(value):
        constants = [each for each in value.__code__.co_consts if each is not None and not inspect.iscode(each)]
        names = inspect.getclosurevars(value)
        numbers = {name: each for name, each in names.globals.items() if isinstance(each, int | float)}
        given = {"constants": [*constants, *(value.__defaults__ or ())], **numbers, **names.nonlocals}
        return inner({"function": path_of(value), **given})
    if inspect.getattr_static(type(value), "__repr__") is object.__repr__:
        return inner({"class": type(value), **getattr(value, "__dict__", {})})
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
