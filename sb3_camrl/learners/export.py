"""One task's model as a stock SB3 model on that task's own spaces."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer

from sb3_camrl.learners.exact_policies import clipping_features, wrapping_actions
from sb3_camrl.learners.inputs import clipping_bounds, hidden_by, input_weights, own_columns, rebase
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import action_heads, copy_parameters, log_temperature, q_networks, restore_parameters
from sb3_camrl.learners.sac_layers import value_heads
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import TaskSpaces

_ONNX = "A path that ends in .onnx gives an exact graph."
SURPLUS_LOGIT = -20.0  # far enough below its twin never to be drawn, and near enough for a pupil's pull


def model_on_own_spaces(
    learner: Learner, task_spaces: TaskSpaces, purpose: str, advice: str = "", policy: type | None = None
) -> Any:
    """An untrained SB3 model on the task's own spaces, with the learner's settings.

    :param purpose: What the task cannot do if SB3 does not take its spaces
    :param policy: A class in place of the learner's
    """
    task = learner.name
    model = learner.model
    spec = learner.settings.spec
    own_observations = task_spaces.own_observations[task]
    own_actions = task_spaces.own_actions[task]
    if isinstance(own_observations, spaces.Dict):  # the order of the keys is that of the first layer's columns
        own_observations = spaces.Dict([(key, own_observations[key]) for key in model.observation_space])
    if obstacle := _unreadable(own_observations, own_actions):
        raise ValueError(f"Task {task!r} cannot {purpose}: SB3 takes {obstacle} {advice}".strip())
    if own_actions.shape != model.action_space.shape and spec.kwargs.get("action_noise"):  # it has the common width
        spec = replace(spec, kwargs=spec.kwargs | {"action_noise": None})
    with private_randomness(0):
        spec = replace(spec, policy=policy or spec.policy, options=replace(spec.options, critic_bins=None))
        return spec.build(own_observations, own_actions, model.n_envs, None, model.device)


def _unreadable(observations: spaces.Space, actions: spaces.Space) -> str | None:
    parts = observations.values() if isinstance(observations, spaces.Dict) else [observations]
    if any(isinstance(part, spaces.Tuple) or np.any(getattr(part, "start", 0)) for part in [*parts, actions]):
        return "neither Tuple spaces nor a start other than 0."
    if any(isinstance(part, spaces.Box) and not part.shape for part in parts):
        return "no Box of shape (). Give it the shape (1,)."
    if any(isinstance(part, spaces.MultiDiscrete) and part.nvec.ndim > 1 for part in parts):
        return "no MultiDiscrete of several axes. Flatten it."
    return None


def check_foldable(model: BaseAlgorithm, refusal: str, advice: str) -> None:
    if obstacle := hidden_by(model):
        raise ValueError(f"{refusal}: padding and normalisation cannot be folded into {obstacle}. {advice}")


def standalone_model(learner: Learner, task_spaces: TaskSpaces) -> Any:
    """Fold the normalisation and the padding into the first layers, and the task's actions into the last."""
    task = learner.name
    model = learner.model
    own_actions = task_spaces.own_actions[learner.name]
    folds_inputs = task_spaces.is_padded(task) or bool(learner.standardizer.statistics)
    if folds_inputs:
        check_foldable(model, f"Task {task!r} cannot be exported", _ONNX)
    exported = model_on_own_spaces(learner, task_spaces, "be exported", _ONNX, _exact_policy(learner, task_spaces))
    exported.num_timesteps = model.num_timesteps
    _leave_n_steps_to_sb3(exported, learner)
    if q_networks(model.policy):
        exported.exploration_rate = model.exploration_rate
    if learner.settings.spec.options.critic_layer_norm:
        warnings.warn(
            f"The export of task {task!r} acts exactly as the task does. Its critics lose their LayerNorm, which "
            "stock SAC lacks, and must learn again if it trains on.",
            stacklevel=3,
        )
    has_bins = learner.settings.spec.options.critic_bins is not None
    if not folds_inputs and own_actions == model.action_space and not has_bins:
        restore_parameters(exported, copy_parameters(model))
        return exported
    weights = {name: tensor.detach().clone() for name, tensor in model.policy.state_dict().items()}
    if has_bins:
        weights |= value_heads(exported.policy)
    if folds_inputs:
        _fold_inputs(weights, learner, task_spaces)
    if isinstance(own_actions, spaces.Box) and own_actions != model.action_space:
        _fold_bounds(weights, model, own_actions)
    if isinstance(own_actions, spaces.Discrete) and not hasattr(exported.policy, "wide_heads"):
        for name in head_tensors(model):
            weights[name] = _by_action(weights[name], model)[:, : own_actions.n].flatten(0, 1)
    # What is left of the padding lies at the end of each axis.
    shapes = {name: tensor.shape for name, tensor in exported.policy.state_dict().items()}
    exported.policy.load_state_dict({name: weights[name][tuple(map(slice, shape))] for name, shape in shapes.items()})
    if (temperature := log_temperature(model)) is not None:
        exported.log_ent_coef.data.copy_(temperature.detach())
    return exported


