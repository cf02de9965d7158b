"""A learner that chooses among the allowed actions: ``MaskablePPO``."""

import numpy as np

from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.type_aliases import Keywords


class MaskedLearner(OnPolicyLearner):
    """Its extras are the masks of the slots' tasks, whoever plays there."""

    masked = True

    def act(self, inputs: Observation, extras: np.ndarray | None, deterministic: bool) -> Decision:
        return self._decision(*self._call(self.model.policy, inputs, deterministic=deterministic, action_masks=extras))

    def predict(self, observation: Observation, deterministic: bool, masks: np.ndarray | None = None) -> np.ndarray:
        return self.model.predict(self.standardizer(observation), deterministic=deterministic, action_masks=masks)[0]

    def _stored_extras(self, extras: np.ndarray | None, rows: slice) -> Keywords:
        return {"action_masks": np.asarray(extras)[rows]}
