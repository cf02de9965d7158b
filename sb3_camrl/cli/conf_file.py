"""YAML files as people type them: the zoo's settings, and the entries of ``compare --contenders``."""

import difflib
import re
from pathlib import Path

import gymnasium as gym
import yaml

from sb3_camrl.algorithm.hyperparams import extended, plain_id
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.suites import SUITES
from sb3_camrl.type_aliases import Keywords

_COUNTS = {"n_timesteps", "n_envs", "buffer_size", "batch_size", "learning_starts", "n_steps", "n_epochs"}
_COUNTS |= {"train_freq", "gradient_steps", "target_update_interval", "epoch_steps", "max_episode_steps", "decay_steps"}
_COUNTS |= {"turn_steps", "tasks_at_once", "envs_per_task", "n_workers", "solo_epochs", "frank_wolfe_steps"}
_COUNTS |= {"env_processes"}
_COUNTS |= {"stats_window_size", "policy_delay", "sde_sample_freq"}
_MISWRITTEN_NUMBER = re.compile(r"[-+\d][\d,.' _]*[kKM%]?")
_MERGE = "tag:yaml.org,2002:merge"


class _NumberLoader(yaml.SafeLoader):
    """Reads 1e-3 and 1.5e6 as numbers, as YAML 1.2 does and PyYAML does not."""


_NumberLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def same_id(first: object, second: str) -> bool:
    """Whether two env ids are the same but for their letter case and a "-v0"."""
    return plain_id(str(first)) == plain_id(second)


def _read_yaml(path: Path, loader: type[_NumberLoader] = _NumberLoader) -> object:
    try:
        with path.open("rb") as file:  # from bytes, PyYAML itself reads byte-order marks and UTF-16
            return yaml.load(file, loader)
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"Cannot read the settings in {path}: {error}") from error


def read_entry(path: Path, env_id: str) -> Keywords:
    """As in the zoo, "atari" or "default" stands in for a missing entry, but not for one that looks misspelt."""
    entries = _read_yaml(path)
    if not isinstance(entries, dict):
        raise ValueError(f"{path} must map env ids to their settings.")
    entries = extended(entries, path)
    matches = [env_id] if env_id in entries else [key for key in entries if same_id(key, env_id)]
    if len(matches) > 1:
        raise ValueError(f"{path} has several entries for {env_id}: {matches}. Keep one.")
    if not matches and "atari" in entries and "AtariEnv" in str(getattr(gym.registry.get(env_id), "entry_point", "")):
        matches = ["atari"]
    unknown = [key for key in map(str, entries) if not any(same_id(key, known) for known in gym.registry)]
    misspelt = difflib.get_close_matches(env_id, unknown, n=1, cutoff=0.85) if env_id in SUITES else []
    if not matches and (misspelt or "default" not in entries):
        raise ValueError(f"{path} has no entry for {env_id}.{did_you_mean(env_id, misspelt or unknown)}")
    entry = entries[matches[0] if matches else "default"]
    return checked_settings(path, env_id, entry)


def checked_settings(path: Path, key: str, entry: object) -> Keywords:
    if not isinstance(entry, dict):
        raise ValueError(f"{path}: the entry for {key} must hold its settings, indented beneath it, not {entry!r}.")
    for name, value in entry.items():
        if isinstance(value, str) and _MISWRITTEN_NUMBER.fullmatch(value):  # the zoo's own error names no key
            raise ValueError(f"{path}: {name} is the text {value!r}. Write a number as 0.001, 1e-3 or 1000000.")
    return _with_whole_counts(entry)


def _with_whole_counts(settings: Keywords) -> Keywords:
    def whole(name: str, value: object) -> object:
        if isinstance(value, dict):
            return _with_whole_counts(value)
        return int(value) if name in _COUNTS and isinstance(value, float) and value.is_integer() else value

    return {name: whole(name, value) for name, value in settings.items()}


class _TextKeyLoader(_NumberLoader):
    """Keys are text, also "no" and "0.10", and one that is there twice is refused where PyYAML keeps the last."""

    def compose_mapping_node(self, anchor: dict[object, yaml.Node]) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is there twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


def read_entries(path: Path) -> dict[str, Keywords]:
    entries = _read_yaml(path, _TextKeyLoader)
    if not isinstance(entries, dict) or not entries:
        raise ValueError(f"{path} must map names to entries, such as 'uniform: {{class: camrl, use_planner: false}}'.")
    return {name: checked_settings(path, name, {} if entry is None else entry) for name, entry in entries.items()}
