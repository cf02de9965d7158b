"""A copy of a learner's tensors, without its optimizers: to send to another process."""

from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import log_temperature
from sb3_camrl.multitask.normalization import Standardizer


class Weights(NamedTuple):
    """A learner's tensors, or some of them, with the statistics that they are for."""

    arrays: dict[str, np.ndarray]
    pinned: Standardizer | None
    own_statistics: bool

    @classmethod
    def read(cls, learner: Learner, which: str = "all") -> "Weights":
        """:param which: "all", "acting" or "none" """
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in tensors_of(learner.model, which).items()}
        return cls(arrays, learner.pinned, learner.own_statistics)

    def write(self, learner: Learner) -> None:
        tensors = tensors_of(learner.model)
        learner.pinned = self.pinned
        learner.own_statistics = self.own_statistics
        for name, array in self.arrays.items():
            tensors[name].copy_(th.from_numpy(array))


def tensors_of(model: BaseAlgorithm, which: str = "all") -> dict[str, th.Tensor]:
    if which == "acting" and hasattr(model, "actor"):
        return model.actor.state_dict(prefix="actor.")
    temperature = log_temperature(model)
    tensors = model.policy.state_dict() | ({} if temperature is None else {"log_ent_coef": temperature.detach()})
    return {} if which == "none" else tensors
