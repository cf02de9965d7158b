"""SAC for Discrete actions, as a single-task SB3 algorithm."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import polyak_update

from sb3_camrl.learners.discrete_sac.replay import DiscreteReplayBuffer, DiscreteSamples
from sb3_camrl.learners.old_paths import old_module_paths
from sb3_camrl.multitask.checks import check_count, check_flag, check_fraction
from sb3_camrl.policies.discrete_sac import CnnPolicy, DiscreteSACPolicy, MultiInputPolicy
from sb3_camrl.type_aliases import Keywords

_PRIORITY_FLOOR = 1e-6


def soft_values(log_probs: th.Tensor, q_values: th.Tensor, temperature: th.Tensor) -> th.Tensor:
    """sum_a pi(a|s) (min Q(s, a) - alpha log pi(a|s)): the critic's bootstrap, and minus the actor's loss."""
    return (log_probs.exp() * (q_values.amin(dim=0) - temperature * log_probs)).sum(dim=1)


class DiscreteSAC(SAC):
    """SAC for Discrete actions (Christodoulou 2019, arXiv 1910.07207), with defaults for small problems.

    It takes no gSDE, action noise, HER or other buffer class. Unlike in the paper, the actor's loss reuses the Q-values
    from before the critics' step, which saves a pass through them.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param env: An env with Discrete actions, or its id
    :param learning_rate: The learning rate of the actor, the critics and the temperature, or a schedule of it
    :param buffer_size: The steps that replay holds
    :param learning_starts: Steps of random actions before the first update
    :param batch_size: The transitions in each update's batch
    :param tau: The share by which the target critics move toward the critics
    :param gamma: The discount
    :param train_freq: Steps between two rounds of updates
    :param gradient_steps: Updates in a round
    :param n_steps: The steps of reward in each target, for Dict observations too. These returns have no entropy terms,
        as in SB3's SAC, and are not corrected for being off-policy. 1 is the paper's method.
    :param ent_coef: The temperature, or "auto" to learn it, or "auto_0.1" to learn it from 0.1
    :param target_entropy_ratio: A learned temperature steers the entropy to this share of log(number of actions). At
        the paper's 0.98 the temperature can grow without bound.
    :param target_update_interval: Updates between two moves of the target critics
    :param prioritized_replay: Draw transitions by their TD error. A draw takes time in proportion to the buffer's size.
    :param priority_exponent: The odds of a draw are ``|TD error|`` to this power.
    :param importance_exponent: The exponent of the weights that undo that bias in the critics' loss. It rises to 1 over
        the run.
    :param stacked_frames: Observations are stacks of frames along their first axis, so store each frame once. There is
        2% of room for episodes' first frames, so with episodes under 50 steps replay holds somewhat fewer steps.
    :param stats_window_size: The episodes behind the logged means
    :param tensorboard_log: A folder for TensorBoard
    :param policy_kwargs: As for SB3's SAC, and ``dueling=True`` for Q = V + A - mean A in each critic. The default is
        fused Adam and two hidden layers of 128, or none behind ``NatureCNN``.
    :param verbose: 0 for silence, or 1 to print the log
    :param seed: The seed of the weights, the env and the global random generators
    :param device: "cpu", "cuda", or "auto" for a GPU if there is one
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": DiscreteSACPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    actor: Any
    replay_buffer: DiscreteReplayBuffer

    def __init__(
        self,
        policy: str | type[DiscreteSACPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 2e-3,
        buffer_size: int = 100_000,
        learning_starts: int = 500,
        batch_size: int = 64,
        tau: float = 0.05,
        gamma: float = 0.997,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        n_steps: int = 20,
        ent_coef: str | float = "auto",
        target_entropy_ratio: float = 0.8,
        target_update_interval: int = 1,
        prioritized_replay: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        stacked_frames: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: Keywords | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        check_count("n_steps", n_steps)
        check_flag("prioritized_replay", prioritized_replay)
        check_flag("stacked_frames", stacked_frames)
        check_fraction("target_entropy_ratio", target_entropy_ratio)
        check_fraction("priority_exponent", priority_exponent)
        check_fraction("importance_exponent", importance_exponent)
        OffPolicyAlgorithm.__init__(  # SAC's own constructor admits only Box actions
            self,
            *(policy, env, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma, train_freq),
            gradient_steps=gradient_steps,
            n_steps=n_steps,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
            sde_support=False,
            supported_action_spaces=(spaces.Discrete,),
            support_multi_env=True,
        )
        self.ent_coef = ent_coef
        self.target_entropy_ratio = target_entropy_ratio
        self.target_update_interval = target_update_interval
        self.stacked_frames = stacked_frames
        self.prioritized_replay = prioritized_replay
        self.priority_exponent = priority_exponent
        self.importance_exponent = importance_exponent
        self.log_ent_coef = self.ent_coef_optimizer = None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        if getattr(self.action_space, "start", 0) != 0:
            raise ValueError(f"DiscreteSAC needs actions that start at 0, not {self.action_space}.")
        self.target_entropy = self.target_entropy_ratio * math.log(spaces.flatdim(self.action_space))
        self.replay_buffer_class = DiscreteReplayBuffer
        self.replay_buffer_kwargs = {"prioritized": self.prioritized_replay, "stacked_frames": self.stacked_frames}
        n_steps = self.n_steps  # or SB3 would warn that the buffer ignores them
        self.n_steps = 1
        super()._setup_model()
        self.n_steps = n_steps

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "replay_buffer_class", "replay_buffer_kwargs"]

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Self:
        """Load a saved model as SB3 does, also one that an earlier release wrote.

        :param args: The arguments of SB3's ``load``, of which the first is the file
        :param kwargs: Its keywords
        """
        with old_module_paths():
            return super().load(*args, **kwargs)

    def load_replay_buffer(self, *args: Any, **kwargs: Any) -> None:
        """Load a replay buffer as SB3 does, also one that an earlier release wrote.

        :param args: The arguments of SB3's ``load_replay_buffer``, of which the first is the file
        :param kwargs: Its keywords
        """
        with old_module_paths():
            super().load_replay_buffer(*args, **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        """Update the critics, the actor and the temperature from replay.

        :param gradient_steps: The number of updates
        :param batch_size: The transitions in each update's batch
        """
        self.policy.set_training_mode(True)
        optimizers = [self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer]
        self._update_learning_rate([optimizer for optimizer in optimizers if optimizer is not None])
        logged = []
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, self._vec_normalize_env, self.n_steps, self.gamma)
            logged.append(self._gradient_step(batch))
            self._n_updates += 1
            if self._n_updates % self.target_update_interval == 0:
                polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
                polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name in logged[0] if logged else ():
            self.logger.record(f"train/{name}", np.mean([step[name].item() for step in logged]))

    def _gradient_step(self, batch: DiscreteSamples) -> dict[str, th.Tensor]:
        temperature = self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.detach().exp()
        q_values = self.critic(batch.observations)
        critic_loss = self._critic_loss(batch, q_values, temperature)
        self.critic.optimizer.zero_grad()
        critic_loss.backward()
        self.critic.optimizer.step()

        log_probs = self.actor.log_probs(batch.observations)
        actor_loss = -soft_values(log_probs, q_values.detach(), temperature).mean()
        self.actor.optimizer.zero_grad()
        actor_loss.backward()
        self.actor.optimizer.step()

        entropy = -(log_probs.exp() * log_probs).sum(dim=1).mean().detach()
        if self.log_ent_coef is not None and self.ent_coef_optimizer is not None:
            self.log_ent_coef.grad = (entropy - self.target_entropy).reshape(1)  # of log(alpha) (H - target)
            self.ent_coef_optimizer.step()
        losses = {"critic_loss": critic_loss.detach(), "actor_loss": actor_loss.detach()}
        return losses | {"ent_coef": temperature, "entropy": entropy}

    def _critic_loss(self, batch: DiscreteSamples, q_values: th.Tensor, temperature: th.Tensor) -> th.Tensor:
        with th.no_grad():
            next_log_probs = self.actor.log_probs(batch.next_observations)
            next_values = soft_values(next_log_probs, self.critic_target(batch.next_observations), temperature)
        taken = q_values.take_along_dim(batch.actions[None, :, None], dim=2)[..., 0]
        errors = taken - (batch.rewards + batch.discounts * next_values)
        losses = errors.square().sum(dim=0) / 2
        if self.prioritized_replay:
            exponent = 1 - (1 - self.importance_exponent) * max(self._current_progress_remaining, 0)
            losses = losses * (batch.odds.min() / batch.odds) ** exponent
            surprise = errors.detach().abs().mean(dim=0).nan_to_num(0, 0).cpu().numpy() + _PRIORITY_FLOOR
            self.replay_buffer.set_priorities(batch.rows, surprise**self.priority_exponent)
        return losses.mean()
