"""Frank-Wolfe on ``0 <= b <= upper, sum(b) <= budget``."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FeasibleSet:
    """A box if the budget is infinite, and a simplex if no upper bound is below the budget."""

    upper: np.ndarray
    budget: float = math.inf

    def best_vertex(self, gradient: np.ndarray) -> np.ndarray:
        """The linear oracle: the point of the set that minimises ``gradient @ b``."""
        vertex = np.where(gradient < 0, self.upper, 0.0)
        if math.isfinite(self.budget):
            steepest_first = np.argsort(gradient, kind="stable")
            spent = np.minimum(np.cumsum(vertex[steepest_first]), self.budget)
            vertex[steepest_first] = np.minimum(np.diff(spent, prepend=0.0), vertex[steepest_first])
        return vertex

    def shrink_into(self, point: np.ndarray) -> np.ndarray:
        """A stored row can lie outside, since the bounds move with the evidence."""
        point = np.clip(point, 0, self.upper)
        return point * (self.budget / point.sum()) if point.sum() > self.budget else point


def frank_wolfe(
    gradient: Callable[[np.ndarray], np.ndarray], start: np.ndarray, feasible: FeasibleSet, n_steps: int
) -> tuple[np.ndarray, float]:
    """The last iterate and its duality gap, which for a convex objective bounds the distance to the minimum."""
    point = feasible.shrink_into(start)
    for step in range(1, n_steps + 1):
        point = point + 2 / (step + 2) * (feasible.best_vertex(gradient(point)) - point)
    slope = gradient(point)
    return point, float(slope @ (point - feasible.best_vertex(slope)))
