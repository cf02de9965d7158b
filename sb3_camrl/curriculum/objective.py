"""The five terms of f_t(b), where b is row t of B: what task t gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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


@dataclass(frozen=True)
class Residuals:
    """What other sources leave unexplained of each target's weights, r_s = w_s - sum_{j != t} B[j, s] w_j.

    Only inner products are needed, so planning does not depend on the size of the networks.
    """

    squared_norm: np.ndarray  # [t, s]: r_s . r_s
    overlap: np.ndarray  # [t, s]: r_s . w_t
    counted: np.ndarray  # [t, s]: 1 where s is a target of t


class Objective:
    """f_t for every t, under one epoch's statistics."""

    def __init__(self, statistics: TaskStatistics, settings: TransferSettings) -> None:
        n_tasks = len(statistics.losses)
        self._losses, self._gram = statistics.losses, statistics.gram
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

    def residuals(self, explaining: np.ndarray, targets: np.ndarray) -> Residuals:
        """
        :param explaining: B, with zeros in the rows that do not count yet
        :param targets: (T,) bool, the tasks whose weights are to be explained
        """
        coefficients = np.eye(len(explaining)) - explaining
        overlap = self._gram @ coefficients
        squared_norm = (coefficients * overlap).sum(axis=0)
        own_part = explaining * np.diag(self._gram)[:, None]  # row t is the variable, so take it out again
        return Residuals(
            squared_norm + explaining * (2 * overlap + own_part), overlap + own_part, self._others * targets
        )

    def giving_terms(self, rows: np.ndarray) -> np.ndarray:
        """(1 + mu1 sum(b)) L_t - mu2 sum_j b_j L_j, for every t at its row."""
        return self._losses + (self._giving * rows).sum(axis=1)

    def explaining_terms(self, rows: np.ndarray, residuals: Residuals) -> np.ndarray:
        """sum_s |r_s - b_s w_t|^2, for every t at its row."""
        errors = residuals.squared_norm - 2 * rows * residuals.overlap + rows**2 * np.diag(self._gram)[:, None]
        return self._explaining_scale * (residuals.counted * errors).sum(axis=1)

    def ranking_terms(self, rows: np.ndarray) -> np.ndarray:
        """R by mutual evaluation, hardness and similarity, for every t at its row: (T, 3)."""
        losses = [ranking_losses(row, ranks, self._sharpness) for row, ranks in zip(rows, self._ranks, strict=True)]
        return self._ranking_scale * np.array(losses)

    def gradient(self, task: int, residuals: Residuals, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The function b -> df_t/db, given the five terms' weights."""
        explaining = 2 * weights[1] * self._explaining_scale * residuals.counted[task]
        constant = weights[0] * self._giving[task] - explaining * residuals.overlap[task]
        curvature = explaining * self._gram[task, task]
        ranking, ranks = self._ranking_scale * weights[2:], self._ranks[task]
        return lambda row: constant + curvature * row + ranking @ ranking_gradients(row, ranks, self._sharpness)
