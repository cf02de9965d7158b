"""CAGrad (Liu et al. 2021, arXiv 2110.14048)."""

import numpy as np
import torch as th

from sb3_camrl.multitask.checks import check_finite
from sb3_camrl.policies.gradients.rule import GradientRule

_SMOOTHING = 1e-8  # of |g_w|^2, which has a kink where the gradients cancel


def cagrad_weights(gram: np.ndarray, c: float) -> np.ndarray:
    """``weights @ g`` is the d that maximises min_i g_i . d within c |g0| of the mean gradient g0.

    That is d = g0 + c |g0| g_w / |g_w|, where w minimises g_w . g0 + c |g0| |g_w| on the simplex.
    """
    from scipy.optimize import minimize  # slow to import, and no other method needs it

    weights = np.full(len(gram), 1 / len(gram))
    present = gram.diagonal() > 0
    if not 0 < gram.mean() < np.inf:  # |g0|^2
        return weights
    gram = gram / gram.diagonal().mean()
    radius = c * np.sqrt(gram.mean())
    with_mean = gram.mean(axis=1)[present]
    gram = gram[present][:, present]

    def length(w: np.ndarray) -> float:
        return np.sqrt(max(w @ gram @ w, 0) + _SMOOTHING)

    def dual(w: np.ndarray) -> tuple[float, np.ndarray]:
        return w @ with_mean + radius * length(w), with_mean + radius * gram @ w / length(w)

    ones = np.ones(len(gram))
    simplex = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": lambda w: ones}
    bounds = [(0, 1)] * len(gram)
    w = minimize(dual, ones / len(gram), method="SLSQP", jac=True, bounds=bounds, constraints=simplex, tol=1e-9).x
    weights[present] += radius * w / length(w)
    return weights


class CAGradRule(GradientRule):
    """:param c: How far the step may stray from the mean gradient, as a share of its length"""

    def __init__(self, n_tasks: int, c: float = 0.5) -> None:
        super().__init__(n_tasks)
        check_finite("CAGrad's c", c, minimum=0)
        self.c = c

    def combine(self, gram: th.Tensor, errors: th.Tensor | None) -> th.Tensor:
        return th.from_numpy(cagrad_weights(gram.numpy(), self.c)) / (1 + self.c**2)  # as in the authors' RL code
