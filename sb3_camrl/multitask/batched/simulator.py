"""What all batched simulators have in common: how a step ends episodes, whichever way the simulator resets them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from sb3_camrl.multitask.batched.arrays import BatchInfo, as_array
from sb3_camrl.multitask.masks import MASKS_METHOD
from sb3_camrl.multitask.spaces import Nested, assign, map_arrays
from sb3_camrl.multitask.success import SUCCESS_KEYS
from sb3_camrl.multitask.thresholds import Threshold
from sb3_camrl.multitask.wrapper_state import Statistics, layers, note_initial_values, read_statistics, write_statistics

_RESETS = "_sb3_camrl_resets"


class RawStep(NamedTuple):
    """A step as the simulator gives it, in arrays of our own, with a row for each env."""

    observations: Nested
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: BatchInfo


class Outcome(NamedTuple):
    """A step of a batch, with a row for each env.

    :param observations: What the envs show now
    :param final_observations: Where the actions led. These are the very ``observations`` unless an env was reset.
    :param truncated: A time limit has cut the episode off, and it has not terminated.
    :param moved: False for an env that was paused, or that spent the step on a reset
    :param success: What this step's info says, with NaN where it says nothing, or None if it says nothing at all
    """

    observations: Nested
    final_observations: Nested
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    moved: np.ndarray
    success: np.ndarray | None
    info: BatchInfo


class Simulator(ABC):
    """A batch of envs behind one interface. A subclass speaks to one kind of simulator.

    :param env: The user's object
    :param mode: When it resets an env whose episode has ended. DISABLED leaves that to ``_reset_some``.
    """

    can_pause = False
    """Whether some envs can step while the others stay where they are."""
    can_reset_some = False
    is_costly = False
    """Whether it takes so long to build, or so much of a GPU, that training and evaluation share one."""

    def __init__(self, env: Any, observation_space: gym.Space, action_space: gym.Space, mode: AutoresetMode) -> None:
        self.env = env
        self.n_envs = int(self._find("num_envs"))
        self.observation_space = observation_space
        self.action_space = action_space
        self.mode = mode
        self.resetting = np.zeros(self.n_envs, bool)
        """By env: whether the next step only resets it."""
        self._lengths = np.zeros(self.n_envs, int)
        for each in (env, *self.local_envs):
            note_initial_values(each)

    # What differs between the kinds

    @abstractmethod
    def _reset(self, seeds: Sequence[int] | None) -> Nested: ...

    @abstractmethod
    def _step(self, actions: np.ndarray, wanted: np.ndarray) -> RawStep: ...

    def _reset_some(self, chosen: np.ndarray) -> Nested:
        """Returns the first observations of just these envs."""
        raise NotImplementedError

    def _final_observations(self, step: RawStep, ended: np.ndarray) -> Nested | None:
        """Of just these envs, which the simulator has reset within the step. None if it does not give them."""
        return None

    @property
    def local_envs(self) -> list[gym.Env]:
        """The single envs that it consists of, if it has any in this process."""
        return []

    def has_attribute(self, name: str) -> bool:
        return self._owner_of(name) is not None

    def attribute(self, name: str) -> list[Any]:
        """By env."""
        return [getattr(self._owner_of(name) or self.env, name)] * self.n_envs

    def set_attribute(self, name: str, value: object, rows: list[int]) -> None:
        if len(rows) < self.n_envs:
            raise ValueError(
                f"{name!r} is one attribute for all {self.n_envs} envs of the simulator, and cannot be set for only "
                f"{len(rows)} of them. Give the indices of all, or none."
            )
        setattr(self._owner_of(name) or self.env, name, value)

    def call(self, name: str, rows: list[int], *arguments: object, **keywords: object) -> list[Any]:
        """A method's result for each of these envs. A method of the whole batch is called once."""
        return [self.attribute(name)[0](*arguments, **keywords)] * len(rows)

    @cached_property
    def has_masks(self) -> bool:
        return self.has_attribute(MASKS_METHOD)

    def action_masks(self) -> np.ndarray:
        """With a row for each env."""
        return as_array(self.call(MASKS_METHOD, [0])[0])

    def _owner_of(self, name: str) -> object | None:
        """The outermost layer that has this attribute. Gymnasium's wrappers pass none on."""
        return next((each for each in (*layers(self.env), self.core) if hasattr(each, name)), None)

    def _find(self, name: str) -> Any:
        return getattr(self._owner_of(name), name, None)

    @property
    def core(self) -> Any:
        """The simulator without its wrappers."""
        return getattr(self.env, "unwrapped", self.env)

    @property
    def kind(self) -> str:
        """Tasks that have the same are likely variants of each other."""
        simulated = self.local_envs[0].unwrapped if self.local_envs else self.core
        return f"{type(simulated).__module__}.{type(simulated).__qualname__}"

    @property
    def threshold(self) -> Threshold | None:
        """That of its Gymnasium spec, if its returns are the spec's."""
        return None

    # Stepping

    @property
    def reset_count(self) -> int:
        """How often this package has reset it. Whoever finds another count than they left has lost their episodes."""
        return vars(self.core).get(_RESETS, 0)

    def reset(self, seeds: Sequence[int] | None = None) -> Nested:
        """:param seeds: By env. A simulator that takes only one gets the first."""
        vars(self.core)[_RESETS] = self.reset_count + 1
        self.resetting = np.zeros(self.n_envs, bool)
        self._lengths[:] = 0
        return self._reset(seeds)

    def step(self, actions: np.ndarray, wanted: np.ndarray, time_limit: int | None = None) -> Outcome:
        """
        :param actions: By env, in the dtype of its action space
        :param wanted: By env: whether it is to step. Unless the simulator can pause, all do.
        :param time_limit: Beside the simulator's own. It needs ``can_reset_some``.
        """
        step = self._step(actions if wanted.all() else self._filled_in(actions, wanted), wanted)
        moved = wanted if self.can_pause else ~self.resetting
        self._lengths += moved
        terminated = step.terminated & moved
        ended = terminated | (step.truncated & moved)
        cut_off = moved & ~ended & (self._lengths >= (time_limit or math.inf))
        success = _success_in(step.info)  # now, since a reset may write over the info

        final = step.observations
        if self.mode is AutoresetMode.SAME_STEP and ended.any():
            final = self._with_final_observations(step, ended, terminated)
        to_reset = ended | cut_off if self.mode is AutoresetMode.DISABLED else cut_off
        if to_reset.any():
            final = map_arrays(np.copy, final)
            assign(step.observations, to_reset, self._reset_some(to_reset))
        if self.mode is AutoresetMode.NEXT_STEP:
            self.resetting = ended
        self._lengths[ended | cut_off] = 0

        rewards = np.where(moved, step.rewards, 0)
        truncated = (ended | cut_off) & ~terminated
        return Outcome(step.observations, final, rewards, terminated, truncated, moved, success, step.info)

    def blank_actions(self) -> np.ndarray:
        return np.zeros((self.n_envs, *(self.action_space.shape or ())), self.action_space.dtype)

    def _filled_in(self, actions: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """An env that nobody plays gets the action nearest to zero, or the first that its mask allows."""
        space: Any = self.action_space
        whole = self.blank_actions() + getattr(space, "start", 0)
        if isinstance(space, gym.spaces.Box):
            whole = whole.clip(space.low, space.high)
        elif isinstance(space, gym.spaces.Discrete) and self.has_masks:
            whole += self.action_masks().argmax(axis=1)
        whole[wanted] = actions[wanted]
        return whole

    def _with_final_observations(self, step: RawStep, ended: np.ndarray, terminated: np.ndarray) -> Nested:
        final = map_arrays(np.copy, step.observations)
        if (given := self._final_observations(step, ended)) is not None:
            assign(final, ended, given)
        elif (ended & ~terminated).any():  # after a termination no value is asked for
            raise ValueError(
                "A time limit has ended an episode, and the simulator has reset the env without giving its last "
                "observation, from which the return is estimated. Isaac Lab gives it with cfg.compute_final_obs=True, "
                "and mjlab with cfg.auto_reset=False. Others must put it in info['final_obs'], or a VecEnv in "
                "info['terminal_observation']."
            )
        return final

    # What its wrappers have learned

    def read_statistics(self) -> Statistics:
        return {key: value for each in (self.env, *self.local_envs[:1]) for key, value in read_statistics(each).items()}

    def write_statistics(self, statistics: Statistics) -> None:
        for each in (self.env, *self.local_envs):
            write_statistics(each, statistics)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def _success_in(info: BatchInfo) -> np.ndarray | None:
    first, second = map(info.numbers, SUCCESS_KEYS)
    if first is None or second is None:
        return second if first is None else first
    return np.where(np.isnan(first), second, first)
