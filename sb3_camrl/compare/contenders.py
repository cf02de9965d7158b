"""The entries of a comparison: a name, a class and its settings, checked as far as that needs no model."""

import hashlib
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.hyperparams import suite_defaults, yaml_name
from sb3_camrl.algorithm.settings import flattened
from sb3_camrl.baselines.independent import Independent
from sb3_camrl.camrl import CAMRL
from sb3_camrl.compare.control import transfer_settings
from sb3_camrl.compare.description import described, path_of
from sb3_camrl.curriculum.rules import TRANSFERS
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.registry import ALGORITHMS
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.type_aliases import KeywordMap, Keywords

Entries: TypeAlias = Mapping[str, KeywordMap | type | None] | Iterable[str]

CONTENDERS: dict[str, type[MultiTaskAlgorithm]] = ALGORITHMS | {"camrl-paper": CAMRL, "control": Independent}
MAX_NAME_LENGTH = 50
SCORING_SETTINGS = {"success": "any", "max_episode_steps": None}
"""The settings that decide an episode's score, and so must be the same for all contenders, with their defaults."""

_NOT_AN_ENTRYS = {
    "n_workers": "each run has one core. Use --jobs or --ray",
    "n_timesteps": "all runs have the same steps. Use -n",
    "seed": "each contender runs on all seeds. Use --seeds",
    "device": "all runs have the same device. Use --device",
} | dict.fromkeys(("tasks", "env"), "all runs have the same tasks. Use --env")


@dataclass(frozen=True)
class Contender:
    """
    :param kind: One of ``CONTENDERS``, or "module:Class"
    :param code: A digest of the source of a user's class, where that can be read
    """

    name: str
    kind: str
    cls: type
    settings: Keywords
    code: str | None = None

    @property
    def builds_on_ours(self) -> bool:
        return issubclass(self.cls, MultiTaskAlgorithm)

    @property
    def keywords(self) -> Keywords:
        return ({"preset": "paper"} if self.kind == "camrl-paper" else {}) | self.settings

    def identity(self, tasks: TaskSet) -> Keywords:
        """What all of its runs in a folder share, as in their records."""
        return {"class": self.kind, "hyperparams": described(self.settings), "yaml": self._zoo_settings(tasks)}

    def _zoo_settings(self, tasks: TaskSet) -> Keywords:
        """The YAML's entry, which may change between releases."""
        algo = yaml_name(self.cls) if self.builds_on_ours else None
        entry = suite_defaults(algo, tasks)
        return {name: value for name, value in entry.items() if algo != "independent" or name not in TRANSFERS}


def read_contenders(entries: Entries, for_all: KeywordMap) -> list[Contender]:
    """:param for_all: Settings of every entry that does not give them itself"""
    if not isinstance(entries, Mapping):
        entries = dict.fromkeys([entries] if isinstance(entries, str) else entries)
    if not entries:
        raise ValueError("There are no contenders. Name at least one.")
    contenders = []
    for name, entry in entries.items():
        try:
            contenders.append(_contender(name, entry, for_all))
        except (ValueError, TypeError) as error:
            raise ValueError(f"Contender {name!r}: {error}") from error
    return [_as_control(each, contenders) if each.kind == "control" else each for each in contenders]


def _as_control(control: Contender, contenders: list[Contender]) -> Contender:
    """With the settings of the entry "camrl" beneath its own, or else those of the only entry of that class."""
    if idle := sorted(flattened(control.settings).keys() & transfer_settings() - {"preset"}):
        raise ValueError(f"Contender {control.name!r}: {idle[0]} is a setting of transfer, and a control has none.")
    camrls = [each for each in contenders if each.cls is CAMRL]
    camrls = [each for each in camrls if each.name == "camrl"] or camrls
    if len(camrls) > 1:
        raise ValueError(f"Contender {control.name!r}: call the entry that it is the control of 'camrl'.")
    return replace(control, settings=flattened(camrls[0].keywords if camrls else {}) | flattened(control.settings))


