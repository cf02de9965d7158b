"""The layers that read the observations, and how their weights change with the way that those are standardised."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import CrossQ
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.spaces import OBS_KEY, TaskSpaces


class Columns(NamedTuple):
    """The stretch of the features that one key of the observation gives."""

    key: str
    size: int
    from_image: bool


def _extractor(policy: Any) -> Any:
    return getattr(policy, "actor", policy).features_extractor


def hidden_by(model: Any) -> str | None:
    """What stands between the observations and the first linear layers, so that nothing can be folded into those."""
    if isinstance(model, CrossQ):
        return "CrossQ's batch normalisation"
    kind = type(_extractor(model.policy))
    return None if kind in (FlattenExtractor, CombinedExtractor) else f"a {kind.__name__}"


def input_layers(model: Any) -> dict[str, nn.Linear]:
    """The linear layers that read the features, by their names in the policy."""
    policy = model.policy
    if isinstance(model, OffPolicyAlgorithm):
        actors = [getattr(policy, name) for name in ("actor", "actor_target") if hasattr(policy, name)]
        critics = [getattr(policy, name) for name in ("critic", "critic_target") if hasattr(policy, name)]
        branches = [[network] for critic in critics for network in critic.q_networks] + [
            [getattr(actor, "latent_pi", None), getattr(actor, head)]
            for actor in actors
            for head in ("mu", "log_std", "logits")
            if hasattr(actor, head)
        ]
    else:
        mlp = policy.mlp_extractor
        branches = [[mlp.policy_net, policy.action_net], [mlp.value_net, policy.value_net]]
    modules = [
        [each for part in branch if isinstance(part, nn.Module) for each in part.modules()] for branch in branches
    ]
    first = {next((each for each in branch if isinstance(each, nn.Linear)), None) for branch in modules}
    return {name: module for name, module in policy.named_modules() if module in first}


def feature_columns(policy: Any) -> list[Columns]:
    space = policy.observation_space
    if not isinstance(space, spaces.Dict):
        return [Columns(OBS_KEY, spaces.flatdim(space), False)]
    sizes = {key: getattr(extractor, "features_dim", 0) for key, extractor in _extractor(policy).extractors.items()}
    return [Columns(key, size or spaces.flatdim(space[key]), bool(size)) for key, size in sizes.items()]


def own_columns(model: Any, task_spaces: TaskSpaces, task: str) -> np.ndarray:
    """For each feature, whether it is the task's own and not padding."""
    return np.concatenate(
        [
            np.ones(size, bool) if from_image else task_spaces.entries[task, key]
            for key, size, from_image in feature_columns(model.policy)
        ]
    )


def rebase(model: Any, tensors: Mapping[th.Tensor, th.Tensor], old: Standardizer, new: Standardizer) -> None:
    """Change weights that read ``old(x)``, in place, so that they give the same from ``new(x)``. Clipping is ignored.

    :param tensors: By parameter, the tensors that stand for it. Layers that have none are left out.
    """
    (old_mean, old_std), (new_mean, new_std) = (_per_feature(model, each) for each in (old, new))
    for layer in input_layers(model).values():
        if layer.weight in tensors:
            on_features = tensors[layer.weight][:, : len(old_mean)]  # a critic's other columns read the action
            on_raw = on_features.double() / old_std
            tensors[layer.bias].add_((on_raw @ (new_mean - old_mean)).float())
            on_features.copy_(on_raw * new_std)


def _per_feature(model: Any, standardizer: Standardizer) -> th.Tensor:
    """(2, features): the mean and the std."""
    parts = [
        np.reshape(standardizer.statistics.get(key, (np.zeros(size), np.ones(size))), (2, size))
        for key, size, _ in feature_columns(model.policy)
    ]
    return th.as_tensor(np.concatenate(parts, axis=1), dtype=th.float64, device=model.device)
