"""A stock SB3 model as one task's learner: the inverse of export."""

import copy
import io
import os
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.common.vec_env.patch_gym import _convert_space

from sb3_camrl.learners.export import SURPLUS_LOGIT, check_foldable, head_tensors, model_on_own_spaces
from sb3_camrl.learners.inputs import feature_columns, hidden_by, input_weights, own_columns
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.old_paths import old_module_paths
from sb3_camrl.learners.parameters import log_temperature, q_networks, reset_optimizers
from sb3_camrl.learners.sac_layers import value_heads
from sb3_camrl.learners.spec import is_a_tasks_model
from sb3_camrl.multitask.normalization import Standardizer, moments_state
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import TaskSpaces, by_key, layout_of, stack
from sb3_camrl.type_aliases import State

Statistics: TypeAlias = VecEnv | str | os.PathLike | Literal[False] | None
"""A ``VecNormalize`` or its file. False says that there was none."""

# What makes two policies of one class act differently on the same weights.
_TRAITS = (
    *("net_arch", "activation_fn", "features_extractor_class", "features_extractor_kwargs"),
    *("share_features_extractor", "normalize_images", "use_sde", "squash_output", "dist_kwargs"),
    *("actor.use_sde", "actor.use_expln", "actor.clip_mean", "critic.n_critics", "n_quantiles", "lstm_kwargs"),
)
# An import needs none of these, and another version of Python cannot unpickle a function among them.
_SCHEDULES = dict.fromkeys(("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule"), 0.0)


class _Source(NamedTuple):
    """:param log_temperature: If one was learned"""

    policy: BasePolicy
    log_temperature: th.Tensor | None
    was_normalised: bool


def import_into(
    learner: Learner,
    task_spaces: TaskSpaces,
    source: BaseAlgorithm | str | os.PathLike | io.BufferedIOBase,
    vec_normalize: Statistics,
) -> None:
    """Nothing changes unless the model fits."""
    task = learner.name
    model = learner.model
    with private_randomness(0):
        policy, temperature, was_normalised = _read(source)
    expected = model_on_own_spaces(learner, task_spaces, "take a stock model")
    _check_exact_export(policy, model, task)
    if not isinstance(policy, type(expected.policy)) and not isinstance(expected.policy, type(policy)):
        raise ValueError(
            f"The model does not fit task {task!r}: its policy is {type(policy).__name__}, and the task's "
            f"{type(expected.policy).__name__}. Give the constructor the model's algo, and its policy."
        )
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
    if vec_normalize is None and was_normalised:
        raise ValueError(
            f"The model for task {task!r} was trained behind VecNormalize, and acts otherwise without its statistics. "
            "Give that env or its file as vec_normalize. If the model saw raw observations, give vec_normalize=False."
        )
    vec_normalize = _read_statistics(vec_normalize)
    pinned = _standardizer(vec_normalize, task_spaces, task)
    if learner.settings.spec.options.critic_layer_norm:
        warnings.warn(
            f"Task {task!r} acts exactly as the model did. Its critics have LayerNorm, which a stock model's lack, and "
            "must learn again if it trains on. critic_layer_norm=False in its task_kwargs keeps them as they are.",
            stacklevel=3,
        )
    own_heads = value_heads(model.policy) if learner.settings.spec.options.critic_bins else {}
    model.policy.load_state_dict(_widened(policy, model, task_spaces, task) | own_heads)
    reset_optimizers(model)
    if temperature is not None and log_temperature(model) is not None:
        model.log_ent_coef.data.fill_(temperature.item())
    learner.pinned = pinned
    learner.own_statistics = True
    learner.imported = True
    if vec_normalize is not None and vec_normalize.norm_reward:
        learner.reward_scaler.restore(moments_state(vec_normalize.ret_rms))


