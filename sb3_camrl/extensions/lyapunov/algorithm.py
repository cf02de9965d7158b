"""Lyapunov actor-critic, as a single-task SB3 algorithm."""

import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, ReplayBufferSamples
from stable_baselines3.common.utils import get_parameters_by_name, polyak_update, update_learning_rate

from sb3_camrl.extensions.lyapunov.equations import actor_loss, critic_target, decrease, dual_loss
from sb3_camrl.extensions.lyapunov.policies import CnnPolicy, LyapunovCritic, LyapunovPolicy, MultiInputPolicy
from sb3_camrl.multitask.checks import check_finite
from sb3_camrl.multitask.spaces import Observation

# At 0 only the entropy term would train the actor, and log(lambda) would need ever longer to come back.
MIN_MULTIPLIER = 1e-3
_MULTIPLIER_RATE = 0.1  # of the learning rate


def _check_costs(rewards: np.ndarray | th.Tensor) -> None:
    if (highest := float(rewards.max())) > 0:
        raise ValueError(
            f"LyapunovAC takes minus the reward as a cost, and got the negative cost {-highest:g}. "
            "Give the task rewards that are at most 0, and 0 at its goal, for example with TransformReward."
        )


def _descend(optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class LyapunovAC(SAC):
    """Lyapunov actor-critic (Han et al. 2020, arXiv 2004.14288), for holding a system at a goal.

    The cost is minus the reward, so a reward above 0 is refused. The multiplier lambda stays between 0.001 and 1. The
    log has it as ``train/lyapunov_multiplier``, the mean decrease D as ``train/lyapunov_decrease``, and the share of
    sampled steps whose term of D is above 0 as ``train/lyapunov_violations``.

    :param policy: A name such as "MlpPolicy", or a class. There is one critic, and with ``n_critics`` above 1 the
        highest counts.
    :param env: An env with Box actions, or its id
    :param alpha3: The critic must fall by this share of a step's cost, on average. From 0 to below 1.
    :param kwargs: The keywords of SB3's ``SAC``, with its defaults. ``ent_coef`` is beta. Unlike in the paper, actor
        and critic share ``learning_rate``, and lambda learns at a tenth of it.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": LyapunovPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: LyapunovPolicy
    critic: LyapunovCritic
    critic_target: LyapunovCritic
    replay_buffer: ReplayBuffer

    def __init__(
        self, policy: str | type[LyapunovPolicy], env: GymEnv | str, *, alpha3: float = 0.1, **kwargs: Any
    ) -> None:
        self.alpha3 = alpha3
        super().__init__(policy, env, **kwargs)

    def _setup_model(self) -> None:
        check_finite("alpha3", self.alpha3, minimum=0)  # here, since load() can change it too
        if self.alpha3 >= 1:
            raise ValueError(f"alpha3 must be below 1, or no discounted critic can fall enough, not {self.alpha3!r}.")
        if not issubclass(self.policy_class, LyapunovPolicy):
            raise ValueError(
                f"policy must be one of {list(self.policy_aliases)} or a subclass, not {self.policy_class.__name__}, "
                "whose critic can be negative."
            )
        super()._setup_model()
        self.batch_norm_stats += get_parameters_by_name(self.actor, ["running_"])
        self.batch_norm_stats_target += get_parameters_by_name(self.policy.actor_target, ["running_"])
        self.log_multiplier = th.zeros(1, device=self.device, requires_grad=True)
        # No momentum, so that lambda rises exactly when D > 0.
        self.multiplier_optimizer = th.optim.Adam([self.log_multiplier], betas=(0.0, 0.999))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "multiplier_optimizer"], [*variables, "log_multiplier"]

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        normalizer = self._vec_normalize_env
        _check_costs(reward if normalizer is None else normalizer.get_original_reward())
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, *args, **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        """Update the critic, the actor and the multipliers from replay.

        :param gradient_steps: The number of updates
        :param batch_size: The transitions in each update's batch
        """
        # Others fill the buffer too, and a sample could miss a rare reward or hide it in an n-step sum.
        _check_costs(self.replay_buffer.rewards[: self.replay_buffer.size()])
        self.policy.set_training_mode(True)
        optimizers = [self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer]
        self._update_learning_rate([optimizer for optimizer in optimizers if optimizer is not None])
        rate = self.lr_schedule(self._current_progress_remaining)
        update_learning_rate(self.multiplier_optimizer, _MULTIPLIER_RATE * rate)
        logged = []
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            _check_costs(batch.rewards)  # HER computes new ones
            if self.use_sde:
                self.actor.reset_noise()
                self.policy.actor_target.reset_noise()
            logged.append(self._update_critic(batch) | self._update_actor(batch))
            self._n_updates += 1
            if self._n_updates % self.target_update_interval == 0:
                self._update_targets()
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name in logged[0] if logged else ():
            self.logger.record(f"train/{name}", np.mean([step[name] for step in logged]))

    def _update_critic(self, batch: ReplayBufferSamples) -> dict[str, float]:
        with th.no_grad():
            next_actions = self.policy.actor_target(batch.next_observations)
            next_values = (1 - batch.dones) * self.critic_target.value(batch.next_observations, next_actions)
            discounts = self.gamma if batch.discounts is None else batch.discounts
            targets = critic_target(-batch.rewards, next_values, discounts)
        errors = th.cat(self.critic(batch.observations, batch.actions), dim=1) - targets
        loss = errors.square().sum(dim=1).mean() / 2
        _descend(self.critic.optimizer, loss)
        return {"critic_loss": loss.item()}

    def _update_actor(self, batch: ReplayBufferSamples) -> dict[str, float]:
        with th.no_grad():
            values = self.critic.value(batch.observations, batch.actions)
        next_actions = self.actor(batch.next_observations)  # reparameterised: D reaches the actor only through these
        next_values = (1 - batch.dones) * self.critic.value(batch.next_observations, next_actions)
        decreases = decrease(values, next_values, -batch.rewards, self.alpha3)
        _, log_probs = self.actor.action_log_prob(batch.observations)
        multiplier = self.log_multiplier.detach().exp()
        temperature = self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.detach().exp()
        loss = actor_loss(decreases, log_probs, multiplier, temperature)
        _descend(self.actor.optimizer, loss)
        self._update_multipliers(decreases.mean(), -log_probs.mean())
        return {
            "actor_loss": loss.item(),
            "ent_coef": temperature.item(),
            "lyapunov_decrease": decreases.mean().item(),
            "lyapunov_multiplier": multiplier.item(),
            "lyapunov_violations": (decreases > 0).float().mean().item(),
        }

    def _update_multipliers(self, mean_decrease: th.Tensor, entropy: th.Tensor) -> None:
        _descend(self.multiplier_optimizer, dual_loss(self.log_multiplier, mean_decrease))
        self.log_multiplier.data.clamp_(math.log(MIN_MULTIPLIER), 0)  # the logarithm itself, or it would wind up
        if self.log_ent_coef is not None and self.ent_coef_optimizer is not None:
            _descend(self.ent_coef_optimizer, dual_loss(self.log_ent_coef, float(self.target_entropy) - entropy))

    def _update_targets(self) -> None:
        polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
        polyak_update(self.actor.parameters(), self.policy.actor_target.parameters(), self.tau)
        polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
