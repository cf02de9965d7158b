"""The kinds of batched simulator, and how each is told from the others."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter, methodcaller
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor

from sb3_camrl.multitask.batched.arrays import BatchInfo, InfoList, as_array, stacked
from sb3_camrl.multitask.batched.simulator import RawStep, Simulator
from sb3_camrl.multitask.env_batch import FINAL_OBSERVATION_KEY, TRUNCATED_KEY
from sb3_camrl.multitask.masks import MASKS_METHOD
from sb3_camrl.multitask.normalization import refuse_vec_normalize
from sb3_camrl.multitask.spaces import Nested, map_arrays, select
from sb3_camrl.multitask.thresholds import Threshold, registered_threshold, spec_threshold
from sb3_camrl.multitask.wrapper_state import Statistics, layers, read_from_subprocesses, write_to_subprocesses

_FINAL_KEYS = ("final_obs", "final_observation")
_POLICY_GROUPS = ("policy", "actor")  # Isaac Lab's and mjlab's. Their other groups hold what a robot could not sense.
_BATCHING_KEYWORDS = ("num_envs", "vectorization_mode", "max_episode_steps")


def as_simulator(env: Any) -> Simulator:
    """:param env: Something that ``is_batch``"""
    if isinstance(env, VecEnv):
        return Sb3Simulator(env)
    core = getattr(env, "unwrapped", env)
    if hasattr(core, "async_reset"):
        _check_envpool(core)
        return EnvpoolSimulator(env) if env is core else WrappedEnvpoolSimulator(env)
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        return SingleEnvsSimulator(env)
    if not isinstance(core, VectorEnv) or hasattr(core, "device"):
        return TensorSimulator(env)
    return VectorSimulator(env, _declared_mode(env, AutoresetMode.NEXT_STEP))


def _check_envpool(pool: Any) -> None:
    is_async = pool.is_async
    if not isinstance(pool, gym.Env):
        raise TypeError("An envpool must speak Gymnasium's interface. Make it with envpool.make_gymnasium.")
    if is_async:
        raise ValueError("An envpool must give all of its envs at every step. Leave out its batch_size.")


def _declared_mode(env: object, default: AutoresetMode) -> AutoresetMode:
    return AutoresetMode(getattr(env, "metadata", {}).get("autoreset_mode", default))


class VectorSimulator(Simulator):
    """Gymnasium's ``VectorEnv``. Only with resets disabled can it be trusted with a ``reset_mask``."""

    def __init__(self, env: Any, mode: AutoresetMode, own_spaces: tuple[gym.Space, gym.Space] | None = None) -> None:
        observations, actions = own_spaces or (env.single_observation_space, env.single_action_space)
        super().__init__(env, observations, actions, mode)
        self.can_reset_some = mode is AutoresetMode.DISABLED
        self._knows_mode = mode is not AutoresetMode.NEXT_STEP or "autoreset_mode" in getattr(env, "metadata", {})
        self.device: th.device | None = None
        """That of its observations, if they are tensors. Then so are its actions."""

    def _observed(self, observations: Nested) -> Nested:
        return map_arrays(self._as_array, observations)

    def _as_array(self, values: object) -> np.ndarray:
        if isinstance(values, th.Tensor):
            self.device = values.device
        return as_array(values)

    def _sent(self, array: np.ndarray) -> np.ndarray | th.Tensor:
        return array if self.device is None else th.from_numpy(array).to(self.device)

    def _reset(self, seeds: Sequence[int] | None) -> Nested:
        return self._observed(self.env.reset(**{"seed": seeds[0]} if seeds else {})[0])

    def _reset_some(self, chosen: np.ndarray) -> Nested:
        return select(self._observed(self.env.reset(options={"reset_mask": chosen.copy()})[0]), chosen)

    def _step(self, actions: np.ndarray, wanted: np.ndarray) -> RawStep:
        observations, *columns, info = self.env.step(self._sent(actions))
        if len(columns) != 3:
            raise TypeError(
                f"The simulator's step returned {len(columns) + 2} values, and not Gymnasium's 5: observations, "
                "rewards, terminated, truncated and info. Pass it without another library's wrapper."
            )
        rewards, terminated, truncated = (as_array(each).reshape(self.n_envs) for each in columns)
        terminated = terminated.astype(bool)
        truncated = truncated.astype(bool)
        if isinstance(info, Mapping):
            self._given_final = next((info[key] for key in _FINAL_KEYS if key in info), None)
            own = BatchInfo(
                {key: info[key] for key in info if key.lstrip("_") not in _FINAL_KEYS}, terminated | truncated
            )
            if self._given_final is not None and not self._knows_mode:  # only a reset within the step gives these
                self.mode = AutoresetMode.SAME_STEP
        else:  # behind Gymnasium's DictInfoToList
            self._given_final = [each.get(_FINAL_KEYS[0]) for each in info]
            own = InfoList([each.get("final_info", each) for each in info])
        return RawStep(self._observed(observations), rewards, terminated, truncated, own)

    def _final_observations(self, step: RawStep, ended: np.ndarray) -> Nested | None:
        given: Any = self._given_final
        if isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object):  # one for each env, or None
            return self._observed(stacked(list(map(given.__getitem__, ended.nonzero()[0].tolist()))))
        return None if given is None else select(self._observed(given), ended)

    @property
    def threshold(self) -> Threshold | None:
        spec = getattr(self.env, "spec", None)
        if self.env is not self.core or not isinstance(spec, gym.envs.registration.EnvSpec):
            return None
        own = {name: value for name, value in spec.kwargs.items() if name not in _BATCHING_KEYWORDS}
        return registered_threshold(replace(spec, kwargs=own), spec.kwargs.get("max_episode_steps", np.inf))


