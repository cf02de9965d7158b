"""The layers that read the observations, and how their weights change with the way that those are standardised."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import CrossQ, RecurrentPPO
from sb3_contrib.common.torch_layers import BatchRenorm
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_camrl.learners.parameters import q_networks
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.spaces import OBS_KEY, TaskSpaces


class Columns(NamedTuple):
    """The stretch of the features that one key of the observation gives."""

    key: str
    size: int
    from_image: bool


def _extractor(policy: BasePolicy) -> Any:
    return next(iter(q_networks(policy)), getattr(policy, "actor", policy)).features_extractor


def hidden_by(model: BaseAlgorithm) -> str | None:
    """What stands between the observations and the first linear layers, so that nothing can be folded into those."""
    if isinstance(model, CrossQ):
        return "CrossQ's batch normalisation"
    if not getattr(model.policy, "lstm_kwargs", {}).get("bias", True):
        return "an LSTM without biases"
    kind = type(_extractor(model.policy))
    return None if kind in (FlattenExtractor, CombinedExtractor) else f"a {kind.__name__}"


def input_weights(model: BaseAlgorithm) -> dict[str, str]:
    """The names in the policy of the weights that read the features, each with that of its bias."""
    policy: Any = model.policy
    if isinstance(model, RecurrentPPO):
        lstms = [name for name in ("lstm_actor", "lstm_critic") if getattr(policy, name) is not None]
        without_memory = {} if policy.critic is None else {"critic.weight": "critic.bias"}
        return {f"{name}.weight_ih_l0": f"{name}.bias_ih_l0" for name in lstms} | without_memory
    if networks := q_networks(policy):
        branches = [
            [each for each in network.children() if each is not network.features_extractor] for network in networks
        ]
    elif isinstance(model, OffPolicyAlgorithm):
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
    return {f"{name}.weight": f"{name}.bias" for name, module in policy.named_modules() if module in first}


def feature_columns(policy: BasePolicy) -> list[Columns]:
    space = policy.observation_space
    if not isinstance(space, spaces.Dict):
        return [Columns(OBS_KEY, spaces.flatdim(space), False)]
    sizes = {key: getattr(extractor, "features_dim", 0) for key, extractor in _extractor(policy).extractors.items()}
    return [Columns(key, size or spaces.flatdim(space[key]), bool(size)) for key, size in sizes.items()]


def own_columns(model: BaseAlgorithm, task_spaces: TaskSpaces, task: str) -> np.ndarray:
    """For each feature, whether it is the task's own and not padding."""
    return np.concatenate(
        [
            np.ones(size, bool) if from_image else task_spaces.entries[task, key]
            for key, size, from_image in feature_columns(model.policy)
        ]
    )


def rebase(model: BaseAlgorithm, tensors: Mapping[th.Tensor, th.Tensor], old: Standardizer, new: Standardizer) -> None:
    """Change weights that read ``old(x)``, in place, so that they give the same from ``new(x)``. Clipping is ignored.

    :param tensors: By parameter, the tensors that stand for it. Layers that have none are left out.
    """
    (old_mean, old_std), (new_mean, new_std) = (_per_feature(model, each) for each in (old, new))
    for weight, bias in (map(model.policy.get_parameter, names) for names in input_weights(model).items()):
        if weight in tensors:
            on_features = tensors[weight][:, : len(old_mean)]  # a critic's other columns read the action
            on_raw = on_features.double() / old_std
            tensors[bias].add_((on_raw @ (new_mean - old_mean)).float())
            on_features.copy_(on_raw * new_std)


def input_norms(model: BaseAlgorithm) -> list[BatchRenorm]:
    """CrossQ's batch normalisations that read the observations, if each of its networks begins with one."""
    if not isinstance(model, CrossQ) or type(_extractor(model.policy)) is not FlattenExtractor:
        return []
    firsts = [next(network.children(), None) for network in (model.actor.latent_pi, *model.critic.q_networks)]
    norms = [each for each in firsts if isinstance(each, BatchRenorm)]
    return norms if len(norms) == len(firsts) else []


def rebase_norms(model: BaseAlgorithm, norms: list[BatchRenorm], old: Standardizer, new: Standardizer) -> None:
    """As ``rebase``, for the running moments of ``input_norms``."""
    old_mean, old_std = _per_feature(model, old)
    new_mean, new_std = _per_feature(model, new)
    for norm in norms:
        mean = norm.get_buffer("ra_mean")[: len(old_mean)]  # a critic's other entries are of the action
        variance = norm.get_buffer("ra_var")[: len(old_mean)]
        mean.copy_((mean * old_std + old_mean - new_mean) / new_std)
        variance.copy_((variance.double() + norm.eps) * (old_std / new_std) ** 2 - norm.eps)


def clipping_bounds(model: BaseAlgorithm, standardizer: Standardizer) -> th.Tensor:
    """(2, features): the lowest and the highest raw value of each that the standardizer lets through."""
    mean, std = _per_feature(model, standardizer)
    columns = feature_columns(model.policy)
    clips = [np.full(size, standardizer.clip if key in standardizer.statistics else np.inf) for key, size, _ in columns]
    reach = std * th.as_tensor(np.concatenate(clips), device=model.device)
    return th.stack([mean - reach, mean + reach])


def _per_feature(model: BaseAlgorithm, standardizer: Standardizer) -> th.Tensor:
    """(2, features): the mean and the std."""
    parts = [
        np.reshape(standardizer.statistics.get(key, (np.zeros(size), np.ones(size))), (2, size))
        for key, size, _ in feature_columns(model.policy)
    ]
    return th.as_tensor(np.concatenate(parts, axis=1), dtype=th.float64, device=model.device)
