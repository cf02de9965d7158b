"""Between what a teacher sees and does, which is in a task's own spaces, and what its learner does."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_camrl.multitask.spaces import OBS_KEY, Observation, TaskSpaces, by_key


def own_observation(task_spaces: TaskSpaces, task: str, observation: Observation) -> Any:
    """A copy of what the task's env gave, from one row of what the training env shows."""
    own_space = task_spaces.own_observations[task]
    arrays = observation if isinstance(observation, dict) else {OBS_KEY: observation}
    parts = {}
    for key, own in by_key(own_space).items():
        common = by_key(task_spaces.observation)[key]
        array = np.moveaxis(arrays[key], 0, -1) if _is_transposed(common) else arrays[key]
        if type(own) is type(common) and own.shape == common.shape:
            parts[key] = np.array(array, own.dtype)[()]
        else:
            parts[key] = spaces.unflatten(own, array.ravel()[task_spaces.entries[task, key]])
    return parts if isinstance(own_space, spaces.Dict) else parts[OBS_KEY]


def mean_the_same(first: spaces.Space, second: spaces.Space, with_bounds: bool) -> bool:
    """:param with_bounds: False for observations, whose bounds change nothing, and which envs often declare loosely"""

    def form(space: spaces.Space) -> object:
        if isinstance(space, spaces.Dict):
            return {key: form(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return list(map(form, space))
        if isinstance(space, spaces.Box):
            return space.shape, with_bounds and np.array([space.low, space.high], np.float32).tolist()
        return space

    return form(first) == form(second)


def as_in_training(task_spaces: TaskSpaces, encoded: Observation) -> Observation:
    """A batch in the common space, with images channels first."""
    arrays = encoded if isinstance(encoded, dict) else {OBS_KEY: encoded}
    common = by_key(task_spaces.observation)
    shown = {key: np.moveaxis(array, -1, 1) if _is_transposed(common[key]) else array for key, array in arrays.items()}
    return shown if isinstance(encoded, dict) else shown[OBS_KEY]


def _is_transposed(space: Any) -> bool:
    return is_image_space(space) and not is_image_space_channels_first(space)


def common_actions(task_spaces: TaskSpaces, task: str, batch: np.ndarray) -> np.ndarray:
    """The inverse of ``TaskSpaces.decode``. Continuous actions are clipped, and wrong discrete ones are refused."""
    own: Any = task_spaces.own_actions[task]
    common: Any = task_spaces.action
    if not np.isfinite(batch).all():
        raise ValueError("an action is not finite")
    if not isinstance(own, spaces.Box):
        actions = batch - getattr(own, "start", 0)
        n_choices = 2 if isinstance(own, spaces.MultiBinary) else getattr(own, "nvec", None)
        if ((actions % 1 != 0) | (actions < 0) | (actions >= (own.n if n_choices is None else n_choices))).any():
            raise ValueError(f"an action is not in {own}")
        return actions.astype(common.dtype)
    clipped = batch.clip(own.low, own.high)
    if not task_spaces.rescales_actions:
        return clipped.astype(common.dtype)
    span = own.high.astype(float) - own.low
    scaled = 2 * (clipped - own.low) / np.where(span > 0, span, 1) - 1
    actions = np.zeros((len(batch), *common.shape), common.dtype)
    actions[:, : own.low.size] = scaled.reshape(len(batch), -1)
    return actions