class _OfSingleEnvs(Simulator):
    """A batch that is made of single envs, here or in subprocesses."""

    _in_subprocesses: bool

    @property
    def local_envs(self) -> list[gym.Env]:
        return list(getattr(self.core, "envs", ()))

    def action_masks(self) -> np.ndarray:
        return np.array(self._call_each(MASKS_METHOD))

    @property
    def kind(self) -> str:
        if not self._in_subprocesses:
            return super().kind
        printed = re.findall(r"<([^<> ]+)", self.call("__str__", [0])[0])  # <Outer<Env<id>>> or <Outer<Env instance>>
        return printed[-1] if printed else super().kind

    @property
    def threshold(self) -> Threshold | None:
        if not all(isinstance(each, VecMonitor) for each in layers(self.env)[:-1]):
            return None
        found = {spec_threshold(each) for each in self.local_envs}
        return found.pop() if len(found) == 1 else None

    def read_statistics(self) -> Statistics:
        remote = read_from_subprocesses(self._call_each) if self._in_subprocesses else {}
        return {**super().read_statistics(), **remote}

    def write_statistics(self, statistics: Statistics) -> None:
        super().write_statistics(statistics)
        if self._in_subprocesses:
            write_to_subprocesses(self._call_each, statistics)

    def _call_each(self, name: str, *arguments: object) -> list[object]:
        return self.call(name, list(range(self.n_envs)), *arguments)


class SingleEnvsSimulator(_OfSingleEnvs, VectorSimulator):
    """``SyncVectorEnv`` or ``AsyncVectorEnv``. Unless a wrapper might mind, an env that ends is reset at once."""

    def __init__(self, env: Any) -> None:
        mode = AutoresetMode(env.unwrapped.autoreset_mode)  # its metadata may be shared with another's
        is_bare = env is env.unwrapped
        super().__init__(env, AutoresetMode.DISABLED if is_bare and mode is AutoresetMode.NEXT_STEP else mode)
        self.can_reset_some |= is_bare
        self._in_subprocesses = isinstance(self.core, AsyncVectorEnv)

    def _reset(self, seeds: Sequence[int] | None) -> Nested:
        return self._observed(self.env.reset(seed=seeds and list(seeds))[0])

    def has_attribute(self, name: str) -> bool:
        return all(self.core.call("has_wrapper_attr", name))

    def attribute(self, name: str) -> list[Any]:
        return list(self.core.call("get_wrapper_attr", name))

    def set_attribute(self, name: str, value: object, rows: list[int]) -> None:
        values = self.attribute(name) if len(rows) < self.n_envs else [value] * self.n_envs
        for row in rows:
            values[row] = value
        self.core.set_attr(name, values)

    def call(self, name: str, rows: list[int], *arguments: object, **keywords: object) -> list[Any]:
        if self.local_envs:
            return [self.core.envs[row].get_wrapper_attr(name)(*arguments, **keywords) for row in rows]
        return list(map(self.core.call(name, *arguments, **keywords).__getitem__, rows))