def _leave_n_steps_to_sb3(exported: Any, learner: Learner) -> None:
    """SB3 saves the n-step buffer that it chose. On loading it takes that for the user's, and warns of ``n_steps``."""
    given = learner.settings.spec.kwargs
    if getattr(exported, "replay_buffer_class", None) is NStepReplayBuffer and not given.get("replay_buffer_class"):
        exported.replay_buffer_class = None
        exported.replay_buffer_kwargs = dict(given.get("replay_buffer_kwargs") or {})


def _exact_policy(learner: Learner, task_spaces: TaskSpaces) -> type:
    """The learner's policy class, with whatever its layers alone cannot do on the task's own spaces."""
    model = learner.model
    standardizer = learner.standardizer
    policy_class = type(model.policy)
    own_actions = task_spaces.own_actions[learner.name]
    if isinstance(own_actions, spaces.Discrete) and _takes_surplus_actions(model, int(own_actions.n)):
        has_logits = not q_networks(model.policy)
        policy_class = wrapping_actions(policy_class, action_heads(model), int(model.action_space.n), has_logits)
    if np.isfinite(standardizer.clip):
        low, high = clipping_bounds(model, standardizer)[:, own_columns(model, task_spaces, learner.name)]
        policy_class = clipping_features(policy_class, low.tolist(), high.tolist())
    return policy_class


def head_tensors(model: BaseAlgorithm) -> list[str]:
    return [f"{head}.{part}" for head in action_heads(model) for part in ("weight", "bias")]


def _by_action(tensor: th.Tensor, model: BaseAlgorithm) -> th.Tensor:
    """A head's weight or bias as (quantiles, actions, ...)."""
    return tensor.unflatten(0, (-1, spaces.flatdim(model.action_space)))


def _takes_surplus_actions(model: Any, n_own: int) -> bool:
    """False where they are masked, or are still the outranked twins that ``import_model`` made."""
    if isinstance(model, MaskablePPO):
        return False
    surplus = th.arange(n_own, model.action_space.n)
    margin = 0.0 if q_networks(model.policy) else SURPLUS_LOGIT + 1  # with room for rounding
    for head in map(model.policy.get_submodule, action_heads(model)):
        weight = _by_action(head.weight, model)
        bias = _by_action(head.bias, model)
        are_twins = th.equal(weight[:, surplus], weight[:, surplus % n_own])
        if not are_twins or (bias[:, surplus] > bias[:, surplus % n_own] + margin).any():
            return True
    return False


def _fold_inputs(weights: dict[str, th.Tensor], learner: Learner, task_spaces: TaskSpaces) -> None:
    model = learner.model
    standardizer = learner.standardizer
    copies = {parameter: weights[name] for name, parameter in model.policy.named_parameters()}
    rebase(model, copies, standardizer, Standardizer({}))
    kept = th.as_tensor(own_columns(model, task_spaces, learner.name), device=model.device)
    low, high = clipping_bounds(model, standardizer).float()
    padding = th.zeros_like(low).clamp(low, high)[~kept]  # its zeros are clipped too
    for name, bias in input_weights(model).items():
        on_features, on_actions = weights[name].tensor_split([len(kept)], dim=1)
        weights[bias] += on_features[:, ~kept] @ padding
        weights[name] = th.cat([on_features[:, kept], on_actions], dim=1)


def _fold_bounds(weights: dict[str, th.Tensor], model: BaseAlgorithm, own: spaces.Box) -> None:
    if model.policy.squash_output:  # such a policy rescales by itself
        return
    size = own.low.size
    half_range = th.as_tensor((own.high - own.low).ravel() / 2, dtype=th.float32, device=model.device)
    middle = th.as_tensor((own.high + own.low).ravel() / 2, dtype=th.float32, device=model.device)
    weights["action_net.weight"] = weights["action_net.weight"][:size] * half_range[:, None]
    weights["action_net.bias"] = weights["action_net.bias"][:size] * half_range + middle
    weights["log_std"] = weights["log_std"][..., :size] + half_range.log()
