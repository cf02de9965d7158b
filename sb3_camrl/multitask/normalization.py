"""Observation statistics pooled over tasks, and a reward scale per task."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_camrl.multitask.spaces import OBS_KEY, Observation
from sb3_camrl.type_aliases import State

# An input that has hardly moved yet must not be blown up once it does.
MIN_OBSERVATION_STD = 0.02
# As in VecNormalize: the first reward of a sparse task meets a std of almost zero.
MAX_SCALED_REWARD = 10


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
    return {"mean": moments.mean, "var": moments.var, "count": moments.count}


def _restore_moments(moments: RunningMeanStd, state: State) -> None:
    moments.mean = state["mean"]
    moments.var = state["var"]
    moments.count = state["count"]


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
        parts = space.spaces if isinstance(space, spaces.Dict) else {OBS_KEY: space}
        self.moments = {
            key: RunningMeanStd(shape=part.shape)
            for key, part in parts.items()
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
            _restore_moments(moments, state[key])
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
        self._fixed = np.full(n_tasks, 1.0 if isinstance(reward_scale, str) else reward_scale, np.float32)
        self._moments = RunningMeanStd(shape=(n_tasks,))
        self.restore(self.state() | {"count": np.full(n_tasks, self._moments.count)})
        self.returns: np.ndarray | float = 0.0

    @property
    def factors(self) -> np.ndarray:
        if self.reward_scale != "auto":
            return self._fixed
        return (1 / np.sqrt(self._moments.var + 1e-8)).astype(np.float32)

    def __call__(self, rewards: np.ndarray, tasks: int | np.ndarray = 0) -> np.ndarray:
        """:param tasks: Indices that broadcast against the rewards"""
        return scale_rewards(rewards, self.factors[tasks], self.reward_scale)

    def update(self, rewards: np.ndarray, dones: np.ndarray, playing: np.ndarray, gamma: float) -> None:
        """For "auto". Row ``i`` is task ``i mod n_tasks``. Rows that are not ``playing`` count for nothing."""
        returns = np.where(playing, gamma * self.returns + rewards.astype(np.float64), self.returns)
        counted = playing.reshape(-1, len(self._fixed))
        by_task = returns.reshape(counted.shape)
        counts = counted.sum(axis=0)
        means = (by_task * counted).sum(axis=0) / np.maximum(counts, 1)
        variances = np.square((by_task - means) * counted).sum(axis=0) / np.maximum(counts, 1)
        self._moments.update_from_moments(means, variances, counts)
        self.returns = np.where(dones, 0.0, returns)

    def state(self) -> dict[str, np.ndarray]:
        return moments_state(self._moments)

    def restore(self, state: dict[str, np.ndarray]) -> None:
        _restore_moments(self._moments, state)


def refuse_vec_normalize(env: VecEnv) -> None:
    if unwrap_vec_normalize(env) is not None:
        raise ValueError(
            "VecNormalize (`normalize` in RL Zoo) is not supported, since the algorithm pools statistics over tasks "
            "and saves them itself. Use normalize_obs=True and reward_scale='auto' instead."
        )
