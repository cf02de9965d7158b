"""Action masks in the common action space, laid out as sb3-contrib's ``MaskablePPO`` takes them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_camrl.multitask.spaces import TaskSpaces

MASKS_METHOD = "action_masks"


def mask_size(actions: spaces.Space) -> int:
    """The length of a mask: one entry for each choice of each part of an action, so two for a bit."""
    return spaces.flatdim(actions) * (2 if isinstance(actions, spaces.MultiBinary) else 1)


def common_mask(
    task_spaces: TaskSpaces, task: str, own: ArrayLike | None = None, batch: tuple[int, ...] = ()
) -> np.ndarray:
    """The task's own mask, or a batch of them, with the surplus actions ruled out. By default it allows all its own."""
    size = mask_size(task_spaces.own_actions[task])
    mask = np.zeros((*batch, mask_size(task_spaces.action)), bool)
    mask[..., :size] = True if own is None else as_masks(own, (*batch, size), f"task {task!r}")
    return mask


def as_masks(given: ArrayLike, shape: tuple[int, ...], whose: str) -> np.ndarray:
    masks = np.asarray(given)
    if masks.size != np.prod(shape) or masks.dtype.kind not in "biuf":
        raise ValueError(
            f"The {MASKS_METHOD} of {whose} must be bools of shape {shape}, not {masks.dtype} {masks.shape}."
        )
    return masks.reshape(shape).astype(bool)


def mask_of(env: gym.Env, task_spaces: TaskSpaces, task: str) -> np.ndarray:
    """The common mask of a task's own env, which need not have masks itself."""
    if not env.has_wrapper_attr(MASKS_METHOD):
        return common_mask(task_spaces, task)
    return common_mask(task_spaces, task, np.asarray(env.get_wrapper_attr(MASKS_METHOD)()))
