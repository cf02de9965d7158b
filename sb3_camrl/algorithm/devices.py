"""What ``device="auto"`` chooses. On small networks a GPU mostly waits for Python, and a CPU is quicker."""

import math
from collections.abc import Mapping
from itertools import pairwise

import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from sb3_camrl.algorithm.settings import Settings
from sb3_camrl.multitask.spaces import by_key
from sb3_camrl.multitask.training_tasks import TrainingTasks

# Weights times rows, in one gradient step. At 20 million one core beat an H100, and at 85 million it lost.
_WORTH_A_GPU = 40_000_000
_SHARE_AWAKE = 0.2  # of tasks that take turns


def faster_device(tasks: TrainingTasks, settings: Settings, shared: bool) -> th.device:
    if not th.cuda.is_available():
        return th.device("cpu")
    learner = settings.learner.settings()
    policy = learner.get("policy_kwargs") or {}
    has_images = any(map(is_image_space, by_key(tasks.network_space).values()))
    if has_images or "features_extractor_class" in policy:
        return th.device("cuda")
    rows = learner.get("batch_size") or learner["n_steps"] * settings.run.envs_per_task
    work = _n_weights(tasks, settings, policy.get("net_arch")) * rows * _n_at_once(tasks, settings, shared)
    return th.device("cuda" if work >= _WORTH_A_GPU else "cpu")


def _n_weights(tasks: TrainingTasks, settings: Settings, net_arch: list[int] | Mapping[str, list[int]] | None) -> int:
    """About how many one task's actor and critics have."""
    is_off_policy = issubclass(settings.learner.algo_class, OffPolicyAlgorithm)
    has_twin_critics = is_off_policy and isinstance(tasks.action_space, spaces.Box)
    if net_arch is None:
        net_arch = [256, 256] if has_twin_critics else [64, 64]
    by_part = net_arch if isinstance(net_arch, Mapping) else {"pi": net_arch, "qf": net_arch}
    n_inputs = spaces.flatdim(tasks.network_space)
    return sum(
        n_in * n_out * (2 if part == "qf" and has_twin_critics else 1)
        for part, widths in by_part.items()
        for n_in, n_out in pairwise([n_inputs, *widths])
    )


def _n_at_once(tasks: TrainingTasks, settings: Settings, shared: bool) -> int:
    """The tasks whose rows are in one gradient step."""
    own = settings.own
    if not shared and (settings.learner.algo_class not in (SAC, PPO, A2C) or own["engine"] == "sb3"):
        return 1
    takes_turns = own.get("rest") and not shared and tasks.suite is not None
    n_tasks = len(tasks.spaces.names)
    return min(own.get("tasks_at_once") or (math.ceil(_SHARE_AWAKE * n_tasks) if takes_turns else n_tasks), n_tasks)
