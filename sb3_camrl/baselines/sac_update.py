"""SAC on one network for all tasks. Each baseline overrides the step in which it differs."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.utils import polyak_update

from sb3_camrl.baselines.replay import Transitions
from sb3_camrl.baselines.update import SharedUpdate, task_losses
from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.sac_options import noisy_actions


class Sample(NamedTuple):
    """a = tanh(u), with u from a diagonal Gaussian."""

    unsquashed: th.Tensor
    actions: th.Tensor
    log_probs: th.Tensor

    @classmethod
    def draw(cls, mean: th.Tensor, log_std: th.Tensor) -> "Sample":
        unsquashed = mean + log_std.exp() * th.randn(mean.shape, device=mean.device)
        return cls(unsquashed, unsquashed.tanh(), squashed_log_prob(unsquashed, mean, log_std))


def squashed_log_prob(unsquashed: th.Tensor, mean: th.Tensor, log_std: th.Tensor) -> th.Tensor:
    gaussian = -((unsquashed - mean) / log_std.exp()).square() / 2 - log_std - math.log(2 * math.pi) / 2
    return (gaussian - th.log(1 - unsquashed.tanh().square() + 1e-6)).sum(dim=1)  # SB3's epsilon


def give_each_task_a_temperature(model: Any, n_tasks: int) -> None:
    if model.ent_coef_optimizer is not None:
        model.log_ent_coef = model.log_ent_coef.detach().repeat(n_tasks).requires_grad_()
        model.ent_coef_optimizer = th.optim.Adam([model.log_ent_coef], lr=model.lr_schedule(1))


class SacUpdate(SharedUpdate):
    def act(self, inputs: Any, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        if noise is not None:
            return Decision(noisy_actions(self.policy, inputs, noise))
        return Decision(self.model.predict(inputs, deterministic=False)[0])

    def update(self, due: list[int]) -> None:
        model, learner, logged, gradient_steps = self.model, self.learner, [], self.learner.gradient_steps
        self.policy.set_training_mode(True)
        optimizers = [model.actor.optimizer, model.critic.optimizer, model.ent_coef_optimizer]
        model._update_learning_rate([optimizer for optimizer in optimizers if optimizer is not None])
        for step in range(gradient_steps):
            batch = model.replay_buffer.sample_evenly(
                model.batch_size, model.n_steps, model.gamma, learner.standardizer, learner.reward_scaler
            )
            logged.append(self.gradient_step(batch, learner.actor_moves(step)))
            if step % model.target_update_interval == 0:
                polyak_update(model.critic.parameters(), model.critic_target.parameters(), model.tau)
                polyak_update(model.batch_norm_stats, model.batch_norm_stats_target, 1.0)
        self.finish(gradient_steps, logged)

    def gradient_step(self, batch: Transitions, with_actor: bool = True) -> dict[str, th.Tensor]:
        membership, temperatures = self.membership(batch.tasks), self.temperatures()
        row_temperatures = temperatures[batch.tasks]
        max_grad_norm, rows = self.settings["max_grad_norm"], (batch.tasks.clamp(min=0), self.n_tasks)

        if with_actor:
            actor_step = self.policy.begin_step("actor")
            sample = Sample.draw(*actor_step.forward(self.mean_and_log_std, *rows, batch.observations))
            self.update_temperatures(membership, sample.log_probs.detach())

        targets, critic_step = self.soft_targets(batch, row_temperatures), self.policy.begin_step("critic")
        q_values = critic_step.forward(self.model.critic, *rows, batch.observations, batch.actions)
        critic_losses = task_losses(membership, (th.cat(q_values, dim=1) - targets[:, None]).square().sum(dim=1) / 2)
        figures = {"ent_coef": temperatures, "critic_loss": critic_losses.detach()}
        if not (weights := self.task_weights(temperatures, critic_losses.detach())).any():
            return figures  # momentum would move the weights even so
        critic_step.take(weights * critic_losses, max_grad_norm, errors=critic_losses)
        if not with_actor:
            return figures

        actor_losses = task_losses(membership, self.actor_loss(batch.observations, sample, row_temperatures))
        actor_step.take(weights * actor_losses, max_grad_norm)
        return figures | {"actor_loss": actor_losses.detach()}

    def temperatures(self) -> th.Tensor:
        if self.model.ent_coef_optimizer is None:
            return self.model.ent_coef_tensor.expand(self.n_tasks)
        return self.model.log_ent_coef.detach().exp()

    def task_weights(self, temperatures: th.Tensor, critic_losses: th.Tensor) -> th.Tensor:
        return th.ones_like(temperatures)

    def action_cost(self, observations: dict[str, th.Tensor], sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        """What the reward loses, in the critic's target and in the actor's loss."""
        return temperatures * sample.log_probs

    def actor_loss(self, observations: dict[str, th.Tensor], sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        lowest = th.cat(self.model.critic(observations, sample.actions), dim=1).amin(dim=1)
        return self.action_cost(observations, sample, temperatures) - lowest

    def mean_and_log_std(self, observations: dict[str, th.Tensor]) -> tuple[th.Tensor, th.Tensor]:
        return self.model.actor.get_action_dist_params(observations)[:2]

    @th.no_grad()
    def soft_targets(self, batch: Transitions, temperatures: th.Tensor) -> th.Tensor:
        sample = Sample.draw(*self.mean_and_log_std(batch.next_observations))
        lowest = th.cat(self.model.critic_target(batch.next_observations, sample.actions), dim=1).amin(dim=1)
        return batch.rewards + batch.discounts * (
            lowest - self.action_cost(batch.next_observations, sample, temperatures)
        )

    def update_temperatures(self, membership: th.Tensor, log_probs: th.Tensor) -> None:
        """Minimise -log(alpha_t) (log pi + target entropy) over each task's rows."""
        model = self.model
        if model.ent_coef_optimizer is not None:
            model.log_ent_coef.grad = -task_losses(membership, log_probs + model.target_entropy)
            model.ent_coef_optimizer.step()
