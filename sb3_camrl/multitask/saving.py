"""A model as the entries of an archive, and back."""

import io
import pickle
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch as th
from stable_baselines3.common.save_util import data_to_json, json_to_data
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.archive import Archive, File, read_archive, write_archive
from sb3_camrl.multitask.sources import pickle_sources
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.task_set import Tasks, TaskSet
from sb3_camrl.multitask.workbench import Workbench


@dataclass(frozen=True)
class SavedModel:
    algorithm: str
    bench: Workbench
    settings: dict[str, Any]
    state: dict[str, Any]
    parameters: dict[str, Any]


def write(file: File, model: SavedModel) -> None:
    """No pickle here names a class of ours, so that our code can change under saved files."""
    bench, task_set = model.bench, model.bench.known_tasks
    suite = task_set._suite if task_set else None
    spaces = {
        "own_observations": bench.spaces.own_observations,
        "own_actions": bench.spaces.own_actions,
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
    if task_set and suite is None and (sources := pickle_sources(task_set._sources)):
        blobs["tasks.pkl"] = sources
    state = {
        "algorithm": model.algorithm,
        "tasks": bench.spaces.names,
        "suite": suite,
        "wrappers": bench.wrappers,
        "training": model.state,
    }
    write_archive(file, Archive(state, blobs))


def read_parameters(archive: Archive) -> dict[str, Any]:
    return th.load(io.BytesIO(archive.blobs["parameters.pth"]), map_location="cpu", weights_only=True)


def read(file: File, algorithm: str, tasks: Tasks | VecEnv | None, custom_objects: dict[str, Any] | None) -> SavedModel:
    archive = read_archive(file)
    if archive.state.get("algorithm") != algorithm:
        raise ValueError(f"{file} holds {archive.state.get('algorithm')!r}, not a model of {algorithm!r}.")
    spaces = json_to_data(archive.blobs["spaces.json"].decode())
    task_spaces = TaskSpaces(spaces["own_observations"], spaces["own_actions"], spaces["observation"], spaces["action"])
    bench = Workbench(
        task_spaces, spaces["env_observation"], spaces["env_action"], wrappers=tuple(archive.state["wrappers"])
    )
    bench = replace(bench, known_tasks=_stored_tasks(file, archive)) if tasks is None else bench.with_tasks(tasks)
    settings = json_to_data(archive.blobs["settings.json"].decode(), custom_objects)
    return SavedModel(algorithm, bench, settings, archive.state["training"], read_parameters(archive))


def _stored_tasks(file: File, archive: Archive) -> TaskSet | None:
    try:
        if archive.state["suite"] is not None:
            return TaskSet(archive.state["suite"])
        if "tasks.pkl" in archive.blobs:
            return TaskSet(pickle.loads(archive.blobs["tasks.pkl"]))
    except Exception as error:  # a missing simulator or module must not lock the weights away
        warnings.warn(f"The tasks in {file} cannot be made here, so the model can only predict: {error}", stacklevel=4)
    return None
