"""SAC's gradient step. With one task and no option it is the one in SB3's ``SAC.train``."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from sb3_camrl.type_aliases import KeywordMap
from sb3_camrl.updates.bins import bin_centres, cross_entropy, value_of
from sb3_camrl.updates.networks import Inputs, Network, RowTasks

_SQUASH_EPSILON = 1e-6  # SB3's, inside log(1 - a^2)


class SacNetworks(NamedTuple):
    actor: Network  # gives the means and then the log(std)s, (K, rows, 2 * actions)
    critics: Network  # (K, critics, rows), and with ``critic_bins`` (K, critics, rows, bins)
    targets: Callable[[Inputs, th.Tensor], th.Tensor]  # the critics' slow copies
    log_temperatures: Network | None  # (K, T), or None if the temperature is fixed


class Transitions(NamedTuple):
    observations: Inputs
    actions: th.Tensor
    next_observations: Inputs
    rewards: th.Tensor  # (K, rows): scaled, and with n-step returns discounted and summed
    discounts: th.Tensor  # (K, rows), of the next state's value: 0 where the episode has really ended
    tasks: RowTasks
    learning: th.Tensor  # (K, T): false for a task that is left out, whether or not it has rows


class Sample(NamedTuple):
    """Actions a = tanh(u), where u is from a diagonal Gaussian."""

    unsquashed: th.Tensor
    actions: th.Tensor
    log_probs: th.Tensor


def mean_and_log_std(outputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    mean, log_std = outputs.chunk(2, dim=-1)
    return mean, log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)


def squashed_log_prob(noise: th.Tensor, log_std: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """log pi(a), where a = tanh(mean + std * noise)."""
    slope = 1 - actions * actions + _SQUASH_EPSILON
    surprise = th.addcmul(slope.log() + log_std, noise, noise, value=0.5).sum(dim=-1)
    return -noise.shape[-1] * math.log(2 * math.pi) / 2 - surprise


def draw(outputs: th.Tensor, noise: th.Tensor) -> Sample:
    """The actor's actions for this standard normal noise, in as many entries as that has."""
    mean, log_std = mean_and_log_std(outputs)
    if (n_own := noise.shape[-1]) < mean.shape[-1]:
        mean = mean[..., :n_own]
        log_std = log_std[..., :n_own]
    unsquashed = mean.addcmul(log_std.exp(), noise)
    actions = unsquashed.tanh()
    return Sample(unsquashed, actions, squashed_log_prob(noise, log_std, actions))


class SacLosses:
    """SAC's equations. A baseline overrides those in which it differs.

    :param model: Has the settings that the networks share
    :param settings: SAC's options, and those that are the algorithm's own
    """

    def __init__(self, networks: SacNetworks, model: SAC, settings: KeywordMap) -> None:
        self.networks = networks
        self.model = model
        self.settings = settings
        self._centres = bin_centres(settings["critic_bins"], model.device) if settings["critic_bins"] else None

    def values(self, outputs: th.Tensor) -> th.Tensor:
        """Q, (K, critics, rows), from what the critics give."""
        return outputs if self._centres is None else value_of(outputs, self._centres)

    def temperatures(self, tasks: RowTasks) -> th.Tensor:
        """alpha, (K, T)."""
        if self.networks.log_temperatures is None:
            return self.model.ent_coef_tensor.expand_as(tasks.counts)
        return self.networks.log_temperatures().detach().exp()

    def action_cost(self, observations: Inputs, sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        """alpha log pi(a|s): what the reward loses, in the critics' target and in the actor's loss."""
        return temperatures * sample.log_probs

    @th.no_grad()
    def soft_targets(self, batch: Transitions, noise: th.Tensor, temperatures: th.Tensor) -> th.Tensor:
        """r + gamma (min Q'(s', a') - alpha log pi(a'|s')), or with ``mean_target`` the mean of Q'."""
        sample = draw(self.networks.actor(batch.next_observations), noise)
        values = self.values(self.networks.targets(batch.next_observations, sample.actions))
        value = values.mean(dim=1) if self.settings["mean_target"] else values.amin(dim=1)
        cost = self.action_cost(batch.next_observations, sample, temperatures)
        return batch.rewards.addcmul(batch.discounts, value - cost)

    def critic_loss(self, batch: Transitions, targets: th.Tensor) -> th.Tensor:
        """Half the sum over the critics of (Q(s, a) - target)^2, by row. With bins, the sum of cross-entropies."""
        outputs = self.networks.critics.learning(batch.observations, batch.actions)
        if self._centres is not None:
            return cross_entropy(outputs, targets[:, None], self._centres).sum(dim=1)
        errors = outputs - targets[:, None]
        return (errors * errors).sum(dim=1) / 2

    def actor_loss(self, observations: Inputs, sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        """alpha log pi(a|s) - min Q(s, a), or with ``mean_actor_loss`` the mean of Q, by row."""
        values = self.values(self.networks.critics(observations, sample.actions))
        value = values.mean(dim=1) if self.settings["mean_actor_loss"] else values.amin(dim=1)
        return self.action_cost(observations, sample, temperatures) - value

    def temperature_loss(self, log_temperatures: th.Tensor, sample: Sample, tasks: RowTasks) -> th.Tensor:
        """-log(alpha) (log pi(a|s) + target entropy), summed over the tasks, since each has an alpha to itself."""
        excess_entropy = tasks.losses(-float(self.model.target_entropy) - sample.log_probs.detach())
        return (log_temperatures * excess_entropy).sum(dim=1, keepdim=True)

    def task_weights(self, batch: Transitions, temperatures: th.Tensor, critic_losses: th.Tensor) -> th.Tensor | None:
        """Factors on the tasks' losses, (K, T), or None if all count alike."""
        return None

    def after_step(self, batch: Transitions, critic_losses: th.Tensor) -> dict[str, th.Tensor]:
        """Further figures for the log, each (K, T)."""
        return {}


def sac_step(losses: SacLosses, batch: Transitions, noise: th.Tensor, with_actor: bool) -> dict[str, th.Tensor]:
    """One step of the critics and then of the temperatures and the actor. Returns the log's figures, each (K, T).

    :param noise: Standard normal, (2, K, rows, actions): for the actions, and for the next states' actions
    """
    actor, critics, _, log_temperatures = losses.networks
    temperatures = losses.temperatures(batch.tasks)
    row_temperatures = batch.tasks.by_row(temperatures)

    targets = losses.soft_targets(batch, noise[1], row_temperatures)
    critic_losses = batch.tasks.losses(losses.critic_loss(batch, targets))
    weights = losses.task_weights(batch, temperatures, critic_losses.detach())
    _descend(critics, critic_losses, weights, errors=critic_losses)
    figures = {"ent_coef": temperatures, "critic_loss": critic_losses.detach()}

    if with_actor:
        sample = draw(actor.learning(batch.observations), noise[0])
        if log_temperatures is not None:
            log_temperatures.descend(losses.temperature_loss(log_temperatures.learning(), sample, batch.tasks))
        actor_losses = batch.tasks.losses(losses.actor_loss(batch.observations, sample, row_temperatures))
        _descend(actor, actor_losses, weights)
        figures["actor_loss"] = actor_losses.detach()
    return figures | losses.after_step(batch, figures["critic_loss"])


def _descend(network: Network, losses: th.Tensor, weights: th.Tensor | None, errors: th.Tensor | None = None) -> None:
    if weights is None:
        network.descend(losses, errors)
    else:  # where no task counts, momentum would move the network even so
        network.descend(weights * losses, errors, skip=~weights.any(dim=1))
