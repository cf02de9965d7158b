"""All that passes between the tasks and their director: a report after each epoch, and a directive for the next."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from numbers import Real
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

ByPair: TypeAlias = Mapping[tuple[str, str], float] | np.ndarray

NOBODY = -1


class Episode(NamedTuple):
    task: int
    player: int  # the task whose policy acted: another one in a probe, and NOBODY if two policies took turns
    total_reward: float
    length: int
    success: bool | None


@dataclass(frozen=True)
class Report:
    """How the tasks stand. Dicts are by task, and arrays in the order of the tasks.

    :param task_steps: Steps taken in each task's envs
    :param mean_return: Over the task's latest own episodes, and minus infinity before the first
    :param success: The share of those that succeeded, and 0 without any success signal
    :param available: The tasks that can learn: those that are neither frozen nor set aside
    :param set_aside: The tasks that a fault has stopped. They cannot teach either.
    :param pretrained: The tasks whose models are frozen or were imported
    :param alike: [source, target]: whether the two networks have the same shapes, as a pull needs
    :param epoch_ended: False for the report with which a call of ``learn`` opens. It has none of what follows.
    :param episodes: Those that ended in the epoch, probes included
    :param policy_losses: Each task's latest, or NaN if it has not been updated
    :param actor_gram: The inner products of the actors' weights, for CAMRL's own director
    :param last_layer_gram: The same for the actors' last layers
    """

    task_steps: dict[str, int]
    mean_return: dict[str, float]
    success: dict[str, float]
    available: list[str]
    set_aside: list[str]
    pretrained: list[str]
    alike: np.ndarray
    epoch_ended: bool = False
    episodes: list[Episode] = field(default_factory=list)
    policy_losses: np.ndarray | None = None
    actor_gram: np.ndarray | None = None
    last_layer_gram: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        return list(self.task_steps)

    def mask(self, chosen: Iterable[str]) -> np.ndarray:
        chosen = set(chosen)
        return np.array([name in chosen for name in self.task_steps])


@dataclass(frozen=True)
class Directive:
    """What the tasks do in the next epoch. Pairs are ``{(source, target): number}``, or an array with those axes.

    :param learning: The tasks that step and update, by default all. Frozen ones and those set aside are left out.
    :param transfer: B: how hard the target's weights are pulled toward the source's. 1 is the full strength.
    :param probes: The odds that the source's policy plays the target's next probe
    :param pull_strength: One for every task, by name or as an array, in place of the setting of that name
    """

    learning: Iterable[str] | None = None
    transfer: ByPair | None = None
    probes: ByPair | None = None
    pull_strength: Mapping[str, float] | np.ndarray | None = None

    def as_arrays(self, names: list[str]) -> dict[str, Any]:
        """The fields, checked, as a list of names and arrays."""
        if isinstance(self.learning, str):
            raise TypeError(f"A directive's learning must be a list of tasks, such as [{self.learning!r}].")
        learning = list(dict.fromkeys(names if self.learning is None else self.learning))
        _check_known("learning", learning, names)
        strength: Any = self.pull_strength
        if isinstance(strength, Mapping):
            _check_known("pull_strength", strength, names)
            if missing := [name for name in names if name not in strength]:
                raise ValueError(f"A directive's pull_strength has none for the tasks {missing}.")
            strength = [strength[name] for name in names]
        return {
            "learning": learning,
            "transfer": _matrix("transfer", self.transfer, names),
            "probes": _matrix("probes", self.probes, names),
            "pull_strength": _array("pull_strength", strength, (len(names),)),
        }


class Director(Protocol):
    def direct(self, report: Report) -> Directive: ...


class EqualShares:
    """The director under which every task learns, and alone."""

    def direct(self, report: Report) -> Directive:
        return Directive()


def _check_known(where: str, chosen: Iterable[Any], names: list[str]) -> None:
    known = set(names)
    for name in chosen:
        if name not in known:
            hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(str(name), names, n=1))
            raise ValueError(f"A directive's {where} names the unknown task {name!r}; the tasks are {names}.{hint}")


def _matrix(where: str, pairs: ByPair | None, names: list[str]) -> np.ndarray | None:
    if isinstance(pairs, Mapping):
        matrix, index = np.zeros((len(names), len(names))), {name: place for place, name in enumerate(names)}
        for pair, value in pairs.items():
            if not isinstance(pair, tuple) or len(pair) != 2 or not isinstance(value, Real):
                raise TypeError(
                    f"A directive's {where} must map (source, target) to a number, not {pair!r}: {value!r}."
                )
            _check_known(where, pair, names)
            matrix[index[pair[0]], index[pair[1]]] = value
        pairs = matrix if pairs else None
    checked = _array(where, pairs, (len(names), len(names)))
    if checked is not None and checked.diagonal().any():
        raise ValueError(f"A directive's {where} has task {names[checked.diagonal().argmax()]!r} as its own source.")
    return checked


def _array(where: str, values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    if values is None:
        return None
    array = np.array(values, float)
    if array.shape != shape:
        raise ValueError(f"A directive's {where} must have the shape {shape}, not {array.shape}.")
    if (wrong := array[~np.isfinite(array) | (array < 0)]).size:
        raise ValueError(f"A directive's {where} must hold finite numbers of at least 0, not {wrong[0]}.")
    return array