class Sb3Simulator(_OfSingleEnvs):
    def __init__(self, env: VecEnv) -> None:
        refuse_vec_normalize(env)
        super().__init__(env, env.observation_space, env.action_space, AutoresetMode.SAME_STEP)
        self._in_subprocesses = isinstance(self.core, SubprocVecEnv)

    def _reset(self, seeds: Sequence[int] | None) -> Nested:
        if seeds:
            self.env.seed(seeds[0])
        if seeds and isinstance(self.core, DummyVecEnv | SubprocVecEnv):  # or they would count up into another task's
            self.core._seeds = list(seeds)  # noqa: SLF001 (SB3's)
        return map_arrays(as_array, self.env.reset())

    def _step(self, actions: np.ndarray, wanted: np.ndarray) -> RawStep:
        observations, rewards, dones, infos = self.env.step(actions)
        dones = np.array(dones, bool)
        truncated = dones & np.fromiter(map(methodcaller("get", TRUNCATED_KEY, False), infos), bool)
        return RawStep(map_arrays(as_array, observations), rewards, dones & ~truncated, truncated, InfoList(infos))

    def _final_observations(self, step: RawStep, ended: np.ndarray) -> Nested | None:
        assert isinstance(step.info, InfoList)
        infos = list(map(step.info.infos.__getitem__, ended.nonzero()[0].tolist()))
        if FINAL_OBSERVATION_KEY not in infos[0]:
            return None
        return stacked(list(map(itemgetter(FINAL_OBSERVATION_KEY), infos)))

    def has_attribute(self, name: str) -> bool:
        try:
            return self.env.has_attr(name)
        except NotImplementedError:  # as in many a VecEnv around a simulator
            return False

    def attribute(self, name: str) -> list[Any]:
        return self.env.get_attr(name)

    def set_attribute(self, name: str, value: object, rows: list[int]) -> None:
        self.env.set_attr(name, value, rows)

    def call(self, name: str, rows: list[int], *arguments: object, **keywords: object) -> list[Any]:
        return self.env.env_method(name, *arguments, indices=rows, **keywords)


class EnvpoolSimulator(Simulator):
    """It steps and resets any of its envs, so none spends a step on a reset. Its seeds are fixed when it is made."""

    can_pause = True
    can_reset_some = True

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space, AutoresetMode.DISABLED)

    def _reset(self, seeds: Sequence[int] | None) -> Nested:
        return self._reset_some(np.ones(self.n_envs, bool))

    def _reset_some(self, chosen: np.ndarray) -> Nested:
        observations, info = self.env.reset(chosen.nonzero()[0].astype(np.int32))
        return select(observations, info["env_id"].argsort())

    def _step(self, actions: np.ndarray, wanted: np.ndarray) -> RawStep:
        *columns, info = self.env.step(actions[wanted], wanted.nonzero()[0].astype(np.int32))
        rows = info["env_id"]

        def in_rows(array: np.ndarray) -> np.ndarray:
            whole = np.zeros((self.n_envs, *array.shape[1:]), array.dtype)
            whole[rows] = array
            return whole

        observations, rewards, terminated, truncated, info = map_arrays(in_rows, (*columns, info))
        return RawStep(observations, rewards, terminated, truncated, BatchInfo(info, terminated | truncated))


