"""A digest of a user's class or task that changes when its code, or a value that this code uses, changes.

It follows base classes, helper functions and global values. Installed packages count only by their names.
"""

import dis
import hashlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sb3_camrl.multitask.family import TaskFamily
from sb3_camrl.multitask.isolation.source import IsolatedTask
from sb3_camrl.multitask.task_set import TaskSet

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
"""Digests are of bytecode, so only those of one version of Python can be compared."""

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, Enum, PurePath, gym.Space)
_INSTALLED = {"site-packages", "dist-packages"}
_NOT_BEHAVIOUR = {"__module__", "__doc__", "__firstlineno__", "__annotations__", "__slotnames__", "search_space"}


def fingerprint(value: object) -> str:
    if isinstance(value, str):
        value = gym.registry.get(value.rpartition(":")[2], value)
    digest = hashlib.sha256()
    seen: dict[int, object] = {}  # holds the objects too, so that no id is used twice
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, _PLAIN):
            digest.update(re.sub(r" at 0x\w+", "", f"{item!r};").encode())
            if isinstance(item, str) and _is_users_id(item):
                waiting.append(gym.registry[item])
        elif isinstance(item, tuple) or id(item) not in seen:
            seen[id(item)] = item
            waiting += [type(item).__name__, *_parts(item)]
    return digest.hexdigest()[:12]


def _parts(item: object) -> list[object]:
    """What the item's behaviour depends on."""
    match item:
        case list() | tuple():
            return list(item)
        case dict():
            return list(item.items())
        case set() | frozenset():
            return [*sorted(repr(each) for each in item if isinstance(each, _PLAIN))]
        case th.Tensor():
            return [item.tolist()]
        case np.ndarray() | np.generic():
            return [item.tolist()] if item.dtype == object else [item.shape, item.tobytes()]
        case CodeType():
            return [(each.opname, each.argval) for each in dis.get_instructions(item)]
        case FunctionType():
            return _function_parts(item)
        case type() if _is_users(item.__module__):
            return [item.__bases__, *(pair for pair in vars(item).items() if pair[0] not in _NOT_BEHAVIOUR)]
        case partial():
            return [item.func, item.args, item.keywords]
        case property():
            return [item.fget]
        case EnvSpec():
            return [_entry_point(item), item.kwargs, item.max_episode_steps]
        case gym.Env():
            return [type(item), *_env_settings(item)]
        case TaskSet():
            return [item.suite, dict(item.suite_arguments)] if item.suite else [item.sources]
        case TaskFamily():
            return list(item.__reduce__())
        case IsolatedTask():
            return [item.source]
    if inspect.ismethod(item):
        return [item.__func__, item.__self__]
    if _is_users(type(item).__module__):
        return [type(item), getattr(item, "__dict__", None)]
    if isinstance(item, type | ModuleType):
        return [item.__name__]
    return [getattr(item, "__wrapped__", None)]  # as of a static method or a cached function


def _function_parts(function: FunctionType) -> list[object]:
    if not _is_users(function.__module__):
        return [function.__name__, getattr(function, "__wrapped__", None)]
    enclosed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a name that is not bound yet
            enclosed.append(cell.cell_contents)
    instructions = list(_instructions(function.__code__))
    names = [each.argval for each in instructions if each.opcode in dis.hasname]
    global_names = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    used = [function.__globals__[name] for name in global_names if name in function.__globals__]
    modules = [each for each in used if isinstance(each, ModuleType) and _is_users(each.__name__)]
    used += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The code's instructions, and those of the functions that are defined inside it."""
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def _env_settings(env: gym.Env) -> list[object]:
    """An env's public numbers, functions and inner env. Arrays and private fields are mostly an episode's state."""
    fields = vars(env).items()
    public = [(name, value) for name, value in fields if not name.startswith("_") or name == "_max_episode_steps"]
    return [pair for pair in public if isinstance(pair[1], (*_PLAIN, gym.Env)) or callable(pair[1])]


def _entry_point(spec: EnvSpec) -> object:
    if not isinstance(spec.entry_point, str):
        return spec.entry_point
    module, _, name = spec.entry_point.partition(":")
    return load_env_creator(spec.entry_point) if _is_users(module) else name


def _is_users_id(text: str) -> bool:
    entry_point = getattr(gym.registry.get(text), "entry_point", None)
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else getattr(entry_point, "__module__", None)
    return _is_users(module)


def _is_users(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    if package == "__main__":
        return True
    if package == "sb3_camrl" or package in sys.stdlib_module_names:
        return False
    spec = (
        getattr(sys.modules[package], "__spec__", None) if package in sys.modules else importlib.util.find_spec(package)
    )
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return not any(_INSTALLED.intersection(PurePath(place).parts) for place in places if place)
