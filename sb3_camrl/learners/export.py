"""One task's model as a stock SB3 model on that task's own spaces."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO

from sb3_camrl.learners.inputs import hidden_by, input_weights, own_columns, rebase
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import copy_parameters, q_heads, q_networks, restore_parameters
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import TaskSpaces

_ONNX = "A path that ends in .onnx gives an exact graph."


def model_on_own_spaces(learner: Learner, task_spaces: TaskSpaces, purpose: str, advice: str = "") -> Any:
    """An untrained one, with the learner's settings.

    :param purpose: What the task cannot do if SB3 does not take its spaces
    """
    task, model, spec = learner.name, learner.model, learner.settings.spec
    own_observations, own_actions = task_spaces.own_observations[task], task_spaces.own_actions[task]
    if isinstance(own_observations, spaces.Dict):  # the order of the keys is that of the first layer's columns
        own_observations = spaces.Dict([(key, own_observations[key]) for key in model.observation_space])
    if obstacle := _unreadable(own_observations, own_actions):
        raise ValueError(f"Task {task!r} cannot {purpose}: SB3 takes {obstacle} {advice}".strip())
    if own_actions.shape != model.action_space.shape and spec.kwargs.get("action_noise"):  # it has the common width
        spec = replace(spec, kwargs=spec.kwargs | {"action_noise": None})
    with private_randomness(0):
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


def check_foldable(model: Any, refusal: str, advice: str) -> None:
    if obstacle := hidden_by(model):
        raise ValueError(f"{refusal}: padding and normalisation cannot be folded into {obstacle}. {advice}")


def standalone_model(learner: Learner, task_spaces: TaskSpaces) -> Any:
    """Fold the normalisation and the padding into the first layers, and the task's actions into the last."""
    task, model, own_actions = learner.name, learner.model, task_spaces.own_actions[learner.name]
    exported = model_on_own_spaces(learner, task_spaces, "be exported", _ONNX)
    exported.num_timesteps = model.num_timesteps
    if q_networks(model.policy):
        exported.exploration_rate = model.exploration_rate
    if learner.settings.spec.options.critic_layer_norm:
        warnings.warn(
            f"The export of task {task!r} acts exactly as the task does. Its critics lose their LayerNorm, which "
            "stock SAC lacks, and must learn again if it trains on.",
            stacklevel=3,
        )
    folds_inputs = task_spaces.is_padded(task) or bool(learner.standardizer.statistics)
    if not folds_inputs and own_actions == model.action_space:
        restore_parameters(exported, copy_parameters(model))
        return exported
    weights = {name: tensor.detach().clone() for name, tensor in model.policy.state_dict().items()}
    if folds_inputs:
        _fold_inputs(weights, learner, task_spaces)
    if own_actions != model.action_space:
        _fold_actions(weights, model, own_actions, task)
    # What is left of the padding lies at the end of each axis.
    shapes = {name: tensor.shape for name, tensor in exported.policy.state_dict().items()}
    exported.policy.load_state_dict({name: weights[name][tuple(map(slice, shape))] for name, shape in shapes.items()})
    if getattr(model, "log_ent_coef", None) is not None:
        exported.log_ent_coef.data.copy_(model.log_ent_coef.data)
    return exported


def _fold_inputs(weights: dict[str, th.Tensor], learner: Learner, task_spaces: TaskSpaces) -> None:
    task, model, standardizer = learner.name, learner.model, learner.standardizer
    check_foldable(model, f"Task {task!r} cannot be exported", _ONNX)
    if np.isfinite(standardizer.clip):
        warnings.warn(
            f"The export of task {task!r} does not clip observations at {standardizer.clip:g} stds, as its "
            f"VecNormalize did. {_ONNX}",
            stacklevel=4,
        )
    copies = {parameter: weights[name] for name, parameter in model.policy.named_parameters()}
    rebase(model, copies, standardizer, Standardizer({}))
    kept = th.as_tensor(own_columns(model, task_spaces, task), device=model.device)
    for name in input_weights(model):
        on_features, on_actions = weights[name].tensor_split([len(kept)], dim=1)
        weights[name] = th.cat([on_features[:, kept], on_actions], dim=1)


def _fold_actions(weights: dict[str, th.Tensor], model: Any, own: spaces.Space, task: str) -> None:
    if isinstance(model, MaskablePPO):  # whose surplus actions are never taken
        return
    if isinstance(own, spaces.Discrete):
        for name in q_heads(model.policy):
            weights[name] = weights[name].unflatten(0, (-1, int(model.action_space.n)))[:, : own.n].flatten(0, 1)
        warnings.warn(
            f"The export of task {task!r} is not exact: the policy's {model.action_space.n - own.n} surplus actions, "
            f"which training maps onto real ones, are dropped. {_ONNX}",
            stacklevel=4,
        )
    elif isinstance(own, spaces.Box) and not model.policy.squash_output:  # squashing policies rescale by themselves
        size = own.low.size
        half_range = th.as_tensor((own.high - own.low).ravel() / 2, dtype=th.float32, device=model.device)
        middle = th.as_tensor((own.high + own.low).ravel() / 2, dtype=th.float32, device=model.device)
        weights["action_net.weight"] = weights["action_net.weight"][:size] * half_range[:, None]
        weights["action_net.bias"] = weights["action_net.bias"][:size] * half_range + middle
        weights["log_std"] = weights["log_std"][..., :size] + half_range.log()
