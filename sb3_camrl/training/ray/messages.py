"""All that travels between the driver and a worker. Tasks have their numbers in the whole set."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_camrl.curriculum.messages import CheckedDirective, Episode
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import tensors_of
from sb3_camrl.learners.spec import LearnerSpec
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.training.anchors import Transfer
from sb3_camrl.type_aliases import Info, Keywords, Parameters, State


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


@dataclass(frozen=True)
class WorkerState:
    """What stays in a worker from epoch to epoch."""

    parameters: dict[int, Parameters]
    replay: list[State]


@dataclass(frozen=True)
class Assignment:
    """Starts a worker.

    :param here: The tasks that it trains
    """

    tasks: TaskSet
    here: list[int]
    specs: list[LearnerSpec]
    settings: RunSettings
    transfer: Transfer
    engine: str
    seed: int
    device: str
    samplers: list
    worker_state: WorkerState


@dataclass(frozen=True)
class Order:
    """Starts an epoch.

    :param state: The driver's group's, without its episodes and samplers
    :param edits: The learners' changed settings, where those are news
    :param weights: The statistics of the worker's own learners, and the actors of those from elsewhere that probe
    :param anchors: By target and part, what the sources in other workers add
    """

    directive: CheckedDirective
    budget: int
    state: State
    set_aside: dict[str, str]
    edits: dict[int, Keywords]
    weights: dict[int, Weights]
    anchors: dict[tuple[int, str], np.ndarray]


class PlayedStep(NamedTuple):
    """What the driver's callbacks get to see of one step of a worker's slots."""

    rewards: np.ndarray
    playing: np.ndarray
    last_infos: dict[int, Info]  # by slot, where an episode ended
    episodes: list[tuple[Episode, Info]]


@dataclass(frozen=True)
class Outcome:
    """Ends an epoch.

    :param state: The worker's group's
    """

    epoch_ended: bool
    state: State
    weights: dict[int, Weights]
    metrics: dict[str, np.ndarray]
    steps: list[PlayedStep]
    set_aside: dict[str, str]
    warnings: list[str]
