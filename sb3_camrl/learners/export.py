"""One task's model as a stock SB3 model on that task's own spaces."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import CrossQ
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_camrl.learners.spec import LearnerSpec, copy_parameters, restore_parameters
from sb3_camrl.multitask.evaluation import private_randomness
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.spaces import OBS_KEY, TaskSpaces


def standalone_model(
    model: Any, spec: LearnerSpec, task_spaces: TaskSpaces, normalizer: ObservationNormalizer, task: str
) -> Any:
    """Fold the normaliser and the padding into the first layers, and the task's actions into the last."""
    own_observations, own_actions = task_spaces.own_observations[task], task_spaces.own_actions[task]
    if isinstance(own_observations, spaces.Dict):  # the order of the keys is that of the first layer's columns
        own_observations = spaces.Dict([(key, own_observations[key]) for key in model.observation_space])
    parts = own_observations.values() if isinstance(own_observations, spaces.Dict) else [own_observations]
    if any(isinstance(part, spaces.Tuple) or np.any(getattr(part, "start", 0)) for part in [*parts, own_actions]):
        raise ValueError(f"Task {task!r} cannot be exported: SB3 takes neither Tuple spaces nor a start other than 0.")
    if any(isinstance(part, spaces.Box) and not part.shape for part in parts):
        raise ValueError(f"Task {task!r} cannot be exported: SB3 takes no Box of shape (). Give it the shape (1,).")
    if own_actions.shape != model.action_space.shape and spec.kwargs.get("action_noise"):  # it has the common width
        spec = replace(spec, kwargs=spec.kwargs | {"action_noise": None})
    with private_randomness(0):
        exported = spec.build(own_observations, own_actions, model.n_envs, None, model.device)
    exported.num_timesteps = model.num_timesteps
    padded = spaces.flatdim(own_observations) != spaces.flatdim(model.observation_space)
    folds_inputs = padded or bool(normalizer.moments)
    if not folds_inputs and own_actions == model.action_space:
        restore_parameters(exported, copy_parameters(model))
        return exported
    weights = {name: tensor.detach().clone() for name, tensor in model.policy.state_dict().items()}
    if folds_inputs:
        _fold_inputs(weights, model, own_observations, normalizer, task)
    if own_actions != model.action_space:
        _fold_actions(weights, model, own_actions, task)
    # What is left of the padding lies at the end of each axis.
    shapes = {name: tensor.shape for name, tensor in exported.policy.state_dict().items()}
    exported.policy.load_state_dict({name: weights[name][tuple(map(slice, shape))] for name, shape in shapes.items()})
    if getattr(model, "log_ent_coef", None) is not None:
        exported.log_ent_coef.data.copy_(model.log_ent_coef.data)
    return exported


def _first_layers(model: Any) -> list[str]:
    """The names of the linear layers that read the features."""
    policy = model.policy
    if isinstance(model, OffPolicyAlgorithm):
        actors = [getattr(policy, name) for name in ("actor", "actor_target") if hasattr(policy, name)]
        branches = [[network] for critic in (policy.critic, policy.critic_target) for network in critic.q_networks] + [
            [getattr(actor, "latent_pi", None), getattr(actor, head)]
            for actor in actors
            for head in ("mu", "log_std", "logits")
            if hasattr(actor, head)
        ]
    else:
        mlp = policy.mlp_extractor
        branches = [[mlp.policy_net, policy.action_net], [mlp.value_net, policy.value_net]]
    names = {module: name for name, module in policy.named_modules()}
    layers = [
        [
            layer
            for part in branch
            if isinstance(part, nn.Module)
            for layer in part.modules()
            if isinstance(layer, nn.Linear)
        ]
        for branch in branches
    ]
    return sorted({names[branch[0]] for branch in layers if branch})


def _fold_inputs(
    weights: dict[str, th.Tensor], model: Any, own: spaces.Space, normalizer: ObservationNormalizer, task: str
) -> None:
    off_policy = isinstance(model, OffPolicyAlgorithm)
    extractor = (model.actor if off_policy else model.policy).features_extractor
    if type(extractor) not in (FlattenExtractor, CombinedExtractor) or isinstance(model, CrossQ):
        obstacle = "CrossQ's batch normalisation" if isinstance(model, CrossQ) else f"a {type(extractor).__name__}"
        raise ValueError(
            f"Task {task!r} cannot be exported: padding and normalize_obs cannot be folded into "
            f"{obstacle}. Use save() and predict(task=...)."
        )
    common = model.observation_space
    shifts, scales, kept = [], [], []
    for key, part in common.items() if isinstance(common, spaces.Dict) else [(OBS_KEY, common)]:
        own_part = own[key] if isinstance(own, spaces.Dict) else own
        image_features = getattr(extractor.extractors[key], "features_dim", 0) if isinstance(own, spaces.Dict) else 0
        size = image_features or spaces.flatdim(part)
        mean, std = normalizer.mean_and_std(key) if key in normalizer.moments else (np.zeros(size), np.ones(size))
        shifts.append(mean.ravel())
        scales.append(std.ravel())
        kept.append(np.arange(size) < (image_features or spaces.flatdim(own_part)))
    shift, scale, keep = (
        th.as_tensor(np.concatenate(arrays), device=model.device) for arrays in (shifts, scales, kept)
    )
    for layer in _first_layers(model):
        weight = weights[f"{layer}.weight"]
        on_features, on_actions = weight[:, : len(keep)].double() / scale, weight[:, len(keep) :]
        weights[f"{layer}.bias"] -= (on_features @ shift.double()).float()
        weights[f"{layer}.weight"] = th.cat([on_features[:, keep].float(), on_actions], dim=1)


def _fold_actions(weights: dict[str, th.Tensor], model: Any, own: spaces.Space, task: str) -> None:
    if isinstance(own, spaces.Discrete):
        warnings.warn(
            f"The export of task {task!r} is not exact: the policy's {model.action_space.n - own.n} surplus actions, "
            "which training maps onto real ones, are dropped.",
            stacklevel=4,
        )
    elif isinstance(own, spaces.Box) and not model.policy.squash_output:  # squashing policies rescale by themselves
        size = own.low.size
        half_range = th.as_tensor((own.high - own.low).ravel() / 2, dtype=th.float32, device=model.device)
        middle = th.as_tensor((own.high + own.low).ravel() / 2, dtype=th.float32, device=model.device)
        weights["action_net.weight"] = weights["action_net.weight"][:size] * half_range[:, None]
        weights["action_net.bias"] = weights["action_net.bias"][:size] * half_range + middle
        weights["log_std"] = weights["log_std"][..., :size] + half_range.log()
