"""The training envs as one batch: a step goes in and comes out as arrays, whichever simulator is behind it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, Protocol, SupportsFloat, TypeAlias

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_camrl.multitask.env import FAULT_KEY, LIFE_LOST_KEY, monitored_return
from sb3_camrl.multitask.spaces import assign
from sb3_camrl.type_aliases import Info, ResetResult, StepResult

Observations: TypeAlias = dict[str, np.ndarray]
"""A task-set env's observations, with a row for each slot."""

TRUNCATED_KEY = "TimeLimit.truncated"
FINAL_OBSERVATION_KEY = "terminal_observation"


class Step:
    """One step of a batch. Every array has a row for each slot, and a paused slot's row says that nothing happened.

    :param make_info: Gives a slot's info as SB3's ``VecEnv`` would. It is called only for those that someone reads.
    """

    def __init__(
        self, observations: Observations, playing: np.ndarray, make_info: Callable[["Step", int], Info]
    ) -> None:
        n_slots = len(playing)
        self.playing = playing
        """Whether the row is a transition. It is none if the slot is empty, or its env has only been reset."""
        self.moved = playing
        """Whether the env has taken a step. In a batch that cannot pause, that is also so where nobody played."""
        self.dragged_ends: np.ndarray | None = None
        """Where such a step has ended an episode, or None if there was no such step."""
        self.lengths: np.ndarray
        """Of the episodes, where the batch keeps count of them in place of a Monitor."""
        self.observations = observations
        """What the envs show now. Where an episode has ended, that is the first observation of the next."""
        self.final_observations = observations
        """Where each action led. These are the very ``observations`` unless an episode has ended."""
        self.rewards = np.zeros(n_slots, np.float32)
        self.terminated = np.zeros(n_slots, bool)
        self.truncated = np.zeros(n_slots, bool)
        """A time limit has cut the episode off, and it has not terminated."""
        self.lives_lost = np.zeros(n_slots, bool)
        self.faults = np.zeros(n_slots, bool)
        """The task raised an exception."""
        self.success, self.monitored_returns = np.full((2, n_slots), np.nan)
        """Where an episode has ended: 1 or 0, and the return that a Monitor saw. NaN if nothing is known."""
        self._make_info = make_info
        self._infos: dict[int, Info] = {}

    @cached_property
    def dones(self) -> np.ndarray:
        return self.terminated | self.truncated

    def info(self, slot: int) -> Info:
        """The slot's info, which must be asked for before the batch steps again."""
        if slot not in self._infos:
            self._infos[slot] = self._make_info(self, slot)
        return self._infos[slot]

    def infos(self, slots: slice = slice(None)) -> list[Info]:
        return [self.info(slot) for slot in range(len(self.playing))[slots]]

    def truncate(self, slots: np.ndarray, first_observations: Any) -> None:
        """End these slots' episodes after all, as a time limit does. All slots show new episodes."""
        for slot in slots.nonzero()[0].tolist():
            self.info(slot)[TRUNCATED_KEY] = True
        self.truncated = self.truncated | slots
        self.dones = self.terminated | self.truncated
        self.observations = first_observations

    def read_infos(self, infos: dict[int, Info], ended: list[int]) -> None:
        """Fill the arrays from the playing slots' infos, which are in the form of SB3's ``VecEnv``."""
        for slot, info in infos.items():
            if FAULT_KEY in info:
                self.faults[slot] = True
            if LIFE_LOST_KEY in info:
                self.lives_lost[slot] = np.any(info[LIFE_LOST_KEY])
        if ended:
            self.final_observations = copy_of(self.observations)
        for slot in ended:
            info = infos[slot]
            final_observation = info.get(FINAL_OBSERVATION_KEY)
            if final_observation is not None:
                assign(self.final_observations, slot, final_observation)
            # Without its last observation, an episode has no state whose value could stand for the rest of it.
            self.truncated[slot] = final_observation is not None and info.get(TRUNCATED_KEY, False)
            self.terminated[slot] = not self.truncated[slot]
            if (success := info.get("is_success")) is not None:
                self.success[slot] = bool(success)
            self.monitored_returns[slot] = monitored_return(info, math.nan)


