"""One way from defaults, suite, preset, a saved file, keywords and ``task_kwargs`` to a model's settings."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.algorithm.zoo_spellings import in_own_spelling, refuse_rollout_as_n_step_return
from sb3_camrl.curriculum.contexts import read_contexts
from sb3_camrl.curriculum.messages import check_known
from sb3_camrl.curriculum.rules import OFF_POLICY_TURN, ON_POLICY_TURN, TRANSFERS, CurriculumSettings
from sb3_camrl.learners.algorithms import learner_keywords, resolve_algorithm
from sb3_camrl.learners.batch_defaults import following_the_batch
from sb3_camrl.learners.defaults import default_learner
from sb3_camrl.learners.fit import check_fit, check_methods
from sb3_camrl.learners.sac_options import option_names
from sb3_camrl.learners.spec import LearnerSpec, overlaid
from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.type_aliases import KeywordMap, Keywords

_RUN_NAMES = [field.name for field in fields(RunSettings)]
_MODEL_NAMES = ["seed", "device", "verbose", "tensorboard_log", "env"]


def curriculum_defaults(algo_class: type) -> Keywords:
    """The defaults of those of the curriculum's settings that every method has."""
    turn = OFF_POLICY_TURN if issubclass(algo_class, OffPolicyAlgorithm) else ON_POLICY_TURN
    return {name: value for name, value in vars(CurriculumSettings(turn_steps=turn)).items() if name not in TRANSFERS}


def per_task_defaults(given: KeywordMap, algo_class: type) -> Keywords:
    """The defaults of ``Independent``'s own settings, which CAMRL has too."""
    return {"engine": "auto", "shared_init": True, "n_workers": 0, "contexts": None} | curriculum_defaults(algo_class)


@dataclass(frozen=True)
class Method:
    """What ``resolve`` needs to know of an algorithm.

    :param own_defaults: Of the settings that are neither the run's nor the learner's, from those given and its class
    :param algo_class: The learner's, from the setting ``algo`` and the action space
    :param policy: The setting as it is to be stored, from the one given and the learner's class
    :param preset: What takes the place of a suite's settings, from those given and the learner's class
    :param derived: Settings whose defaults depend on others, and those others
    :param shared: One model learns all tasks.
    """

    own_defaults: Callable[[KeywordMap, type], Keywords] = per_task_defaults
    algo_class: Callable[[str | type | None, spaces.Space], type[BaseAlgorithm]] = resolve_algorithm
    policy: Callable[[str | type | None, type], str | type | None] = lambda policy, algo_class: policy
    preset: Callable[[KeywordMap, type], Keywords] = lambda given, algo_class: {}
    derived: tuple[Collection[str], Collection[str]] = (), ()
    shared: bool = False


@dataclass(frozen=True)
class Settings:
    """
    :param learner: Of every task that has no ``task_kwargs``
    :param own: The method's
    :param chosen: The names of those that the user gave. The others are defaults, which an upgrade may change.
    """

    run: RunSettings
    learner: LearnerSpec
    own: KeywordMap
    task_kwargs: Mapping[str, KeywordMap]
    chosen: frozenset[str]

    def learner_of(self, task: str) -> LearnerSpec:
        changes = self.task_kwargs.get(task, {})
        if common := [name for name in changes if name in ("algo", *_RUN_NAMES, *_MODEL_NAMES, *self.own)]:
            raise ValueError(f"task_kwargs of task {task!r}: {common[0]} is the same for all tasks. Give it directly.")
        try:
            return self.learner.changed(changes) if changes else self.learner
        except (ValueError, TypeError) as error:
            raise ValueError(f"task_kwargs of task {task!r}: {error}") from error

    def flat(self) -> Keywords:
        """All settings as keywords, with the defaults, so that a saved model outlives a change of defaults."""
        return vars(self.run) | self.learner.settings() | dict(self.own) | {"task_kwargs": dict(self.task_kwargs)}


class Stored(NamedTuple):
    """A saved model's settings, and which of them its user chose."""

    settings: KeywordMap
    chosen: frozenset[str]


