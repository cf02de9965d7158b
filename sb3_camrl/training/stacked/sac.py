"""The engine of SAC: it samples replay, and hands the batches to ``sac_step``."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.sac_layers import n_own_actions
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.training.engine import EngineContext
from sb3_camrl.training.stacked.base import Figures, StackedEngine
from sb3_camrl.training.stacked.networks import SacParts, own_sac_networks
from sb3_camrl.training.stacked.replay import OwnReplay, Replay
from sb3_camrl.updates.sac import SacLosses, SacNetworks, mean_and_log_std, sac_step


class StackedSac(StackedEngine):
    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        self.options = self.learners[0].settings.spec.options
        self.parts = parts = self.make_parts()
        self.trained = [each for each in (parts.actor, parts.critics, parts.log_temperatures) if each is not None]
        self.losses = self.make_losses(SacNetworks(parts.actor, parts.critics, parts.targets, parts.log_temperatures))
        self.replay = self.make_replay()
        self._has_updated = False  # a pool's engine that only acts never does
        self._action_size = int(np.prod(self.models[0].action_space.shape))
        self._draw_actions = self.fast(self._actions)
        self._take_step = self.fast(self._step)

    def make_parts(self) -> SacParts:
        return own_sac_networks(self.models, self.options)

    def make_losses(self, networks: SacNetworks) -> SacLosses:
        return SacLosses(networks, self.models[0], vars(self.options))

    def make_replay(self) -> Replay:
        learners = self.context.learners
        feeders = [learners[each] for each in self.context.routing.pools.get(self.members[0], self.members)]
        return OwnReplay(feeders, learners, len(self.members), self.rows_per_task)

    @property
    def rows_per_task(self) -> int:
        return self.models[0].batch_size

    @property
    def gradient_steps(self) -> int:
        return self.learners[0].gradient_steps

    def act(self, inputs: Observation, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        if noise is None:
            noise = th.randn(len(players), self._action_size, device="cpu").numpy()
        actions = self.by_player(self._draw_actions, inputs, players, noise)
        policy = self.models[0].policy
        return Decision(policy.unscale_action(actions.reshape(-1, *policy.action_space.shape)))

    @th.no_grad()
    def _actions(self, names: Hashable, *tensors: th.Tensor) -> th.Tensor:
        """The last tensor is the noise."""
        mean, log_std = mean_and_log_std(self.parts.actor(self.observations(names, tensors)))
        return mean.addcmul(log_std.exp(), tensors[-1]).tanh()

    def update(self, due: list[int]) -> None:
        first = self.models[0]
        parts = self.parts
        is_due = parts.critics.moving = self.begin_update(due)
        if not self._has_updated and not self.context.may_be_edited:
            self.replay.move_to_device()
        self._has_updated = True
        replay_form = self.replay.refresh()
        gradient_steps = self.gradient_steps
        for step in range(gradient_steps):
            actors_move = parts.actor.moving = is_due & [learner.actor_moves(step) for learner in self.learners]
            if parts.log_temperatures is not None:
                parts.log_temperatures.moving = actors_move
            tau = first.tau if step % first.target_update_interval == 0 else None
            of_critics, of_actors = self._take_step(bool(actors_move.any()), tau, replay_form)
            self.log(of_critics, is_due)
            if of_actors is not None:
                self.log(of_actors, actors_move)
        self.end_update(is_due, gradient_steps * is_due)

    def _step(self, with_actor: bool, tau: float | None, replay_form: Hashable) -> tuple[Figures, Figures | None]:
        """:param tau: None in a step after which the critics' slow copies stay"""
        batch = self.replay.sample(self.rows_per_task)
        batch = batch._replace(actions=batch.actions[..., : n_own_actions(self.models[0])])
        figures = sac_step(self.losses, batch, self.draw_noise(batch.actions), with_actor)
        if tau is not None:
            self.parts.targets.follow(tau)
        of_actors = Figures.of({"actor_loss": figures.pop("actor_loss")}) if with_actor else None
        return Figures.of(figures), of_actors

    def draw_noise(self, actions: th.Tensor) -> th.Tensor:
        """Stored by feature, as the actor's outputs are."""
        return actions.new_empty(2, *actions.mT.shape).normal_().mT

    def close(self) -> None:
        super().close()
        self.parts.targets.release()
        del self.replay  # whose copy on a GPU would otherwise wait for the garbage collector