class LazyInfos(Sequence[Info]):
    """Infos of steps that can still give them later. Each is made only if it is read.

    :param steps: By row, as ``slots``
    """

    def __init__(self, steps: np.ndarray, slots: np.ndarray) -> None:
        self.steps = steps
        self.slots = slots

    @classmethod
    def of(cls, step: Step) -> "LazyInfos":
        return cls(np.full(len(step.playing), step), np.arange(len(step.playing)))

    @classmethod
    def joined(cls, parts: list["LazyInfos"]) -> "LazyInfos":
        return cls(np.concatenate([each.steps for each in parts]), np.concatenate([each.slots for each in parts]))

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self.steps[rows].info(int(self.slots[rows]))
        return LazyInfos(self.steps[rows], self.slots[rows])

    def __reduce__(self) -> tuple:
        """A copy is a list."""
        return list, (list(self),)


def copy_of(observations: Observations) -> Observations:
    return {key: array.copy() for key, array in observations.items()}


class EnvBatch(ABC):
    """Steps some or all slots of a training env. An episode that ends is followed by a reset within the same step.

    A simulator that cannot do that spends the env's next step on the reset, and the slot does not play in that step.
    """

    filled: np.ndarray | None = None
    """By slot: whether it has an env. None if all slots have, and play whenever they are asked to."""
    lockstep: np.ndarray | None = None
    """By slot: whether its env has to step whenever another of its simulator does. None if no env has."""

    steps_meanwhile = False
    """Whether its envs step between ``start`` and ``step``, while this process does something else."""

    def start(self, actions: np.ndarray, playing: np.ndarray) -> None:  # noqa: B027
        """Comes before each ``step``, with the same arguments."""

    def will_play(self, playing: np.ndarray) -> np.ndarray:
        """Those of these slots whose next step is a transition."""
        return playing

    def restart(self, slots: np.ndarray, observations: Observations) -> np.ndarray:
        """Reset the simulators in lockstep that these slots belong to. Returns all slots of those.

        :param observations: Their rows are written into these.
        """
        return np.zeros(len(slots), bool)

    @abstractmethod
    def step(self, actions: np.ndarray, playing: np.ndarray, shown: Observations) -> Step:
        """
        :param actions: By slot
        :param playing: By slot: whether it steps. The others keep their episodes where they are.
        :param shown: What the slots showed before, and the paused ones go on showing. It is not changed.
        """


class SingleEnvs(EnvBatch):
    """The task-set envs of a ``DummyVecEnv``, stepped one by one without its buffers and its copies of every info."""

    def __init__(self, env: DummyVecEnv) -> None:
        self._env = env

    def step(self, actions: np.ndarray, playing: np.ndarray, shown: Observations) -> Step:
        infos: dict[int, Info] = {}
        ended = []
        step = Step(
            copy_of(shown), playing, lambda _, slot: deepcopy(infos.get(slot, {}))
        )  # an env may reuse its arrays
        for slot in playing.nonzero()[0].tolist():
            observation, reward, done, infos[slot] = step_and_reset(
                self._env, slot, self._env.envs[slot], actions[slot]
            )
            assign(step.observations, slot, observation)
            step.rewards[slot] = reward
            if done:
                ended.append(slot)
        step.read_infos(infos, ended)
        return step


class Steppable(Protocol):
    """What ``step_and_reset`` needs of a Gymnasium env."""

    def step(self, action: np.ndarray) -> StepResult: ...

    def reset(self) -> ResetResult: ...


def step_and_reset(
    owner: VecEnv, slot: int, env: Steppable, action: np.ndarray
) -> tuple[Observations, SupportsFloat, bool, Info]:
    """One slot's part of a step of SB3's ``VecEnv``: its observation, reward, done and info."""
    observation, reward, terminated, truncated, info = env.step(action)
    info = {**info, TRUNCATED_KEY: truncated and not terminated}
    if not (terminated or truncated):
        return observation, reward, False, info
    info = deepcopy(info | {FINAL_OBSERVATION_KEY: observation})  # which the reset may write over
    observation, owner.reset_infos[slot] = env.reset()
    return observation, reward, True, info
