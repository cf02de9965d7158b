"""What a group asks of an engine. Learners go by their index in the group."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch as th
from numpy.typing import ArrayLike

from sb3_camrl.learners.learner import Decision, Learner
from sb3_camrl.learners.parameters import actor_parameters
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.training.anchors import Anchors
from sb3_camrl.training.faults import FaultGuard
from sb3_camrl.training.routing import Routing

LARGE_MINIBATCH = 1024


@dataclass
class EngineContext:
    """What all of a group's engines work with.

    :param metrics: Each task's latest losses, by their names in SB3's log
    :param may_be_edited: A callback of the user's could write to the models or their buffers.
    """

    learners: list[Learner]
    guard: FaultGuard
    anchors: Anchors
    routing: Routing
    metrics: dict[str, np.ndarray] = field(default_factory=dict)
    may_be_edited: bool = True

    def feeders(self, index: int) -> list[Any]:
        """The learners from whose experience this one learns."""
        return [self.learners[each] for each in self.routing.mates(index) if self.guard.active[each]]

    def record(self, name: str, tasks: int | list[int] | np.ndarray, values: ArrayLike) -> None:
        if name not in self.metrics:
            self.metrics[name] = np.full(len(self.guard.active), np.nan)
        self.metrics[name][tasks] = values


class Engine(ABC):
    """Acts for some learners and updates them, for as long as they stay as they are."""

    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        self.context = context
        self.members = list(members)

    @abstractmethod
    def act(self, inputs: Observation, players: np.ndarray, extras: np.ndarray | None = None, /) -> Decision:
        """Sample each row's action from the policy of the learner ``players[row]``.

        :param extras: By row: SAC's standard normal draws, action masks, or a recurrent policy's memory
        """

    def values(self, inputs: Observation, owners: np.ndarray, memory: np.ndarray | None = None, /) -> np.ndarray:
        """On-policy: each row's value under its owner's critic, (rows,)."""
        raise NotImplementedError

    def set_pulls(self) -> None:  # noqa: B027 (a shared network has none)
        """The context's anchors have new pulls."""

    def renew_anchors(self, due: list[int]) -> None:  # noqa: B027
        """Called on every engine before any updates, so that all read the same weights."""

    @abstractmethod
    def update(self, due: list[int]) -> None:
        """:param due: The members that have finished a round"""

    def move_actor(self, member: int, changes: list[th.Tensor]) -> None:
        """Between two updates, add these flat changes to the parameters of the actor that learns for the member."""
        model = self.context.learners[self.context.routing.network_of[member]].model
        for parameter, change in zip(actor_parameters(model), changes, strict=True):
            parameter.detach().add_(change.view_as(parameter))

    def close(self) -> None:  # noqa: B027
        """Leave the models as ordinary SB3 models."""


def in_slots(parts: Sequence[np.ndarray], slots: Sequence[np.ndarray | None], n_slots: int) -> np.ndarray:
    """One array from several, with zeros in the slots that none of them has.

    :param slots: Those of each part, or None for a part that has all
    """
    first = parts[0]
    if slots[0] is None:
        return first
    whole = np.zeros((n_slots, *first.shape[1:]), first.dtype)
    for part, own in zip(parts, slots, strict=True):
        if part is not None:
            whole[own] = part
    return whole


def joined_decision(decisions: list[Decision], slots: Sequence[np.ndarray | None], n_slots: int) -> Decision:
    if slots[0] is None:
        return decisions[0]
    actions, *others = zip(*decisions, strict=True)
    joined = [None if column[0] is None else in_slots(column, slots, n_slots) for column in others]
    return Decision(in_slots(actions, slots, n_slots), *joined)


def minibatches(own_rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """SB3's shuffled split of one rollout, before the probes' rows are taken out."""
    indices = np.random.permutation(len(own_rows))
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]


def rows_of_each(batch_size: int, n_feeders: int) -> int:
    """A pool's rollouts share a minibatch, but each keeps enough rows to normalise its advantages by.

    A large one, as of a batched simulator, is not made smaller: its purpose is that the gradient steps are few.
    """
    return max(batch_size // n_feeders, LARGE_MINIBATCH if batch_size >= LARGE_MINIBATCH else min(batch_size, 32))


def enough_rows(n_own: np.ndarray, n_rows: int) -> np.ndarray:
    """Whether a minibatch is worth a step. One row left by a probe has no std to normalise advantages with."""
    return n_own >= min(2, n_rows)
