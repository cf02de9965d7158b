"""How far a policy is from being symmetric (after Yu, Turk and Liu 2018, arXiv 1801.08093)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor
from torch.utils._pytree import tree_map

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.extensions.mirror.maps import SignedPermutation, Symmetry
from sb3_camrl.learners.imitation import policy_outputs
from sb3_camrl.learners.spec import is_a_tasks_model
from sb3_camrl.multitask.checks import check_count, check_finite
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.spaces import OBS_KEY, Observation, by_key


def action_gap(means: th.Tensor, mirrored_means: th.Tensor, action_map: SignedPermutation) -> th.Tensor:
    """mean |mu(s) - M_a mu(M_s s)|^2, without the padding. Both are (rows, entries)."""
    return (means - action_map(mirrored_means))[:, : action_map.size].square().sum(dim=1).mean()


def policy_divergence(log_probs: th.Tensor, mirrored_log_probs: th.Tensor, action_map: SignedPermutation) -> th.Tensor:
    """mean KL(pi(.|s) || pi(M_a .|M_s s)), over the task's own actions. Both are (rows, the network's actions)."""
    own, mirrored = (_own_log_probs(each, action_map.size) for each in (log_probs, mirrored_log_probs))
    return (own.exp() * (own - action_map(mirrored))).sum(dim=1).mean()


def _own_log_probs(log_probs: th.Tensor, n_actions: int) -> th.Tensor:
    """The network's action a is the task's a mod n."""
    return th.stack([log_probs[:, action::n_actions].logsumexp(dim=1) for action in range(n_actions)], dim=1)


class Scaling(NamedTuple):
    """Between raw observations and a network's inputs. Both follow the statistics as they move."""

    to_inputs: Callable[[Observation], Observation]
    to_raw: Callable[[Observation], Observation]


def mirror_penalty(
    symmetry: Symmetry, model: BaseAlgorithm, task: str | None, weight: float, batch_size: int
) -> Callable[[], th.Tensor]:
    """See ``Mirror.loss``."""
    check_finite("weight", weight, minimum=0)
    check_count("batch_size", batch_size)
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(f"model must be an SB3 model, a CAMRL or an Independent, not {model!r}.")
    if isinstance(model, MultiTaskAlgorithm):
        learner, symmetry, scaling = _of_task(symmetry, model, task)
    else:
        learner, symmetry, scaling = _of_stock_model(symmetry, model, task)
    if not isinstance(learner, A2C | PPO) and not (
        isinstance(learner, OffPolicyAlgorithm) and hasattr(learner, "actor")
    ):
        raise TypeError(f"The mirror loss needs A2C, PPO or an off-policy actor-critic, not {type(learner).__name__}.")
    distance = policy_divergence if isinstance(learner.action_space, spaces.Discrete) else action_gap

    def penalty() -> th.Tensor:
        raw = _draw_observations(learner, scaling, batch_size)
        both = tree_map(lambda *halves: np.concatenate(halves), raw, symmetry.observations(raw))  # for a single pass
        inputs = scaling.to_inputs(both)
        plain, mirrored = policy_outputs(learner.policy, obs_as_tensor(inputs, learner.device)).chunk(2)
        return weight * distance(plain, mirrored, symmetry.action)

    return penalty


def _of_task(
    symmetry: Symmetry, model: MultiTaskAlgorithm, task: str | None
) -> tuple[BaseAlgorithm, Symmetry, Scaling]:
    if model.method.shared:
        raise TypeError("The mirror loss needs a model for each task, as in CAMRL and Independent. Here all share one.")
    if task is None and len(model.task_names) > 1:
        raise ValueError(f"Say which task has this symmetry, with task= one of {model.task_names}.")
    name = model.task_names[0] if task is None else task
    model.standardizer(name)  # refuses an unknown task
    learner = model.models[name]
    task_spaces = model._tasks.spaces  # noqa: SLF001 (it may have no task set)
    symmetry = symmetry.of_task(task_spaces.own_observations[name], task_spaces.own_actions[name])
    if spaces.flatdim(learner.observation_space) != spaces.flatdim(task_spaces.observation):
        raise ValueError("A wrapper of the training env changes the observations. Put it inside the tasks' functions.")
    scaling = Scaling(
        lambda raw: model.standardizer(name)(raw), lambda inputs: _unstandardised(inputs, model.standardizer(name))
    )
    return learner, symmetry, scaling


def _of_stock_model(
    symmetry: Symmetry, model: BaseAlgorithm, task: str | None
) -> tuple[BaseAlgorithm, Symmetry, Scaling]:
    if task is not None:
        raise ValueError(f"task={task!r} is for CAMRL and Independent. A {type(model).__name__} has only one task.")
    if is_a_tasks_model(model):  # which knows nothing of normalize_obs
        raise ValueError("This is one task's model. Pass the whole model and the task's name: loss(model, task).")
    symmetry = symmetry.of_task(model.observation_space, model.action_space)

    def through(method: str) -> Callable[[Observation], Observation]:
        return lambda batch: batch if (env := model.get_vec_normalize_env()) is None else getattr(env, method)(batch)

    return model, symmetry, Scaling(through("normalize_obs"), through("unnormalize_obs"))


def _unstandardised(inputs: Observation, standardizer: Standardizer) -> Observation:
    raw = dict(by_key(inputs))
    for key, (mean, std) in standardizer.statistics.items():
        raw[key] = raw[key] * std + mean
    return raw if isinstance(inputs, dict) else raw[OBS_KEY]


def _draw_observations(learner: BaseAlgorithm, scaling: Scaling, batch_size: int) -> Observation:
    """Raw ones, from those that it is learning from."""
    off_policy = isinstance(learner, OffPolicyAlgorithm)
    buffer = getattr(learner, "replay_buffer" if off_policy else "rollout_buffer")
    if buffer is None or not (buffer.size() if off_policy else buffer.full):
        raise RuntimeError("The mirror loss is computed on the model's buffer, which learn() has not filled yet.")
    if off_policy:  # without an env to normalise them, samples are raw
        return tree_map(lambda tensor: tensor.cpu().numpy(), buffer.sample(batch_size).observations)
    # A rollout holds inputs, made with statistics that have moved since. Undoing them with the present ones gives
    # observations a little off those seen, which does no harm: each is still paired with its exact mirror image.
    rows = np.random.randint(buffer.buffer_size * buffer.n_envs, size=batch_size)
    parts = by_key(buffer.observation_space)
    drawn = {key: array.reshape(-1, *parts[key].shape)[rows] for key, array in by_key(buffer.observations).items()}
    return scaling.to_raw(drawn if isinstance(buffer.observations, dict) else drawn[OBS_KEY])
