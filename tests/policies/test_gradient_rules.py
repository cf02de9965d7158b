"""CAGrad and GradNorm, against worked examples, SciPy and autograd."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from sb3_camrl import policies
from sb3_camrl.policies.gradients.cagrad import cagrad_weights
from sb3_camrl.policies.gradients.gradnorm import GradNormRule, weight_gradient

seeds = st.integers(0, 2**31)


def cagrad(gradients, c=0.5):
    gradients = np.array(gradients, float)
    return cagrad_weights(gradients @ gradients.T, c) @ gradients


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("gradients", "c", "step"),
    [
        ([[1, 0], [0, 2]], 0.0, [0.5, 1]),
        ([[1, 0], [0, 2]], 0.5, [1.0590, 1]),
        ([[1, 0], [0, 2], [0, 0]], 0.5, [1.0590 * 2 / 3, 2 / 3]),  # a task without rows has no say
        ([[1, 2]] * 3, 0.5, [1.5, 3]),
        ([[1, 2], [-1, -2]], 0.5, [0, 0]),
    ],
)
def test_cagrads_worked_examples(gradients, c, step, scale):
    np.testing.assert_allclose(cagrad(scale * np.array(gradients), c) / scale, step, atol=1e-4)


@given(seed=seeds, n_tasks=st.integers(1, 10), n_parameters=st.sampled_from([2, 5, 30]), c=st.floats(0.1, 0.9))
def test_cagrad_solves_the_primal_problem(seed, n_tasks, n_parameters, c):
    """With fewer parameters than tasks the gradients can cancel, and the best step is then not unique."""
    rng = np.random.default_rng(seed)
    gradients = rng.normal(size=(n_tasks, n_parameters)) * rng.lognormal(size=(n_tasks, 1))
    gradients /= np.linalg.norm(gradients) / np.sqrt(n_tasks)
    mean, step = gradients.mean(axis=0), cagrad(gradients, c)
    constraints = [  # on the step, followed by the least gain
        {"type": "ineq", "fun": lambda x: gradients @ x[:-1] - x[-1]},
        {"type": "ineq", "fun": lambda x: c**2 * mean @ mean - np.sum((x[:-1] - mean) ** 2)},
    ]
    best = minimize(lambda x: -x[-1], [*mean, min(gradients @ mean)], constraints=constraints, tol=1e-10).x
    assert np.linalg.norm(step - mean) <= c * np.linalg.norm(mean) * (1 + 1e-9)
    assert min(gradients @ step) == pytest.approx(best[-1], abs=1e-3)
    assert min(gradients @ step) >= min(gradients @ mean) - 1e-4


@given(seed=seeds, alpha=st.floats(0, 2))
def test_gradnorms_gradient_is_autograds(seed, alpha):
    weights, norms, slowness = th.rand(3, 5, generator=th.Generator().manual_seed(seed)) + 0.1
    weighted = weights.requires_grad_() * norms
    (weighted - (weighted.mean() * slowness**alpha).detach()).abs().sum().backward()
    th.testing.assert_close(weight_gradient(weights.detach(), norms, slowness, alpha), weights.grad)


@pytest.mark.parametrize(
    ("norms", "later_errors", "settled"),
    [
        ([1, 3], None, [1.5, 0.5]),
        ([1, 3], [2, 50], [1.5, 0.5]),
        ([1, 1], [2, 12.5], [4 / 3, 2 / 3]),  # r = (1.6, 0.4), and alpha is 0.5
        ([1, 0, 3], [2, 0, 50], [1.5, 1, 0.5]),  # a task without rows keeps its weight
    ],
)
def test_gradnorms_weights_settle_in_proportion_to_slowness_over_norm(norms, later_errors, settled):
    """Only roughly: the targets sum to a little less than the norms, so all weights can be pushed the same way."""
    rule, first_errors = GradNormRule(len(norms), alpha=0.5, learning_rate=0.01), th.linspace(2, 50, len(norms))
    for update in range(300):
        errors = first_errors * (1 + 0.5 * (-1) ** update) if update < 100 else th.tensor(later_errors or 0.0)
        rule.combine(rule.weighted(th.tensor(norms)).square().diag(), later_errors and errors)
    assert rule.weights.tolist() == pytest.approx(settled, abs=0.05)
    assert rule.weights.sum().item() == pytest.approx(len(norms), abs=1e-4)


# By kind: the tensors that belong to single tasks, and the last layer that all share.
LAYOUTS = {
    "MultiHead": (["head"], "trunk.2"),
    "Yolor": (["shifts", "scales"], "head"),
    "CARE": (["embeddings"], "head"),
    "PaCo": (["mixtures"], "head"),
    "MOORE": (["mixtures", "head"], "experts.2"),
    "FiLM": (["modulations"], "head"),
}


@pytest.mark.parametrize("route", ["optimizer_step", "one backward pass"])
@pytest.mark.parametrize("rule", ["cagrad", "gradnorm"])
@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_step_follows_the_gradients_that_autograd_gives_task_by_task(kind, rule, route):
    th.manual_seed(0)
    space = spaces.Dict(obs=spaces.Box(-1, 1, (3,)), task=spaces.Box(0, 1, (3,)))
    settings = {"optimizer_class": th.optim.SGD, "net_arch": [8, 8], "gradients": rule}
    policy = getattr(policies, f"{kind}ActorCriticPolicy")(space, spaces.Box(-1, 1, (2,)), lambda _: 1.0, **settings)
    tasks, (per_task, last_shared) = th.tensor([1, 0, 2, 1, 1, 0]), LAYOUTS[kind]
    observations, weights = {"obs": th.randn(6, 3), "task": th.eye(3)[tasks]}, th.tensor([0.5, 2, 0.5])

    def losses(outputs, values):
        return th.eye(3)[tasks].T @ (outputs.sum(dim=1) + values - 3 + 4 * tasks).square() / 100

    before = dict((twin := copy.deepcopy(policy)).named_parameters())
    rows = [th.autograd.grad(losses(*twin.outputs(observations))[task], list(before.values())) for task in range(3)]
    jacobians = {name: th.stack(parts).flatten(1) for name, *parts in zip(before, *rows, strict=True)}
    if rule == "cagrad":
        shared = [name for name in before if not {"log_std", *per_task} & {*name.split(".")}]
        jacobian = th.cat([jacobians[name] for name in shared], dim=1).double().numpy()
        factors = dict.fromkeys(shared, th.tensor(cagrad_weights(jacobian @ jacobian.T, 0.5)).float() / 1.25)
    else:
        policy.gradient_rules["actor"].weights.copy_(weights)
        factors = dict.fromkeys(before, weights / 3)

    if route == "optimizer_step":
        policy.optimizer_step(losses(*policy.outputs(observations)))
    else:
        step = policy.begin_step()
        step.take(losses(*step.forward(policy.outputs, tasks, 3, observations)))
    for name, parameter in policy.named_parameters():
        expected = factors.get(name, th.ones(3) / 3) @ jacobians[name]
        th.testing.assert_close((before[name] - parameter).flatten(), expected, atol=1e-5, rtol=1e-3)
    if rule == "gradnorm":  # Adam's first moment is a tenth of the gradient
        last = [jacobians[f"mlp_extractor.{tower}_net.{last_shared}.weight"] for tower in ("policy", "value")]
        th.testing.assert_close(10 * policy.gradient_rules["actor"].moments[0].abs(), th.cat(last, dim=1).norm(dim=1))
