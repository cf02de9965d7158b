"""The three ways to give a task: a Gymnasium id, a function or an env object. An env object is never copied."""

import inspect
import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.wrapper_state import layers, note_initial_values
from sb3_camrl.spelling import did_you_mean

TaskSource: TypeAlias = str | Callable[..., gym.Env] | gym.Env | tuple[gym.Env, ...]
"""A tuple holds the envs of a plain ``VecEnv``, one for each slot."""

OnBatch: TypeAlias = Callable[[object], gym.Env] | None
"""Gives the env to go on with if a function has returned a batched simulator. None refuses one."""

_RESETS = "_sb3_camrl_resets"
_PICKLING_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__")


@dataclass(frozen=True)
class StoredEnvs:
    """Makes new envs from the env objects in a saved file, whose pickles hold all of them."""

    envs: tuple[gym.Env, ...]

    def __call__(self, index: int = 0) -> gym.Env:
        env = pickle.loads(cloudpickle.dumps(self.envs[index % len(self.envs)]))
        env.np_random = np.random.default_rng()  # or, without a seed, all would play the same episodes
        vars(env.unwrapped).pop(_RESETS, None)
        return env

    def __reduce__(self) -> tuple:
        """A file holds the envs, and does not name this class."""
        return tuple, (self.envs,)


def check_source(task: str, source: object) -> None:
    _refuse_batch(task, source)
    if isinstance(source, str):
        if ":" not in source and source not in gym.registry:  # "module:id" registers itself when made
            raise ValueError(
                f"Task {task!r}: unknown Gymnasium id or suite {source!r}.{did_you_mean(source, gym.registry)}"
            )
    elif not env_objects(source) and not callable(source):
        raise TypeError(f"Task {task!r} must be a Gymnasium id, a function that returns an env, or an env: {source!r}")


def is_batch(env: object) -> bool:
    """Whether this is a batched simulator. envpool's, ManiSkill's and Isaac Lab's pass for a ``gym.Env``."""
    if isinstance(env, gym.vector.VectorEnv | VecEnv):
        return True
    if not hasattr(type(env), "step"):
        return False
    core = getattr(env, "unwrapped", env)
    if hasattr(core, "async_reset"):
        return True
    if not hasattr(core, "num_envs") or not hasattr(core, "single_observation_space"):
        return False
    is_unbatched = getattr(env, "observation_space", None) == core.single_observation_space  # as by a wrapper
    return core.num_envs > 1 or not is_unbatched


def _refuse_batch(task: str, env: object) -> None:
    if is_batch(env):
        raise TypeError(
            f"Task {task!r} is a batch of envs ({type(env).__name__}), which can be neither isolated nor a member of "
            "a family. Pass a function that makes one env."
        )


def default_name(source: object) -> str:
    if isinstance(source, gym.Env | gym.vector.VectorEnv):
        return getattr(source.spec, "id", type(source.unwrapped).__name__)
    return source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)


def env_objects(source: object) -> tuple[gym.Env, ...]:
    """The envs that this source consists of. An id or a function has none."""
    envs = source if isinstance(source, tuple) else (source,)
    return envs if all(isinstance(env, gym.Env) for env in envs) else ()


def n_variants(source: TaskSource) -> int:
    """How many envs the task consists of. Those of a plain ``VecEnv`` may differ, so all of them are scored."""
    return len(source.envs if isinstance(source, StoredEnvs) else env_objects(source)) or 1


def held_envs(source: TaskSource) -> list[gym.Env]:
    """The source's env objects, or those that it could hand out, as ``lambda: env`` does."""
    return [each for each in held_objects(source) if isinstance(each, gym.Env)]


def held_objects(source: object) -> list[object]:
    """The source, and what it refers to."""
    held: list[object] = [source]
    if isinstance(source, partial):
        held = [*source.args, *source.keywords.values()]
    elif inspect.ismethod(source):
        held = [source.__self__]
    elif inspect.isfunction(source):
        with suppress(ValueError):  # a name in its closure may be unbound
            names = inspect.getclosurevars(source)
            held = [*names.nonlocals.values(), *names.globals.values(), *(source.__defaults__ or ())]
    owners = [each for each in held if not isinstance(each, gym.Env | type | ModuleType)]  # as in ``lambda: self.env``
    held += [item for each in owners for item in getattr(each, "__dict__", {}).values()]
    held += [item for each in held if isinstance(each, list | tuple) for item in each]
    held += [item for each in held if isinstance(each, dict) for item in each.values()]
    return held


