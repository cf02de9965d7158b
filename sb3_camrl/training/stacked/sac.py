"""SB3's SAC update for all tasks at once. Tensors are (T, batch, features)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from sb3_camrl.learners.learner import Decision
from sb3_camrl.training.engine import EngineContext
from sb3_camrl.training.stacked.base import StackedEngine
from sb3_camrl.training.stacked.compiled import Mlp, fastest_mlp
from sb3_camrl.training.stacked.mlp import layer_sizes
from sb3_camrl.training.stacked.replay import ReplayBatch, StackedReplay
from sb3_camrl.training.stacked.storage import TrainedStack, WeightStack

_SQUASH_EPSILON = 1e-6  # SB3's, inside log(1 - tanh^2)


class SquashedSample(NamedTuple):
    """a = tanh(mean + std * noise), with what its gradient needs."""

    actions: th.Tensor
    log_probs: th.Tensor
    spread: th.Tensor  # std * noise
    squash_slope: th.Tensor  # 1 - a^2
    std_is_free: th.Tensor  # false where the clamp holds log(std)

    @classmethod
    def draw(cls, head: th.Tensor, noise: th.Tensor) -> "SquashedSample":
        """:param head: The actor's output: means, then log(std)s"""
        mean, raw_log_std = head.chunk(2, dim=-1)
        log_std = raw_log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
        spread = log_std.exp().mul_(noise)
        actions = th.add(spread, mean).tanh_()
        slope = 1 - actions.square()
        surprise = (slope + _SQUASH_EPSILON).log_().add_(log_std).addcmul_(noise, noise, value=0.5)
        log_probs = surprise.sum(dim=-1, keepdim=True).add_(noise.shape[-1] * math.log(2 * math.pi) / 2).neg_()
        return cls(actions, log_probs, spread, slope, log_std == raw_log_std)

    def head_gradient(self, at_actions: th.Tensor, at_log_probs: th.Tensor) -> th.Tensor:
        """The chain rule, back to the actor's output."""
        at_actions = at_actions.addcdiv(self.actions * at_log_probs, self.squash_slope + _SQUASH_EPSILON, value=2)
        at_mean = at_actions.mul_(self.squash_slope)
        at_log_std = (at_mean * self.spread).sub_(at_log_probs).mul_(self.std_is_free)
        return th.cat([at_mean.mT, at_log_std.mT], dim=1).mT


def _actor_layout(actor: Any) -> list[th.nn.Parameter]:
    """The two heads side by side, so that they run as one layer."""
    return [*actor.latent_pi.parameters(), actor.mu.weight, actor.log_std.weight, actor.mu.bias, actor.log_std.bias]


