"""Observation statistics pooled over tasks, and a reward scale per task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_camrl.multitask.spaces import OBS_KEY, Observation, by_key
from sb3_camrl.type_aliases import State

# An input that has hardly moved yet must not be blown up once it does.
MIN_OBSERVATION_STD = 0.02
# As in VecNormalize: the first reward of a sparse task meets a std of almost zero.
MAX_SCALED_REWARD = 10
_MOMENTS = ("mean", "var", "count")


@dataclass(frozen=True, eq=False)
class Standardizer:
    """A fixed map from observations to a network's inputs.

    :param statistics: The mean and the std of each key that is standardised
    """

    statistics: dict[str, tuple[np.ndarray, np.ndarray]]
    clip: float = math.inf

    def __call__(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: self._standardise(key, array) for key, array in observation.items()}
        return self._standardise(OBS_KEY, observation)

    def same_as(self, other: "Standardizer") -> bool:
        if self.clip != other.clip or self.statistics.keys() != other.statistics.keys():
            return False
        return all(np.array_equal(pair, other.statistics[key]) for key, pair in self.statistics.items())

    def _standardise(self, key: str, array: np.ndarray) -> np.ndarray:
        if key not in self.statistics:
            return array
        mean, std = self.statistics[key]
        standard = (array - mean) / std
        return (standard if self.clip == math.inf else standard.clip(-self.clip, self.clip)).astype("f", copy=False)


def moments_state(moments: RunningMeanStd) -> State:
    return {name: getattr(moments, name) for name in _MOMENTS}


def standardizer_of(state: State) -> Standardizer:
    """The map that an ``ObservationNormalizer`` in this state applies."""
    return Standardizer(
        {
            key: (each["mean"].astype("f"), np.maximum(np.sqrt(each["var"]), MIN_OBSERVATION_STD).astype("f"))
            for key, each in state.items()
        }
    )


class ObservationNormalizer:
    """One running mean and std for all tasks, so that a weight means the same in each.

    Nothing is clipped: the map stays affine, and can be folded into a layer.
    """

    def __init__(self, space: spaces.Space, enabled: bool) -> None:
        self.moments = {
            key: RunningMeanStd(shape=part.shape)
            for key, part in by_key(space).items()
            if enabled and isinstance(part, spaces.Box) and np.issubdtype(part.dtype, np.floating)
        }
        self._renew()

    def _renew(self) -> None:
        self.current = standardizer_of(self.state())

    @property
    def has_data(self) -> bool:
        return any(each.count >= 1 for each in self.moments.values())

    def update(self, observations: Observation) -> None:
        for key, moments in self.moments.items():
            rows = observations[key] if isinstance(observations, dict) else observations
            mean = np.add.reduce(rows) / len(rows)  # np.mean and np.var take several times as long on so few
            moments.update_from_moments(mean, np.add.reduce(np.square(rows - mean)) / len(rows), len(rows))
        self._renew()

    def state(self) -> State:
        return {key: moments_state(moments) for key, moments in self.moments.items()}

    def merge(self, copies: list[State]) -> None:
        """Take in what each of these states has seen since it was equal to this one."""
        for key, own in self.moments.items():
            states = [each[key] for each in copies]
            count = own.count + sum(each["count"] - own.count for each in states)
            # Sums of deviations from the old mean, which keeps the subtractions well conditioned.
            first = sum(each["count"] * (each["mean"] - own.mean) for each in states)
            second = sum(each["count"] * (each["var"] + (each["mean"] - own.mean) ** 2) for each in states)
            second -= (len(states) - 1) * own.count * own.var
            shift = first / count
            own.mean = own.mean + shift
            own.var = np.maximum(second / count - shift**2, 0)
            own.count = count
        self._renew()

    def undo_blow_up(self, earlier: State) -> None:
        """Go back to an earlier state if a std has grown a thousandfold since."""
        floor = MIN_OBSERVATION_STD**2
        if any((now.var > 1e6 * np.maximum(earlier[key]["var"], floor)).any() for key, now in self.moments.items()):
            self.restore(earlier)

    def restore(self, state: State) -> None:
        if state.keys() != self.moments.keys():
            raise ValueError("normalize_obs cannot change on load: the saved weights depend on it.")
        for key, moments in self.moments.items():
            vars(moments).update(state[key])
        self._renew()


Array = TypeVar("Array", np.ndarray, th.Tensor)


def scale_rewards(rewards: Array, factors: Array, reward_scale: float | str) -> Array:
    if reward_scale == "sign":
        rewards = rewards.sign() if isinstance(rewards, th.Tensor) else np.sign(rewards)
    scaled = rewards * factors
    return scaled.clip(-MAX_SCALED_REWARD, MAX_SCALED_REWARD) if reward_scale == "auto" else scaled


def evened(factors: np.ndarray) -> np.ndarray:
    """Reward scales within a factor of 3 of their median become that, and those beyond 10 stay as they are.

    Variants mostly have one reward function, and what their estimates differ by would be noise to a critic they share.
    """
    ratios = factors / np.median(factors)
    own_share = np.interp(abs(np.log(ratios)), np.log([3, 10]), [0, 1])
    return factors / ratios ** (1 - own_share)


class RewardScaler:
    """A factor for each of a learner's tasks: a fixed one, or for ``"auto"`` one over the std of its discounted return.

    ``"sign"`` keeps only each reward's sign, as is usual on Atari.
    """

    def __init__(self, n_tasks: int, reward_scale: float | str) -> None:
        self.reward_scale = reward_scale
        self.factors = np.full(n_tasks, 1.0 if isinstance(reward_scale, str) else reward_scale, np.float32)
        self.returns: np.ndarray | float = 0.0
        """By slot: the discounted return of its episode so far."""
        self.restore(moments_state(RunningMeanStd(shape=(n_tasks,))))

    def __call__(self, rewards: np.ndarray, tasks: int | np.ndarray = 0) -> np.ndarray:
        """:param tasks: Indices that broadcast against the rewards"""
        return scale_rewards(rewards, self.factors[tasks], self.reward_scale)

    def state(self) -> dict[str, np.ndarray]:
        return dict(zip(_MOMENTS, self.moments, strict=True))

    def restore(self, state: State) -> None:
        self.moments = np.array([np.broadcast_to(state[name], self.factors.shape) for name in _MOMENTS], float)
        """(3, tasks): the mean, the variance and the count of the discounted returns."""
        if self.reward_scale == "auto":
            self.factors = _one_over_std(self.moments[1])


class ScalerSlots(NamedTuple):
    """An automatic scaler, with the slots of its learner and that learner's discount."""

    scaler: RewardScaler
    rows: slice
    gamma: float


