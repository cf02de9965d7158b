"""From a model to what a file holds and back: ``save``, ``load``, and taking over a checkpoint."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.algorithm import direction, editing
from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.algorithm.interface import MultiTaskModel
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.algorithm.progress import NOT_GIVEN
from sb3_camrl.algorithm.settings import Stored, same_value
from sb3_camrl.learners.algorithms import ALGORITHMS, learner_keywords
from sb3_camrl.learners.replay_state import replay_state, restore_replay
from sb3_camrl.learners.whole_policy import cpu_copy, take_layers
from sb3_camrl.multitask.randomness import random_state
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.saving import model_file
from sb3_camrl.saving.archive import Archive, File, read_archive, write_archive
from sb3_camrl.saving.checkpoints import Checkpoint
from sb3_camrl.saving.model_file import SavedModel
from sb3_camrl.type_aliases import Keywords, State

_ARGUMENTS = ("seed", "verbose", "tensorboard_log")  # the constructor's keywords that are saved, but are no Settings
_OTHER_SPELLINGS = ("algo_kwargs", "n_envs", "normalize", "noise_type", "noise_std")
_FROM_ENJOY = ("lr_schedule", "clip_range")  # RL Zoo's passes these for every model
_REPLAY_SUFFIX = ".pkl"  # RL Zoo and CheckpointCallback name the file; it holds no pickle
# These do not change what a checkpoint means.
_FREE = {"verbose", "tensorboard_log", "n_timesteps", "engine", "n_workers", "on_fault", "stats_window_size"}
_FREE |= {"env_processes"}
_ALWAYS_CHOSEN = {"tasks", "seed", "rewards", "goals", "director", "task_kwargs"}


# Saving


def as_saved(model: MultiTaskModel, parts: Parts, **more_state: object) -> SavedModel:
    parts.note_written_weights()
    learners = parts.group.learners
    for learner in learners:
        learner.take_edits()
    arguments = {name: getattr(model, name) for name in _ARGUMENTS if getattr(model, name) is not NOT_GIVEN}
    return SavedModel(
        algorithm=model.zoo_name,
        tasks=parts.tasks,
        settings=arguments | model.settings | {"director": direction.director_name(parts.own_director)},
        chosen=parts.settings.chosen,
        edits={each.name: each.settings.edits for each in learners if each.settings.edits},
        parameters=model.get_parameters(with_statistics=False),  # the state has the pooled ones
        state=_training_state(parts) | more_state,
        director=direction.pickled(parts.own_director, model),
        rewards=getattr(parts.tasks.known_tasks, "suite_arguments", {}).get("rewards"),
        goals=getattr(parts.tasks.known_tasks, "suite_arguments", {}).get("goals"),
        teachers=parts.tutors.pickled_teachers(),
        policies={each.name: cpu_copy(each.model.policy) for each in learners if each.has_other_layers()},
    )


def _training_state(parts: Parts) -> State:
    """What training has changed, besides the parameters, as JSON values and arrays."""
    state: State = {
        "group": parts.group.state(),
        "directive": parts.direction.state(parts.group.available_names()),
        "copies": parts.group.kept.state(),
        "curriculum": parts.curriculum and parts.curriculum.state(),
        "chronicle": parts.chronicle.state(),
    }
    if parts.tutors:
        state["tutors"] = parts.tutors.state()
    if parts.given.tasks:
        state["given_weights"] = sorted(parts.given.tasks)
    if parts.masked_tasks:
        state["masked_tasks"] = parts.masked_tasks
    return state | ({"coordinator": parts.adviser.state()} if parts.adviser else {})


def save(
    model: MultiTaskModel,
    parts: Parts,
    path: File,
    exclude: Iterable[str],
    include: Iterable[str],
    attributes: Callable[[set[str]], dict[str, object]],
) -> None:
    """:param attributes: Gives the user's own attributes of the model, and those that it is asked for"""
    for keyword, names in (("exclude", exclude), ("include", include)):
        if isinstance(names, str):
            raise TypeError(f"{keyword} must be a list of names, such as [{names!r}].")
    included = set(include)
    with_replay = "replay_buffer" in included
    parts.fetch(with_replay)
    replay = {"replay": replay_state(parts.models)} if with_replay else {}
    # A callback that has just tried the policies means to save these, and not the curriculum's kept copies.
    scored = parts.played_at == parts.group.budget.spent
    saved = as_saved(model, parts, scored=scored, **replay)
    saved = replace(saved, attributes=attributes(included - {"replay_buffer", "env", *saved.settings}))
    model_file.write(path, saved.without(set(exclude) - included))


