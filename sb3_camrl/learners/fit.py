"""Refusing a learner that does not fit the tasks' spaces, where SB3 would fail obscurely or not at all."""

from typing import cast

import numpy as np
from gymnasium import spaces
from sb3_contrib import CrossQ, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.her.goal_selection_strategy import KEY_TO_GOAL_STRATEGY

from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.discrete_sac.algorithm import DiscreteSAC
from sb3_camrl.learners.hindsight import GOAL_KEYS, REWARD_METHOD, is_hindsight
from sb3_camrl.learners.spec import LearnerSpec
from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.family import TaskFamily
from sb3_camrl.multitask.spaces import by_key
from sb3_camrl.multitask.training_tasks import TrainingTasks

_SMALLEST_IMAGE = 36  # that NatureCNN's kernels fit


def check_fit(spec: LearnerSpec, tasks: TrainingTasks, task: str, shared: bool) -> None:
    observations = tasks.network_space
    actions = tasks.action_space
    settings = spec.kwargs
    if shared and spec.center_values:
        raise ValueError("center_values needs a model for each task, as in CAMRL and Independent. Here all share one.")
    if not shared and spec.policy is not None:
        _check_policy(spec, observations, task)
    flattens = spec.policy in ("MlpPolicy", "MlpLstmPolicy") or (not shared and isinstance(spec.policy, type))
    if not flattens and "features_extractor_class" not in (settings.get("policy_kwargs") or {}):
        for part in by_key(observations).values():
            if is_image_space(part) and min((part.shape or ())[1:]) < _SMALLEST_IMAGE:
                raise ValueError(
                    f"Task {task!r} has an image of shape {part.shape}, and SB3's CNN needs {_SMALLEST_IMAGE} pixels "
                    "a side. Enlarge or flatten it, or give a features_extractor_class."
                )
    if (
        issubclass(spec.algo_class, CrossQ)
        and isinstance(observations, spaces.Dict)
        and not isinstance(spec.policy, type)
    ):
        raise ValueError(f"Task {task!r} has Dict observations, for which CrossQ has no policy. Use 'SAC' or 'TQC'.")
    if is_hindsight(settings.get("replay_buffer_class")) and not shared:
        _check_goals(spec, tasks, task)
    if not issubclass(spec.algo_class, OffPolicyAlgorithm) or issubclass(spec.algo_class, DiscreteSAC):
        return
    if isinstance(actions, spaces.Box) and (actions.low == actions.high).any():
        raise ValueError(f"Task {task!r} has an action whose two bounds are equal. Wrap it to leave that action out.")
    mean = getattr(settings.get("action_noise"), "_mu", 0)
    if np.size(mean) not in (1, spaces.flatdim(actions)):
        raise ValueError(
            f"action_noise has {np.size(mean)} entries, and the widest task has {spaces.flatdim(actions)}."
        )
    own_buffer = shared or settings.get("replay_buffer_class")
    if isinstance(observations, spaces.Dict) and settings.get("n_steps", 1) > 1 and not own_buffer:
        raise ValueError(f"Task {task!r} has Dict observations, for which SB3 has no n-step returns. Set n_steps=1.")


def _check_policy(spec: LearnerSpec, observations: spaces.Space, task: str) -> None:
    policy = spec.policy
    algo_class = spec.algo_class
    if isinstance(policy, BasePolicy):
        raise TypeError(f"policy must be a name or a class, not a {type(policy).__name__}. See import_model.")
    if isinstance(policy, type):
        _check_policy_class(policy, algo_class)
    if not isinstance(policy, str):
        return
    if policy in RecurrentPPO.policy_aliases and policy not in algo_class.policy_aliases:
        raise ValueError(f"policy={policy!r} needs algo='RecurrentPPO', not {algo_class.__name__!r}.")
    check_choice("policy", policy, list(dict.fromkeys([*algo_class.policy_aliases, *PPO.policy_aliases])))
    own_extractor = "features_extractor_class" in (spec.kwargs.get("policy_kwargs") or {})
    if policy.startswith("MultiInput") and not isinstance(observations, spaces.Dict) and not own_extractor:
        raise ValueError(f"policy={policy!r} needs Dict observations, and task {task!r} has none. Leave policy out.")


def _check_policy_class(policy: type, algo_class: type[BaseAlgorithm]) -> None:
    """A policy belongs to the algorithms of the nearest stock policy that it comes from."""
    stock = {name: _plain_policy(each) for name, each in ALGORITHMS.items()}
    origin = next((each for each in policy.__mro__ if each in stock.values()), None)
    needed = _plain_policy(algo_class)
    if origin is not None and needed in stock.values() and origin is not needed:
        owners = " or ".join(repr(name) for name, each in stock.items() if each is origin)
        raise ValueError(f"policy={policy.__name__} needs algo={owners}, not {algo_class.__name__!r}.")


def _plain_policy(algo_class: type[BaseAlgorithm]) -> type | None:
    return algo_class.policy_aliases.get("MlpPolicy") or algo_class.policy_aliases.get("MlpLstmPolicy")


def _check_goals(spec: LearnerSpec, tasks: TrainingTasks, task: str) -> None:
    own = tasks.spaces.own_observations[task]
    if not isinstance(own, spaces.Dict) or not {*GOAL_KEYS} <= own.keys():
        raise ValueError(f"HerReplayBuffer needs a Dict with the keys {GOAL_KEYS}, and task {task!r} observes {own}.")
    seen, common = (cast(spaces.Dict, each) for each in (tasks.network_space, tasks.spaces.observation))
    if any(key not in seen.spaces or spaces.flatdim(seen[key]) != spaces.flatdim(common[key]) for key in GOAL_KEYS):
        raise ValueError(
            f"The wrappers {tasks.wrappers} change the goals, which HerReplayBuffer must hand to each task's "
            f"{REWARD_METHOD} as they were. Wrap the tasks instead, and leave {GOAL_KEYS} alone."
        )
    if spec.kwargs.get("n_steps", 1) > 1:
        raise ValueError(f"Task {task!r} has HerReplayBuffer, for which SB3 has no n-step returns. Set n_steps=1.")
    if isinstance(strategy := (spec.kwargs.get("replay_buffer_kwargs") or {}).get("goal_selection_strategy"), str):
        check_choice("goal_selection_strategy", strategy.lower(), list(KEY_TO_GOAL_STRATEGY))


def check_methods(specs: dict[str, LearnerSpec], tasks: TrainingTasks) -> None:
    """Refuse hindsight replay for a task that has no ``compute_reward``. Only then is an env of each task made."""
    names = tasks.spaces.names
    if relabelled := [name for name in names if is_hindsight(specs[name].kwargs.get("replay_buffer_class"))]:
        rewarding = tasks.having(REWARD_METHOD)
        sources = getattr(tasks.known_tasks, "sources", {})
        for name in relabelled:
            if isinstance(sources.get(name), TaskFamily):
                raise ValueError(
                    f"Task {name!r} is a family, whose members would share one HerReplayBuffer and so one "
                    f"{REWARD_METHOD}. Make each member a task."
                )
            if name not in rewarding:
                raise ValueError(f"HerReplayBuffer needs {REWARD_METHOD}(), which the env of task {name!r} lacks.")
