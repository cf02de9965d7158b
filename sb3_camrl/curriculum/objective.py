"""The five terms of f_t(b), where b is row t of B: what task t gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dger

from sb3_camrl.curriculum.ranking import descending_ranks, ranking_gradients, ranking_losses
from sb3_camrl.curriculum.settings import TransferSettings

N_TERMS = 5


@dataclass(frozen=True)
class TaskStatistics:
    """All that the objective knows of the tasks. Matrices are [source, target]."""

    losses: np.ndarray  # L: policy losses, or one minus performance
    gram: np.ndarray  # inner products of the flattened actor weights
    evaluation: np.ndarray  # how well the source's policy does on the target; NaN if untried
    hardness: np.ndarray  # L again, or a prior's difficulty ranks
    similarity: np.ndarray  # cosines between the actors' last layers


class Residuals:
    """What the rows that count leave unexplained of each task's weights, r_s = w_s - sum_j B[j, s] w_j.

    Only inner products are needed, so planning does not depend on the size of the networks.

    :param explaining: B, with zeros in the rows that do not count yet
    :param targets: (T,) bool, the tasks whose weights are to be explained
    """

    def __init__(self, gram: np.ndarray, explaining: np.ndarray, targets: np.ndarray) -> None:
        self._gram = gram
        self.explaining = explaining.copy()
        self.targets = targets.copy()
        coefficients = np.eye(len(gram)) - explaining
        self.overlap = gram @ coefficients
        """[t, s]: w_t . r_s"""
        self.squared_norm = (coefficients * self.overlap).sum(axis=0)
        """[s]: r_s . r_s"""

    def set_row(self, task: int, row: np.ndarray) -> None:
        """An update of rank one, where starting anew would cost a product of two T x T matrices."""
        if (change := row - self.explaining[task]).any():
            self.squared_norm += change * (change * self._gram[task, task] - 2 * self.overlap[task])
            self.overlap = dger(-1.0, change, self._gram[task], a=self.overlap.T, overwrite_a=True).T
            self.explaining[task] = row


class Objective:
    """f_t for every t, under one epoch's statistics."""

    def __init__(self, statistics: TaskStatistics, settings: TransferSettings) -> None:
        n_tasks = len(statistics.losses)
        self._losses = statistics.losses
        self._gram = statistics.gram
        self._sharpness = settings.rank_sharpness
        self._others = 1 - np.eye(n_tasks)
        self._explaining_scale = self._ranking_scale = 1.0
        if settings.scale_terms:
            self._explaining_scale = 1 / (n_tasks * max(np.diag(self._gram).mean(), 1e-12))
            self._ranking_scale = 1 / n_tasks**3
        # The first term is linear: L_t + giving[t] @ b.
        self._giving = settings.giving_cost * self._losses[:, None] - settings.receiving_gain * self._losses
        self._giving *= self._others
        keys = np.stack([statistics.evaluation, np.tile(statistics.hardness, (n_tasks, 1)), statistics.similarity], 1)
        self._ranks = descending_ranks(np.where(self._others[:, None] > 0, keys, np.nan))  # [t, key, j]

    def giving_terms(self, rows: np.ndarray) -> np.ndarray:
        """(1 + mu1 sum(b)) L_t - mu2 sum_j b_j L_j, for every t at its row."""
        return self._losses + (self._giving * rows).sum(axis=1)

    def explaining_terms(self, residuals: Residuals, rows: np.ndarray | None = None) -> np.ndarray:
        """sum_{s != t} |r_s - b_s w_t|^2, for every t at its row.

        :param rows: Those that do not count yet. Without them, each t is at the row that the residuals have.
        """
        squared_norms = residuals.squared_norm * residuals.targets
        errors = squared_norms.sum() - squared_norms
        if rows is not None:
            errors += (rows * (rows * np.diag(self._gram)[:, None] - 2 * residuals.overlap)) @ residuals.targets
        return self._explaining_scale * errors

    def ranking_terms(self, rows: np.ndarray) -> np.ndarray:
        """R by mutual evaluation, hardness and similarity, for every t at its row: (T, 3)."""
        losses = [ranking_losses(row, ranks, self._sharpness) for row, ranks in zip(rows, self._ranks, strict=True)]
        return self._ranking_scale * np.array(losses)

    def gradient(self, task: int, residuals: Residuals, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The function b -> df_t/db, given the five terms' weights."""
        explaining = 2 * weights[1] * self._explaining_scale * (self._others[task] * residuals.targets)
        own_part = residuals.explaining[task] * self._gram[task, task]  # row t is the variable, so take it out again
        constant = weights[0] * self._giving[task] - explaining * (residuals.overlap[task] + own_part)
        curvature = explaining * self._gram[task, task]
        ranking = self._ranking_scale * weights[2:]
        ranks = self._ranks[task]
        if not ranking.any():
            return lambda row: constant + curvature * row
        return lambda row: constant + curvature * row + ranking @ ranking_gradients(row, ranks, self._sharpness)
