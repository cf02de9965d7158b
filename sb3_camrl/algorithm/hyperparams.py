"""The packaged RL Zoo settings: a suite's as constructor keywords, and files that extend them."""

import copy
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

import gymnasium as gym
import yaml

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.type_aliases import KeywordMap, Keywords

# Independent is CAMRL's control, and so has the same learners.
_SHARED_FILES = {"independent": "camrl"}
_parsed = lru_cache(maxsize=16)(yaml.safe_load)
_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, under zoo/ in a clone.
_FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "zoo" / "hyperparams"


def hyperparams_file(algorithm: str) -> Path:
    return _FOLDER / f"{_SHARED_FILES.get(algorithm, algorithm)}.yml"


def yaml_name(algorithm: type) -> str | None:
    """The name under which a class has packaged settings. A user's subclass has those of the class it comes from."""
    names = (vars(each)["zoo_name"] for each in algorithm.__mro__ if "zoo_name" in vars(each))
    return next((name for name in names if hyperparams_file(name).is_file()), None)


def packaged_entries(algorithm: str) -> dict[str, Keywords]:
    path = hyperparams_file(algorithm)
    return extended(_parsed(path.read_text(encoding="utf-8")), path)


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


def extended(entries: KeywordMap, file: object) -> dict[str, Keywords]:
    """By env id, the whole entries of a file. With ``extends: mtsac`` it holds only what it changes in that one.

    Of several files that it extends, the last to have an entry gives it. Each of its own keys then changes the entries
    that it matches, in order. A key may hold ``*``, and alternatives with ``|`` between them.

    :param file: Its name, for errors
    """
    if "extends" not in entries:
        return dict(entries)
    changes = dict(entries)
    whole: dict[str, Keywords] = {}
    parents = changes.pop("extends")
    for parent in parents if isinstance(parents, list) else [parents]:
        check_choice(f"{file}: extends", parent, sorted(path.stem for path in _FOLDER.glob("*.yml")))
        whole |= copy.deepcopy(packaged_entries(parent))
    for key, settings in changes.items():
        if not isinstance(settings, dict):
            raise ValueError(f"{file}: {key} must hold its settings, indented beneath it, not {settings!r}.")
        for pattern in map(str.strip, str(key).split("|")):
            matches = [env_id for env_id in whole if fnmatchcase(plain_id(env_id), plain_id(pattern))]
            if not matches and pattern not in gym.registry:
                raise ValueError(f"{file}: {pattern} matches no env id.{did_you_mean(pattern, whole)}")
            whole |= {env_id: whole.get(env_id, whole["default"]) | settings for env_id in matches or [pattern]}
    return whole


def plain_id(env_id: str) -> str:
    return env_id.lower().removesuffix("-v0")
