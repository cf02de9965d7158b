"""A suite's packaged RL Zoo settings, as constructor keywords."""

import copy
from functools import lru_cache
from pathlib import Path

import yaml

from sb3_camrl.algorithm.extending import PACKAGED, extended
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.type_aliases import Keywords

# Independent is CAMRL's control, and so has the same learners.
_SHARED_FILES = {"independent": "camrl"}


def hyperparams_file(algorithm: str) -> Path:
    return PACKAGED / f"{_SHARED_FILES.get(algorithm, algorithm)}.yml"


def yaml_name(algorithm: type) -> str | None:
    """The name under which a class has packaged settings. A user's subclass has those of the class it comes from."""
    names = (vars(each)["zoo_name"] for each in algorithm.__mro__ if "zoo_name" in vars(each))
    return next((name for name in names if hyperparams_file(name).is_file()), None)


def packaged_entries(algorithm: str) -> dict[str, Keywords]:
    path = hyperparams_file(algorithm)
    return extended(_entries(path.read_text(encoding="utf-8")), path)


def suite_defaults(algorithm: str | None, task_set: TaskSet | None) -> Keywords:
    if algorithm is None or task_set is None or task_set.suite is None:
        return {}
    settings = copy.deepcopy(packaged_entries(algorithm).get(task_set.suite, {}))
    if not settings:  # the algorithm does not fit the suite, and will say why
        return {}
    settings.pop("vec_env_wrapper", None)
    settings.update(settings.pop("env_kwargs", {}))
    settings["envs_per_task"] = settings.pop("n_envs") // len(settings.pop("tasks", task_set.suite_tasks))
    return settings


_entries = lru_cache(maxsize=16)(yaml.safe_load)