class StackedSac(StackedEngine):
    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        models, first = self.models, self.models[0]
        self._active = self._acting = np.ones(len(models), bool)  # whose critics move, and whose actors do
        feeders = [context.learners[each] for each in context.routing.pools.get(members[0], members)]
        self.replay = StackedReplay(feeders, context.learners, len(members))
        self._batch_size = first.batch_size * len(feeders) // len(members)
        self._actors = TrainedStack([_actor_layout(m.actor) for m in models], [m.actor.optimizer for m in models])
        self._critics = TrainedStack(
            [list(m.critic.parameters()) for m in models], [m.critic.optimizer for m in models]
        )
        self._targets = WeightStack([list(m.critic_target.parameters()) for m in models])
        self.stacks = [self._actors, self._critics, self._targets]
        self._log_temperatures = None
        if first.ent_coef_optimizer is not None:
            self._log_temperatures = TrainedStack(
                [[m.log_ent_coef] for m in models], [m.ent_coef_optimizer for m in models]
            )
            self.stacks.append(self._log_temperatures)

        activation = first.policy.activation_fn
        *trunk_sizes, self._action_size = layer_sizes(first.actor.latent_pi, first.actor.mu)
        self._actor = fastest_mlp(
            self._actors.weights, self._actors.gradients, [*trunk_sizes, 2 * self._action_size], activation
        )
        # Each of a task's critics is one network of the batch.
        self._n_critics = first.critic.n_critics
        by_critic, sizes = (len(models) * self._n_critics, -1), layer_sizes(first.critic.q_networks[0])
        self._options = self.learners[0].settings.spec.options
        form = sizes, activation, self._options.critic_layer_norm
        self._critic = fastest_mlp(
            self._critics.weights.view(by_critic), self._critics.gradients.view(by_critic), *form
        )
        self._target = fastest_mlp(self._targets.weights.view(by_critic), None, *form)
        self._critic_inputs = th.empty(len(models), self._n_critics, self._batch_size, sizes[0], device=self.device)

    @th.inference_mode()
    def act(self, inputs: Any, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        (rows, dealt), policy = self.deal(inputs, players), self.models[0].policy
        mean, log_std = rows.collect(self._actor(dealt)).chunk(2, dim=-1)
        draw = th.randn_like(mean) if noise is None else th.as_tensor(noise, device=self.device)
        actions = mean.addcmul(log_std.clamp(LOG_STD_MIN, LOG_STD_MAX).exp_(), draw).tanh_()
        return Decision(policy.unscale_action(actions.cpu().numpy().reshape(-1, *policy.action_space.shape)))

    def set_pulls(self) -> None:
        first, parts = self.models[0], self.context.anchors.transfer.parts
        self.pull(self._actors, _actor_layout(first.actor), ["actor"])
        self.pull(self._critics, list(first.critic.parameters()), ["critic"] if "critic" in parts else [])

    def update(self, due: list[int]) -> None:
        first, gradient_steps = self.models[0], self.learners[0].gradient_steps
        self._active = self.begin_update(due)
        tau = first.tau
        if not self._active.all():
            tau = self._targets.weights.new_tensor(tau * self._active[:, None])
        noise_shape = (2, len(self.models), self._action_size, self._batch_size)  # transposed, as the heads are stored
        totals = th.zeros(3, len(self.models), device=self.device)
        actor_steps = np.zeros(len(self.models), int)
        for step in range(gradient_steps):
            self._acting = self._active & [learner.actor_moves(step) for learner in self.learners]
            actor_steps += self._acting
            noise = th.randn(noise_shape, device=self.device).mT
            totals += self.gradient_step(self.replay.sample(first.batch_size), noise[0], noise[1])
            if step % first.target_update_interval == 0:
                self._targets.weights.lerp_(self._critics.weights, tau)
        temperatures, critic_losses, actor_losses = totals.cpu().numpy()
        self.record("ent_coef", self._active, temperatures / gradient_steps)
        self.record("critic_loss", self._active, critic_losses / gradient_steps)
        self.record("actor_loss", actor_steps > 0, actor_losses / np.maximum(actor_steps, 1, dtype="f"))
        self.end_update(gradient_steps * self._active)

    @th.inference_mode()  # most operations here are so small that autograd's bookkeeping shows
    def gradient_step(self, batch: ReplayBatch, noise: th.Tensor, next_noise: th.Tensor) -> th.Tensor:
        """One step of temperature, critics and actor. Returns each task's temperature and two losses, (3, T)."""
        if self._log_temperatures is None:
            temperature = self.models[0].ent_coef_tensor.expand(len(self.models), 1, 1)
        else:
            temperature = self._log_temperatures.weights.exp()[..., None]
        critic_loss = self._update_critics(batch, self._soft_targets(batch, next_noise, temperature))
        if not self._acting.any():
            return th.stack([temperature.flatten(), critic_loss, th.zeros_like(critic_loss)])
        sample = SquashedSample.draw(self._actor(batch.observations), noise)
        self._update_temperatures(sample.log_probs)
        actor_loss = self._update_actors(sample, temperature)
        if not self._acting.all():
            actor_loss *= actor_loss.new_tensor(self._acting)
        return th.stack([temperature.flatten(), critic_loss, actor_loss])

    def _q_values(self, critic: Mlp, observations: th.Tensor | None, actions: th.Tensor) -> th.Tensor:
        """(T, critics, batch, 1). Without observations, those of the last call stay."""
        if observations is not None:
            self._critic_inputs[..., : -self._action_size] = observations[:, None]
        self._critic_inputs[..., -self._action_size :] = actions[:, None]
        return critic(self._critic_inputs.flatten(0, 1)).unflatten(0, (-1, self._n_critics))

    def _soft_targets(self, batch: ReplayBatch, noise: th.Tensor, temperature: th.Tensor) -> th.Tensor:
        """r + gamma (min Q'(s', a') - alpha log pi(a'|s')), or the mean in place of the minimum"""
        sample = SquashedSample.draw(self._actor(batch.next_observations), noise)
        next_values = self._q_values(self._target, batch.next_observations, sample.actions)
        next_values = next_values.mean(dim=1) if self._options.mean_target else next_values.amin(dim=1)
        return batch.rewards.addcmul(batch.discounts, next_values.addcmul_(temperature, sample.log_probs, value=-1))

    def _update_critics(self, batch: ReplayBatch, targets: th.Tensor) -> th.Tensor:
        """Minimise half the sum over critics of the mean squared error."""
        errors = self._q_values(self._critic, batch.observations, batch.actions) - targets[:, None]
        gradient = errors / errors.shape[2]
        self._critic.backward(gradient.flatten(0, 1))
        self._critics.step(self._active)
        return (errors * gradient).sum(dim=(1, 2, 3)) / 2

    def _update_temperatures(self, log_probs: th.Tensor) -> None:
        """Minimise -log(alpha) (log pi + target entropy)."""
        if self._log_temperatures is not None:
            th.neg(log_probs.mean(dim=1) + self.models[0].target_entropy, out=self._log_temperatures.gradients)
            self._log_temperatures.step(self._acting)

    def _update_actors(self, sample: SquashedSample, temperature: th.Tensor) -> th.Tensor:
        """Minimise the mean of alpha log pi(a|s) - min Q(s, a)."""
        batch_size = sample.actions.shape[1]
        q_values = self._q_values(self._critic, None, sample.actions)
        lowest = q_values.amin(dim=1, keepdim=True)
        is_lowest = (q_values == lowest).float()
        at_q_values = is_lowest / is_lowest.sum(dim=1, keepdim=True).mul_(-batch_size)
        at_actions = self._critic.input_gradient(at_q_values.flatten(0, 1), self._action_size)
        at_actions = at_actions.mT.unflatten(0, (-1, self._n_critics)).sum(dim=1).mT
        self._actor.backward(sample.head_gradient(at_actions, temperature / batch_size))
        self._actors.step(self._acting)
        return (temperature * sample.log_probs - lowest[:, 0]).mean(dim=(1, 2))