def _read(source: Any) -> _Source:
    if isinstance(source, BaseAlgorithm) and not hasattr(source, "task_names"):
        if is_a_tasks_model(source):
            raise ValueError("One of model.models sees common spaces and pooled statistics. Import its export instead.")
        return _Source(source.policy, log_temperature(source), _was_normalised(vars(source)))
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        raise TypeError(f"import_model takes a stock SB3 model or its file, not {type(source).__name__}.")
    try:
        with old_module_paths():
            data, parameters, variables = load_from_zip_file(source, custom_objects=_SCHEDULES, device="cpu")
    except ModuleNotFoundError as error:
        error.add_note(f"{source} holds objects of {error.name!r}, which must be installed to read it.")
        raise
    except FileNotFoundError as error:  # SB3's names the last of its tries, with another ".zip"
        raise FileNotFoundError(error.errno, error.strerror, str(source)) from None
    except ValueError as error:
        error.add_note("The order is import_model(task, the model's .zip, VecNormalize's .pkl).")
        raise
    if not data or "policy_class" not in data:
        raise ValueError(f"{source} is not a stock SB3 file. From a model of sb3_camrl, export a task first.")
    data |= {key: _convert_space(data[key]) for key in ("observation_space", "action_space")}  # from OpenAI Gym's
    return _Source(_policy(data, parameters["policy"]), (variables or {}).get("log_ent_coef"), _was_normalised(data))


def _policy(data: State, tensors: Any) -> BasePolicy:
    """A file's policy, with the allowances for older files that SB3's ``load`` makes."""
    keywords = {name: value for name, value in data["policy_kwargs"].items() if name != "device"}
    if data.get("use_sde"):
        keywords["use_sde"] = True
    if isinstance(layers := keywords.get("net_arch"), list) and layers and isinstance(layers[0], dict):
        keywords["net_arch"] = layers[0]
    policy = data["policy_class"](data["observation_space"], data["action_space"], ConstantSchedule(0.0), **keywords)
    # Before SB3 1.7, the extractor that actor and critic share had only its first name.
    first_names = {name: re.sub("^(pi|vf)_(?=features_extractor)", "", name) for name in policy.state_dict()}
    policy.load_state_dict({name: tensors[first] for name, first in first_names.items() if first in tensors} | tensors)
    return policy


def _was_normalised(data: State) -> bool:
    """Whether an SB3 model's attributes show that it was trained behind ``VecNormalize``.

    On-policy, only such a model keeps a raw observation beside the last one that it saw. Off-policy all do, and what
    tells is a last observation that the env cannot have given.
    """
    raw = data.get("_last_original_obs")
    seen = data.get("_last_obs")
    if raw is None:
        return False
    for key, space in by_key(data["observation_space"]).items():
        if not isinstance(space, spaces.Box) or is_image_space(space):
            continue
        if "learning_starts" not in data:
            return True
        if seen is None:
            return False
        own_raw = by_key(raw)[key]
        own_seen = by_key(seen)[key]
        raw_inside, seen_inside = ((space.low <= each) & (each <= space.high) for each in (own_raw, own_seen))
        if own_raw.dtype != own_seen.dtype or (raw_inside & ~seen_inside).any():
            return True
    return False


def _check_exact_export(policy: BasePolicy, model: BaseAlgorithm, task: str) -> None:
    """An export of ours may do more than its weights say."""
    if hasattr(policy, "clips_features"):
        raise ValueError(
            f"The model for task {task!r} is an export that clips its observations. "
            "Import the model that it came from, with its vec_normalize."
        )
    if hasattr(policy, "wide_heads") and spaces.Discrete(cast(int, policy.n_wide_actions)) != model.action_space:
        raise ValueError(
            f"The model for task {task!r} was exported from a set with {policy.n_wide_actions} actions, "
            f"and fits only such a set. This one has {model.action_space}."
        )


def _trait(policy: object, path: str) -> object:
    for name in path.split("."):
        policy = getattr(policy, name, None)
    return policy


def _differences(theirs: BasePolicy, ours: BasePolicy) -> list[str]:
    def differ(what: str, their: object, our: object) -> str:
        return f"its {what} is {getattr(their, '__name__', their)}, and the task's {getattr(our, '__name__', our)}"

    found = []
    if layout_of(theirs.observation_space) != layout_of(ours.observation_space):
        found.append(differ("observation space", theirs.observation_space, ours.observation_space))
    if theirs.action_space != ours.action_space:
        found.append(differ("action space", theirs.action_space, ours.action_space))
    their_shapes, our_shapes = ({k: tuple(v.shape) for k, v in each.state_dict().items()} for each in (theirs, ours))
    for head in getattr(theirs, "wide_heads", ()):  # which have the common number of actions already
        their_shapes |= {name: shape for name, shape in our_shapes.items() if name.startswith(f"{head}.")}
    for path in _TRAITS:
        their = _trait(theirs, path)
        our = _trait(ours, path)
        if their != our and (path != "net_arch" or their_shapes != our_shapes):  # a net_arch can be written two ways
            found.append(differ(path.rpartition(".")[2], their, our))
    names = [name for name in their_shapes | our_shapes if their_shapes.get(name) != our_shapes.get(name)]
    return found or [differ(f"tensor {name}", their_shapes.get(name), our_shapes.get(name)) for name in names[:1]]


