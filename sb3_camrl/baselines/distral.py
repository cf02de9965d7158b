"""Distral: task policies that pay for straying from a policy distilled from all of them."""

import warnings
from typing import cast

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.policies import BasePolicy

from sb3_camrl.baselines.modules import of_the_one
from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method
from sb3_camrl.multitask.checks import check_finite, check_flag, check_positive
from sb3_camrl.policies import DistralPolicy
from sb3_camrl.type_aliases import KeywordMap, Keywords
from sb3_camrl.updates.networks import Inputs
from sb3_camrl.updates.ppo import Minibatch, PpoLosses
from sb3_camrl.updates.sac import SacLosses, Sample, mean_and_log_std, squashed_log_prob


def reward_bonus(distilled_log_probs: th.Tensor, log_probs: th.Tensor, settings: KeywordMap) -> th.Tensor:
    """c_kl log pi_0(a|s) - (c_kl + c_ent) log pi_i(a|s)"""
    return settings["c_kl"] * distilled_log_probs - (settings["c_kl"] + settings["c_ent"]) * log_probs


def _distilled_outputs(policy: BasePolicy, observations: Inputs) -> th.Tensor:
    return cast(DistralPolicy, policy).distilled_outputs(of_the_one(observations))[None]


def _log_prob_under(outputs: th.Tensor, unsquashed: th.Tensor) -> th.Tensor:
    mean, log_std = mean_and_log_std(outputs)
    return squashed_log_prob((unsquashed - mean) / log_std.exp(), log_std, unsquashed.tanh())


class DistralSacLosses(SacLosses):
    def action_cost(self, observations: Inputs, sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        with th.no_grad():  # the task policy moves toward pi_0, and pi_0 only by its own loss
            distilled = _distilled_outputs(self.model.policy, observations)
        return -reward_bonus(_log_prob_under(distilled, sample.unsquashed), sample.log_probs, self.settings)

    def actor_loss(self, observations: Inputs, sample: Sample, temperatures: th.Tensor) -> th.Tensor:
        likelihood = _log_prob_under(_distilled_outputs(self.model.policy, observations), sample.unsquashed.detach())
        return super().actor_loss(observations, sample, temperatures) - self.settings["c_kl"] * likelihood


class DistralPpoLosses(PpoLosses):
    def _distilled_log_probs(self, observations: Inputs, actions: th.Tensor) -> th.Tensor:
        return self.distribution(_distilled_outputs(self.model.policy, observations)).log_prob(actions)

    def reward_bonuses(self, observations: Inputs, actions: th.Tensor, log_probs: th.Tensor) -> th.Tensor:
        return reward_bonus(self._distilled_log_probs(observations, actions), log_probs, self.settings)

    def further_losses(self, batch: Minibatch) -> dict[str, th.Tensor]:
        return {"distillation_loss": -self._distilled_log_probs(batch.observations, batch.actions)}


def _own_defaults(off_policy: bool) -> Keywords:
    price = 0.05 if off_policy else 0.005
    return {"c_kl": price, "c_ent": price, "two_columns": False}


class Distral(SharedAlgorithm):
    """Distral (Teh et al. 2017, arXiv 1707.04175): each task's policy pi_i stays near a distilled one, pi_0.

    SAC has the term for that in the actor's loss and in the critics' target, with ``n_steps`` above 1 at the last step
    only. Its temperature is fixed at c_kl + c_ent. PPO and A2C add the term to the rollout's rewards, and log -log pi_0
    as ``train/distillation_loss``. A feature extractor is shared by all policies. ``help(MultiTaskSAC)`` lists the
    other settings.

    The paper trains with A3C and soft Q-learning, on discrete actions. For Box actions pi_0 is a Gaussian here, and
    under SAC it is fitted to fresh actions of the task policies on replayed states.

    :param c_kl: The price of straying from pi_0, per step and in units of the scaled reward. By default 0.05 for SAC,
        and else 0.005.
    :param c_ent: The reward for entropy, with the same default. The paper's alpha of 0.5 is ``c_ent = c_kl``, and its 1
        is ``c_ent = 0``.
    :param two_columns: For Discrete actions only, make a task's logits alpha h_0 + beta f_i. h_0 are the distilled
        logits, alpha is c_kl / (c_kl + c_ent) and beta is 1 / (c_kl + c_ent). A task's column gives beta f_i directly,
        since a beta of 100 or more would otherwise multiply its learning rate.
    """

    zoo_name = "distral"
    method = shared_method("Distral", network="DistralPolicy", own_defaults=_own_defaults)
    _sac_losses = DistralSacLosses
    _ppo_losses = DistralPpoLosses

    def _check_settings(self) -> None:
        super()._check_settings()
        own = self._settings.own
        spec = self._settings.learner
        check_positive("c_kl", own["c_kl"])
        check_finite("c_ent", own["c_ent"], minimum=0)
        check_flag("two_columns", own["two_columns"])
        if spec.algo_class is SAC and own["two_columns"]:
            raise ValueError(f"two_columns needs Discrete actions, not {self.action_space}.")
        if spec.algo_class is SAC and spec.kwargs.get("ent_coef", "auto") != "auto":
            raise ValueError("Distral's temperature is c_kl + c_ent. Set those in place of ent_coef.")
        if spec.kwargs.get("target_entropy", "auto") != "auto":
            warnings.warn("Distral's temperature is fixed, so target_entropy changes nothing.", stacklevel=4)

    def _learner_kwargs(self) -> Keywords:
        own = self._settings.own
        kwargs = super()._learner_kwargs()
        temperature = own["c_kl"] + own["c_ent"]
        if own["two_columns"]:
            kwargs["policy_kwargs"]["distilled_share"] = own["c_kl"] / temperature
        return kwargs | ({"ent_coef": temperature} if self._settings.learner.algo_class is SAC else {})
