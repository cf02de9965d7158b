"""The objective against a literal transcription of its equations, differentiated by autograd."""

from dataclasses import replace

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_camrl.curriculum.history import History
from sb3_camrl.curriculum.objective import Objective, Residuals, TaskStatistics
from sb3_camrl.curriculum.planner import make_plan
from sb3_camrl.curriculum.ranking import MAX_LEVELS, descending_ranks, ranking_gradients, ranking_losses
from sb3_camrl.curriculum.settings import PRESETS


def random_tasks(rng, n):
    weights = rng.normal(size=(n, 7))
    evaluation = np.where(rng.random((n, n)) < 0.3, np.nan, rng.integers(3, size=(n, n)))
    return weights, TaskStatistics(
        rng.normal(size=n), weights @ weights.T, evaluation, rng.random(n), rng.random((n, n))
    )


def literal_terms(t, b, transfer, placed, weights, stats, settings):
    n, w, losses = len(weights), th.tensor(weights), stats.losses
    others = [j for j in range(n) if j != t]
    sources, targets = (others, others) if settings.teach_all else (placed, [s for s in others if s not in placed])

    def ranking(key):
        tried = [j for j in others if not np.isnan(key[j])]
        total = 0 * b.sum()
        for j in tried:
            rank = sum(key[s] > key[j] for s in tried) + (1 + sum(key[s] == key[j] for s in tried)) / 2
            soft = 0.5 + sum(0.5 + 0.5 * th.tanh(settings.rank_sharpness * (b[s] - b[j])) for s in tried)
            total = total + (rank - soft) ** 2
        return total / (n**3 if settings.scale_terms else 1)

    giving = (1 + settings.giving_cost * b[others].sum()) * losses[t]
    giving = giving - settings.receiving_gain * sum(b[j] * losses[j] for j in others)
    explaining = 0 * b.sum()
    for s in targets:
        explaining = explaining + (w[s] - sum(transfer[j, s] * w[j] for j in sources) - b[s] * w[t]).square().sum()
    if settings.scale_terms:
        explaining = explaining / (n * w.square().sum(dim=1).mean())
    return th.stack([giving, explaining, *map(ranking, (stats.evaluation[t], stats.hardness, stats.similarity[t]))])


@pytest.mark.parametrize("preset", PRESETS)
@given(seed=st.integers(0, 10**6), n=st.integers(2, 6))
def test_terms_and_their_gradients_match_autograd(preset, seed, n):
    rng, settings = np.random.default_rng(seed), replace(PRESETS[preset], receiving_gain=0.03)
    weights, stats = random_tasks(rng, n)
    transfer = rng.random((n, n)) * (1 - np.eye(n)) * 2 / settings.rank_sharpness
    t, *placed = rng.permutation(n)[: rng.integers(1, n + 1)]
    unplaced = ~np.isin(np.arange(n), placed)
    objective = Objective(stats, settings)
    counted = np.ones(n, bool) if settings.teach_all else ~unplaced
    residuals = Residuals(stats.gram, rng.random((n, n)) * counted[:, None], unplaced | settings.teach_all)
    for source in np.flatnonzero(counted):
        residuals.set_row(source, transfer[source])

    def literal(row):
        return literal_terms(t, row, transfer, placed, weights, stats, settings)

    explaining = objective.explaining_terms(residuals, None if settings.teach_all else transfer)
    ours = np.column_stack([objective.giving_terms(transfer), explaining, objective.ranking_terms(transfer)])[t]
    np.testing.assert_allclose(ours, literal(th.tensor(transfer[t])), atol=1e-9)
    row = transfer[t] * rng.random(n)
    gradients = [objective.gradient(t, residuals, only)(row) for only in np.eye(5)]
    np.testing.assert_allclose(gradients, th.autograd.functional.jacobian(literal, th.tensor(row)), atol=1e-8)


def test_a_paper_epoch_follows_the_published_steps():
    rng, settings, n = np.random.default_rng(0), replace(PRESETS["paper"], rank_sharpness=20.0), 4
    weights, stats = random_tasks(rng, n)
    start = rng.random((n, n)) * (1 - np.eye(n)) * settings.radius
    transfer, placed, seen = start.copy(), [], []
    while len(placed) < n:
        rest = [t for t in range(n) if t not in placed]
        terms = [literal_terms(t, th.tensor(transfer[t]), transfer, placed, weights, stats, settings) for t in rest]
        seen += terms
        automatic = 1 / (th.stack(seen).var(dim=0, correction=0) + 0.01)
        t = rest[th.argmin(th.stack(terms) @ automatic)]
        for k in range(1, 11):
            row = th.tensor(transfer[t], requires_grad=True)
            (literal_terms(t, row, transfer, placed, weights, stats, settings) @ automatic).backward()
            transfer[t] += 2 / (k + 2) * (0.05 * (row.grad.numpy() < 0) - transfer[t])
        placed.append(t)

    plan = make_plan(start, stats, np.ones((n, n)), History(5), settings)

    assert plan.order.tolist() == placed
    np.testing.assert_allclose(plan.transfer, transfer, atol=1e-12)


def test_ranks_share_ties_and_leave_out_untried_tasks():
    assert descending_ranks(np.array([3.0, np.nan, 9.0, 3.0])).tolist() == [2.5, 0, 1, 2.5]


@pytest.mark.parametrize(("n_values", "tolerance"), [(9, 1e-9), (10**6, 0.03)])
def test_a_long_rows_ranking_is_exact_for_a_few_values_and_close_for_many(n_values, tolerance):
    rng, n = np.random.default_rng(0), 4 * MAX_LEVELS
    row = rng.integers(n_values, size=n) / n_values
    ranks = descending_ranks(np.where(rng.random((3, n)) < 0.3, np.nan, rng.random((3, n))))

    def literal(b):
        included = th.tensor(ranks > 0).double()
        soft = 0.5 + included @ (0.5 + 0.5 * th.tanh(10 * (b[:, None] - b)))
        return (included * (th.tensor(ranks) - soft) ** 2).sum(dim=1)

    np.testing.assert_allclose(ranking_losses(row, ranks, 10), literal(th.tensor(row)), rtol=tolerance / 10)
    expected = th.autograd.functional.jacobian(literal, th.tensor(row)).numpy()
    assert np.linalg.norm(ranking_gradients(row, ranks, 10) - expected) < tolerance * np.linalg.norm(expected)


def test_ranking_loss_worked_example():
    ranks = np.array([[1.0, 2, 3], [3, 2, 1]])
    assert ranking_losses(np.array([0.9, 0.5, 0.1]), ranks, 200) == pytest.approx([0, 8])
    assert ranking_losses(np.array([0.9, 0.5, 0.1]), ranks, 0) == pytest.approx([2, 2])
