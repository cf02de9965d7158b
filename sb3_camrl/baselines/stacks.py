"""A shared policy whose networks are plain multi-layer perceptrons, as stacks of one."""

from collections.abc import Callable
from typing import Any

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_camrl.baselines.modules import of_the_one
from sb3_camrl.policies.actor_critic import MultiTaskActorCriticPolicy
from sb3_camrl.policies.networks import ConditionedMlp, MultiHeadMlp, ParallelLinear
from sb3_camrl.training.selection import is_plain_mlp
from sb3_camrl.training.stacked.mlp import mlp
from sb3_camrl.training.stacked.networks import (
    SacParts,
    StackNetwork,
    actor_critic_stack,
    critic_shape,
    sac_stacks,
    shape_of,
    side_by_side,
)
from sb3_camrl.training.stacked.shape import ACTIVATIONS, MlpShape
from sb3_camrl.training.stacked.storage import TrainedStack
from sb3_camrl.updates.networks import Inputs

_HEADS = {ConditionedMlp: nn.Linear, MultiHeadMlp: ParallelLinear}


def can_stack(policy: Any) -> bool:
    if hasattr(policy, "critic"):
        networks = [policy.actor.latent_pi, *policy.critic.q_networks, *policy.critic_target.q_networks]
    else:
        networks = [policy.mlp_extractor.policy_net, policy.mlp_extractor.value_net]
    activation = policy.activation_fn
    return activation in ACTIVATIONS and all(
        type(each) in _HEADS and is_plain_mlp([*each.trunk, each.head], activation, _HEADS[type(each)])
        for each in networks
    )


def sac_stack(model: SAC, layer_norm: bool) -> SacParts:
    actor = model.actor
    network = model.actor.latent_pi
    shapes = _shape(network, model.policy), critic_shape(model, layer_norm)
    features = _features(actor)

    def act(weights: th.Tensor, observations: Inputs) -> th.Tensor:
        return _outputs(network, shapes[0], weights, features(observations)).squeeze(1)

    def judge(weights: th.Tensor, observations: Inputs, actions: th.Tensor) -> th.Tensor:
        return _outputs(network, shapes[1], weights, features(observations), actions).squeeze(3)

    return sac_stacks([model], [list(network.parameters())], act, judge, shapes)


def actor_critic_stack_of(policy: MultiTaskActorCriticPolicy) -> StackNetwork:
    towers = policy.mlp_extractor
    actor = towers.policy_net
    critic = towers.value_net
    shapes = _shape(actor, policy), _shape(critic, policy)
    features = _features(policy)

    def forward(of_actor: th.Tensor, log_stds: th.Tensor, of_critic: th.Tensor, observations: Inputs) -> th.Tensor:
        inputs = features(observations)
        return side_by_side(
            _outputs(actor, shapes[0], of_actor, inputs).squeeze(1),
            actor.split(inputs[0])[0][None] @ log_stds.view(1, actor.n_tasks, log_stds.shape[1] // actor.n_tasks),
            _outputs(critic, shapes[1], of_critic, inputs).squeeze(1),
        )

    row = [*actor.parameters(), *towers.parameters(recurse=False), *critic.parameters()]
    return actor_critic_stack(TrainedStack([row], [policy.optimizer]), forward, *shapes)


def _shape(network: nn.Module, policy: SACPolicy | ActorCriticPolicy) -> MlpShape:
    return shape_of(list(network.parameters())[::2], policy.activation_fn)


def _features(owner: BaseModel) -> Callable[[Inputs], th.Tensor]:
    """The one-hot and the state. The extractor has no parameters, so the actor's serves the critics too."""
    extractor = owner.features_extractor
    assert extractor is not None
    return lambda observations: BaseModel.extract_features(owner, of_the_one(observations), extractor)[None]


def _outputs(
    network: nn.Module, shape: MlpShape, weights: th.Tensor, features: th.Tensor, *more: th.Tensor
) -> th.Tensor:
    """(1, copies, rows, outputs). The tasks' heads run as one wide layer, of which each row keeps its task's part."""
    outputs = mlp(shape, weights, features, *more)
    if not isinstance(network, MultiHeadMlp):
        return outputs
    one_hots = network.split(features[0])[0].T.contiguous()
    return (outputs.mT.unflatten(2, (network.n_tasks, -1)) * one_hots[:, None]).sum(dim=2).mT
