"""What the collector and the epoch loop ask of an engine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.curriculum.pulls import Pulls
from sb3_camrl.multitask.normalization import ObservationNormalizer, RewardScaler
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.training.faults import FaultGuard


@dataclass(frozen=True)
class Learners:
    """The models, in task order, and what they have in common.

    :param shared: There is one model for all tasks, which sees the task's one-hot.
    """

    models: list[Any]
    normalizer: ObservationNormalizer
    reward_scaler: RewardScaler
    guard: FaultGuard
    shared: bool = False

    @property
    def n_tasks(self) -> int:
        return len(self.guard.active)

    @property
    def off_policy(self) -> bool:
        return isinstance(self.models[0], OffPolicyAlgorithm)


@dataclass(frozen=True)
class PullMode:
    """
    :param sequential: Take each anchor just before its task's update, not at the start of the epoch.
    :param fresh: Take all anchors anew before each round's update.
    """

    parts: tuple[str, ...] = ("actor",)
    sequential: bool = False
    fresh: bool = False


class Decision(NamedTuple):
    """One row per slot. Only A2C and PPO give values and log-probabilities."""

    actions: np.ndarray
    values: th.Tensor | None = None
    log_probs: th.Tensor | None = None
    bonuses: np.ndarray | None = None  # added to the rewards that A2C and PPO learn from


class Engine:
    """Updates all tasks, for the length of one ``learn`` call."""

    def __init__(self, learners: Learners) -> None:
        self.learners, self.models = learners, learners.models
        self.metrics: dict[str, np.ndarray] = {}
        """Each task's latest losses, by their names in SB3's log."""

    def record(self, name: str, tasks: Any, values: Any) -> None:
        self.metrics.setdefault(name, np.full(self.learners.n_tasks, np.nan))[tasks] = values


class PerTaskEngine(Engine, ABC):
    """An engine whose models can be pulled toward each other."""

    def __init__(self, learners: Learners, pull_mode: PullMode) -> None:
        super().__init__(learners)
        self.pull_mode = pull_mode
        self.outside: dict[th.Tensor, th.Tensor] = {}
        """By parameter, what teachers in other processes add to its anchor. Set it before ``set_pulls``."""

    @abstractmethod
    def set_pulls(self, pulls: Pulls | None) -> None: ...

    @abstractmethod
    def anchors(self) -> list[th.Tensor]:
        """What ``set_pulls`` fixed for the epoch. A checkpoint reads these, and a resume writes into them."""

    @abstractmethod
    def close(self) -> None:
        """Leave the models as ordinary SB3 models."""

    def policy_losses(self) -> np.ndarray | None:
        """Each task's latest policy loss, or None until every task has been updated."""
        active = self.learners.guard.active
        for name in ("actor_loss", "policy_loss", "policy_gradient_loss"):
            if name in self.metrics and np.isfinite(self.metrics[name][active]).all():
                return np.where(active, self.metrics[name], self.metrics[name][active].mean())
        return None


class ActingEngine(Engine, ABC):
    """An engine that a collector in this process feeds."""

    @abstractmethod
    def act(self, observations: Observation, players: np.ndarray) -> Decision:
        """Sample each slot's action from the policy of task ``players[slot]``. Observations are normalised."""


class OffPolicyEngine(ActingEngine):
    @abstractmethod
    def update_from_replay(self, gradient_steps: int) -> None: ...


class OnPolicyEngine(ActingEngine):
    @abstractmethod
    def values(self, observations: Observation, tasks: np.ndarray) -> th.Tensor:
        """Each normalised observation's value under its task's critic, (rows,)."""

    @abstractmethod
    def update_from_rollout(self, own_rows: np.ndarray) -> None:
        """:param own_rows: (T, envs * steps) in the order of a flattened rollout buffer; false where a probe played"""


def minibatches(own_rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """SB3's shuffled split of one rollout, before the probes' rows are taken out."""
    indices = np.random.permutation(len(own_rows))
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]


def enough_rows(n_own: Any, n_rows: int) -> Any:
    """Whether a minibatch is worth a step. One row left by a probe has no std to normalise advantages with."""
    return n_own >= min(2, n_rows)
