"""Keeping one task's fault away from the other tasks and from the pooled statistics."""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import reset_optimizers, weights_of
from sb3_camrl.learners.recovery import optimizer_states, recover
from sb3_camrl.multitask.spaces import Observation, arrays_of
from sb3_camrl.training.kept_weights import Shelf
from sb3_camrl.type_aliases import State

EPOCHS_PER_SNAPSHOT = 10


class TaskFault(RuntimeError):
    """The error for a task whose env raised, or whose observations, rewards or weights stopped being finite."""


class FaultGuard:
    """Takes word of faults, and then stops training or sets the task aside.

    :param snapshots: Where it keeps the weights to go back to
    :param steps: Gives the steps so far, for messages
    """

    def __init__(
        self,
        names: list[str],
        learners: list[Learner],
        snapshots: Shelf,
        on_fault: str,
        steps: Callable[[], int],
    ) -> None:
        self._names = names
        self._learners = learners
        self._normalizer = learners[0].pooled
        self._snapshots = snapshots
        self._on_fault = on_fault
        self._steps = steps
        self.active = np.ones(len(names), bool)
        self.reasons: dict[str, str] = {}
        self.suspect: Callable[[], int | None] = lambda: None
        """Gives the task to blame if a shared model breaks."""
        self.mates: Callable[[int], list[int]] = lambda index: [index]
        """Gives all the learners of one's pool."""
        self._normalizer_states: list[State] = []

    def set_reasons(self, reasons: dict[str, str]) -> None:
        """Make exactly these tasks the ones that are set aside."""
        self.reasons = dict(reasons)
        self.active[:] = [name not in reasons for name in self._names]

    def take_snapshots(self, learners: Iterable[int]) -> None:
        """Keep these learners' weights and the pooled statistics, to return to if they break."""
        for index in learners:
            self._snapshots.keep(index)
        self._normalizer_states = [*self._normalizer_states[-1:], self._normalizer.state()]

    def drop_snapshots(self) -> None:
        self._snapshots.clear()
        self._normalizer_states = []

    def check_weights(self, learners: Iterable[int], with_optimizers: bool = False) -> bool:
        """Whether all were finite."""
        broken = [index for index in learners if not _is_finite(self._learners[index].model, with_optimizers)]
        for index in broken:
            learner = self._learners[index]
            if index not in self._snapshots:
                owner = "The shared model" if learner.shared else f"Task {learner.name!r}"
                raise TaskFault(f"{owner} has non-finite weights.")
            self._snapshots.put_back(index)
        for index in broken:
            if (suspect := self.suspect()) is not None and suspect != index and suspect in self.mates(index):
                self.report(suspect, "diverged", "Its pool is back at recent weights.", diverged=True)
            elif not self._learners[index].shared:
                self.report(index, "got non-finite weights", "Its model has been put back to recent finite ones.")
            elif suspect is not None:
                self.report(suspect, "diverged", "The shared model is back at recent weights.", diverged=True)
            else:  # no task can go on without it
                step = self._steps()
                raise TaskFault(f"The shared model got non-finite weights at step {step}, and is back at recent ones.")
        return not broken

    def report(self, task: int, what: str, details: str = "", diverged: bool = False) -> None:
        if not self.active[task]:
            return
        if diverged:
            recover(self._learners[index := task % len(self._learners)], task)
            for mate in self.mates(index):
                reset_optimizers(self._learners[mate].model)
        message = f"Task {self._names[task]!r} {what} at step {self._steps()}.\n{details}".strip()
        self.undo_blow_up()
        others = self.active & ~np.array([learner.frozen for learner in self._learners])
        others[task] = False
        if self._on_fault == "raise" or not others.any():
            raise TaskFault(message)
        self.set_reasons(self.reasons | {self._names[task]: message})
        warnings.warn(f"{message}\nIt is set aside, and the other tasks go on.", stacklevel=2)

    def undo_blow_up(self) -> None:
        """A simulator that diverges passes through finite values, which the pooled statistics have taken in."""
        for earlier in reversed(self._normalizer_states):
            self._normalizer.undo_blow_up(earlier)


def _is_finite(model: BaseAlgorithm, with_optimizers: bool) -> bool:
    """The weights' squares too, or the next forward pass or optimizer step would overflow."""
    sums = [each.detach().square().sum() for each in weights_of(model)]
    sums += [each.sum() for each in optimizer_states(model)] if with_optimizers else []
    return bool(th.stack(sums).isfinite().all())


def sound_rows(observations: Observation) -> np.ndarray:
    """Rows whose squares are finite, as a variance needs."""
    arrays = arrays_of(observations)
    sound = np.ones(len(arrays[0]), bool)
    for rows in (array.reshape(len(array), -1) for array in arrays if array.dtype.kind == "f"):
        with np.errstate(over="ignore", invalid="ignore"):
            sound &= np.isfinite(np.vecdot(rows, rows, dtype=np.float32, casting="same_kind"))
    return sound
