"""Policies that are kept aside, so that their tasks can go back to them."""

from collections.abc import Iterable
from typing import Any

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import reset_optimizers
from sb3_camrl.learners.weights import Weights


class Copies:
    """Between two calls of ``learn`` a task has its best policy, and the one that was learning waits here."""

    def __init__(self, learners: list[Learner]) -> None:
        self._learners = learners
        self._kept: dict[int, Weights] = {}
        self._waiting: dict[int, Weights] = {}

    def keep(self, task: int) -> None:
        learner = self._learners[task]
        self._kept[task] = Weights.read(learner)._replace(
            pinned=learner.standardizer if learner.pooled.moments else None
        )

    def revert(self, task: int) -> None:
        if task not in self._kept:
            raise ValueError(f"Task {self._learners[task].name!r} cannot revert, since no directive has kept a copy.")
        self._kept.pop(task).write(self._learners[task])
        reset_optimizers(self._learners[task].model)

    def show(self, tasks: Iterable[int]) -> None:
        for task in tasks:
            if not self._learners[task].frozen and task not in self._waiting:
                self._waiting[task] = Weights.read(self._learners[task])
                self._kept[task].write(self._learners[task])

    def put_back(self) -> list[int]:
        """Undo ``show``. Returns the tasks that stay as they are, since the user has frozen or changed them."""
        waiting, self._waiting, changed = self._waiting, {}, []
        for task, weights in waiting.items():
            if self._learners[task].frozen or not self._kept[task].are_those_of(self._learners[task]):
                changed.append(task)
            else:
                weights.write(self._learners[task])
        return changed

    def drop(self, task: int) -> None:
        self._kept.pop(task, None)
        self._waiting.pop(task, None)

    def state(self) -> list[list[Any]]:
        return [[(task, each.state()) for task, each in part.items()] for part in (self._kept, self._waiting)]

    def restore(self, state: list[list[Any]]) -> None:
        self._kept, self._waiting = ({task: Weights.from_state(each) for task, each in part} for part in state)
