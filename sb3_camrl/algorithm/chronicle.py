"""What a model remembers of its training: each task's curves and who pulled whom, in a size that does not grow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.messages import CheckedDirective, Report
from sb3_camrl.type_aliases import State

_CURVE_POINTS = 100
_TRANSFER_POINTS = 50
_TRANSFER_NUMBERS = 125_000  # a megabyte, so more than 50 tasks get fewer points


class Curves(NamedTuple):
    """Means over each task's own episodes, as (points, tasks). NaN where none ended, or none told of success."""

    steps: np.ndarray
    returns: np.ndarray
    success: np.ndarray


class Stretches:
    """Sums over equal stretches of steps. When they run out, neighbours merge and the stretches are twice as long."""

    def __init__(self, length: int = 1, sums: dict[str, np.ndarray] | None = None) -> None:
        self.length = length
        self.sums = {name: each.copy() for name, each in (sums or {}).items()}

    def add(self, step: int, most: int, **values: ArrayLike) -> None:
        """:param most: How many stretches there may be"""
        while step // self.length >= most:
            self.length *= 2
            self.sums = {name: np.add.reduceat(each, range(0, len(each), 2)) for name, each in self.sums.items()}
        for name, value in (values | {"epochs": 1, "step": step}).items():
            shape = step // self.length + 1, *np.shape(value)
            sums = self.sums[name] if name in self.sums else np.zeros(shape)
            if sums.shape != shape:  # a new stretch, or a new task
                sums = np.pad(sums, [(0, new - old) for new, old in zip(shape, sums.shape, strict=True)])
            sums[-1] += value
            self.sums[name] = sums

    def state(self) -> State:
        return {"length": self.length, "sums": self.sums}

    def means(self, name: str, per: str = "epochs") -> np.ndarray:
        """The sum ``name`` over the sum ``per``, for each stretch in which an epoch ended."""
        sums, counts = (self.sums[each][self.sums["epochs"] > 0] for each in (name, per))
        return (sums.T / np.where(counts > 0, counts, np.nan).T).T


class Chronicle:
    """A model's training curves. They begin anew whenever ``num_timesteps`` does.

    :param state: From ``state()``. Files from before there was a chronicle have none.
    """

    def __init__(self, state: State | None = None) -> None:
        self._step = state["step"] if state else 0
        self._scores = Stretches(**state["scores"] if state else {})
        self._teaching = Stretches(**state["teaching"] if state else {})

    def add(self, report: Report, directive: CheckedDirective, coordinator: Coordinator | None) -> None:
        """Take in an epoch that has ended, and the directive that it followed.

        :param coordinator: CAMRL's. Without one there is no B to keep.
        """
        step = sum(report.task_steps.values())
        n_tasks = len(report.task_steps)
        if step < self._step:
            self._scores = Stretches()
            self._teaching = Stretches()
        self._step = step
        tallies = np.zeros((n_tasks, 4))
        for each in report.sampled_episodes():
            if each.player == each.task:
                tallies[each.task] += 1, each.total_reward, bool(each.success), each.success is not None
        episodes, returns, successes, signals = tallies.T
        self._scores.add(step, _CURVE_POINTS, episodes=episodes, returns=returns, successes=successes, signals=signals)
        if coordinator is not None and not directive.trials:
            pupils = report.mask(report.available) & report.mask(directive.learning)
            transfer = np.zeros((n_tasks, n_tasks)) if directive.transfer is None else directive.transfer * pupils
            most = min(max(_TRANSFER_NUMBERS // n_tasks**2, 1), _TRANSFER_POINTS)
            switch = {"indicator": coordinator.indicator, "mode": coordinator.curriculum_epoch}
            self._teaching.add(step, most, transfer=transfer, **switch)

    def curves(self) -> Curves | None:
        """Each task's returns and success rates over time, or None before the first epoch has ended."""
        if not (scores := self._scores).sums:
            return None
        # Some envs mention success only when it happens.
        success = np.where(scores.sums["signals"].any(axis=0), scores.means("successes", "episodes"), np.nan)
        return Curves(scores.means("step"), scores.means("returns", "episodes"), success)

    def curriculum(self) -> dict[str, np.ndarray] | None:
        """CAMRL's "step", "transfer" (the B in force), "indicator" and "mode", with time as the first axis."""
        names = "step", "transfer", "indicator", "mode"
        return {name: self._teaching.means(name) for name in names} if self._teaching.sums else None

    def state(self) -> State:
        return {"step": self._step, "scores": self._scores.state(), "teaching": self._teaching.state()}