class WrappedEnvpoolSimulator(VectorSimulator):
    """A wrapper expects whole batches, so each env spends a step on its reset."""

    def __init__(self, env: Any) -> None:
        own_spaces = (env.observation_space, env.action_space) if isinstance(env, gym.Wrapper) else None
        super().__init__(env, AutoresetMode.NEXT_STEP, own_spaces)

    def _reset(self, seeds: Sequence[int] | None) -> Nested:
        return super()._reset(None)


class TensorSimulator(VectorSimulator):
    """An env that takes and returns torch tensors, as those of ManiSkill, Isaac Lab and mjlab do."""

    is_costly = True

    def __init__(self, env: Any) -> None:
        self.env = env
        observations, actions = (
            _gymnasium_space(self._find(f"single_{each}_space")) for each in ("observation", "action")
        )
        groups = observations.spaces if isinstance(observations, spaces.Dict) else {}
        self._group = next((name for name in _POLICY_GROUPS if name in groups), None)
        own_spaces = groups[self._group] if self._group else observations, _bounded(actions)
        super().__init__(env, self._find_mode(), own_spaces)
        self.can_reset_some |= self._is_maniskill

    @property
    def _is_maniskill(self) -> bool:
        return hasattr(self.core, "reconfiguration_freq")

    def _find_mode(self) -> AutoresetMode:
        config = self._find("cfg")
        if getattr(config, "compute_final_obs", None) is False:
            raise ValueError(_lacks_final_observations("cfg.compute_final_obs=True"))
        if getattr(config, "auto_reset", None) is True and not hasattr(config, "compute_final_obs"):
            raise ValueError(_lacks_final_observations("cfg.auto_reset=False"))
        resets_itself = self._find("auto_reset") if self.has_attribute("auto_reset") else not self._is_maniskill
        if getattr(config, "auto_reset", None) is False or not resets_itself:
            return AutoresetMode.DISABLED
        return _declared_mode(self.env, AutoresetMode.SAME_STEP)

    def _observed(self, observations: Nested) -> Nested:
        return super()._observed(observations[self._group] if self._group else observations)

    def _reset_some(self, chosen: np.ndarray) -> Nested:
        rows = self._sent(chosen.nonzero()[0])
        if hasattr(self._find("cfg"), "auto_reset"):
            observations, _ = self.env.reset(env_ids=rows)
        elif self._is_maniskill or self.has_attribute("auto_reset"):
            observations, _ = self.env.reset(options={"env_idx": rows})
        else:
            return super()._reset_some(chosen)
        return select(self._observed(observations), chosen)

    @property
    def kind(self) -> str:
        return f"{super().kind} {type(self._find('cfg')).__qualname__}"

    @property
    def threshold(self) -> None:
        return None


def _lacks_final_observations(setting: str) -> str:
    return (
        "The simulator resets an env without giving its last observation, from which the return is estimated where a "
        f"time limit ends an episode. Make it with {setting}."
    )


def _gymnasium_space(space: Any) -> gym.Space:
    """mjlab has classes of its own."""
    if isinstance(space, gym.Space):
        return space
    if hasattr(space, "spaces"):
        return spaces.Dict({key: _gymnasium_space(part) for key, part in space.spaces.items()})
    low, high = (np.broadcast_to(bound, space.shape).astype(space.dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=space.dtype)


def _bounded(actions: gym.Space) -> gym.Space:
    """Isaac Lab and mjlab declare no bounds, and scale the actions so that those of size 1 are of use."""
    if not isinstance(actions, spaces.Box) or actions.is_bounded():
        return actions
    warnings.warn(
        "The simulator's actions have no bounds, so they are kept between -1 and 1. For another range, set its "
        "single_action_space to a Box with that range.",
        stacklevel=2,
    )
    low = np.where(actions.bounded_below, actions.low, -1).astype(np.float32)
    high = np.where(actions.bounded_above, actions.high, 1).astype(np.float32)
    return spaces.Box(low, high)
