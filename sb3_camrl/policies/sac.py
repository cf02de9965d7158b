"""The policies for SAC. All take ``SACPolicy``'s keywords."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import nn

from sb3_camrl.policies.base import TaskPolicy
from sb3_camrl.policies.distral import DistralActor, TaskColumns
from sb3_camrl.policies.networks import MultiHeadMlp, Sizes, YolorMlp
from sb3_camrl.policies.soft_module import SoftModuleNetwork
from sb3_camrl.type_aliases import Keywords


class _Half(nn.Module):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        return outputs.chunk(2, dim=1)[self.index]


class _Actor(Actor):
    def save(self, path: str) -> None:
        raise TypeError("This actor cannot be loaded without its policy, which builds its layers. Use policy.save().")


class MultiTaskPolicy(TaskPolicy, SACPolicy):
    """The actor and each critic are one MLP that sees the task's one-hot."""

    def _sizes(self, kwargs: Keywords, n_actions_in: int, n_outputs: int) -> Sizes:
        n_tasks = kwargs["features_extractor"].n_tasks
        n_inputs = kwargs["features_dim"] - n_tasks + n_actions_in
        return Sizes(n_tasks, n_inputs, kwargs["net_arch"], n_outputs, self.activation_fn, n_actions_in)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        actor: Any = _Actor(**kwargs)
        actor.latent_pi = self.make_actor_network(self._sizes(kwargs, 0, 2 * get_action_dim(self.action_space)))
        actor.mu = _Half(0)
        actor.log_std = _Half(1)
        return actor.to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> ContinuousCritic:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        critic = ContinuousCritic(**kwargs)
        for index in range(critic.n_critics):
            critic.q_networks[index] = self.make_network(self._sizes(kwargs, get_action_dim(self.action_space), 1))
            critic.add_module(f"qf{index}", critic.q_networks[index])
        return critic.to(self.device)


class MultiHeadPolicy(MultiTaskPolicy):
    """Shared trunks, with one output layer per task."""

    network_class = MultiHeadMlp


class YolorPolicy(MultiTaskPolicy):
    """Shared networks, whose output layer each task shifts and scales with learned vectors.

    It computes m_t * head(trunk(state) + a_t), with vectors per task that start at N(1, 0.02^2) and N(0, 0.02^2). The
    head is the last hidden layer and the output layer.
    """

    network_class = YolorMlp


class PCGradPolicy(MultiTaskPolicy):
    """``MultiTaskPolicy``, whose ``optimizer_step`` projects the conflicts out of the tasks' gradients."""

    own_defaults: ClassVar[Keywords] = {"project_gradients": True}


class SoftModulePolicy(MultiTaskPolicy):
    """Softly routed modules behind a state encoder of the sizes ``net_arch``.

    :param modules: "shallow" (2 layers of 2 modules of 256), "deep" (4, 4, 128), or three such numbers
    """

    network_class = SoftModuleNetwork


class DistralPolicy(MultiTaskPolicy):
    """An actor and critics of its own for each task, and a distilled policy that ``Distral`` trains."""

    network_class = TaskColumns

    def make_actor_network(self, sizes: Sizes) -> nn.Module:
        return DistralActor(sizes, sizes.output)

    def distilled_outputs(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        """The distilled policy's means, then its log(std)s, before the tanh."""
        actor: Any = self.actor
        return actor.latent_pi.distilled(actor.extract_features(observations, actor.features_extractor))
