"""A model as the entries of an archive, and back."""

import io
import json
import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import data_to_json, json_to_data

from sb3_camrl.learners.learner import pinned_entry
from sb3_camrl.learners.old_paths import old_module_paths
from sb3_camrl.multitask.normalization import standardizer_of
from sb3_camrl.multitask.sources import from_file, pickle_sources
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.training_tasks import TrainingTasks, with_spaces
from sb3_camrl.saving.archive import Archive, File, read_archive, write_archive
from sb3_camrl.saving.migration import mark_best_model, migrated
from sb3_camrl.type_aliases import Keywords, Parameters, State


@dataclass(frozen=True)
class SavedModel:
    """
    :param settings: The constructor's keywords, with all defaults filled in
    :param chosen: The names of those that the user gave
    :param edits: By learner, the settings that were changed on its model
    :param director: The user's own, pickled
    :param rewards: Of a suite that has several versions, unless they are its default ones
    :param goals: Likewise
    :param attributes: Those that the user has put on the model
    :param policies: By learner, those whose layers were changed by hand
    :param teachers: By the task's number, the user's own, pickled
    """

    algorithm: str
    tasks: TrainingTasks
    settings: Keywords
    chosen: frozenset[str]
    edits: dict[str, Keywords]
    state: State
    parameters: Parameters
    director: bytes | None = None
    rewards: str | None = None
    goals: str | None = None
    attributes: dict[str, object] = field(default_factory=dict)
    policies: dict[str, BasePolicy] = field(default_factory=dict)
    teachers: dict[int, bytes] = field(default_factory=dict)

    def without(self, names: set[str]) -> "SavedModel":
        """Settings that are left out have their defaults after loading."""

        def kept(entries: Mapping[str, object]) -> dict[str, object]:
            return {name: value for name, value in entries.items() if name not in names}

        settings = kept(self.settings) | {
            "task_kwargs": {}
            if "task_kwargs" in names
            else {task: kept(own) for task, own in self.settings["task_kwargs"].items()}
        }
        return replace(
            self,
            tasks=replace(self.tasks, known_tasks=None) if "env" in names else self.tasks,
            settings=settings,
            edits={task: kept(own) for task, own in self.edits.items()},
            director=None if "director" in names else self.director,
            attributes=kept(self.attributes),
        )


def write(file: File, model: SavedModel) -> None:
    """No pickle here names a class of ours, so that our code can change under saved files."""
    tasks = model.tasks
    task_set = model.tasks.known_tasks
    # As pairs, since SB3's encoding would take a task named ":serialized:" for one of its own.
    by_task = {"task_kwargs": list(model.settings["task_kwargs"].items()), "edits": list(model.edits.items())}
    spaces = {
        "own_observations": list(tasks.spaces.own_observations.values()),
        "own_actions": list(tasks.spaces.own_actions.values()),
        "observation": tasks.spaces.observation,
        "action": tasks.spaces.action,
        "aligned": tasks.spaces.aligned,
        "env_observation": tasks.observation_space,
        "env_action": tasks.action_space,
    }
    blobs = {
        "settings.json": data_to_json(model.settings | by_task).encode(),
        "spaces.json": data_to_json(spaces).encode(),
        "parameters.pth": tensors_to_bytes(_without_repeats(model.parameters)),
    }
    own = (
        {name: each for name, each in task_set.sources.items() if name not in task_set.suite_tasks} if task_set else {}
    )
    if own and (sources := pickle_sources(own)):
        blobs["tasks.pkl"] = sources
    if model.attributes:
        blobs["attributes.pkl"] = cloudpickle.dumps(model.attributes)
    if model.policies:
        blobs["policies.pkl"] = cloudpickle.dumps(model.policies)
    if model.teachers:
        blobs["teachers.pkl"] = pickle.dumps(model.teachers)
    if model.director is not None:
        blobs["director.pkl"] = model.director
    state = {
        "algorithm": model.algorithm,
        "tasks": tasks.spaces.names,
        "suite": tasks.suite,
        "suite_arguments": dict(task_set.suite_arguments) if task_set else {},
        "wrappers": tasks.wrappers,
        "chosen": sorted(model.chosen),
        "training": model.state,
    }
    write_archive(file, Archive(state, blobs))


def _without_repeats(by_learner: Parameters) -> Parameters:
    """A tensor that a learner has in common with the one before it, as in a pool, is stored once."""

    def shared(earlier: object, own: object) -> object:
        if isinstance(own, dict) and isinstance(earlier, dict):
            return {key: shared(earlier.get(key), each) for key, each in own.items()}
        if isinstance(own, th.Tensor) and isinstance(earlier, th.Tensor) and own.dtype == earlier.dtype:
            return earlier if own.device == earlier.device and th.equal(own, earlier) else own
        return own

    return dict(zip(by_learner, accumulate(by_learner.values(), shared), strict=True))


def tensors_to_bytes(value: object) -> bytes:
    th.save(value, stream := io.BytesIO())
    return stream.getvalue()


