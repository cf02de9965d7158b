"""A model as the entries of an archive, and back."""

import io
import json
import pickle
import warnings
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.save_util import data_to_json, json_to_data

from sb3_camrl.multitask.sources import pickle_sources
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.saving.archive import Archive, File, read_archive, write_archive


@dataclass(frozen=True)
class SavedModel:
    algorithm: str
    bench: TrainingTasks
    settings: dict[str, Any]
    state: dict[str, Any]
    parameters: dict[str, Any]
    rewards: str | None = None  # of a suite that has several versions, unless they are its default ones


def write(file: File, model: SavedModel) -> None:
    """No pickle here names a class of ours, so that our code can change under saved files."""
    bench, task_set = model.bench, model.bench.known_tasks
    suite = task_set.suite if task_set else None
    spaces = {
        "own_observations": list(bench.spaces.own_observations.values()),
        "own_actions": list(bench.spaces.own_actions.values()),
        "observation": bench.spaces.observation,
        "action": bench.spaces.action,
        "env_observation": bench.observation_space,
        "env_action": bench.action_space,
    }
    parameters = io.BytesIO()
    th.save(model.parameters, parameters)
    blobs = {
        "settings.json": data_to_json(model.settings).encode(),
        "spaces.json": data_to_json(spaces).encode(),
        "parameters.pth": parameters.getvalue(),
    }
    own = (
        {name: each for name, each in task_set.sources.items() if name not in task_set.suite_tasks} if task_set else {}
    )
    if own and (sources := pickle_sources(own)):
        blobs["tasks.pkl"] = sources
    state = {
        "algorithm": model.algorithm,
        "tasks": bench.spaces.names,
        "suite": suite,
        "suite_arguments": dict(task_set.suite_arguments) if task_set else {},
        "wrappers": bench.wrappers,
        "training": model.state,
    }
    write_archive(file, Archive(state, blobs))


def read_parameters(archive: Archive) -> dict[str, Any]:
    return th.load(io.BytesIO(archive.blobs["parameters.pth"]), map_location="cpu", weights_only=True)


def read(
    file: File, algorithm: str, custom_objects: dict[str, Any] | None = None, unpickle_tasks: bool = False
) -> SavedModel:
    archive = read_archive(file)
    if archive.state.get("algorithm") != algorithm:
        raise ValueError(f"{file} holds {archive.state.get('algorithm')!r}, not a model of {algorithm!r}.")
    spaces = json_to_data(archive.blobs["spaces.json"].decode())
    own = [dict(zip(archive.state["tasks"], spaces[key], strict=True)) for key in ("own_observations", "own_actions")]
    task_spaces = TaskSpaces(own[0], own[1], spaces["observation"], spaces["action"])
    bench = TrainingTasks(
        task_spaces, spaces["env_observation"], spaces["env_action"], wrappers=tuple(archive.state["wrappers"])
    )
    if unpickle_tasks:
        bench = replace(bench, known_tasks=_stored_tasks(file, archive))
    settings = json_to_data(archive.blobs["settings.json"].decode(), custom_objects)
    return SavedModel(
        algorithm,
        bench,
        settings,
        archive.state["training"],
        read_parameters(archive),
        archive.state.get("suite_arguments", {}).get("rewards"),
    )


def changed_defaults(file: File, saved: SavedModel, current: SavedModel, chosen: set[str], free: set[str]) -> list[str]:
    """The settings that differ because an upgrade changed their defaults. Another run's checkpoint is refused.

    Schedules and other objects cannot be compared.

    :param chosen: The settings that the user gave, now or then
    """
    if "resume" not in saved.state:
        raise ValueError(f"{file} is a saved model, not a checkpoint.")
    stored, given = (
        {"tasks": model.bench.spaces.names, "rewards": model.rewards}
        | {name: getattr(value, "val", value) for name, value in model.settings.items()}  # SB3's ConstantSchedule
        for model in (saved, current)
    )
    changed = [
        name for name in sorted(stored.keys() & given.keys() - free) if _as_json(stored[name]) != _as_json(given[name])
    ]
    for name in changed:
        if name in chosen or name in ("tasks", "rewards"):
            raise ValueError(
                f"{file} is from a run with {name}={stored[name]!r}, not {given[name]!r}. Give each run its own folder."
            )
    if (saved.bench.spaces, saved.bench.observation_space) != (current.bench.spaces, current.bench.observation_space):
        raise ValueError(f"{file} is from a run whose tasks had other spaces. Give each run its own folder.")
    return changed


def _as_json(value: Any) -> Any:
    return json.loads(
        json.dumps(value, default=lambda unknown: unknown.item() if isinstance(unknown, np.generic) else "?")
    )


def _stored_tasks(file: File, archive: Archive) -> TaskSet | None:
    try:
        own = pickle.loads(archive.blobs["tasks.pkl"]) if "tasks.pkl" in archive.blobs else {}
        if archive.state["suite"] is None:
            return TaskSet(own) if own else None
        task_set = TaskSet(gym.make(archive.state["suite"], **archive.state.get("suite_arguments", {})))
        for name, source in own.items():
            task_set = task_set.with_task(name, source)
        return task_set if task_set.names == archive.state["tasks"] else None
    except Exception as error:  # a missing simulator or module must not lock the weights away
        warnings.warn(f"The tasks in {file} cannot be made here, so the model can only predict: {error}", stacklevel=4)
    return None
