"""Refusing a learner that does not fit the tasks' spaces, where SB3 would fail obscurely or not at all."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from sb3_camrl.learners.discrete_sac.algorithm import DiscreteSAC
from sb3_camrl.learners.spec import LearnerSpec
from sb3_camrl.multitask.training_tasks import TrainingTasks

_SMALLEST_IMAGE = 36  # that NatureCNN's kernels fit


def check_fit(spec: LearnerSpec, tasks: TrainingTasks, task: str, shared: bool) -> None:
    observations, actions, settings = tasks.network_space, tasks.action_space, spec.kwargs
    flattens = spec.policy == "MlpPolicy" or (not shared and isinstance(spec.policy, type))
    if not flattens and "features_extractor_class" not in (settings.get("policy_kwargs") or {}):
        for part in observations.values() if isinstance(observations, spaces.Dict) else [observations]:
            if is_image_space(part) and min((part.shape or ())[1:]) < _SMALLEST_IMAGE:
                raise ValueError(
                    f"Task {task!r} has an image of shape {part.shape}, and SB3's CNN needs {_SMALLEST_IMAGE} pixels "
                    "a side. Enlarge or flatten it, or give a features_extractor_class."
                )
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