def _read_statistics(given: object) -> VecNormalize | None:
    if given is None or given is False:
        return None
    if isinstance(given, str | os.PathLike):
        if zipfile.is_zipfile(given):
            raise ValueError(
                f"vec_normalize must be the file that VecNormalize.save wrote, and {given} is a zip file, like a model."
            )
        try:
            given = pickle.loads(Path(given).read_bytes())  # VecNormalize.load would need an env
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"vec_normalize: {given} is not a file that VecNormalize.save wrote.") from error
    found = unwrap_vec_normalize(given) if isinstance(given, VecEnv) else None
    if found is None:
        raise TypeError(f"vec_normalize must be a VecNormalize or its file, not {type(given).__name__}.")
    return found


def _standardizer(vec_normalize: VecNormalize | None, task_spaces: TaskSpaces, task: str) -> Standardizer:
    if vec_normalize is None or not vec_normalize.norm_obs:
        return Standardizer({})
    given = by_key(vec_normalize.obs_rms)
    statistics = {}
    for key, moments in given.items():
        part = by_key(task_spaces.observation).get(key)
        if part is None or part.dtype.kind != "f" or moments.mean.size != task_spaces.entries[task, key].sum():
            raise ValueError(
                f"Task {task!r} observes {task_spaces.own_observations[task]}, and vec_normalize has statistics of "
                f"shape {moments.mean.shape} for {key!r}. They must be of the task's own float observations."
            )
        own = task_spaces.entries[task, key]
        mean = np.zeros(part.shape)
        std = np.ones(part.shape)
        mean.flat[own] = moments.mean.ravel()
        std.flat[own] = np.sqrt(moments.var + vec_normalize.epsilon).ravel()
        statistics[key] = mean, std
    return Standardizer(statistics, float(vec_normalize.clip_obs))


def _order_keys(weights: dict[str, th.Tensor], policy: BasePolicy, model: BaseAlgorithm) -> None:
    """A stock model reads a Dict's keys in the order of its env's space, which may not be ours."""
    keys, sizes, _ = zip(*feature_columns(policy), strict=True)
    for name in input_weights(model):
        narrow = weights[name]
        *pieces, on_actions = narrow.split([*sizes, narrow.shape[1] - sum(sizes)], dim=1)
        ordered = [pieces[keys.index(key)] for key in by_key(model.observation_space)]
        weights[name] = th.cat([*ordered, on_actions], dim=1)


def _check_own_extractor(policy: BasePolicy, expected: BaseAlgorithm, task: str) -> None:
    """Whether it minds the order of a Dict's keys can only be tried."""
    expected.policy.load_state_dict(policy.state_dict())
    space = copy.deepcopy(expected.observation_space)
    space.seed(0)
    samples = stack([space.sample() for _ in range(16)])
    theirs, ours = (each.predict(samples, deterministic=True)[0] for each in (policy, expected))
    if not np.allclose(theirs, ours, atol=1e-4):
        their_keys = list(by_key(policy.observation_space))
        raise ValueError(
            f"The model does not fit task {task!r}: it reads the keys {their_keys} in this order, "
            f"and the task's network as {list(by_key(space))}."
        )


def _widened(policy: Any, model: Any, task_spaces: TaskSpaces, task: str) -> dict[str, th.Tensor]:
    """The policy's weights on the common spaces, where they act as they did on the task's own."""
    weights = {name: tensor.detach().cpu().clone() for name, tensor in policy.state_dict().items()}
    own = policy.action_space
    common = model.action_space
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
        for name in head_tensors(model) if q_networks(policy) and not hasattr(policy, "wide_heads") else ():
            # Twins are worth the same, so it does not matter which is the greatest.
            weights[name] = weights[name].unflatten(0, (-1, int(own.n)))[:, twins].flatten(0, 1)
        for name in [name for name, tensor in weights.items() if tensor.shape != widened[name].shape]:
            n_others = len(weights[name]) - int(own.n)  # a dueling head begins with the state's value
            weights[name] = weights[name][th.cat([th.arange(n_others), n_others + twins])]
            if name.endswith(".bias") and not name.startswith("critic"):
                weights[name][int(own.n) :] += SURPLUS_LOGIT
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
