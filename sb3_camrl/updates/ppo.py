"""PPO's gradient step, and A2C's, which has no clipping. With one task they are those of SB3's ``train``."""

import math
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO

from sb3_camrl.type_aliases import KeywordMap
from sb3_camrl.updates.networks import Inputs, Network, RowTasks

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_KL_MARGIN = 1.5  # SB3 stops an update at so many times target_kl


class Minibatch(NamedTuple):
    """Rows of a rollout. All but the first two are (K, rows)."""

    observations: Inputs
    actions: th.Tensor
    values: th.Tensor
    log_probs: th.Tensor
    advantages: th.Tensor
    returns: th.Tensor
    tasks: RowTasks


class Categorical:
    """torch's own checks its arguments on the host, which a recording or a GPU would have to wait for."""

    def __init__(self, logits: th.Tensor) -> None:
        # Along the middle axis the softmax runs over whole vectors of rows, however few the actions.
        self._log_probs = logits.mT.log_softmax(dim=1)

    def sample(self) -> th.Tensor:
        races = self._log_probs.exp() / th.empty_like(self._log_probs).exponential_()
        return races.argmax(dim=1)[..., None]

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        return self._log_probs.gather(1, actions.mT.long()).squeeze(1)

    def entropy(self) -> th.Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum(dim=1)


class Gaussian:
    """:param outputs: The means and then the log(std)s"""

    def __init__(self, outputs: th.Tensor) -> None:
        self._mean, log_std = outputs.chunk(2, dim=-1)
        self._std = log_std.exp()
        self._log_normaliser = (log_std + _LOG_SQRT_TWO_PI).sum(dim=-1)

    def sample(self) -> th.Tensor:
        return self._mean.addcmul(self._std, th.randn_like(self._mean))

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        noise = (actions - self._mean) / self._std
        return -(noise * noise).sum(dim=-1) / 2 - self._log_normaliser

    def entropy(self) -> th.Tensor:
        return self._log_normaliser + self._mean.shape[-1] / 2


class OtherDistribution:
    """SB3's own, for the actions that only a shared network takes: MultiDiscrete and MultiBinary."""

    def __init__(self, policy: Any, outputs: th.Tensor) -> None:
        self._distribution = policy.distribution(outputs.squeeze(0))

    def sample(self) -> th.Tensor:
        return self._distribution.sample()[None]

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        return self._distribution.log_prob(actions[0])[None]

    def entropy(self) -> th.Tensor:
        return self._distribution.entropy()[None]


Distribution = Categorical | Gaussian | OtherDistribution


def normalize_per_task(advantages: th.Tensor, tasks: RowTasks) -> th.Tensor:
    """As SB3 does over a whole minibatch, or seldom rewarded tasks would count for nothing. A lone row stays."""
    centred = advantages - tasks.by_row(tasks.sums(advantages) / tasks.counts.clamp(min=1))
    stds = (tasks.sums(centred * centred) / (tasks.counts - 1).clamp(min=1)).sqrt()
    return th.where(tasks.by_row(tasks.counts) > 1, centred / (tasks.by_row(stds) + 1e-8), advantages)


class PpoLosses:
    """PPO's and A2C's equations, by row and under their names in SB3's log. A baseline overrides where it differs.

    :param network: Gives the distribution's parameters and then the value, (K, rows, parameters + 1)
    :param model: Has the settings that the networks share
    :param settings: Those that are the algorithm's own
    """

    def __init__(self, network: Network, model: A2C | PPO, settings: KeywordMap) -> None:
        self.network = network
        self.model = model
        self.settings = settings

    def distribution(self, parameters: th.Tensor) -> Distribution:
        if isinstance(self.model.action_space, spaces.Discrete):
            return Categorical(parameters)
        if isinstance(self.model.action_space, spaces.Box):
            return Gaussian(parameters)
        return OtherDistribution(self.model.policy, parameters)

    def distribution_and_values(self, outputs: th.Tensor) -> tuple[Distribution, th.Tensor]:
        parameters, values = outputs.split([outputs.shape[-1] - 1, 1], dim=-1)
        return self.distribution(parameters), values.squeeze(-1)

    def policy_terms(self, batch: Minibatch, log_probs: th.Tensor, clip: th.Tensor) -> dict[str, th.Tensor]:
        advantages = batch.advantages
        if self.model.normalize_advantage:
            advantages = normalize_per_task(advantages, batch.tasks)
        if not isinstance(self.model, PPO):
            return {"policy_loss": -advantages * log_probs}
        # A probe's action may be all but impossible for this policy, and its ratio must not overflow.
        log_ratios = (log_probs - batch.log_probs) * batch.tasks.counted
        ratios = log_ratios.exp()
        excess = ratios.detach() - 1
        is_clipped = excess.abs() > clip
        # min(A r, A clip(r)), whose gradient is zero only where the ratio has passed the clip in A's direction.
        clipped = 1 + excess.clamp(-clip, clip)
        surrogate = advantages * th.where(is_clipped & (advantages * excess > 0), clipped, ratios)
        return {
            "policy_gradient_loss": -surrogate,
            "approx_kl": excess - log_ratios.detach(),
            "clip_fraction": is_clipped.float(),
        }

    def value_loss(self, batch: Minibatch, values: th.Tensor, clip: th.Tensor) -> th.Tensor:
        if getattr(self.model, "clip_range_vf", None) is not None:
            values = batch.values + (values - batch.values).clamp(-clip, clip)
        errors = batch.returns - values
        return errors * errors

    def further_losses(self, batch: Minibatch) -> dict[str, th.Tensor]:
        """Under names that end in "_loss"."""
        return {}

    def reward_bonuses(self, observations: Inputs, actions: th.Tensor, log_probs: th.Tensor) -> th.Tensor:
        """What is added to the rewards of these actions as they are stored, (K, rows)."""
        return th.zeros_like(log_probs)


def ppo_step(losses: PpoLosses, batch: Minibatch, clips: th.Tensor) -> dict[str, th.Tensor]:
    """One step of the actor and the critic, unless ``target_kl`` is passed. Returns the log's figures, each (K, T).

    :param clips: (2, K, 1): each network's ``clip_range`` and ``clip_range_vf``, where it has them
    """
    model = losses.model
    distribution, values = losses.distribution_and_values(losses.network.learning(batch.observations))
    terms = losses.policy_terms(batch, distribution.log_prob(batch.actions), clips[0])
    terms["value_loss"] = losses.value_loss(batch, values, clips[1])
    with th.set_grad_enabled(bool(model.ent_coef)):
        terms["entropy_loss"] = -distribution.entropy()
    terms |= losses.further_losses(batch)

    by_task = batch.tasks.losses(th.stack(list(terms.values()), dim=1))
    weights = {"value_loss": model.vf_coef, "entropy_loss": model.ent_coef}
    factors = by_task.new_tensor([[weights.get(name, name.endswith("_loss"))] for name in terms])
    figures = dict(zip(terms, by_task.detach().unbind(1), strict=True))
    target_kl = getattr(model, "target_kl", None)
    skip = None if target_kl is None else has_strayed(target_kl, figures["approx_kl"])
    losses.network.descend((factors * by_task).sum(dim=1), figures["value_loss"], skip)
    return figures


def has_strayed(target_kl: float, approx_kl: th.Tensor) -> th.Tensor:
    """By network, whether it has moved too far from the policy that collected the rollout."""
    return ~(approx_kl.mean(dim=1) <= _KL_MARGIN * target_kl)