def _contender(name: str, entry: object, for_all: KeywordMap) -> Contender:
    if not isinstance(name, str):
        raise TypeError("its name must be text. Write a class as {name: {'class': ...}}.")
    if not (name.isprintable() and name == name.strip() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise ValueError(f"its name must be 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end.")
    entry = {"class": entry} if isinstance(entry, type) else {} if entry is None else entry
    if not isinstance(entry, Mapping) or not all(isinstance(key, str) for key in entry):
        raise TypeError(f"its entry must map the names of settings to values, not {entry!r}.")
    if "class" not in entry and name not in CONTENDERS and ":" not in name:
        raise ValueError(
            f"its entry needs a class, as in {{class: camrl}}, since its name is none of {list(CONTENDERS)}."
            f"{did_you_mean(name, CONTENDERS)}"
        )
    kind, cls = _find_class(entry.get("class", name))
    own = {key: value for key, value in entry.items() if key != "class"}
    overridden = flattened(own) if issubclass(cls, MultiTaskAlgorithm) else own
    settings = {key: value for key, value in for_all.items() if key not in overridden} | own
    for key, reason in _NOT_AN_ENTRYS.items():
        if key in settings and (key, settings[key]) != ("n_workers", 0):
            raise ValueError(f"{key} is no setting of a contender, since {reason}.")
    if not issubclass(cls, MultiTaskAlgorithm):
        check_methods(cls, settings.keys() - SCORING_SETTINGS)
    return Contender(name, kind, cls, settings, None if kind in CONTENDERS else _digest_of_source(cls))


def _find_class(given: object) -> tuple[str, type]:
    if isinstance(given, str) and given in CONTENDERS:
        return given, CONTENDERS[given]
    if isinstance(given, str) and ":" not in given:
        hint = did_you_mean(given, CONTENDERS)
        raise ValueError(f'class must be "module:Class" or one of {list(CONTENDERS)}, not {given!r}.{hint}')
    cls = _imported(given) if isinstance(given, str) else given
    if not isinstance(cls, type):
        raise TypeError(f"class must be a class, not {cls!r}.")
    return next((name for name, each in ALGORITHMS.items() if each is cls), path_of(cls)), cls


def _imported(path: str) -> object:
    try:
        return pkgutil.resolve_name(path.replace(".py:", ":"))
    except Exception as error:  # the module's own code runs here
        raise ValueError(f"class {path!r} cannot be imported ({type(error).__name__}: {error}).") from error


def check_methods(cls: type, settings: Iterable[str]) -> None:
    """That a user's class can be called as docs/contenders.md says, with settings of these names."""
    calls: dict[str, tuple[list[str], list[str]]] = {
        "__init__": (["tasks"], ["seed", "device", *sorted(settings)]),
        "learn": (["total_timesteps", "callback"], []),
        "predict": (["observation"], ["task", "deterministic"]),
        "save": (["path"], []),
        "parameters": ([], []),
    }
    for name, (positional, keywords) in calls.items():
        if name in ("save", "parameters") and not hasattr(cls, name):
            continue
        call = f"{name}({', '.join([*positional, *(f'{each}=...' for each in keywords)])})"
        if not callable(method := getattr(cls, name, None)) or method is object.__init__:
            raise TypeError(f"{cls.__name__} needs a method {call}.")
        is_plain = inspect.isfunction(inspect.getattr_static(cls, name))
        signature = inspect.signature(partial(method, None) if is_plain else method)
        try:
            signature.bind(*positional, **dict.fromkeys(keywords))
        except TypeError as error:
            unknown = next((each for each in keywords if each not in signature.parameters), "")
            hint = did_you_mean(unknown, signature.parameters)
            raise TypeError(f"{cls.__name__} cannot be called as {call}: {error}.{hint}") from None


def _digest_of_source(cls: type) -> str | None:
    try:
        return hashlib.sha256(inspect.getsource(cls).encode()).hexdigest()[:12]
    except (OSError, TypeError):
        return None
