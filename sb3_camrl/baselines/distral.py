"""Distral: task policies that pay for straying from a policy distilled from all of them."""

import warnings
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from sb3_camrl.baselines.actor_critic_update import ActorCriticUpdate
from sb3_camrl.baselines.sac_update import SacUpdate, Sample, squashed_log_prob
from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method
from sb3_camrl.multitask.checks import check_finite, check_flag, check_positive


def reward_bonus(distilled_log_probs: th.Tensor, log_probs: th.Tensor, c_kl: float, c_ent: float) -> th.Tensor:
    """c_kl log pi_0(a|s) - (c_kl + c_ent) log pi_i(a|s)"""
    return c_kl * distilled_log_probs - (c_kl + c_ent) * log_probs


class DistralSacUpdate(SacUpdate):
    def _distilled(self, observations: dict[str, th.Tensor]) -> tuple[th.Tensor, th.Tensor]:
        mean, log_std = self.policy.distilled_outputs(observations).chunk(2, dim=1)
        return mean, log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)

    def action_cost(self, observations: dict[str, th.Tensor], sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        with th.no_grad():  # the task policy moves toward pi_0, and pi_0 only by its own loss
            distilled = self._distilled(observations)
        distilled_log_probs = squashed_log_prob(sample.unsquashed, *distilled)
        return -reward_bonus(distilled_log_probs, sample.log_probs, self.settings["c_kl"], self.settings["c_ent"])

    def actor_loss(self, observations: dict[str, th.Tensor], sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        likelihood = squashed_log_prob(sample.unsquashed.detach(), *self._distilled(observations))
        return super().actor_loss(observations, sample, temperatures) - self.settings["c_kl"] * likelihood


class DistralActorCriticUpdate(ActorCriticUpdate):
    def _distilled_log_probs(self, observations: Any, actions: th.Tensor) -> th.Tensor:
        return self.policy.distribution(self.policy.distilled_outputs(observations)).log_prob(actions)

    def reward_bonuses(self, observations: Any, actions: th.Tensor, log_probs: th.Tensor) -> np.ndarray:
        distilled_log_probs = self._distilled_log_probs(observations, actions)
        return reward_bonus(distilled_log_probs, log_probs, self.settings["c_kl"], self.settings["c_ent"]).cpu().numpy()

    def further_losses(self, observations: Any, actions: th.Tensor) -> dict[str, th.Tensor]:
        return {"distillation_loss": -self._distilled_log_probs(observations, actions)}


def _own_defaults(off_policy: bool) -> dict[str, Any]:
    price = 0.05 if off_policy else 0.005
    return {"c_kl": price, "c_ent": price, "two_columns": False}


class Distral(SharedAlgorithm):
    """Distral (Teh et al. 2017, arXiv 1707.04175). See docs/baselines/distral.md.

    :param c_kl: The price of straying from the distilled policy, in units of the reward
    :param c_ent: The reward for entropy
    :param two_columns: Add the distilled policy's logits to each task's. For Discrete actions only.
    """

    zoo_name = "distral"
    method = shared_method("Distral", network="DistralPolicy", own_defaults=_own_defaults)
    _sac_update = DistralSacUpdate
    _actor_critic_update = DistralActorCriticUpdate

    def _check_settings(self) -> None:
        super()._check_settings()
        own, spec = self._settings.own, self._settings.learner
        check_positive("c_kl", own["c_kl"])
        check_finite("c_ent", own["c_ent"], minimum=0)
        check_flag("two_columns", own["two_columns"])
        if spec.algo_class is SAC and own["two_columns"]:
            raise ValueError(f"two_columns needs Discrete actions, not {self.action_space}.")
        if spec.algo_class is SAC and spec.kwargs.get("ent_coef", "auto") != "auto":
            raise ValueError("Distral's temperature is c_kl + c_ent. Set those in place of ent_coef.")
        if spec.kwargs.get("target_entropy", "auto") != "auto":
            warnings.warn("Distral's temperature is fixed, so target_entropy changes nothing.", stacklevel=4)

    def _learner_kwargs(self) -> dict[str, Any]:
        own, kwargs = self._settings.own, super()._learner_kwargs()
        temperature = own["c_kl"] + own["c_ent"]
        if own["two_columns"]:
            kwargs["policy_kwargs"]["distilled_share"] = own["c_kl"] / temperature
        return kwargs | ({"ent_coef": temperature} if self._settings.learner.algo_class is SAC else {})
