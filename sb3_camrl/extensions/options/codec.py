"""Between one task's own observations and actions, and the vectors that all tasks' options share."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_camrl.multitask.spaces import TaskSpaces, layout_of


@dataclass(frozen=True)
class Codec:
    task: str
    common: TaskSpaces
    observation_space: spaces.Space
    action_space: spaces.Space

    def fits(self, observation_space: spaces.Space, action_space: spaces.Space) -> bool:
        return layout_of(observation_space) == layout_of(self.observation_space) and action_space == self.action_space

    def features(self, observation: object) -> np.ndarray:
        encoded = self.common.encode(self.task, observation)
        return np.array(spaces.flatten(self.common.observation, encoded), np.float32)

    def action_vector(self, action: ArrayLike) -> np.ndarray:
        """One-hot, or scaled to [-1, 1]. Entries that this task lacks are NaN."""
        own = self.action_space
        vector = np.full(spaces.flatdim(self.common.action), np.nan, np.float32)
        if isinstance(own, spaces.Box):
            half_range = np.where(own.high > own.low, (own.high - own.low) / 2, 1)
            action = (action - (own.high + own.low) / 2) / half_range
        vector[: spaces.flatdim(own)] = np.asarray(spaces.flatten(own, action))
        return vector

    def action(self, outputs: np.ndarray, rng: np.random.Generator) -> int | np.ndarray:
        """What an option's policy plays: a draw from its logits, or its mean."""
        own = self.action_space
        outputs = outputs[: spaces.flatdim(self.action_space)]
        if isinstance(own, spaces.Discrete):
            return int(own.start + np.argmax(outputs + rng.gumbel(size=len(outputs))))
        assert isinstance(own, spaces.Box)
        action = own.low + (outputs.reshape(own.shape) + 1) / 2 * (own.high - own.low)
        return np.clip(action, own.low, own.high).astype(own.dtype)
