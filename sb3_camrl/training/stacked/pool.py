"""The engine of a pool whose members share a network, and each keep a correction of it.

Between updates every member's model holds its own folded weights, and acts with those. For an update, the lead's are
unfolded into the shared weights, which its optimizers then train. Afterwards these are folded into all members again.
So a pool has no weights of its own to save, and a member leaves by no longer being written to.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.learners.parameters import actor_parameters
from sb3_camrl.multitask.normalization import evened
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.training.engine import LARGE_MINIBATCH, Engine, EngineContext
from sb3_camrl.training.stacked.actor_critic import StackedActorCritic, with_spares
from sb3_camrl.training.stacked.base import StackedEngine
from sb3_camrl.training.stacked.networks import SacParts, TrainedNetwork
from sb3_camrl.training.stacked.pool_networks import Folded, PoolNetwork, PoolTargets, PoolTemperatures
from sb3_camrl.training.stacked.replay import OwnReplay, Replay
from sb3_camrl.training.stacked.sac import StackedSac

# A correction moves toward its anchor by the learning rate times the pull's strength, and with SAC by this much more.
# PPO's and A2C's gradients are far noisier, and under such a pull their members could not learn goals of their own.
_SAC_DECAY = 1 / 0.03
_FEWEST_ROWS = 8  # of each member in PPO's minibatch, since advantages are normalised by task


class PoolEngine(Engine):
    """
    :param members: The whole pool, with its lead first
    :param followers: From the lead, to the other members that may be written to
    """

    def __init__(self, context: EngineContext, members: Sequence[int], followers: Callable[[int], list[int]]) -> None:
        super().__init__(context, members)
        self._followers = followers
        is_sac = context.learners[members[0]].off_policy
        self._each = (StackedSac if is_sac else StackedActorCritic)(context, members)
        self._shared = (_SharedSac if is_sac else _SharedActorCritic)(context, self._each)

    def act(self, inputs: Observation, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        return self._each.act(inputs, players, noise)

    def values(self, inputs: Observation, owners: np.ndarray, memory: np.ndarray | None = None) -> np.ndarray:
        return self._each.values(inputs, owners)

    def set_pulls(self) -> None:
        """Only the corrections differ within the pool, so the pull between its members acts on them alone."""
        anchors = self.context.anchors
        pull = np.zeros((len(self.members), len(self.members)))
        if anchors.pulls is not None:
            mixing = anchors.pulls.mixing[np.ix_(self.members, self.members)].T
            slopes = (_SAC_DECAY if isinstance(self._each, StackedSac) else 1) * anchors.pulls.strength[
                self.members, None
            ]
            pull = slopes * (np.diag(mixing.sum(axis=1)) - mixing)
        for network in self._shared.networks:
            network.pull.array[:] = pull if network.own.parts[0] in anchors.transfer.parts else 0
            network.pull.renew()

    def update(self, due: list[int]) -> None:
        lead = self.members[0]
        shared = self._shared
        if lead not in due:
            return
        shared.is_due[:] = np.isin(self.members, due)
        shared.writable[:] = np.isin(self.members, [lead, *self._followers(lead)])
        for each in shared.folded:
            each.unfold()
        try:
            shared.update([lead])
        finally:  # or Ctrl-C would leave the lead with the shared weights
            is_sound = all(network.own.is_finite() for network in shared.networks)
            shared.writable[1:] &= is_sound
            for each in shared.folded:
                each.fold(shared.writable)
        for place in shared.writable.nonzero()[0]:
            self._each.models[place]._n_updates = self._each.models[0]._n_updates
        if not is_sound:
            self.context.guard.check_weights([lead])

    def move_actor(self, member: int, changes: list[th.Tensor]) -> None:
        lead = self.members[0]
        folded = self._shared.folded[0]
        parameters = actor_parameters(self.context.learners[member].model)
        folded.unfold()
        try:
            folded.move(self.members.index(member), dict(zip(parameters, changes, strict=True)))
        finally:
            folded.fold(np.isin(self.members, [lead, *self._followers(lead)]))

    def close(self) -> None:
        self._shared.close()
        self._each.close()


class _Shared(StackedEngine):
    """Trains the shared network as the lead's, with the members as its tasks.

    :param each: The engine that holds all members' weights
    """

    networks: list[PoolNetwork]
    folded: list[Folded]

    def __init__(self, context: EngineContext, each: Any) -> None:
        self.each = each
        self.is_due = np.ones(len(each.members), bool)
        self.writable = np.ones(len(each.members), bool)
        super().__init__(context, each.members[:1])

    def record(self, names: tuple[str, ...], values: np.ndarray, counted: np.ndarray) -> None:
        for name, by_member in zip(names, values[:, 0], strict=True) if counted[0] else ():
            self.context.record(name, self.each.members, by_member)


class _PoolReplay(OwnReplay):
    def _follow_buffers(self) -> None:
        super()._follow_buffers()
        self._factors.array[:] = evened(self._factors.array)


class _SharedSac(_Shared, StackedSac):
    """It takes as many gradient steps as the members would together, each on about ``batch_size`` rows of them all."""

    def make_parts(self) -> SacParts:
        own = self.each.parts
        learners = self.each.learners
        actor, critics = self.networks = [PoolNetwork(own.actor, learners), PoolNetwork(own.critics, learners)]
        targets = PoolTargets(own.targets, critics, learners)
        self.folded = [actor.folded, critics.folded, targets.folded]
        temperatures = own.log_temperatures and PoolTemperatures(own.log_temperatures.stack, self.writable)
        return SacParts(actor, critics, targets, temperatures)

    @property
    def rows_per_task(self) -> int:
        return max(self.models[0].batch_size // len(self.is_due), 1)

    @property
    def gradient_steps(self) -> int:
        return super().gradient_steps * int(self.is_due.sum())

    def make_replay(self) -> Replay:
        return _PoolReplay(self.each.learners, self.context.learners, 1, self.rows_per_task, n_tasks=len(self.is_due))


class _SharedActorCritic(_Shared, StackedActorCritic):
    def make_network(self) -> TrainedNetwork:
        self.networks = [PoolNetwork(self.each.network, self.each.learners)]
        self.folded = [self.networks[0].folded]
        return self.networks[0]

    def rows_of_each(self, batch_size: int, n_feeders: int) -> int:
        """About as many in all as a lone network's, so as many steps. A power of two leaves no rest of a rollout."""
        if batch_size >= LARGE_MINIBATCH:
            return super().rows_of_each(batch_size, n_feeders)
        return min(max(2 ** round(math.log2(batch_size / n_feeders)), _FEWEST_ROWS), batch_size)

    def feeders(self, is_due: np.ndarray) -> list[Any]:
        return with_spares(self.each.learners, self.is_due)

    def row_tasks(self, feeders: list[OnPolicyLearner]) -> tuple[np.ndarray, int]:
        tasks, n_tasks = super().row_tasks(feeders)
        return np.where(self.is_due[:, None], tasks, -1), n_tasks
