"""The steps that the tasks have taken, against those that all may take together."""

import numpy as np


class Budget:
    def __init__(self, n_tasks: int) -> None:
        self.task_steps = np.zeros(n_tasks, int)
        self.total = 0

    def count(self, tasks: np.ndarray) -> None:
        """:param tasks: The task of each slot that has stepped"""
        self.task_steps += np.bincount(tasks, minlength=len(self.task_steps))

    @property
    def spent(self) -> int:
        return sum(self.task_steps.tolist())  # quicker than NumPy's sum, for so few

    @property
    def left(self) -> int:
        return self.total - self.spent

    @property
    def share_left(self) -> float:
        return max(self.left / self.total, 0.0) if self.total else 1.0
