"""What a task's wrappers learn in training, such as the running mean of Gymnasium's ``NormalizeObservation``.

A policy acts rightly only behind the statistics that it was trained with, so new envs of its task are given them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnvWrapper

Statistics: TypeAlias = Mapping[str, np.ndarray]
"""The numbers that have changed since an env was made, under keys like ``"NormalizeObservation.0.obs_rms.mean"``."""
CallEach: TypeAlias = Callable[..., Sequence[object]]
"""From the name of an env's method and its arguments, to the result of each env in a batch."""

_INITIAL = "_sb3_camrl_initial_values"
_OBS_RMS = "NormalizeObservation.0.obs_rms."
_NUMERIC = (int, float, np.number, np.ndarray)
_TRANSFORMS = (gym.ObservationWrapper, gym.RewardWrapper, gym.ActionWrapper)


def layers(env: Any) -> list[Any]:
    """The wrappers of an env or of a batch, from the outermost inwards, and last the env itself."""
    if isinstance(env, VecEnvWrapper):
        return [env, *layers(env.venv)]
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def note_initial_values(env: gym.Env) -> None:
    for _, wrapper in _learning_wrappers(env):
        vars(wrapper).setdefault(_INITIAL, _numbers(wrapper))


def read_statistics(env: gym.Env) -> Statistics:
    found: dict[str, np.ndarray] = {}
    for prefix, wrapper in _learning_wrappers(env):
        initial = vars(wrapper).get(_INITIAL, {})
        changed = {path: now for path, now in _numbers(wrapper).items() if not np.array_equal(now, initial.get(path))}
        found |= with_prefix(prefix, changed)
    if hasattr(core := layers(env)[-1], "read_statistics"):  # it stands for other envs: a family, or an isolated task
        found |= core.read_statistics()
    return found


def write_statistics(env: gym.Env, statistics: Statistics) -> None:
    """Numbers that ``statistics`` leaves out go back to their initial values."""
    for prefix, wrapper in _learning_wrappers(env):
        for path, value in (vars(wrapper).get(_INITIAL, {}) | under_prefix(prefix, statistics)).items():
            _set_number(wrapper, path, value)
    if hasattr(core := layers(env)[-1], "write_statistics"):
        core.write_statistics(statistics)


def read_from_subprocesses(call_each: CallEach) -> Statistics:
    """The first env's ``NormalizeObservation``, which is the one kind of wrapper that is within reach there."""
    running_mean = _fetch_running_mean(call_each)
    numbers = vars(running_mean) if running_mean else {}
    return with_prefix(_OBS_RMS, {name: np.array(value) for name, value in numbers.items()})


def write_to_subprocesses(call_each: CallEach, statistics: Statistics) -> None:
    if running_mean := _fetch_running_mean(call_each):
        vars(running_mean).update(under_prefix(_OBS_RMS, statistics))
        call_each("set_wrapper_attr", "obs_rms", running_mean)


def _fetch_running_mean(call_each: CallEach) -> object | None:
    return call_each("get_wrapper_attr", "obs_rms")[0] if all(call_each("has_wrapper_attr", "obs_rms")) else None


def with_prefix(prefix: str, statistics: Statistics) -> dict[str, np.ndarray]:
    return {prefix + key: value for key, value in statistics.items()}


def under_prefix(prefix: str, statistics: Statistics) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): value for key, value in statistics.items() if key.startswith(prefix)}


@contextmanager
def left_unchanged(envs: Iterable[gym.Env]) -> Iterator[None]:
    """Episodes played meanwhile leave no trace in these envs' generators, statistics or monitors."""
    with ExitStack() as undo:
        for env in envs:
            # A seeded reset replaces the generator. Its property would wake the process of an isolated env.
            undo.callback(setattr, env.unwrapped, "_np_random", env.unwrapped._np_random)  # noqa: SLF001 (Gymnasium's)
            undo.callback(write_statistics, env, read_statistics(env))
            for monitor in layers(env):
                if isinstance(monitor, Monitor):
                    undo.enter_context(muted(monitor, episode_returns=[], episode_lengths=[], episode_times=[]))
        yield


@contextmanager
def muted(monitor: object, **stand_ins: object) -> Iterator[None]:
    """Keep episodes out of the file of a ``Monitor`` or a ``VecMonitor``, and out of these attributes."""
    stand_ins["results_writer"] = None
    originals = {name: getattr(monitor, name) for name in stand_ins}
    vars(monitor).update(stand_ins)
    try:
        yield
    finally:
        vars(monitor).update(originals)


def _learning_wrappers(env: gym.Env) -> list[tuple[str, gym.Env]]:
    """The wrappers that may keep statistics, each with the prefix of its keys. Others' numbers count steps or lives."""

    def may_learn(wrapper: gym.Env) -> bool:
        is_users_transform = isinstance(wrapper, _TRANSFORMS) and not type(wrapper).__module__.startswith("gymnasium.")
        return is_users_transform or any("mean" in path for path in _numbers(wrapper))

    wrappers = list(filter(may_learn, reversed(layers(env)[:-1])))
    names = [type(wrapper).__name__ for wrapper in wrappers]
    return [(f"{name}.{names[:at].count(name)}.", wrappers[at]) for at, name in enumerate(names)]


def _numbers(wrapper: gym.Env) -> dict[str, np.ndarray]:
    """Copies of the wrapper's numeric attributes, and of those of a running mean that it holds."""
    values = dict(vars(wrapper))
    for name, holder in vars(wrapper).items():
        if "mean" in getattr(holder, "__dict__", ()) and not hasattr(holder, "step"):
            values |= {f"{name}.{inner}": value for inner, value in vars(holder).items()}
    arrays = {path: np.array(value) for path, value in values.items() if isinstance(value, _NUMERIC)}
    return {path: array for path, array in arrays.items() if array.dtype.kind in "if"}


def _set_number(wrapper: gym.Env, path: str, value: np.ndarray) -> None:
    holder_name, _, name = path.rpartition(".")
    holder = getattr(wrapper, holder_name) if holder_name else wrapper
    is_array = value.ndim > 0 or isinstance(getattr(holder, name, None), np.ndarray)
    setattr(holder, name, value.copy() if is_array else value.item())
