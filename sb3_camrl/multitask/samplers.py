"""Curricula for one policy that learns several tasks: from its episodes to each task's chance of coming next."""

import graphlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from sb3_camrl.multitask.checks import check_choice, check_count, check_finite
from sb3_camrl.type_aliases import Keywords, State

TO_PREDECESSORS = 0.2  # the shares of its attention that a task hands on
TO_SUCCESSORS = 0.05
EDGE_OF_ABILITY = 0.85
VALUE_SHARPNESS = 10

Critic = Callable[[dict[str, np.ndarray]], np.ndarray]


class Sampler(ABC):
    """:param window: How many of each task's latest episodes count"""

    def __init__(self, names: list[str], window: int = 10) -> None:
        check_count("window", window)
        self.names = names
        self._window = window
        self.returns: list[list[float]] = [[] for _ in names]

    def add(self, task: int, total_reward: float) -> None:
        self.returns[task] = [*self.returns[task], total_reward][-self._window :]

    @abstractmethod
    def odds(self, critic: Critic) -> np.ndarray: ...

    def state(self) -> State:
        return {"returns": list(self.returns)}

    def restore(self, state: State) -> bool:
        """False, with nothing changed, for the state of another kind of sampler."""
        if fits := state.keys() == self.state().keys() and len(state["returns"]) == len(self.names):
            vars(self).update(state)
        return fits

    def _per_task(self, setting: str, value: float | Mapping[str, float]) -> np.ndarray:
        if isinstance(value, Mapping) and set(value) != set(self.names):
            raise ValueError(f"{setting} must be one number, or one for each of {self.names}, not for {list(value)}.")
        values = [value[name] if isinstance(value, Mapping) else value for name in self.names]
        for each in values:
            check_finite(setting, each)
        return np.array(values, float)


class StagedSampler(Sampler):
    """Plays the unlocked tasks equally. The next is unlocked once the newest one's mean return passes its threshold."""

    def __init__(self, names: list[str], threshold: float | Mapping[str, float], window: int = 10) -> None:
        super().__init__(names, window)
        self._thresholds = self._per_task("threshold", threshold)
        self.n_unlocked = 1

    def add(self, task: int, total_reward: float) -> None:
        super().add(task, total_reward)
        returns = self.returns[task]
        if task == self.n_unlocked - 1 and len(returns) == self._window and np.mean(returns) > self._thresholds[task]:
            self.n_unlocked = min(self.n_unlocked + 1, len(self.names))

    def odds(self, critic: Critic) -> np.ndarray:
        return (np.arange(len(self.names)) < self.n_unlocked) / self.n_unlocked

    def state(self) -> State:
        return super().state() | {"n_unlocked": self.n_unlocked}


class MasteringRateSampler(Sampler):
    """Willems et al. 2020 (arXiv 2008.06456): tasks whose prerequisites are mastered, and that are not yet.

    M is a task's mean return, scaled between its lowest and highest. beta is the absolute slope of its returns, over
    the largest among the tasks. Where a missing factor is 1, its attention is

        (min M of its ancestors)^6 * (beta / 2 + (1 - M) / 2) * (1 - min M of its successors)

    It hands 0.2 of that to its predecessors and 0.05 to its successors, in equal parts.

    :param prerequisites: Each task's direct ones. By default each task needs the one before it.
    :param lowest: An estimate of a beginner's return, which widens if the mean return falls below it
    :param highest: The same for a master's
    """

    def __init__(
        self,
        names: list[str],
        prerequisites: Mapping[str, Sequence[str]] | None = None,
        lowest: float | Mapping[str, float] = 0.0,
        highest: float | Mapping[str, float] = 0.5,
        window: int = 10,
    ) -> None:
        super().__init__(names, window)
        self.lowest = self._per_task("lowest", lowest)
        self.highest = self._per_task("highest", highest)
        if (self.lowest >= self.highest).any():
            raise ValueError(f"lowest must be below highest, not {lowest} and {highest}.")
        chain = {later: [earlier] for earlier, later in pairwise(names)}
        self._needs, self._ancestors = _graph(names, chain if prerequisites is None else prerequisites)

    def add(self, task: int, total_reward: float) -> None:
        super().add(task, total_reward)
        mean = np.mean(self.returns[task])
        self.lowest[task] = min(self.lowest[task], mean)
        self.highest[task] = max(self.highest[task], mean)

    def mastering_rates(self) -> np.ndarray:
        means = [np.mean(returns) if returns else low for returns, low in zip(self.returns, self.lowest, strict=True)]
        return (np.array(means) - self.lowest) / (self.highest - self.lowest)

    def attention(self) -> np.ndarray:
        """(min M of ancestors)^6 (beta / 2 + (1 - M) / 2) (1 - min M of successors)"""
        mastery = self.mastering_rates()
        slopes = np.abs([_slope(returns) for returns in self.returns])
        progress = slopes / slopes.max() if slopes.any() else slopes
        readiness = np.where(self._ancestors, mastery, 1).min(axis=1)
        outgrown = np.where(self._needs.T, mastery, 1).min(axis=1) * self._needs.any(axis=0)
        return readiness**6 * (progress + 1 - mastery) / 2 * (1 - outgrown)

    def odds(self, critic: Critic) -> np.ndarray:
        handed = sum(
            share * links / np.maximum(links.sum(axis=1, keepdims=True), 1)
            for share, links in ((TO_PREDECESSORS, self._needs), (TO_SUCCESSORS, self._needs.T))
        )
        attention = self.attention() @ (handed + np.diag(1 - np.sum(handed, axis=1)))
        return attention / attention.sum() if attention.any() else np.full(len(attention), 1 / len(attention))

    def state(self) -> State:
        return super().state() | {"lowest": self.lowest.copy(), "highest": self.highest.copy()}


