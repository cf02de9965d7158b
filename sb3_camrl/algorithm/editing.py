"""Changing a model's tasks: their envs, their weights, and which there are."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm import building
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.algorithm.settings import Settings, Stored
from sb3_camrl.curriculum.contexts import Context
from sb3_camrl.learners.importing import Statistics, import_into
from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.task_set import Tasks
from sb3_camrl.multitask.task_statistics import write_task_statistics
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.saving import model_file
from sb3_camrl.saving.archive import File
from sb3_camrl.type_aliases import KeywordMap, Keywords, Parameters


class Candidate(NamedTuple):
    """A task that can be added, and what the model would be with it."""

    tasks: TrainingTasks
    settings: Settings
    layout: tuple


def require_idle(parts: Parts, refusal: str) -> None:
    if parts.in_learn:
        raise RuntimeError(f"{refusal} during learn(). Stop, do it, and learn on.")


def set_env(model: BaseAlgorithm, parts: Parts, env: Tasks | VecEnv, force_reset: bool) -> None:
    tasks = parts.tasks.with_tasks(env)
    n_slots = len(parts.group.slots.tasks)
    if tasks.given_env is not None and tasks.given_env.num_envs != n_slots:
        raise ValueError(
            f"set_env needs {n_slots} envs, as the model has, not {tasks.given_env.num_envs}. "
            "Use load(path, env=...) to change their number."
        )
    parts.check_masks(tasks)
    building.make_training_env(model, parts, tasks)
    parts.tasks = tasks
    parts.note_other_envs()
    if force_reset or tasks.given_env is None:
        parts.group.slots.observations = None


def import_model(parts: Parts, task: str, source: BaseAlgorithm | File, statistics: Statistics) -> None:
    require_idle(parts, f"A model cannot be imported for task {task!r}")
    index = parts.tasks.spaces.index(task)
    import_into(parts.learner_of(task), parts.tasks.spaces, source, statistics)
    parts.group.forget(index)
    parts.note_given_policies([index])


def add_wrapper_statistics(parts: Parts, parameters: dict[str, Parameters]) -> None:
    """Add what the wrappers in each task's envs have learned, since its policy needs that as much as its weights."""
    for task, statistics in parts.wrapper_statistics().items():
        by_task = parameters[parts.learner_of(task).name].setdefault("wrapper_statistics", {})
        by_task[task] = {key: th.tensor(value) for key, value in statistics.items()}


def add_task_copies(parts: Parts, parameters: dict[str, Parameters]) -> None:
    """Add the copies of a shared network through which some tasks act."""
    copies = parts.group.kept.task_copies
    if copies and (by_task := copies.get_parameters()):
        parameters[parts.group.learners[0].name]["task_copies"] = by_task


def _set_wrapper_statistics(model: BaseAlgorithm, parts: Parts, parameters: Mapping[str, Parameters]) -> None:
    by_task = {
        task: {key: value.cpu().numpy() for key, value in statistics.items()}
        for task, statistics in parameters.get("wrapper_statistics", {}).items()
    }
    parts.statistics |= by_task
    if model.env is not None:
        write_task_statistics(model.env, by_task)


def set_parameters(
    model: BaseAlgorithm, parts: Parts, given: Mapping[str, Parameters] | File, exact_match: bool = True
) -> None:
    """Nothing changes unless all that is given fits."""
    group = parts.group
    statistics = None
    activations: dict[str, type | None] = {}
    if not isinstance(given, Mapping):
        given, statistics, activations = model_file.read_parameters(given)
    names = [learner.name for learner in group.learners]
    copies = group.kept.task_copies
    if not given.keys() <= set(names) or (exact_match and len(given) != len(names)):
        raise ValueError(f"The parameters are for the tasks {list(given)}, and the model has {names}.")
    learners = [learner for learner in group.learners if learner.name in given]
    for learner in learners:
        learner.check_parameters(given[learner.name], exact_match)
        if learner.name in activations:
            _check_activation(learner, activations[learner.name])
        if copies:
            copies.check_parameters(given[learner.name].get("task_copies", {}))

    parts.fetch()  # for the tasks that are not given
    if statistics and statistics.keys() == group.normalizer.moments.keys() and not group.normalizer.has_data:
        group.normalizer.restore(statistics)
    for learner in learners:
        was_awake = learner.pinned is None
        learner.set_parameters(given[learner.name])
        _set_wrapper_statistics(model, parts, given[learner.name])
        if copies and "policy" in given[learner.name]["state_dicts"]:
            copies.set_parameters(given[learner.name].get("task_copies", {}))
        if parts.in_learn and was_awake and not learner.frozen:
            learner.wake()
        elif parts.in_learn:
            learner.sleep()
    group.anchors.held = {}
    parts.note_given_policies(parts.tasks_of(given))
    if parts.driver is not None:
        parts.driver.push_parameters()


