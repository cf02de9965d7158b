"""The engine of PPO and A2C: it splits the rollouts into minibatches, and hands those to ``ppo_step``."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.training.engine import EngineContext, enough_rows, minibatches, rows_of_each
from sb3_camrl.training.stacked.base import Figures, StackedEngine
from sb3_camrl.training.stacked.mirror import Uploaded
from sb3_camrl.training.stacked.networks import TrainedNetwork, own_actor_critic
from sb3_camrl.training.stacked.rollout import Rollout
from sb3_camrl.updates.ppo import PpoLosses, has_strayed, ppo_step


class StackedActorCritic(StackedEngine):
    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        self.network = self.make_network()
        self.trained = [self.network]
        self.losses = self.make_losses()
        self._rollout = Rollout(len(members), self.device)
        self._clips = Uploaded(np.zeros((2, len(members), 1), np.float32), self.device)
        self._decide = self.fast(self._decision)
        self._judge = self.fast(self._values)
        self._take_step = self.fast(self._step)

    def make_network(self) -> TrainedNetwork:
        return own_actor_critic(self.models)

    def make_losses(self) -> PpoLosses:
        return PpoLosses(self.network, self.models[0], {})

    def act(self, inputs: Observation, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        columns = self.by_player(self._decide, inputs, players)
        space = self.models[0].action_space
        actions = columns[:, 3:].reshape(-1, *space.shape)
        actions = actions.astype(np.int64 if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else np.float32)
        return Decision(actions, columns[:, 0], columns[:, 1], columns[:, 2])

    @th.no_grad()
    def _decision(self, names: Hashable, *tensors: th.Tensor) -> th.Tensor:
        """By row: the value, the action's log-probability, the reward's bonus, and the action."""
        observations = self.observations(names, tensors)
        distribution, values = self.losses.distribution_and_values(self.network(observations))
        actions = distribution.sample()
        log_probs = distribution.log_prob(actions)
        bonuses = self.losses.reward_bonuses(observations, actions, log_probs)
        return th.cat([values[..., None], log_probs[..., None], bonuses[..., None], actions], dim=-1)

    def values(self, inputs: Observation, owners: np.ndarray, memory: np.ndarray | None = None) -> np.ndarray:
        return self.by_player(self._judge, inputs, owners)

    @th.no_grad()
    def _values(self, names: Hashable, *tensors: th.Tensor) -> th.Tensor:
        return self.network(self.observations(names, tensors))[..., -1]

    def update(self, due: list[int]) -> None:
        first = self.models[0]
        n_members = len(self.members)
        self.network.max_grad_norm = first.max_grad_norm
        is_due = self.begin_update(due)
        learning = is_due  # until target_kl stops a member
        feeders = self.feeders(is_due)
        tasks, n_tasks = self.row_tasks(feeders)
        if self._rollout.load([each.model.rollout_buffer for each in feeders], tasks):
            self.forget_recordings()
        n_epochs = 1
        batch_size = tasks.shape[1]
        if isinstance(first, PPO):
            n_epochs = first.n_epochs
            batch_size = self.rows_of_each(first.batch_size * self.tasks_per_buffer, len(feeders) // n_members)
            self._read_clips()
        splits = [[self.split(own, batch_size) for _ in range(n_epochs)] for own in tasks]
        first_rows = np.arange(0, tasks.size, tasks.shape[1])[:, None]
        is_counted = tasks >= 0
        epochs_begun = np.zeros(n_members, int)
        has_stepped = np.zeros(n_members, bool)
        for epoch in range(n_epochs):
            epochs_begun += learning
            for by_feeder in zip(*(split[epoch] for split in splits), strict=True):
                rows = np.array(by_feeder) + first_rows
                n_counted = is_counted.take(rows).reshape(n_members, -1).sum(axis=1)
                moving = self.network.moving = learning & enough_rows(n_counted, rows.shape[1])
                if moving.any():
                    figures = self._take_step(th.from_numpy(rows.ravel()).to(self.device, non_blocking=True), n_tasks)
                    self.log(figures, moving)
                    has_stepped |= moving
                    learning = learning & ~(moving & self._strayed(figures))
        self.end_update(is_due, epochs_begun * has_stepped)

    @property
    def tasks_per_buffer(self) -> int:
        return 1

    def rows_of_each(self, batch_size: int, n_feeders: int) -> int:
        """In a minibatch, of each buffer that feeds a network."""
        return rows_of_each(batch_size, n_feeders)

    def split(self, tasks: np.ndarray, batch_size: int) -> list[np.ndarray]:
        """One buffer's rows, shuffled into minibatches.

        :param tasks: By row, as ``row_tasks`` gives them
        """
        return minibatches(tasks, batch_size)

    def feeders(self, is_due: np.ndarray) -> list[OnPolicyLearner]:
        """The learners whose rollouts are read: one for each member, or a pool's."""
        if self.members[0] in self.context.routing.pools:
            return [each for each in self.context.feeders(self.members[0]) if each.model.rollout_buffer.full]
        return with_spares(self.learners, is_due)

    def row_tasks(self, feeders: list[OnPolicyLearner]) -> tuple[np.ndarray, int]:
        """By feeder and row, the task within its network, or -1 where a probe played. And a network's tasks."""
        n_tasks = len(feeders) // len(self.members)
        own_rows = np.stack([each.own_rows for each in feeders])
        return np.where(own_rows, np.arange(len(feeders))[:, None] % n_tasks, -1), n_tasks

    def _read_clips(self) -> None:
        for place, model in enumerate(self.models):
            progress = model._current_progress_remaining
            self._clips.array[0, place] = model.clip_range(progress)
            self._clips.array[1, place] = 0 if model.clip_range_vf is None else model.clip_range_vf(progress)
        self._clips.renew()

    def _step(self, rows: th.Tensor, n_tasks: int) -> Figures:
        batch = self._rollout.minibatch(rows, n_tasks)
        return Figures.of(ppo_step(self.losses, batch, self._clips.tensor))

    def _strayed(self, figures: Figures) -> np.ndarray | bool:
        if getattr(self.models[0], "target_kl", None) is None:
            return False
        return has_strayed(self.models[0].target_kl, figures.values[figures.names.index("approx_kl")]).cpu().numpy()


def with_spares(learners: list[OnPolicyLearner], is_due: np.ndarray) -> list[OnPolicyLearner]:
    """A learner that has stopped in mid-round has no rollout. Another's stands in, and nobody learns from that."""
    spare = learners[is_due.argmax()]
    return [each if has_rollout else spare for each, has_rollout in zip(learners, is_due, strict=True)]
