"""What ``device="auto"`` chooses. On small networks a GPU mostly waits for Python, and a CPU is quicker."""

import math

import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import optimizers_of
from sb3_camrl.training.selection import why_not_stacked

# Weights times rows, in one gradient step. At 20 million one core beat an H100, and at 85 million it lost.
_WORTH_A_GPU = 40_000_000
_SHARE_AWAKE = 0.2  # of tasks that take turns


def faster_device(learners: list[Learner], parts: Parts) -> th.device:
    """:param learners: Built on the CPU to be measured, since only a policy knows what its keywords mean"""
    if any(map(_extracts_features, learners)):
        return th.device("cuda")
    work = list(map(_work_of_a_step, learners))
    most = max(*work, _n_at_once(learners, parts) * sum(work) / len(work))
    return th.device("cuda" if most >= _WORTH_A_GPU else "cpu")


def _extracts_features(learner: Learner) -> bool:
    """Such layers may use each weight many times for one row, as a convolution does."""
    extractors = (each for each in learner.model.policy.modules() if isinstance(each, BaseFeaturesExtractor))
    return any(list(each.parameters()) for each in extractors)


def _work_of_a_step(learner: Learner) -> int:
    """The weights that learn, times the rows of one task."""
    model = learner.model
    groups = (group for optimizer in optimizers_of(model) for group in optimizer.param_groups)
    n_weights = sum(each.numel() for group in groups for each in group["params"])
    return n_weights * (getattr(model, "batch_size", None) or model.n_steps * model.n_envs // learner.n_tasks)


def _n_at_once(learners: list[Learner], parts: Parts) -> int:
    """The tasks whose rows are in one gradient step."""
    own = parts.settings.own
    shared = learners[0].shared
    if not shared and (own["engine"] == "sb3" or any(map(why_not_stacked, learners))):
        return 1
    takes_turns = own.get("rest") and not shared and parts.tasks.suite is not None
    n_tasks = len(parts.names)
    return min(own.get("tasks_at_once") or (math.ceil(_SHARE_AWAKE * n_tasks) if takes_turns else n_tasks), n_tasks)
