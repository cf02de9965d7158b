"""All that travels between the driver and a worker. Tasks are numbered within the worker's group unless noted."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_camrl.curriculum.pulls import Pulls
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.training.engine import PullMode
from sb3_camrl.training.episodes import Episode

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    """What stays in a worker from epoch to epoch."""

    parameters: dict[str, Any]
    replay: list[dict[str, Any]]


@dataclass(frozen=True)
class Assignment:
    """Starts a worker.

    :param group: The tasks' numbers in the whole set
    :param state: The group's part of the algorithm's ``_state``
    """

    tasks: TaskSet
    group: range
    n_all_tasks: int
    settings: dict[str, Any]
    pull_mode: PullMode
    probe_share: float
    total_timesteps: int
    state: dict[str, Any]
    set_aside: dict[str, str]
    checkpoint: Checkpoint


@dataclass(frozen=True)
class Order:
    """Starts an epoch.

    :param outside: By task and part, what teachers in other groups add to the anchor
    :param probers: For each task, whose policy would play its probes, numbered in the whole set
    :param guests: The acting weights of those probers that are in other groups
    """

    rounds: int
    normalizer: dict[str, Any]
    pulls: Pulls | None
    outside: dict[tuple[int, str], np.ndarray]
    probers: list[int] | None
    guests: dict[int, Weights]


class Ending(NamedTuple):
    """An episode's last step, for the callbacks."""

    step: int
    slot: int
    probing: bool
    info: dict[str, Any]


@dataclass(frozen=True)
class Report:
    """Ends an epoch.

    :param episodes: With task and player numbered in the whole set
    :param rewards: (steps, slots)
    """

    weights: list[Weights]
    state: dict[str, Any]
    metrics: dict[str, np.ndarray]
    episodes: list[Episode]
    rewards: np.ndarray
    endings: list[Ending]
    set_aside: dict[str, str]
    warnings: list[str]


def _tensors(model: Any, acting_only: bool) -> dict[str, th.Tensor]:
    if acting_only:
        return getattr(model, "actor", model.policy).state_dict()
    temperature = getattr(model, "log_ent_coef", None)
    return model.policy.state_dict() | ({} if temperature is None else {"log_ent_coef": temperature.detach()})


def read_weights(model: Any, acting_only: bool = False) -> Weights:
    return {name: tensor.cpu().numpy().copy() for name, tensor in _tensors(model, acting_only).items()}


def write_weights(model: Any, weights: Weights, acting_only: bool = False) -> None:
    for name, tensor in _tensors(model, acting_only).items():
        tensor.copy_(th.as_tensor(weights[name]))