def as_checkpoint(model: MultiTaskModel, parts: Parts, run: State) -> SavedModel:
    """:param run: The state of the callbacks"""
    parts.fetch(with_replay=True)
    resume = {
        "epoch": parts.group.epoch_state(),
        "random": random_state(),
        "replay": replay_state(parts.models),
        "frozen_at_start": parts.frozen_at_start,
    }
    return as_saved(model, parts, resume=resume, run=run)


def save_replay(parts: Parts, path: File) -> None:
    parts.fetch(with_replay=True)
    write_archive(path, Archive({"replay": replay_state(parts.models)}, {}), _REPLAY_SUFFIX)


# Loading


def load_replay(parts: Parts, path: File) -> None:
    restore_replay(path, read_archive(path, _REPLAY_SUFFIX).state.get("replay"), parts.models)
    if not parts.in_learn:
        parts.group.slots.observations = None


def restore(model: BaseAlgorithm, parts: Parts, saved: SavedModel) -> None:
    """Give a model that has the file's tasks and settings all that the file's model had learned."""
    state = saved.state
    for learner in parts.group.learners:
        if learner.name in saved.policies:
            take_layers(learner.model, saved.policies[learner.name])
            learner.take_edits()
    parts.group.restore(state["group"])
    parts.direction.restore(state["directive"])
    parts.chronicle = Chronicle(state.get("chronicle"))
    parts.masked_tasks = state.get("masked_tasks", [])
    editing.set_parameters(model, parts, saved.parameters)
    parts.note_written_weights()
    parts.given.tasks = set(state.get("given_weights", ()))
    if parts.curriculum and state["curriculum"]:
        parts.curriculum.restore(state["curriculum"])
    if bool(parts.curriculum) == bool(state["curriculum"]):
        parts.group.kept.restore(state["copies"])
    parts.note_given_policies(parts.tasks_of(state.get("replaced", ())))
    if parts.adviser:
        parts.adviser.restore(state["coordinator"])
    parts.tutors.restore(state.get("tutors", []), model.device, parts.tasks.spaces, saved.teachers)
    restore_replay("The file", state.get("replay", []), parts.models)
    vars(model).update(saved.attributes)
    for learner in parts.group.learners:
        learner.take_edits()
        learner.settings.change(saved.edits.get(learner.name, {}))


class Loading(NamedTuple):
    """A saved model, once the keywords of ``load`` have had their say.

    :param saved: Without the edits that the changes overrule
    :param arguments: For the constructor, beside the settings
    """

    saved: SavedModel
    stored: Stored
    changes: Keywords
    arguments: Keywords


def check_load_keywords(tasks: object, env: object, force_reset: bool) -> None:
    if tasks is not None and env is not None:
        raise ValueError("Pass tasks or env, not both.")
    if not force_reset:
        warnings.warn("force_reset=False: episodes in progress are not saved. ResumeCallback keeps them.", stacklevel=3)


