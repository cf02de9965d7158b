"""Policies that are kept aside, so that their tasks can go back to them."""

import zlib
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
        self._checksums: list[list[int]] = []

    def keep(self, task: int) -> None:
        learner = self._learners[task]
        pinned = learner.standardizer if learner.pooled.moments else learner.pinned
        self._kept[task] = Weights.read(learner)._replace(pinned=pinned)

    def revert(self, task: int) -> None:
        if task not in self._kept:
            raise ValueError(f"Task {self._learners[task].name!r} cannot revert, since no directive has kept a copy.")
        self._kept.pop(task).write(self._learners[task])
        reset_optimizers(self._learners[task].model)

    def show(self, tasks: Iterable[int]) -> None:
        for task in (self._kept.keys() & tasks) - self._waiting.keys():
            if not self._learners[task].frozen:
                self._waiting[task] = Weights.read(self._learners[task])
                self._kept[task].write(self._learners[task])
        self.written_to()

    def is_shown(self, task: int) -> bool:
        return task in self._waiting

    def put_back(self) -> list[int]:
        """Undo ``show``. Returns the tasks that stay as they are, since they are frozen now."""
        waiting, self._waiting = self._waiting, {}
        for task, weights in waiting.items():
            if not self._learners[task].frozen:
                weights.write(self._learners[task])
        return [task for task in waiting if self._learners[task].frozen]

    def written_to(self) -> list[int]:
        """The tasks whose weights have changed since this was last asked."""
        policies = (learner.model.policy for learner in self._learners)
        now = [
            [zlib.crc32(each.detach().cpu().numpy().tobytes()) for each in policy.parameters()] for policy in policies
        ]
        before, self._checksums = self._checksums, now
        return [task for task, checksums in enumerate(before) if checksums != now[task]]

    def drop(self, task: int) -> None:
        self._kept.pop(task, None)
        self._waiting.pop(task, None)

    def state(self) -> list[list[Any]]:
        return [[(task, each.state()) for task, each in part.items()] for part in (self._kept, self._waiting)]

    def restore(self, state: list[list[Any]]) -> None:
        self._kept, self._waiting = ({task: Weights.from_state(each) for task, each in part} for part in state)
