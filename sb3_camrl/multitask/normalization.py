"""Observation statistics pooled over tasks, and a reward scale per task."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_camrl.multitask.spaces import OBS_KEY, Observation

# An input that has hardly moved yet must not be blown up once it does.
MIN_OBSERVATION_STD = 0.02
# As in VecNormalize: the first reward of a sparse task meets a std of almost zero.
MAX_SCALED_REWARD = 10


class ObservationNormalizer:
    """Standardises vectors with one mean and std for all tasks, so that a weight means the same in each.

    Nothing is clipped: the map stays affine, and ``export`` can fold it into a layer.
    """

    def __init__(self, space: spaces.Space, enabled: bool) -> None:
        parts = space.spaces if isinstance(space, spaces.Dict) else {OBS_KEY: space}
        self.moments = {
            key: RunningMeanStd(shape=part.shape)
            for key, part in parts.items()
            if enabled and isinstance(part, spaces.Box) and np.issubdtype(part.dtype, np.floating)
        }

    def update(self, observations: Observation) -> None:
        for key, moments in self.moments.items():
            moments.update(observations[key] if isinstance(observations, dict) else observations)

    def mean_and_std(self, key: str = OBS_KEY) -> tuple[np.ndarray, np.ndarray]:
        moments = self.moments[key]
        std = np.maximum(np.sqrt(moments.var), MIN_OBSERVATION_STD)
        return moments.mean.astype(np.float32), std.astype(np.float32)

    def __call__(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: self._standardise(key, array) for key, array in observation.items()}
        return self._standardise(OBS_KEY, observation)

    def _standardise(self, key: str, array: np.ndarray) -> np.ndarray:
        if key not in self.moments:
            return array
        mean, std = self.mean_and_std(key)
        return (array - mean) / std

    def state(self) -> dict[str, Any]:
        return {key: _moments_state(moments) for key, moments in self.moments.items()}

    def merge(self, copies: list[dict[str, Any]]) -> None:
        """Take in what each of these states has seen since it was equal to this one."""
        for key, own in self.moments.items():
            states = [each[key] for each in copies]
            count = own.count + sum(each["count"] - own.count for each in states)
            # Sums of deviations from the old mean, which keeps the subtractions well conditioned.
            first = sum(each["count"] * (each["mean"] - own.mean) for each in states)
            second = sum(each["count"] * (each["var"] + (each["mean"] - own.mean) ** 2) for each in states)
            second -= (len(states) - 1) * own.count * own.var
            shift = first / count
            own.mean, own.var, own.count = own.mean + shift, np.maximum(second / count - shift**2, 0), count

    def undo_blow_up(self, earlier: dict[str, Any]) -> None:
        """Go back to an earlier state if a std has grown a thousandfold since."""
        floor = MIN_OBSERVATION_STD**2
        if any((now.var > 1e6 * np.maximum(earlier[key]["var"], floor)).any() for key, now in self.moments.items()):
            self.restore(earlier)

    def restore(self, state: dict[str, Any]) -> None:
        if state.keys() != self.moments.keys():
            raise ValueError("normalize_obs cannot change on load: the saved weights depend on it.")
        for key, moments in self.moments.items():
            vars(moments).update(state[key])


class RewardScaler:
    """A factor per task: a fixed one, or for ``"auto"`` one over the std of its discounted return.

    ``"sign"`` keeps only each reward's sign, as is usual on Atari.
    """

    def __init__(self, n_tasks: int, reward_scale: float | str, gamma: float) -> None:
        self._adaptive, self._signs = reward_scale == "auto", reward_scale == "sign"
        self._fixed = np.full(n_tasks, 1.0 if isinstance(reward_scale, str) else reward_scale, np.float32)
        self._gamma = gamma
        self._moments = RunningMeanStd(shape=(n_tasks,))
        self.returns: np.ndarray | float = 0.0

    @property
    def scales(self) -> np.ndarray:
        if not self._adaptive:
            return self._fixed
        return (1 / np.sqrt(self._moments.var + 1e-8)).astype(np.float32)

    def __call__(self, rewards: np.ndarray, tasks: Any) -> np.ndarray:
        """:param tasks: Indices that broadcast against the rewards"""
        scaled = (np.sign(rewards) if self._signs else rewards) * self.scales[tasks]
        return scaled.clip(-MAX_SCALED_REWARD, MAX_SCALED_REWARD) if self._adaptive else scaled

    def start_episodes(self) -> None:
        self.returns = 0.0

    def update(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        if self._adaptive:
            returns = self._gamma * self.returns + rewards.astype(np.float64)
            self._moments.update(returns.reshape(-1, len(self._fixed)))
            self.returns = np.where(dones, 0.0, returns)

    def state(self) -> dict[str, Any]:
        return _moments_state(self._moments)

    def state_with_added_task(self, source: int | None) -> dict[str, Any]:
        """The newcomer gets the source's statistics, or the median of all."""
        state = self.state()
        for name in ("mean", "var"):
            state[name] = np.append(state[name], np.median(state[name]) if source is None else state[name][source])
        return state

    def restore(self, state: dict[str, Any]) -> None:
        vars(self._moments).update(state)

    def restore_part(self, tasks: range, state: dict[str, Any]) -> None:
        """Take the state of a scaler of only these tasks."""
        moments = self._moments
        moments.mean[tasks], moments.var[tasks] = state["mean"], state["var"]
        moments.count = max(moments.count, state["count"])


def _moments_state(moments: RunningMeanStd) -> dict[str, Any]:
    return {"mean": moments.mean, "var": moments.var, "count": float(moments.count)}
