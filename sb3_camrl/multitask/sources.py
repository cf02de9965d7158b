"""The three ways to give a task: a Gymnasium id, a factory or an env."""

import copy
import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from gymnasium.utils import EzPickle

from sb3_camrl.multitask.checks import nearest

TaskSource: TypeAlias = str | Callable[..., gym.Env] | gym.Env

_in_use: WeakValueDictionary[int, gym.Env] = WeakValueDictionary()


def check_source(task: str, source: Any) -> None:
    if isinstance(source, str):
        if ":" not in source and source not in gym.registry:  # "module:id" registers itself when made
            raise ValueError(f"Task {task!r}: unknown Gymnasium id or suite {source!r}.{nearest(source, gym.registry)}")
    elif not isinstance(source, gym.Env) and not callable(source):
        raise TypeError(f"Task {task!r} must be a Gymnasium id, a function that returns an env, or an env: {source!r}")


def default_name(source: Any) -> str:
    if isinstance(source, gym.Env):
        return source.spec.id if source.spec else type(source.unwrapped).__name__
    return source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)


def make_env(task: str, source: TaskSource, render_mode: str | None = None) -> gym.Env:
    """A new env that shares no state with any other."""
    if isinstance(source, gym.Env):
        return _copy_env(task, source)
    rendering: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    try:
        if isinstance(source, str):
            env = gym.make(source, **rendering)
        else:
            env = (
                source(**rendering) if rendering and "render_mode" in inspect.signature(source).parameters else source()
            )
    except Exception as error:
        error.add_note(f"Raised while making the env of task {task!r}.")
        raise
    if not isinstance(env, gym.Env):
        raise TypeError(f"The factory of task {task!r} returned {env!r}, not a Gymnasium env.")
    return _copy_env(task, env) if id(env.unwrapped) in _in_use else env  # such as from ``lambda: env``


def is_kept_by(source: TaskSource, env: gym.Env) -> bool:
    """Whether the source is this env, or hands it out as ``lambda: env`` does. Then it must not be closed."""
    kept: list[Any] = [source]
    if inspect.isfunction(source):
        with suppress(ValueError):  # a name in its closure may be unbound
            names = inspect.getclosurevars(source)
            kept = [*names.nonlocals.values(), *names.globals.values(), *(source.__defaults__ or ())]
    return any(isinstance(each, gym.Env) and each.unwrapped is env.unwrapped for each in kept)


def mark_in_use(env: gym.Env) -> None:
    _in_use[id(env.unwrapped)] = env.unwrapped


def _copy_env(task: str, env: gym.Env) -> gym.Env:
    if _pickling_loses_state(env):
        warnings.warn(
            f"Task {task!r} is an env whose copies forget changes made after its constructor. "
            "Pass a function that makes it instead.",
            stacklevel=2,
        )
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise ValueError(
            f"Task {task!r} is an env that cannot be copied ({error}). Pass a function that makes a new one."
        ) from error


def _pickling_loses_state(source: TaskSource) -> bool:
    return isinstance(source, gym.Env) and isinstance(source.unwrapped, EzPickle)


def portable(task: str, source: TaskSource) -> TaskSource:
    """The source for a process that has not run the user's script, and so lacks the ids that it registered."""
    if isinstance(source, str) and source in gym.registry:
        spec = gym.registry[source]
        entry_point: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        source = partial(gym.make, replace(spec, entry_point=entry_point))
    elif hasattr(source, "portable_copy"):  # a family
        source = source.portable_copy()
    if pickle_sources({task: source}) is None:
        raise ValueError(f"Task {task!r} cannot be sent to a worker. Pass a function that makes a new env of it.")
    return source


def pickle_sources(sources: dict[str, TaskSource]) -> bytes | None:
    """The sources as bytes, or None if they would not come back the same."""
    if any(map(_pickling_loses_state, sources.values())):
        return None
    try:
        return cloudpickle.dumps(sources)
    except Exception:  # a user's object can raise anything, and the weights must still be saved
        return None