class ValueSampler(Sampler):
    """ALLSTEPS (Xie et al. 2020, arXiv 2005.04323): by the critic's value at each task's latest start states.

    With v the mean value over the largest absolute one, the odds are softmax(-10 v) for the hardest and softmax(-10 |v
    - 0.85|) for the edge. Tasks that have never been started come first.

    :param focus: "hardest", or "edge" for tasks a little harder than the easiest
    """

    def __init__(self, names: list[str], focus: str = "edge", window: int = 10) -> None:
        super().__init__(names, window)
        check_choice("focus", focus, ["edge", "hardest"])
        self._focus = focus
        self.starts: list[list[dict[str, np.ndarray]]] = [[] for _ in names]

    def add_start(self, task: int, observation: dict[str, np.ndarray]) -> None:
        self.starts[task] = [*self.starts[task], observation][-self._window :]

    def odds(self, critic: Critic) -> np.ndarray:
        counts = np.array([len(starts) for starts in self.starts])
        if not counts.all():  # a task has no value until it has been started once
            return (counts == 0) / np.sum(counts == 0)
        rows = [start for starts in self.starts for start in starts]
        values = critic({key: np.stack([row[key] for row in rows]) for key in rows[0]})
        means = np.add.reduceat(values.astype(float), counts.cumsum() - counts) / counts
        relative = means / max(np.abs(means).max(), 1e-12)
        return softmax(-VALUE_SHARPNESS * (relative if self._focus == "hardest" else abs(relative - EDGE_OF_ABILITY)))

    def state(self) -> State:
        return super().state() | {"starts": list(self.starts)}


SAMPLERS: dict[str, Callable[..., Sampler]] = {
    "mastering_rate": MasteringRateSampler,
    "by_value": ValueSampler,
    "staged": StagedSampler,
}


def make_sampler(kind: str, names: list[str], settings: Keywords) -> Sampler:
    check_choice("sampler", kind, SAMPLERS)
    try:
        return SAMPLERS[kind](names, **settings)
    except TypeError as error:
        raise ValueError(f"Bad settings for the sampler {kind!r}: {error}") from error


def _slope(returns: list[float]) -> float:
    """The slope of the least-squares line through the returns."""
    times = np.arange(len(returns)) - (len(returns) - 1) / 2
    return float(times @ (np.array(returns) - returns[0]) / (times @ times)) if len(returns) > 1 else 0.0


def _graph(names: list[str], prerequisites: Mapping[str, Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
    """[task, other]: whether the task needs the other directly, and whether at all."""
    if not isinstance(prerequisites, Mapping) or not all(isinstance(v, list | tuple) for v in prerequisites.values()):
        raise ValueError(f"prerequisites must map task names to lists of task names, not {prerequisites!r}.")
    for task, needed in prerequisites.items():
        for name in (task, *needed):
            check_choice("A task in prerequisites", name, names)
    try:
        order = list(graphlib.TopologicalSorter(prerequisites).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"prerequisites go in a circle: {error.args[1]}.") from None
    needs = np.array([[other in prerequisites.get(task, ()) for other in names] for task in names])
    ancestors = needs.copy()
    for row in map(names.index, order):
        ancestors[row] |= ancestors[needs[row]].any(axis=0)
    return needs, ancestors
