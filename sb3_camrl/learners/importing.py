"""A stock SB3 model as one task's learner: the inverse of export."""

import copy
import os
import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl.learners.export import check_foldable, model_on_own_spaces
from sb3_camrl.learners.inputs import feature_columns, hidden_by, input_weights, own_columns
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import q_heads, reset_optimizers
from sb3_camrl.learners.spec import is_a_tasks_model
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import OBS_KEY, TaskSpaces, stack

# What makes two policies of one class act differently on the same weights.
_TRAITS = (
    *("net_arch", "activation_fn", "features_extractor_class", "features_extractor_kwargs"),
    *("share_features_extractor", "normalize_images", "use_sde", "squash_output", "dist_kwargs"),
    *("actor.use_sde", "actor.use_expln", "actor.clip_mean", "critic.n_critics", "n_quantiles", "lstm_kwargs"),
)
_SURPLUS_LOGIT = -20.0  # far enough below its twin never to be drawn, and near enough for a pupil's pull


def import_into(learner: Learner, task_spaces: TaskSpaces, source: Any, vec_normalize: Any) -> None:
    """Nothing changes unless the model fits."""
    task, model = learner.name, learner.model
    with private_randomness(0):
        policy, temperature = _read(source)
    expected = model_on_own_spaces(learner, task_spaces, "take a stock model")
    if differences := _differences(policy, expected.policy):
        raise ValueError(
            f"The model does not fit task {task!r}: {'; '.join(differences)}. "
            "A task can have a network of its own, through policy_kwargs in task_kwargs."
        )
    if not all(tensor.isfinite().all() for tensor in policy.state_dict().values()):
        raise ValueError(f"The model for task {task!r} has non-finite weights.")
    if isinstance(model.observation_space, spaces.Dict) and hidden_by(model):
        _check_own_extractor(policy, expected, task)
    if vec_normalize is None and isinstance(source, BaseAlgorithm):
        vec_normalize = source.get_vec_normalize_env()
    vec_normalize = _read_statistics(vec_normalize)
    pinned = _standardizer(vec_normalize, task_spaces, task)
    if learner.settings.spec.options.critic_layer_norm:
        warnings.warn(
            f"Task {task!r} acts exactly as the model did. Its critics have LayerNorm, which a stock model's lack, and "
            "must learn again if it trains on. critic_layer_norm=False in its task_kwargs keeps them as they are.",
            stacklevel=3,
        )
    model.policy.load_state_dict(_widened(policy, model, task_spaces, task))
    reset_optimizers(model)
    if temperature is not None and getattr(model, "log_ent_coef", None) is not None:
        model.log_ent_coef.data.fill_(float(temperature))
    learner.pinned, learner.own_statistics, learner.imported = pinned, True, True
    if vec_normalize is not None and vec_normalize.norm_reward:
        learner.reward_scaler.restore({name: np.ravel(each) for name, each in vars(vec_normalize.ret_rms).items()})


def _read(source: Any) -> tuple[Any, th.Tensor | None]:
    """The policy, and the log of a learned temperature."""
    if isinstance(source, BaseAlgorithm) and not hasattr(source, "task_names"):
        if is_a_tasks_model(source):
            raise ValueError("One of model.models sees common spaces and pooled statistics. Import its export instead.")
        temperature = getattr(source, "log_ent_coef", None)
        return source.policy, None if temperature is None else temperature.detach()
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        raise TypeError(f"import_model takes a stock SB3 model or its file, not {type(source).__name__}.")
    data, parameters, variables = load_from_zip_file(source, device="cpu")
    if not data or "policy_class" not in data:
        raise ValueError(f"{source} is not a stock SB3 file. From a model of sb3_camrl, export a task first.")
    keywords = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
    policy = data["policy_class"](data["observation_space"], data["action_space"], ConstantSchedule(0.0), **keywords)
    policy.load_state_dict(parameters["policy"])
    temperature = (variables or {}).get("log_ent_coef")
    return policy, None if temperature is None else temperature.detach()


def _trait(policy: Any, path: str) -> Any:
    for name in path.split("."):
        policy = getattr(policy, name, None)
    return policy


def _differences(theirs: Any, ours: Any) -> list[str]:
    def differ(what: str, their: Any, our: Any) -> str:
        return f"its {what} is {getattr(their, '__name__', their)}, and the task's {getattr(our, '__name__', our)}"

    if not isinstance(theirs, type(ours)) and not isinstance(ours, type(theirs)):
        return [differ("policy", type(theirs), type(ours))]
    found = []
    if _form(theirs.observation_space) != _form(ours.observation_space):
        found.append(differ("observation space", theirs.observation_space, ours.observation_space))
    if theirs.action_space != ours.action_space:
        found.append(differ("action space", theirs.action_space, ours.action_space))
    their_shapes, our_shapes = ({k: tuple(v.shape) for k, v in each.state_dict().items()} for each in (theirs, ours))
    for path in _TRAITS:
        their, our = _trait(theirs, path), _trait(ours, path)
        if their != our and (path != "net_arch" or their_shapes != our_shapes):  # a net_arch can be written two ways
            found.append(differ(path.rpartition(".")[2], their, our))
    names = [name for name in their_shapes | our_shapes if their_shapes.get(name) != our_shapes.get(name)]
    return found or [differ(f"tensor {name}", their_shapes.get(name), our_shapes.get(name)) for name in names[:1]]