def tensors_from_bytes(data: bytes) -> Any:
    return th.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def with_parameters(archive: Archive, parameters: Parameters, replaced: list[str]) -> Archive:
    """A saved model with other parameters.

    :param replaced: The learners whose policies are no longer those that the file's curriculum knows
    """
    state = archive.state | {"training": archive.state["training"] | {"scored": True, "replaced": replaced}}
    return Archive(state, archive.blobs | {"parameters.pth": tensors_to_bytes(_without_repeats(parameters))})


def _require_model(file: File, archive: Archive) -> None:
    if "algorithm" not in archive.state:
        raise ValueError(f"{file} holds replay buffers, not a model. Open it with load_replay_buffer.")


class SavedParameters(NamedTuple):
    """
    :param by_learner: Each one's parameters, with the statistics that they read
    :param statistics: The state of the pooled ones
    :param activations: By learner, the ``activation_fn`` that it was given, or None for its policy's default
    """

    by_learner: dict[str, Parameters]
    statistics: State
    activations: dict[str, type | None]


@old_module_paths()
def read_parameters(file: File) -> SavedParameters:
    archive = read_archive(file)
    _require_model(file, archive)
    training = archive.state["training"]
    normalizer = (training if archive.version == 1 else training["group"])["normalizer"]
    pooled = {"pinned": pinned_entry(standardizer_of(normalizer))}
    parameters = tensors_from_bytes(archive.blobs["parameters.pth"])
    stored = json.loads(archive.blobs["settings.json"])
    settings = json_to_data(json.dumps({name: stored.get(name) for name in ("policy_kwargs", "task_kwargs")}))
    by_task = dict(settings.get("task_kwargs") or ())
    policy_kwargs = {name: (settings | by_task.get(name, {})).get("policy_kwargs") or {} for name in parameters}
    return SavedParameters(
        by_learner={name: pooled | own for name, own in parameters.items()},
        statistics=normalizer,
        activations={name: each.get("activation_fn") for name, each in policy_kwargs.items()},
    )


@old_module_paths()
def read(
    file: File, algorithm: str, custom_objects: Keywords | None = None, unpickle_tasks: bool = False
) -> SavedModel:
    archive = read_archive(file)
    _require_model(file, archive)
    if archive.state["algorithm"] != algorithm:
        raise ValueError(f"{file} holds {archive.state['algorithm']!r}, not a model of {algorithm!r}.")
    spaces = json_to_data(archive.blobs["spaces.json"].decode())
    task_spaces = TaskSpaces(
        dict(zip(archive.state["tasks"], spaces["own_observations"], strict=True)),
        dict(zip(archive.state["tasks"], spaces["own_actions"], strict=True)),
        spaces["observation"],
        spaces["action"],
        spaces.get("aligned", False),
    )
    tasks = TrainingTasks(
        task_spaces, spaces["env_observation"], spaces["env_action"], wrappers=tuple(archive.state["wrappers"])
    )
    if unpickle_tasks:
        tasks = replace(tasks, known_tasks=_stored_tasks(file, archive, task_spaces))
    # A change of preset is refused, which takes knowing the stored one.
    replaced = {name: value for name, value in (custom_objects or {}).items() if name != "preset"}
    state, settings = migrated(archive, json_to_data(archive.blobs["settings.json"].decode(), replaced))
    parameters = tensors_from_bytes(archive.blobs["parameters.pth"])
    mark_best_model(file, state["training"])
    edits = dict(settings.pop("edits", ()))
    settings["task_kwargs"] = dict(settings.get("task_kwargs") or ())
    return SavedModel(
        algorithm=algorithm,
        tasks=tasks,
        settings=settings,
        chosen=frozenset(state["chosen"]),
        edits=edits,
        state=state["training"],
        parameters=parameters,
        director=archive.blobs.get("director.pkl"),
        rewards=state.get("suite_arguments", {}).get("rewards"),
        goals=state.get("suite_arguments", {}).get("goals"),
        attributes=_unpickled(archive, "attributes.pkl"),
        policies=_unpickled(archive, "policies.pkl"),
        teachers=_unpickled(archive, "teachers.pkl"),
    )


def _unpickled(archive: Archive, entry: str) -> dict[Any, Any]:
    return pickle.loads(archive.blobs[entry]) if entry in archive.blobs else {}


def _stored_tasks(file: File, archive: Archive, task_spaces: TaskSpaces) -> TaskSet | None:
    try:
        own = from_file(_unpickled(archive, "tasks.pkl"))
        if archive.state["suite"] is None:
            return with_spaces(TaskSet(own), task_spaces) if own else None
        task_set = TaskSet(gym.make(archive.state["suite"], **archive.state.get("suite_arguments", {})))
        for name, source in own.items():
            task_set = task_set.with_task(name, source)
        return with_spaces(task_set, task_spaces) if task_set.names == archive.state["tasks"] else None
    except Exception as error:  # a missing simulator or module must not lock the weights away
        warnings.warn(f"The tasks in {file} cannot be made here, so the model can only predict: {error}", stacklevel=5)
    return None