def update_scalers(
    scalers: Sequence[ScalerSlots], n_tasks: int, rewards: np.ndarray, dones: np.ndarray, playing: np.ndarray
) -> None:
    """Move them all on by one step, in one pass, since NumPy takes as long for one task as for many.

    :param n_tasks: Slot ``i`` is of task ``i mod n_tasks``. Slots that are not ``playing`` count for nothing.
    """
    earlier, gammas = np.zeros((2, len(rewards)))
    table = np.ones((len(_MOMENTS), n_tasks))
    columns = [slice(rows.start, rows.start + len(scaler.factors)) for scaler, rows, _ in scalers]
    for (scaler, rows, gamma), own in zip(scalers, columns, strict=True):
        earlier[rows] = scaler.returns
        gammas[rows] = gamma
        table[:, own] = scaler.moments

    returns = np.where(playing, gammas * earlier + rewards, earlier)
    counted = playing.reshape(-1, n_tasks)
    by_task = returns.reshape(counted.shape)
    counts = counted.sum(axis=0)
    means = (by_task * counted).sum(axis=0) / np.maximum(counts, 1)
    variances = np.square((by_task - means) * counted).sum(axis=0) / np.maximum(counts, 1)
    moments = RunningMeanStd()
    vars(moments).update(zip(_MOMENTS, table, strict=True))
    moments.update_from_moments(means, variances, counts)

    returns[dones] = 0
    table = np.array([moments.mean, moments.var, moments.count])
    factors = _one_over_std(moments.var)
    for (scaler, rows, _), own in zip(scalers, columns, strict=True):
        scaler.returns = returns[rows]
        scaler.moments = table[:, own]
        scaler.factors = factors[own]


def _one_over_std(variances: np.ndarray) -> np.ndarray:
    return (1 / np.sqrt(variances + 1e-8)).astype(np.float32)


def refuse_vec_normalize(env: VecEnv) -> None:
    if unwrap_vec_normalize(env) is not None:
        raise ValueError(
            "VecNormalize (`normalize` in RL Zoo) is not supported, since the algorithm pools statistics over tasks "
            "and saves them itself. Use normalize_obs=True and reward_scale='auto' instead."
        )
