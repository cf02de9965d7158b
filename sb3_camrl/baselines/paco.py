"""PaCo's guard against one task's exploding loss. Its network is in ``policies``."""

import warnings
from typing import Any

import torch as th

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method
from sb3_camrl.multitask.checks import check_positive
from sb3_camrl.type_aliases import Keywords
from sb3_camrl.updates.sac import SacLosses, Transitions

PAPERS_LOSS_LIMIT = 3000.0


def automatic_loss_limit(largest_reward: th.Tensor, gamma: float) -> th.Tensor:
    """The paper's limit or, if that is more, the largest squared error that the rewards can explain.

    A return lies within r / (1 - gamma) of 0, so a value that is off by twice as much has left all possible returns.
    The limit is the same for all tasks, since one task's large values spill into the others' through the shared sets.
    """
    largest_error = 2 * largest_reward / max(1 - gamma, 1e-6)
    return largest_error.square().clamp(min=PAPERS_LOSS_LIMIT)


class PacoSacLosses(SacLosses):
    @property
    def _policy(self) -> Any:
        return self.model.policy

    def _masked(self, batch: Transitions, critic_losses: th.Tensor) -> th.Tensor:
        limit = self.settings["loss_limit"]
        if limit == "auto":
            limit = automatic_loss_limit(self._policy.largest_reward, self.model.gamma)
        own_losses = critic_losses * batch.learning.float().mean()  # a task's share of the rows grows as others stop
        return own_losses > (th.inf if limit is None else limit)

    def task_weights(self, batch: Transitions, temperatures: th.Tensor, critic_losses: th.Tensor) -> th.Tensor:
        self._policy.largest_reward.clamp_(min=batch.rewards.abs().max())
        return (batch.learning & ~self._masked(batch, critic_losses)).float()

    def after_step(self, batch: Transitions, critic_losses: th.Tensor) -> dict[str, th.Tensor]:
        if (masked := self._masked(batch, critic_losses)).any():
            warnings.warn(
                f"PaCo leaves out a task whose critic loss is above loss_limit={self.settings['loss_limit']!r}, as the "
                "log shows under `masked`. If that lasts, lower learning_rate or raise the limit.",
                stacklevel=1,
            )
            self.reset(masked[0], (batch.learning & ~masked)[0])
        return {"masked": masked.float()}

    @th.no_grad()
    def reset(self, masked: th.Tensor, sound: th.Tensor) -> None:
        """Each masked task's w becomes a random mean of the sound tasks', the same in the actor and the critics."""
        if not sound.any():
            return
        actor = self._policy.actor
        critic = self._policy.critic
        shape = (int(masked.sum()), int(sound.sum()))
        shares = th.distributions.Dirichlet(th.ones(shape, device=masked.device)).sample()
        for owner, network in [(actor, actor.latent_pi), *((critic, each) for each in critic.q_networks)]:
            mixtures = network.mixtures[-len(masked) :]  # frame stacking has the newest last
            mixtures[masked] = shares @ mixtures[sound]
            for moment in owner.optimizer.state.get(network.mixtures, {}).values():
                if th.is_tensor(moment) and moment.ndim:
                    moment[-len(masked) :][masked] = 0
        for network, target in zip(critic.q_networks, self._policy.critic_target.q_networks, strict=True):
            target.mixtures[-len(masked) :][masked] = network.mixtures[-len(masked) :][masked]


def _own_defaults(off_policy: bool) -> Keywords:
    return {"loss_limit": "auto"} if off_policy else {}


class PaCo(SharedAlgorithm):
    """PaCo (Sun et al. 2022, arXiv 2210.11653): each task's parameters are its own mixture of shared sets.

    They are sum_k w_k Phi_k, with free weights w per task. ``help(MultiTaskSAC)`` lists the other settings.

    :param policy_kwargs: There are ``n_sets`` (5), each for an MLP of the sizes ``net_arch``.
    :param loss_limit: SAC leaves a task with a larger critic loss, on scaled rewards, out of that update, and its w
        becomes a random mean of the other tasks'. ``train/masked`` logs how often. The default, "auto", is the
        paper's 3000, raised to the largest loss that the tasks' rewards can explain. None sets no limit.
    """

    zoo_name = "paco"
    method = shared_method("PaCo", network="PaCoPolicy", own_defaults=_own_defaults)
    _sac_losses = PacoSacLosses

    def _check_settings(self) -> None:
        super()._check_settings()
        if (limit := self._settings.own.get("loss_limit")) not in (None, "auto"):
            check_positive("loss_limit", limit)