def make_env(task: str, source: TaskSource, render_mode: str | None = None, on_batch: OnBatch = None) -> gym.Env:
    """The env that an id or a function gives."""
    if env_objects(source):
        raise ValueError(
            f"Task {task!r} was given as an env object, and a copy of it could behave otherwise. "
            "Pass a function that makes a new env."
        )
    try:
        env = _make_registered(source, render_mode) if isinstance(source, str) else _call(source, render_mode)
    except Exception as error:
        error.add_note(f"Raised while making the env of task {task!r}.")
        raise
    if on_batch is not None and is_batch(env):
        return on_batch(env)
    _refuse_batch(task, env)
    if not isinstance(env, gym.Env):
        raise TypeError(f"The factory of task {task!r} returned {env!r}, not a Gymnasium env.")
    return env


def _make_registered(env_id: str, render_mode: str | None) -> gym.Env:
    if render_mode is not None:
        with suppress(TypeError):  # as in SB3's make_vec_env, which asks every env for pictures
            return gym.make(env_id, render_mode=render_mode)
    return gym.make(env_id)


def _call(function: Any, render_mode: str | None) -> object:
    if render_mode is not None and "render_mode" in inspect.signature(function).parameters:
        return function(render_mode=render_mode)
    return function()


def get_env(
    task: str, source: TaskSource, render_mode: str | None = None, index: int = 0, on_batch: OnBatch = None
) -> tuple[gym.Env, bool]:
    """An env of the task, and whether it is new. Only a new one is the caller's to close.

    :param index: Which of the source's env objects, if it has any
    """
    if isinstance(source, StoredEnvs):
        env = source(index)
    else:
        objects = env_objects(source)
        env = objects[index] if objects else make_env(task, source, render_mode, on_batch)
    is_held = any(each.unwrapped is env.unwrapped for each in held_envs(source))
    is_new = not is_held and not hasattr(env.unwrapped, _RESETS)
    note_initial_values(env)
    return env, is_new


@contextmanager
def opened(task: str, source: TaskSource, on_batch: OnBatch = None) -> Iterator[gym.Env]:
    """An env of the task, which is closed afterwards if it is new."""
    env, is_new = get_env(task, source, on_batch=on_batch)
    try:
        yield env
    finally:
        if is_new:
            env.close()


def reset_count(env: gym.Env) -> int:
    """How often this package has reset the env. Whoever finds another count than they left has lost their episode."""
    return getattr(env.unwrapped, _RESETS, 0)


def count_reset(env: gym.Env) -> int:
    setattr(env.unwrapped, _RESETS, reset_count(env) + 1)
    return reset_count(env)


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


def pickle_sources(sources: Mapping[str, TaskSource]) -> bytes | None:
    """The sources as bytes, or None if they might not come back the same."""
    stream = io.BytesIO()
    try:
        _SourcePickler(stream).dump(sources)
    except Exception:  # a user's object can raise anything, and the weights must still be saved
        return None
    return stream.getvalue()


def from_file(sources: Mapping[str, TaskSource]) -> dict[str, TaskSource]:
    """Unpickled sources, in which env objects that pickle whole have become functions."""
    return {
        name: StoredEnvs(env_objects(source)) if env_objects(source) and pickle_sources({name: source}) else source
        for name, source in sources.items()
    }


class _SourcePickler(cloudpickle.Pickler):
    """Refuses an env whose attributes are not all of its state, also inside a function's closure."""

    def reducer_override(self, obj: object) -> object:
        if (isinstance(obj, gym.Env) or is_batch(obj)) and not all(map(_is_plain_data, layers(obj))):
            raise TypeError(f"A pickle would not hold the whole of {obj}.")
        return super().reducer_override(obj)


def _is_plain_data(layer: gym.Env) -> bool:
    """MuJoCo's envs pickle only their constructor's arguments. An env that needs closing has state elsewhere."""
    cls = type(layer)
    pickles_attributes = all(getattr(cls, hook) is getattr(object, hook) for hook in _PICKLING_HOOKS)
    closers = cls.close, getattr(cls, "close_extras", cls.close)
    closes_only_windows = all(
        each.__module__.partition(".")[0] in ("gymnasium", "stable_baselines3") for each in closers
    )
    return pickles_attributes and closes_only_windows


def simulator_of(env: gym.Env) -> str:
    """The name of the innermost env's class. Tasks that have the same are likely variants of each other."""
    core = env.unwrapped
    return getattr(core, "isolated_simulator", None) or f"{type(core).__module__}.{type(core).__qualname__}"
