"""The policies for PPO and A2C. All take ``ActorCriticPolicy``'s keywords, and do as their namesakes for SAC."""

import copy
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_camrl.multitask.checks import check_finite
from sb3_camrl.policies.base import TaskPolicy
from sb3_camrl.policies.distral import DistralActor, TaskColumns
from sb3_camrl.policies.features import TaskFeatures
from sb3_camrl.policies.networks import MultiHeadMlp, Sizes, YolorMlp, init_orthogonal
from sb3_camrl.policies.soft_module import SoftModuleNetwork
from sb3_camrl.type_aliases import Keywords


class _Towers(nn.Module):
    """Stands for SB3's ``MlpExtractor``, but goes all the way to the distribution's parameters and the value."""

    per_task = ("log_std",)

    def __init__(self, actor: nn.Module, critic: nn.Module, log_std: th.Tensor | None) -> None:
        super().__init__()
        self.policy_net = actor
        self.value_net = critic
        self.log_std = None if log_std is None else nn.Parameter(log_std)  # (T, actions)

    def forward(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        outputs = self.policy_net(features)
        if self.log_std is None:
            return outputs
        return th.cat([outputs, features[:, : len(self.log_std)] @ self.log_std], dim=1)

    def forward_critic(self, features: th.Tensor) -> th.Tensor:
        return self.value_net(features)


class MultiTaskActorCriticPolicy(TaskPolicy, ActorCriticPolicy):
    """The actor and the critic are each one MLP that sees the task's one-hot. Each task has its own log(std)."""

    def _build(self, lr_schedule: Schedule) -> None:
        n_tasks = cast(TaskFeatures, self.features_extractor).n_tasks
        n_outputs = spaces.flatdim(self.action_space)
        hidden = self.net_arch if isinstance(self.net_arch, dict) else {"pi": self.net_arch, "vf": self.net_arch}
        sizes = partial(Sizes, n_tasks, self.features_dim - n_tasks, activation=self.activation_fn)
        actor = self.make_actor_network(sizes(hidden.get("pi", []), n_outputs))
        critic = self.make_network(sizes(hidden.get("vf", []), 1))
        continuous = isinstance(self.action_space, spaces.Box)
        log_std = th.full((n_tasks, n_outputs), float(self.log_std_init)) if continuous else None
        self.mlp_extractor: Any = _Towers(actor, critic, log_std)
        self.action_net = self.value_net = nn.Identity()  # type: ignore[assignment]
        if self.ortho_init:
            init_orthogonal(actor, head_gain=0.01)
            init_orthogonal(critic, head_gain=1.0)
            for each in dict.fromkeys([self.pi_features_extractor, self.vf_features_extractor]):
                each.apply(partial(self.init_weights, gain=np.sqrt(2)))
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def outputs(self, observations: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        """The logits, or the means and then the log(std)s; and the values."""
        features = self.extract_features(observations)
        for_actor, for_critic = features if isinstance(features, tuple) else (features, features)
        return self.mlp_extractor.forward_actor(for_actor), self.mlp_extractor.forward_critic(for_critic)[:, 0]

    def distribution(self, outputs: th.Tensor) -> Distribution:
        """A new object each time, since Distral holds two at once."""
        parameters = outputs.chunk(2, dim=1) if isinstance(self.action_space, spaces.Box) else (outputs,)
        return copy.copy(self.action_dist).proba_distribution(*parameters)

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor) -> Distribution:
        return self.distribution(latent_pi)


class MultiHeadActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``MultiHeadPolicy`` for PPO and A2C."""

    network_class = MultiHeadMlp


class YolorActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``YolorPolicy`` for PPO and A2C."""

    network_class = YolorMlp


class PCGradActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``PCGradPolicy`` for PPO and A2C."""

    own_defaults: ClassVar[Keywords] = {"project_gradients": True}


class SoftModuleActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``SoftModulePolicy`` for PPO and A2C, with the same parameters."""

    network_class = SoftModuleNetwork


class DistralActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``DistralPolicy`` for PPO and A2C.

    :param distilled_share: alpha in the two-column form's logits, alpha h_0 + beta f_i; 0 is the one-column form
    """

    network_class = TaskColumns
    own_defaults: ClassVar[Keywords] = {"distilled_share": 0.0}

    def make_actor_network(self, sizes: Sizes) -> nn.Module:
        share = self.own_settings["distilled_share"]
        check_finite("distilled_share", share, minimum=0)
        if share and not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"Distral's two columns need Discrete actions, not {self.action_space}.")
        return DistralActor(sizes, sizes.output * (2 if isinstance(self.action_space, spaces.Box) else 1), share)

    def distilled_outputs(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        features = self.extract_features(observations)
        return self.mlp_extractor.policy_net.distilled(features[0] if isinstance(features, tuple) else features)