def resolve(
    method: Method, yaml: str | None, tasks: TrainingTasks, given: KeywordMap, stored: Stored | None = None
) -> Settings:
    """A model's settings: the given keywords, over a file's or else the defaults, and checked against the tasks.

    :param yaml: The algorithm whose packaged settings apply to a suite
    :param given: Keywords. RL Zoo passes its YAML as such, beside an env that it has made.
    """
    given = in_own_spelling(flattened(given), tasks)
    suite = suite_defaults(yaml, tasks.known_tasks)
    chosen = _chosen_names(method, tasks, given, suite).union(stored.chosen if stored else ())
    below = _stored_layer(method, stored, given) if stored else _default_layer(method, tasks, given, suite)
    task_kwargs = _merged_task_kwargs(tasks, below.pop("task_kwargs", None), given.pop("task_kwargs", None))
    merged = overlaid(below, given)
    merged |= tasks.env_settings(merged, training=stored is None)

    run = RunSettings(**{name: merged.pop(name) for name in _RUN_NAMES if name in merged})
    algo_class = method.algo_class(merged.pop("algo", None), tasks.action_space)
    if stored is None:
        refuse_rollout_as_n_step_return(given, algo_class)
    own = {name: merged.pop(name, default) for name, default in method.own_defaults(merged, algo_class).items()}
    if own.get("contexts") is not None:
        own["contexts"] = read_contexts(own["contexts"], tasks.spaces.names)
    if "pull_critic" in own and issubclass(algo_class, DQN | QRDQN):
        if given.get("pull_critic") is True:
            raise ValueError(f"pull_critic: {algo_class.__name__} has one network, and that is pulled. Leave it out.")
        own["pull_critic"] = False

    merged["policy"] = method.policy(merged.get("policy"), algo_class)
    others = ["algo", "algo_kwargs", "task_kwargs", "director", *_RUN_NAMES, *_MODEL_NAMES, *own]
    learner = LearnerSpec(algo_class).changed(merged, others, stored=below.keys() - given.keys() if stored else ())
    learner = replace(learner, suites_decay="decay_steps" not in chosen)

    settings = Settings(run, learner, own, task_kwargs, chosen)
    _check_learners(settings, tasks, method.shared)
    if (stored is None or tasks.grown) and not method.shared:  # loading must need no simulator
        check_methods({task: settings.learner_of(task) for task in tasks.spaces.names}, tasks)
    return settings


def _chosen_names(method: Method, tasks: TrainingTasks, given: Keywords, suite: Keywords) -> frozenset[str]:
    """The keywords that the user chose. Under RL Zoo, those that only repeat the suite's packaged YAML are none."""
    if tasks.given_env is None or not suite:
        return frozenset(given)
    choices: Keywords = {name: given[name] for name in ("algo", "preset") if name in given}
    packaged = suite_layer(method, suite, choices, tasks.action_space)
    return frozenset(name for name in given if name not in packaged or not same_value(given[name], packaged[name]))


def _check_learners(settings: Settings, tasks: TrainingTasks, shared: bool) -> None:
    """Check each task that has settings of its own, and one for all the others."""
    if settings.task_kwargs and shared:
        raise ValueError("task_kwargs needs a model for each task, as in CAMRL and Independent. Here all share one.")
    others = [name for name in tasks.spaces.names if name not in settings.task_kwargs]
    for task in [*settings.task_kwargs, *others[:1]]:
        check_fit(settings.learner_of(task), tasks, task, shared)


def _default_layer(method: Method, tasks: TrainingTasks, given: Keywords, suite: Keywords) -> Keywords:
    """What a new model has where no keyword is given."""
    defaults = suite if suite and tasks.given_env is None else _default_learner(method, tasks, given)
    defaults = suite_layer(method, defaults, given, tasks.action_space)
    if not tasks.batched:
        return defaults
    algo_class = method.algo_class(given.get("algo", defaults.get("algo")), tasks.action_space)
    sized = given | tasks.env_settings(given, training=False)
    return following_the_batch(defaults, sized, algo_class, len(tasks.spaces.names))


