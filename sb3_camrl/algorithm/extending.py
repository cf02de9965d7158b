"""A file of settings that says ``extends: mtsac`` holds only what it changes in that packaged file."""

import copy
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.type_aliases import Keywords

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, under zoo/ in a clone.
PACKAGED = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "zoo" / "hyperparams"


def extended(entries: Mapping[Any, Any], file: object) -> dict[Any, Any]:
    """By env id, the whole entries that a file stands for.

    Of several files that it extends, the last to have an entry gives it. Each of its own keys then changes the entries
    that it matches, in order. A key may hold ``*``, and alternatives with ``|`` between them.

    :param file: Its name, for errors
    """
    if "extends" not in entries:
        return dict(entries)
    changes = dict(entries)
    whole = dict[Any, Any]()
    parents = changes.pop("extends")
    for parent in parents if isinstance(parents, list) else [parents]:
        check_choice(f"{file}: extends", parent, sorted(path.stem for path in PACKAGED.glob("*.yml")))
        whole |= copy.deepcopy(_packaged(parent))
    for key, settings in changes.items():
        if not isinstance(settings, dict):
            raise ValueError(f"{file}: {key} must hold its settings, indented beneath it, not {settings!r}.")
        for pattern in map(str.strip, str(key).split("|")):
            matches = [env_id for env_id in whole if fnmatchcase(plain_id(env_id), plain_id(pattern))]
            if not matches and pattern not in gym.registry:
                raise ValueError(f"{file}: {pattern} matches no env id.{did_you_mean(pattern, whole)}")
            whole |= {env_id: whole.get(env_id, whole["default"]) | settings for env_id in matches or [pattern]}
    return whole


@cache
def _packaged(name: str) -> dict[str, Keywords]:
    path = PACKAGED / f"{name}.yml"
    return extended(yaml.safe_load(path.read_bytes()), path)


def plain_id(env_id: str) -> str:
    return env_id.lower().removesuffix("-v0")
