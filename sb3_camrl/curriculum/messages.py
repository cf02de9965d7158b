"""All that passes between the tasks and their director: a report after each epoch, and a directive for the next."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from sb3_camrl.spelling import did_you_mean

ByPair: TypeAlias = Mapping[tuple[str, str], float] | np.ndarray

NOBODY = -1
_MOST_EPISODES = 256


class Episode(NamedTuple):
    task: int
    player: int  # the task whose policy acted: another one in a probe, and NOBODY if two policies took turns
    total_reward: float
    length: int
    success: bool | None
    on_trial: bool = False


class Trial(NamedTuple):
    """Episodes of a task that some task's policy plays as ``evaluate`` would, and that nobody learns from."""

    task: str
    player: str
    episodes: int
    max_steps: int  # of the whole trial


class Sample(NamedTuple):
    """Some steps of a task, as float arrays with a row for each. Nothing is normalised, and a choice is a one-hot."""

    observations: np.ndarray
    actions: np.ndarray
    results: np.ndarray  # where each action led
    rewards: np.ndarray  # (rows, 1), as is the next
    terminated: np.ndarray


@dataclass(frozen=True)
class Report:
    """How the tasks stand: what a director gets after each epoch, and what ``model.report()`` gives.

    Dicts are by task name. Arrays and lists of numbers have the order of the T tasks.

    :param task_steps: Steps taken in each task's envs
    :param mean_return: The mean return of the latest episodes that each task's own policy played, and minus infinity
        before the first
    :param success: The share of those episodes that succeeded, and 0 for a task without a success signal
    :param available: The tasks that can learn: those that are neither frozen nor set aside
    :param set_aside: The tasks that a fault has stopped. They cannot teach either.
    :param pretrained: The tasks whose models are frozen or were imported
    :param alike: Booleans of shape ``(T, T)``: whether two tasks' networks have the same shapes, as a pull needs
    :param kin: A number for each task. Tasks with the same one can learn as one, since they have the same
        settings and process. A task with -1 cannot.
    :param homes: The number of the process in which each task trains
    :param families: The tasks whose episodes a sampler draws from several envs
    :param sparse: The tasks whose reward seldom changes from one step to the next
    :param scale_themselves: The tasks whose learners take rewards of any size, by their ``reward_scale`` or with bins
    :param on_stock_engine: The tasks that the stacked engine did not take when they last learned
    :param in_lockstep: The tasks of batched simulators in which all envs step whenever one does, in a trial too
    :param taught: The tasks that imitate a teacher or demonstrations now
    :param epoch_ended: False for the report with which a call of ``learn`` opens, which has none of the fields below
    :param cut_short: Whether the epoch's trials were stopped by the budget or by a callback
    :param episodes: The episodes that ended in the epoch, probes included
    :param policy_losses: Each task's latest policy loss, of shape ``(T,)``, with NaN for a task that has not been
        updated
    :param actor_gram: A function that gives the inner products of the actors' weights, of shape ``(T, T)``, for CAMRL's
        own director
    :param last_layer_gram: The same function for the actors' last layers
    :param samples: Some recent steps of each task in a pool of variants, by the task's number. Most reports have none.
    """

    task_steps: dict[str, int]
    mean_return: dict[str, float]
    success: dict[str, float]
    available: list[str]
    set_aside: list[str]
    pretrained: list[str]
    alike: np.ndarray
    kin: list[int] = field(default_factory=list)
    homes: list[int] = field(default_factory=list)
    families: list[str] = field(default_factory=list)
    sparse: list[str] = field(default_factory=list)
    epoch_ended: bool = False
    cut_short: bool = False
    episodes: list[Episode] = field(default_factory=list)
    policy_losses: np.ndarray | None = None
    actor_gram: Callable[[], np.ndarray] | None = None
    last_layer_gram: Callable[[], np.ndarray] | None = None
    on_stock_engine: list[str] = field(default_factory=list)
    in_lockstep: list[str] = field(default_factory=list)
    samples: dict[int, Sample] = field(default_factory=dict)
    taught: list[str] = field(default_factory=list)
    scale_themselves: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """The tasks' names, in the order of the arrays."""
        return list(self.task_steps)

    def sampled_episodes(self) -> list[Episode]:
        """List ``episodes``, thinned out evenly where a task has over 256. The episodes of trials are all kept."""
        if len(self.episodes) <= _MOST_EPISODES:
            return self.episodes
        kind = attrgetter("task", "on_trial")
        sample: list[Episode] = []
        for (_, on_trial), group in groupby(sorted(self.episodes, key=kind), key=kind):
            own = list(group)
            places = np.linspace(0, len(own) - 1, min(len(own), _MOST_EPISODES)).round().astype(int)
            sample += own if on_trial else map(own.__getitem__, places.tolist())
        return sample

    def mask(self, chosen: Iterable[str]) -> np.ndarray:
        """Mark some of the tasks.

        :param chosen: Their names
        :return: Booleans of shape ``(T,)``
        """
        chosen = set(chosen)
        return np.array([name in chosen for name in self.task_steps])


