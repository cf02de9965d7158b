"""Whether a task's reward is sparse, as its first steps show."""

from dataclasses import dataclass

import numpy as np

from sb3_camrl.type_aliases import State

_FEWEST_STEPS = 100
_MOST_STEPS = 500  # only the first, since a task that is solved in a few steps has a reward every few steps
_MOST_ENVS = 10  # or those steps would all be the first of their episodes
_RARE = 0.15


@dataclass
class Sparseness:
    """:param changes: Steps whose reward was not that of the step before, or 0 at the start of an episode"""

    steps: int = 0
    changes: int = 0
    last_rewards: np.ndarray | float = 0.0

    def add(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        if self.steps < _MOST_STEPS:
            rewards = rewards[:_MOST_ENVS]
            dones = dones[:_MOST_ENVS]
            self.steps += len(rewards)
            self.changes += int((rewards != self.last_rewards).sum())
            self.last_rewards = np.where(dones, 0, rewards) if self.steps < _MOST_STEPS else 0.0

    @property
    def often_changes(self) -> bool:
        """As far as its steps show, however few."""
        return self.changes >= _RARE * self.steps

    @property
    def sparse(self) -> bool:
        return self.steps >= _FEWEST_STEPS and not self.often_changes

    def state(self) -> State:
        return {"steps": self.steps, "changes": self.changes, "last_rewards": self.last_rewards}
