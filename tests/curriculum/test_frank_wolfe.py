import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, linprog, minimize

from sb3_camrl.curriculum.frank_wolfe import FeasibleSet, frank_wolfe

pytestmark = pytest.mark.parametrize("budget", [math.inf, 0.7], ids=["box", "simplex"])


@given(seed=st.integers(0, 10**6), n=st.integers(1, 8))
def test_oracle_solves_the_linear_program(budget, seed, n):
    rng = np.random.default_rng(seed)
    upper, gradient = rng.random(n), rng.normal(size=n)
    best = linprog(gradient, np.ones((1, n)), [min(budget, n)], bounds=[(0, bound) for bound in upper])
    np.testing.assert_allclose(FeasibleSet(upper, budget).best_vertex(gradient), best.x, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_stays_feasible_and_reaches_scipys_optimum(budget, seed):
    rng = np.random.default_rng(seed)
    matrix, target, upper = rng.normal(size=(8, 5)), rng.normal(size=8), rng.random(5)
    visited = []

    def value(b):
        return np.sum((matrix @ b - target) ** 2)

    def gradient(b):
        visited.append(b)
        return 2 * matrix.T @ (matrix @ b - target)

    point, gap = frank_wolfe(gradient, rng.normal(size=5) * 3, FeasibleSet(upper, budget), 2000)

    within_budget = LinearConstraint(np.ones(5), ub=min(budget, 5))
    optimum = minimize(value, np.zeros(5), bounds=[(0, each) for each in upper], constraints=within_budget, tol=1e-12)
    assert value(point) == pytest.approx(optimum.fun, abs=1e-3)
    assert value(point) - optimum.fun - 1e-9 <= gap < 0.05
    visited = np.array(visited)
    assert (visited >= 0).all() and (visited <= upper + 1e-12).all() and (visited.sum(axis=1) <= budget + 1e-12).all()