@dataclass(frozen=True)
class Directive:
    """What the tasks do in the next epoch: a director's answer to a ``Report``.

    A director's ``direct(report)`` returns one when ``learn`` starts, unless it resumes, and after each epoch. The
    director is pickled with the model, and a resumed run puts its attributes back. In ``Independent``, its tasks must
    never pull, pool with, play for or start from each other. In a shared network they cannot start again either, and
    one that is left out or reverts acts through a copy of the network until it next learns.

    :param learning: The tasks that step and update, by default all. Frozen ones and those set aside are left out. The
        others cost nothing, and their episodes wait where they are.
    :param transfer: The matrix B: how hard each target's weights are pulled toward each source's, where 1 is the full
        strength. It is ``{(source, target): number}``, or an array of shape ``(T, T)`` with those axes.
    :param probes: The odds that the source's policy plays the target's next probe, in either form of ``transfer``
    :param pull_strength: Each task's strength of pull, as ``{task: number}`` or an array of shape ``(T,)``, in place of
        the setting of that name
    :param pools: Lists of tasks that learn as one: all feed the first one's learner, and get its weights. One of the
        others to which you have given weights stays out, until it has learned alone or is named in ``starts``.
    :param variants: A pool that has one of these tasks shares its weights, but each member keeps a correction of its
        own, on which ``transfer`` between the members acts. That needs the stacked engine.
    :param trials: A list of ``(task, player, episodes, max_steps)``, with at most one a task. If there are any, the
        epoch plays only these, as ``evaluate`` would, and reports their episodes with ``on_trial`` set.
    :param revert: Tasks that go back to the copies that ``keep`` made. ``revert``, ``keep`` and ``starts`` happen at
        once, in this order.
    :param keep: Tasks of whose policies a copy is kept
    :param starts: Tasks that start again, as ``{task: teacher}``. With None for the teacher, the task starts from
        scratch.
    """

    learning: Iterable[str] | None = None
    transfer: ByPair | None = None
    probes: ByPair | None = None
    pull_strength: Mapping[str, float] | np.ndarray | None = None
    pools: Sequence[Sequence[str]] = ()
    trials: Sequence[Trial] = ()
    revert: Sequence[str] = ()
    keep: Sequence[str] = ()
    starts: Mapping[str, str | None] = field(default_factory=dict)
    variants: Sequence[str] = ()

    def as_arrays(self, names: list[str]) -> dict[str, Any]:
        """Check the fields against the tasks, and put them in one form.

        :param names: The names of all tasks, in their order
        :return: The fields by name, with lists of names for tasks and arrays for numbers
        """
        learning = _tasks("learning", names if self.learning is None else self.learning, names)
        pools = [_tasks("pool", pool, names) for pool in self.pools]
        trials = [Trial(*each) for each in self.trials]
        _check_known("starts", [*self.starts, *filter(None, self.starts.values())], names)
        _check_known("trials", [name for each in trials for name in each[:2]], names)
        if not all(isinstance(count, int | np.integer) and count > 0 for each in trials for count in each[2:]):
            raise ValueError(f"A directive's trials need whole numbers of episodes and steps, not {trials}.")
        for where, tasks in (
            ("pools", [task for pool in pools for task in pool]),
            ("trials", [each.task for each in trials]),
        ):
            if len(set(tasks)) < len(tasks):
                raise ValueError(f"A directive's {where} have task {max(tasks, key=tasks.count)!r} more than once.")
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
            "pools": pools,
            "trials": trials,
            "revert": _tasks("revert", self.revert, names),
            "keep": _tasks("keep", self.keep, names),
            "starts": dict(self.starts),
            "variants": _tasks("variants", self.variants, names),
        }


@dataclass(frozen=True)
class CheckedDirective:
    """A ``Directive`` once it has entered, as all that trains reads it. Pairs are arrays, [source, target]."""

    learning: list[str]
    transfer: np.ndarray | None
    probes: np.ndarray | None
    pull_strength: np.ndarray | None
    pools: list[list[str]]
    trials: list[Trial]
    variants: list[str]
    revert: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    starts: dict[str, str | None] = field(default_factory=dict)

    @property
    def has_transfer(self) -> bool:
        """Whether any task pulls, pools with, plays for or starts from another."""
        pairs = any(matrix is not None and matrix.any() for matrix in (self.transfer, self.probes))
        guests = any(each.player != each.task for each in self.trials)
        return bool(pairs or guests or self.pools or any(self.starts.values()))


class Director(Protocol):
    def direct(self, report: Report) -> Directive: ...


class EqualShares:
    """The director under which every task learns, and alone."""

    def direct(self, report: Report) -> Directive:
        return Directive()


def _tasks(where: str, chosen: Iterable[str], names: list[str]) -> list[str]:
    if isinstance(chosen, str):
        raise TypeError(f"A directive's {where} must be a list of tasks, such as [{chosen!r}].")
    tasks = list(dict.fromkeys(chosen))
    _check_known(where, tasks, names)
    return tasks


def _check_known(field: str, chosen: Iterable[object], names: list[str]) -> None:
    check_known(f"A directive's {field}", chosen, names)


def check_known(where: str, chosen: Iterable[object], names: list[str]) -> None:
    known = set(names)
    for name in chosen:
        if name not in known:
            hint = did_you_mean(name, names)
            raise ValueError(f"{where} names the unknown task {name!r}; the tasks are {names}.{hint}")


def _matrix(where: str, pairs: ByPair | None, names: list[str]) -> np.ndarray | None:
    if isinstance(pairs, Mapping):
        matrix = np.zeros((len(names), len(names)))
        index = {name: place for place, name in enumerate(names)}
        for pair, value in pairs.items():
            if not isinstance(pair, tuple) or len(pair) != 2 or not isinstance(value, int | float | np.number):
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


def _array(where: str, values: object, shape: tuple[int, ...]) -> np.ndarray | None:
    if values is None:
        return None
    array = np.array(values, float)
    if array.shape != shape:
        raise ValueError(f"A directive's {where} must have the shape {shape}, not {array.shape}.")
    if not (array.min() >= 0 and array.max() < np.inf):
        wrong = array[~np.isfinite(array) | (array < 0)]
        raise ValueError(f"A directive's {where} must hold finite numbers of at least 0, not {wrong[0]}.")
    return array
