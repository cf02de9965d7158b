"""One curriculum epoch's plan: the order of the tasks, and B."""

import math
from dataclasses import dataclass

import numpy as np

from sb3_camrl.curriculum.frank_wolfe import FeasibleSet, frank_wolfe
from sb3_camrl.curriculum.history import History
from sb3_camrl.curriculum.objective import Objective, Residuals, TaskStatistics
from sb3_camrl.curriculum.settings import TransferSettings


@dataclass(frozen=True)
class Plan:
    order: np.ndarray
    transfer: np.ndarray  # B[source, target]
    explaining_weights: np.ndarray  # l1 at the moment each task was placed
    duality_gap: float  # the mean over rows


def automatic_weights(term_history: History, settings: TransferSettings) -> np.ndarray:
    """l_i = 1 / (variance of term i's history + eps), and 1 until there are two values."""
    factors = np.array([1, 1, settings.evaluation_weight, settings.difficulty_weight, settings.similarity_weight])
    return factors / (term_history.variance + settings.variance_floor if term_history.count >= 2 else 1.0)


def make_plan(
    transfer: np.ndarray,
    statistics: TaskStatistics,
    caps: np.ndarray,
    term_history: History,
    settings: TransferSettings,
) -> Plan:
    """Place the task with the smallest f_t, minimise f_t over its row, and repeat.

    :param transfer: The last plan's B, from which each row starts
    :param caps: [source, target] in [0, 1]: the share of the radius that an entry may reach
    :param term_history: Gains the terms of every candidate that is scored
    """
    n_tasks = len(transfer)
    objective = Objective(statistics, settings)
    upper = settings.radius * caps * (1 - np.eye(n_tasks))
    budget = settings.radius if settings.feasible_set == "simplex" else math.inf
    feasible = [FeasibleSet(bounds, budget) for bounds in upper]
    transfer = np.array([rows.shrink_into(row) for rows, row in zip(feasible, transfer, strict=True)])
    # A row stays as it is until its task is placed, so only the second term changes between placements.
    terms = np.column_stack([objective.giving_terms(transfer), np.zeros(n_tasks), objective.ranking_terms(transfer)])
    unplaced = np.ones(n_tasks, bool)
    order = []
    gaps = []
    explaining_weights = np.zeros(n_tasks)
    residuals = Residuals(statistics.gram, transfer * settings.teach_all, unplaced)
    while unplaced.any():
        terms[:, 1] = objective.explaining_terms(residuals, None if settings.teach_all else transfer)
        term_history.add(terms[unplaced])
        weights = automatic_weights(term_history, settings)
        task = np.flatnonzero(unplaced)[np.argmin(terms[unplaced] @ weights)]
        gradient = objective.gradient(task, residuals, weights)
        transfer[task], gap = frank_wolfe(gradient, transfer[task], feasible[task], settings.frank_wolfe_steps)
        unplaced[task] = False
        explaining_weights[task] = weights[1]
        residuals.set_row(task, transfer[task])
        residuals.targets[task] = settings.teach_all
        order.append(task)
        gaps.append(gap)
    return Plan(np.array(order), transfer, explaining_weights, float(np.mean(gaps)))
