"""Undoing what a diverging task has left in a learner before its numbers became too large to miss."""

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import optimizers_of, reset_optimizers
from sb3_camrl.multitask.spaces import arrays_of

_WILD_OVER_TYPICAL = 1000


def optimizer_states(model: BaseAlgorithm) -> list[th.Tensor]:
    states = (state for optimizer in optimizers_of(model) for state in optimizer.state.values())
    return [value for state in states for value in state.values() if isinstance(value, th.Tensor) and value.ndim]


def recover(learner: Learner, task: int) -> None:
    """Blank the task's wild rows. Start the optimizers afresh, since a huge second moment stops a weight for good."""
    reset_optimizers(learner.model)
    buffer = learner.model.replay_buffer if learner.off_policy else learner.model.rollout_buffer
    if buffer is None or not buffer.size() or getattr(buffer, "generator_ready", False):  # that rollout is spent
        return
    envs = slice(task % learner.n_tasks, None, learner.n_tasks)
    size = max(buffer.sizes[task], 1) if hasattr(buffer, "sizes") else buffer.size()
    names = [name for name in ("observations", "next_observations", "rewards", "values") if hasattr(buffer, name)]
    arrays = [array[:size, envs] for name in names for array in arrays_of(getattr(buffer, name))]
    floats = [array for array in arrays if array.dtype.kind == "f"]
    sizes = np.max([np.abs(array).reshape(*array.shape[:2], -1).max(axis=2) for array in floats], axis=0)
    wild = ~(sizes <= _WILD_OVER_TYPICAL * max(np.quantile(sizes, 0.1, method="lower"), 1))
    for array in floats:  # a shared rollout's one-hots too, and a row without one is nobody's
        array[wild] = 0
    if hasattr(buffer, "tasks"):
        buffer.tasks[:size, envs][wild] = -1