def with_changes(saved: SavedModel, custom_objects: Keywords, keywords: Keywords, model: object) -> Loading:
    """:param model: The one that is about to be built"""
    stored = dict(saved.settings)
    known = {*stored, *_ARGUMENTS, *_OTHER_SPELLINGS}
    if unused := sorted(custom_objects.keys() - {*known, *saved.attributes, *_FROM_ENJOY}):
        warnings.warn(f"custom_objects: the file holds no {unused}, so those have no effect.", stacklevel=3)
    changes = {name: value for name, value in custom_objects.items() if name in known} | keywords
    arguments = {name: changes.pop(name, stored.pop(name, None)) for name in _ARGUMENTS if name in stored | changes}

    director_name = stored.pop("director", None)
    if "director" in changes:
        arguments["director"] = changes.pop("director")
    else:
        arguments["director"] = direction.unpickled(director_name, saved.director, model)
    if arguments["director"] is not None and "rest" in stored:
        stored["rest"] = False

    edits = {}
    for task, own in saved.edits.items():
        overruled = {*changes, *(changes.get("algo_kwargs") or ()), *(changes.get("task_kwargs") or {}).get(task, ())}
        edits[task] = {name: value for name, value in own.items() if name not in overruled}
    attributes = {name: custom_objects.get(name, value) for name, value in saved.attributes.items()}
    return Loading(replace(saved, edits=edits, attributes=attributes), Stored(stored, saved.chosen), changes, arguments)


# Resuming


def take_over(
    model: Any,
    parts: Parts,
    checkpoint: Checkpoint,
    started_at: int,
    rebuild: Callable[[TrainingTasks, Stored], None],
) -> None:
    """Make the model the checkpoint's. A run goes on under the defaults that it began with.

    :param rebuild: Builds the parts anew, for other spaces or settings
    """
    saved = checkpoint.saved
    kept = _changed_defaults(checkpoint, as_saved(model, parts), started_at)
    tasks = parts.tasks.in_spaces(saved.tasks.spaces)
    if kept:
        warnings.warn(f"{checkpoint.path} was begun under other defaults, and keeps them: {kept}.", stacklevel=3)
    if kept or tasks is not parts.tasks:
        settings = model.settings
        if "algo" in kept:  # whose keywords are others
            present = learner_keywords(parts.settings.learner.algo_class)
            settings = {name: value for name, value in settings.items() if name not in present}
            settings |= {name: saved.settings[name] for name in learner_keywords(ALGORITHMS[saved.settings["algo"]])}
        rebuild(tasks, Stored(settings | kept, saved.chosen))
    restore(model, parts, saved)
    for task in set(parts.frozen_at_start) - set(saved.state["resume"].get("frozen_at_start", ())):
        model.freeze(task)  # the program has come to ask for that since
    restore_replay("The checkpoint", saved.state["resume"]["replay"], parts.models)
    if parts.own_director is not None:
        stored_director = direction.unpickled(saved.settings["director"], saved.director, model)
        direction.take_state(parts.own_director, stored_director)


def _changed_defaults(checkpoint: Checkpoint, current: SavedModel, started_at: int) -> dict[str, object]:
    """The stored settings that differ because an upgrade changed their defaults. Another run's is refused."""
    path, saved, _ = checkpoint
    if "resume" not in saved.state:
        raise ValueError(f"{path} is a saved model, not a checkpoint.")
    if saved.state["run"]["started_at"] != started_at:
        raise ValueError(f"{path} is from a call of learn that began at another step. Give each its own folder.")
    stored, given = (
        {"tasks": each.tasks.spaces.names, "rewards": each.rewards, "goals": each.goals}
        | {"director": None, "success": "any"}
        | each.settings
        for each in (saved, current)
    )
    if None in (stored["seed"], given["seed"]):
        del stored["seed"]
    changed = [
        name for name in sorted(stored.keys() & given.keys() - _FREE) if not same_value(stored[name], given[name])
    ]
    for name in changed:
        if name in saved.chosen | current.chosen | _ALWAYS_CHOSEN:
            raise ValueError(
                f"{path} is from a run with {name}={stored[name]!r}, not {given[name]!r}. Give each run its own folder."
            )
    tasks = current.tasks.in_spaces(saved.tasks.spaces)
    if (saved.tasks.spaces, saved.tasks.observation_space) != (tasks.spaces, tasks.observation_space):
        raise ValueError(f"{path} is from a run whose tasks had other spaces. Give each run its own folder.")
    return {name: stored[name] for name in changed}
