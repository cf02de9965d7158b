"""Which learners are built alike, and which can learn as one, whatever the user has changed on their models."""

from collections.abc import Container, Hashable, Iterable

import numpy as np

from sb3_camrl.learners.learner import Learner
from sb3_camrl.training.pools import kinship

MAX_ALWAYS_SEARCHED = 50  # learners. Searching a model takes as long as a few steps of training.


class Survey:
    """While a large set trains, a changed setting is still seen at once. Layers and hooks are looked for less often."""

    def __init__(self, learners: list[Learner]) -> None:
        self._learners, self._holding = learners, False
        self._layouts = [learner.layout for learner in learners]
        self._marks: list[Hashable] = [None] * len(learners)
        self._kinships: dict[int, tuple | None] = {}

    def hold(self) -> None:
        """For a call of ``learn``."""
        self.release()
        self.renew()
        self._holding = len(self._learners) > MAX_ALWAYS_SEARCHED

    def release(self) -> None:
        self._holding = False

    def renew(self, learning: Container[int] = (), pooled: Container[int] = ()) -> None:
        """Follow the user's edits. Even in a large set, the layers of those who learn and all of those who pool."""
        for index, learner in enumerate(self._learners):
            learner.settings.take_edits()
            mark = learner.settings.n_changes, learner.frozen
            if not self._holding or mark != self._marks[index] or index in pooled:
                self._kinships.pop(index, None)
            elif index not in learning:
                continue
            learner.take_edits()
            if (layout := learner.layout) != self._layouts[index]:
                self._kinships.pop(index, None)
            self._marks[index], self._layouts[index] = mark, layout

    def layouts(self) -> np.ndarray:
        """By learner, a number that is the same for networks of the same shapes."""
        kinds: dict[tuple, int] = {}
        return np.array([kinds.setdefault(layout, len(kinds)) for layout in self._layouts])

    def kin(self, learners: Iterable[int], homes: Iterable[int]) -> list[int]:
        """For each, a number that is the same for those that can learn as one, or -1 if it cannot with any."""
        kinds: dict[tuple, int] = {}
        forms = zip(map(self._kinship, learners), homes, strict=True)
        return [-1 if form is None else kinds.setdefault((form, home), len(kinds)) for form, home in forms]

    def _kinship(self, index: int) -> tuple | None:
        if index not in self._kinships:
            learner = self._learners[index]
            self._kinships[index] = kinship(learner) if learner.can_pool and not learner.shared else None
        return self._kinships[index]
