"""Which of an SB3 model's parameters are its actor's, and which its critic's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import nn


def optimizer_of(model: Any, part: str) -> th.optim.Optimizer:
    """:param part: "actor" or "critic". A2C and PPO have one optimizer for both."""
    return getattr(model, part).optimizer if isinstance(model, OffPolicyAlgorithm) else model.policy.optimizer


def actor_parameters(model: Any) -> list[nn.Parameter]:
    """The parameters on which the actions depend, including a feature extractor that the critic shares."""
    if isinstance(model, OffPolicyAlgorithm):
        return list(model.actor.parameters())
    policy = model.policy
    modules = (policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net)
    log_std = [policy.log_std] if hasattr(policy, "log_std") else []
    return [parameter for module in modules for parameter in module.parameters()] + log_std


def critic_parameters(model: Any) -> list[nn.Parameter]:
    in_actor = set(actor_parameters(model))
    trained = optimizer_of(model, "critic").param_groups
    return [parameter for group in trained for parameter in group["params"] if parameter not in in_actor]


def parameters_of(model: Any, part: str) -> list[nn.Parameter]:
    return actor_parameters(model) if part == "actor" else critic_parameters(model)


def last_actor_layer(model: Any) -> nn.Linear:
    """The layer that gives the mean action or the logits."""
    policy = model.policy
    if isinstance(model, OffPolicyAlgorithm):
        head = policy.actor.mu if hasattr(policy.actor, "mu") else policy.actor.logits
    else:
        head = policy.action_net
    return [module for module in head.modules() if isinstance(module, nn.Linear)][-1]


def weight_matrix(per_task: Iterable[Iterable[th.Tensor]]) -> th.Tensor:
    """Each task's parameters as one row: a detached copy, (T, P)."""
    rows = [list(parameters) for parameters in per_task]
    return th.cat([parameter.detach().flatten() for row in rows for parameter in row]).view(len(rows), -1)


def flat_shares(shares: dict[th.Tensor, th.Tensor], parameters: Iterable[th.Tensor]) -> th.Tensor:
    """These parameters' entries, flat and end to end, with zeros for those that have none."""
    return th.cat([shares[each] if each in shares else each.new_zeros(each.numel()) for each in parameters])


def gram_matrix(per_task: Iterable[Iterable[th.Tensor]]) -> np.ndarray:
    weights = weight_matrix(per_task).cpu().double()  # the planner subtracts entries that are nearly equal
    return (weights @ weights.T).numpy()