def _default_learner(method: Method, tasks: TrainingTasks, given: Keywords) -> Keywords:
    """Our own settings for the learner. A suite has its own, and so has a shared network."""
    if tasks.suite is not None or method.shared:
        return {}
    return default_learner(tasks.network_space, tasks.action_space, given | tasks.env_settings(given, training=False))


def default_learner_name(method: Method, tasks: TrainingTasks, given: Keywords) -> str:
    """The name of the class that learns on a given env, if these keywords name none."""
    return method.algo_class(_default_learner(method, tasks, given).get("algo"), tasks.action_space).__name__


def suite_layer(method: Method, suite: KeywordMap, given: KeywordMap, actions: spaces.Space) -> dict:
    """A suite's settings, once the user's choice of rate, learner or preset has had its say on them."""
    dropped = ["decay_steps"] if "learning_rate" in given else []  # the user's rate is meant as it stands
    algo_class = method.algo_class(given.get("algo", suite.get("algo")), actions)
    if suite and not issubclass(algo_class, suites_class := method.algo_class(suite.get("algo"), actions)):
        dropped = [*learner_keywords(suites_class), "decay_steps"]  # they were tuned for that one
    if given.get("preset", suite.get("preset")) == "paper" or not option_names(algo_class):
        dropped += option_names(SAC)
    dropped += ["noise_correlation", "action_entropy"] if given.get("use_sde") else []
    dropped += ["target_entropy"] if given.get("action_entropy") is not None else []
    dropped += ["action_entropy"] if given.get("target_entropy", "auto") != "auto" else []
    dropped += ["critic_residual", "critic_bins"] if given.get("critic_layer_norm") is False else []
    kept = {name: value for name, value in suite.items() if name not in dropped}
    return kept | method.preset({**suite, **given}, algo_class)


def _stored_layer(method: Method, stored: Stored, given: KeywordMap) -> Keywords:
    """A file's settings, without the defaults that the given keywords have outdated."""
    settings = dict(stored.settings)
    if "preset" in settings and given.get("preset", preset := settings["preset"]) != preset:
        raise ValueError(f"The model was trained with preset={preset!r}. Change single settings instead.")
    if "learning_rate" in given and "decay_steps" not in stored.chosen:
        settings["decay_steps"] = None
    derived, causes = method.derived
    if not all(np.array_equal(given[name], settings.get(name, ())) for name in given.keys() & causes):
        for name in set(derived) - stored.chosen:
            settings.pop(name, None)
    return settings


def flattened(settings: KeywordMap) -> Keywords:
    """Lift ``algo_kwargs`` to the top level, where RL Zoo puts the learner's keywords."""
    flat = dict(settings)
    nested = flat.pop("algo_kwargs", None) or {}
    if not isinstance(nested, dict):
        raise TypeError(f"algo_kwargs must be a dict, not {nested!r}.")
    if misplaced := sorted(nested.keys() & _MODEL_NAMES):
        raise ValueError(f"{misplaced} are settings of the whole model. Move them out of algo_kwargs.")
    if twice := sorted(flat.keys() & nested.keys()):
        raise ValueError(f"{twice} given both as keywords and in algo_kwargs. Give each once.")
    return flat | nested


def _merged_task_kwargs(tasks: TrainingTasks, *layers: object) -> dict[str, Keywords]:
    merged = dict[str, Keywords]()
    for layer in (each for each in layers if each is not None):
        if not isinstance(layer, Mapping):
            raise TypeError(f"task_kwargs must map task names to their settings, not {layer!r}.")
        check_known("task_kwargs", layer, tasks.spaces.names)
        for task, own in layer.items():
            if not isinstance(own, Mapping):
                raise TypeError(f"task_kwargs of task {task!r} must be a dict of settings, not {own!r}.")
            merged[task] = overlaid(merged.get(task, {}), own)
    return merged


def same_value(first: object, second: object) -> bool:
    """Whether two settings agree in their plain values and class names. Schedules and other objects always do."""

    def plain(unknown: object) -> object:
        if isinstance(unknown, type):
            return unknown.__name__
        return unknown.item() if isinstance(unknown, np.generic) else getattr(unknown, "val", "?")  # a ConstantSchedule

    return json.loads(json.dumps(first, default=plain)) == json.loads(json.dumps(second, default=plain))