def _check_activation(learner: Learner, stored: type | None) -> None:
    """Under another one the same weights would fit, and act differently."""
    policy = learner.model.policy
    default = inspect.signature(type(policy)).parameters.get("activation_fn")
    had = stored or (default.default if default else None)
    has = getattr(policy, "activation_fn", None)
    if isinstance(had, type) and isinstance(has, type) and had is not has:
        raise ValueError(
            f"The parameters for {learner.name!r} learned with {had.__name__} units, and it has {has.__name__}. "
            f"Load the file, or build the model with activation_fn={had.__name__} in its policy_kwargs."
        )


def candidate(
    model: BaseAlgorithm,
    parts: Parts,
    name: str,
    task: TaskSource,
    task_kwargs: KeywordMap | None,
    context: Context | None,
    resolve: Callable[[TrainingTasks, KeywordMap, Stored], Settings],
) -> Candidate:
    """Check that a task can be added, without changing the model.

    :param resolve: Gives the method's settings from the tasks, new keywords and the present settings
    """
    require_idle(parts, f"Task {name!r} cannot be added")
    tasks = parts.tasks.with_added_task(name, task)
    given: Keywords = {"task_kwargs": {name: task_kwargs}} if task_kwargs else {}
    contexts = parts.settings.own["contexts"]
    if contexts is None and context is not None:
        raise ValueError(f"Task {name!r} has a context, and the others have none. Give theirs as contexts= to load.")
    if contexts is not None and context is None:
        raise ValueError(f"Task {name!r} needs a context=, since the other tasks have contexts.")
    if contexts is not None:
        given["contexts"] = contexts | {name: context}
    settings = resolve(tasks, given, Stored(parts.settings.flat(), parts.settings.chosen))
    building.check_memory(tasks, settings, parts.group.learners)
    tasks.task_set.check_enough_envs(settings.run.envs_per_task)
    with private_randomness(0):
        learner = building.new_learner(model, tasks, len(parts.names), settings, parts.group.normalizer)
    return Candidate(tasks, settings, learner.layout)


def admit(model: BaseAlgorithm, parts: Parts, candidate: Candidate, teacher: Learner | None = None) -> None:
    """Build the group anew with one more learner, which starts from the teacher if there is one."""
    parts.note_written_weights()
    earlier = parts.group
    parts.tasks = candidate.tasks
    parts.settings = candidate.settings
    if parts.settings.run.simulator == "envpool":
        warnings.warn("envpool runs only a suite's own tasks, so training moves to the official envs.", stacklevel=3)
        parts.settings = replace(parts.settings, run=replace(parts.settings.run, simulator="official"))
    building.take_spaces(model, parts)

    newcomer = building.new_learner(model, parts.tasks, len(earlier.names), parts.settings, earlier.normalizer)
    newcomer.join(earlier.learners, teacher, own_settings=parts.settings.task_kwargs.get(newcomer.name, {}))
    building.build_group(model, parts, [*earlier.learners, newcomer], earlier.anchors.transfer)

    state = earlier.state()
    state["task_steps"].append(0)
    state["learners"].append(newcomer.state())
    parts.group.restore(state)
    parts.group.kept.restore(earlier.kept.state())
    parts.direction.restore(None)
    if parts.curriculum:
        parts.curriculum.add_task(newcomer.name)
    parts.note_written_weights()