def _form(space: spaces.Space) -> Any:
    """All that a network depends on. The bounds of a Box are not part of it."""
    if isinstance(space, spaces.Dict):
        return {key: _form(part) for key, part in space.items()}
    return space.shape if isinstance(space, spaces.Box) else space


def _read_statistics(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        given = pickle.loads(Path(given).read_bytes())  # VecNormalize.load would need an env
    if given is not None and not isinstance(given, VecNormalize):
        raise TypeError(f"vec_normalize must be a VecNormalize or its file, not {type(given).__name__}.")
    return given


def _standardizer(vec_normalize: Any, task_spaces: TaskSpaces, task: str) -> Standardizer:
    if vec_normalize is None or not vec_normalize.norm_obs:
        return Standardizer({})
    common: Any = task_spaces.observation
    by_key = vec_normalize.obs_rms if isinstance(vec_normalize.obs_rms, dict) else {OBS_KEY: vec_normalize.obs_rms}
    statistics = {}
    for key, moments in by_key.items():
        part: Any = (common.spaces if isinstance(common, spaces.Dict) else {OBS_KEY: common}).get(key)
        if part is None or part.dtype.kind != "f" or moments.mean.size != task_spaces.entries[task, key].sum():
            raise ValueError(
                f"Task {task!r} observes {task_spaces.own_observations[task]}, and vec_normalize has statistics of "
                f"shape {moments.mean.shape} for {key!r}. They must be of the task's own float observations."
            )
        own, mean, std = task_spaces.entries[task, key], np.zeros(part.shape), np.ones(part.shape)
        mean.flat[own], std.flat[own] = moments.mean.ravel(), np.sqrt(moments.var + vec_normalize.epsilon).ravel()
        statistics[key] = mean, std
    return Standardizer(statistics, float(vec_normalize.clip_obs))


def _order_keys(weights: dict[str, th.Tensor], policy: Any, model: Any) -> None:
    """A stock model reads a Dict's keys in the order of its env's space, which may not be ours."""
    keys, sizes, _ = zip(*feature_columns(policy), strict=True)
    for name in input_weights(model):
        narrow = weights[name]
        *pieces, on_actions = narrow.split([*sizes, narrow.shape[1] - sum(sizes)], dim=1)
        ordered = [pieces[keys.index(key)] for key in model.observation_space]
        weights[name] = th.cat([*ordered, on_actions], dim=1)


def _check_own_extractor(policy: Any, expected: Any, task: str) -> None:
    """Whether it minds the order of a Dict's keys can only be tried."""
    expected.policy.load_state_dict(policy.state_dict())
    space = copy.deepcopy(expected.observation_space)
    space.seed(0)
    samples = stack([space.sample() for _ in range(16)])
    theirs, ours = (each.predict(samples, deterministic=True)[0] for each in (policy, expected))
    if not np.allclose(theirs, ours, atol=1e-4):
        raise ValueError(
            f"The model does not fit task {task!r}: it reads the keys {list(policy.observation_space)} in this order, "
            f"and the task's network as {list(space)}."
        )


def _widened(policy: Any, model: Any, task_spaces: TaskSpaces, task: str) -> dict[str, th.Tensor]:
    """The policy's weights on the common spaces, where they act as they did on the task's own."""
    weights = {name: tensor.detach().cpu().clone() for name, tensor in policy.state_dict().items()}
    own, common = policy.action_space, model.action_space
    if isinstance(model.observation_space, spaces.Dict) and hidden_by(model) is None:
        _order_keys(weights, policy, model)
    if task_spaces.is_padded(task):
        check_foldable(model, f"Task {task!r} cannot take a stock model", "Wrap it to observe as much as the others.")
        kept = th.as_tensor(own_columns(model, task_spaces, task))
        for name in input_weights(model):
            narrow = weights[name]
            on_features = narrow.new_zeros(len(narrow), len(kept))
            on_features[:, kept] = narrow[:, : int(kept.sum())]
            weights[name] = th.cat([on_features, narrow[:, int(kept.sum()) :]], dim=1)
    widened = {name: th.zeros_like(tensor, device="cpu") for name, tensor in model.policy.state_dict().items()}
    if isinstance(own, spaces.Discrete):
        twins = th.arange(common.n) % int(own.n)  # the action that the task takes each for
        for name in q_heads(policy):  # twins are worth the same, so it does not matter which is the greatest
            weights[name] = weights[name].unflatten(0, (-1, int(own.n)))[:, twins].flatten(0, 1)
        for name in [name for name, tensor in weights.items() if tensor.shape != widened[name].shape]:
            n_others = len(weights[name]) - int(own.n)  # a dueling head begins with the state's value
            weights[name] = weights[name][th.cat([th.arange(n_others), n_others + twins])]
            if name.endswith(".bias") and not name.startswith("critic"):
                weights[name][int(own.n) :] += _SURPLUS_LOGIT
    elif own != common and not policy.squash_output:  # squashing policies rescale by themselves
        half_range, middle = (
            th.as_tensor(each.ravel() / 2).float() for each in (own.high - own.low, own.high + own.low)
        )
        weights["action_net.weight"] /= half_range[:, None]
        weights["action_net.bias"] = (weights["action_net.bias"] - middle) / half_range
        weights["log_std"] -= half_range.log()
    for name, tensor in weights.items():  # what is left of the padding lies at the end of each axis
        widened[name][tuple(map(slice, tensor.shape))] = tensor
    return widened
