"""Short samples of a pool member's steps, from which the curriculum tells whether the members conflict."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from sb3_camrl.curriculum.messages import Sample

_ROWS = 200
_GROWTH = 4  # of the task's steps, from one sample to the next


@dataclass
class Sampling:
    """
    :param taken_at: The learner's clock after its latest sample
    :param columns: The fields of the ``Sample`` so far, or None while none is being taken
    """

    taken_at: int = 0
    columns: list[np.ndarray] | None = None

    @property
    def is_open(self) -> bool:
        return self.columns is not None and not self._is_full

    @property
    def finished(self) -> Sample | None:
        return Sample(*self.columns) if self.columns and self._is_full else None

    @property
    def _is_full(self) -> bool:
        return bool(self.columns and len(self.columns[0]) >= _ROWS)

    def is_due(self, clock: int) -> bool:
        """Also if the clock has been set back."""
        return not self.taken_at <= clock < _GROWTH * self.taken_at

    def drop_finished(self, clock: int) -> None:
        if self.finished:
            self.taken_at = clock
            self.columns = None

    def open(self) -> None:
        self.columns = self.columns or []

    def add(self, steps: Sample, action_space: spaces.Space) -> None:
        """:param steps: As a buffer gets them"""
        if isinstance(action_space, spaces.Discrete):
            steps = steps._replace(actions=steps.actions.reshape(-1, 1) == np.arange(action_space.n))
        rows = [np.array(each[:_ROWS], np.float32).reshape(len(each[:_ROWS]), -1) for each in steps]
        self.columns = list(map(np.vstack, zip(self.columns, rows, strict=True))) if self.columns else rows
