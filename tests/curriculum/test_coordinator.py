from dataclasses import replace

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sb3_camrl import Report
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.planner import Plan
from sb3_camrl.curriculum.priors import read_priors
from sb3_camrl.curriculum.pulls import make_pulls
from sb3_camrl.curriculum.settings import PRESETS

NAMES = ["a", "b", "c"]


def coordinator(n, preset="default", priors=None, **changes):
    return Coordinator(n, replace(PRESETS[preset], **{"solo_epochs": 0, "mode_switch": False} | changes), priors, 0)


def direct(planner, losses, gram=None, last_layer_gram=None):
    """After an epoch, or without losses at the start of learn."""
    names = list("abcde"[: len(planner.plan.order)])
    blank, alike = dict.fromkeys(names, 0), np.ones((len(names), len(names)), bool)
    findings = {"policy_losses": losses, "actor_gram": lambda: gram, "last_layer_gram": lambda: last_layer_gram}
    return planner.direct(Report(blank, blank, blank, names, [], [], alike, epoch_ended=True, **findings))


@pytest.mark.parametrize("feasible_set", ["box", "simplex"])
@pytest.mark.parametrize("preset", PRESETS)
@given(data=st.data(), n=st.integers(1, 5))
def test_any_finite_statistics_give_a_feasible_plan(preset, feasible_set, data, n):
    numbers = st.floats(-1e9, 1e9)
    planner = coordinator(n, preset, feasible_set=feasible_set)
    episodes = st.tuples(st.integers(0, n - 1), st.integers(0, n - 1), numbers, st.none() | st.booleans())
    for _ in range(3):
        for episode in data.draw(st.lists(episodes, max_size=12)):
            planner.evidence.add(*episode)
        weights = data.draw(arrays(float, (n, 3), elements=numbers))
        losses = data.draw(arrays(float, n, elements=numbers))
        probes = direct(planner, losses, weights @ weights.T, weights @ weights.T).probes
        transfer, radius = planner.plan.transfer, planner.settings.radius * (1 + 1e-9)
        assert sorted(planner.plan.order) == list(range(n))
        assert (transfer >= 0).all() and (transfer <= radius).all() and not transfer.diagonal().any()
        assert feasible_set == "box" or (transfer.sum(axis=1) <= radius).all()
        if n > 1:
            np.testing.assert_allclose(probes.sum(axis=0), 1)
            assert not probes.diagonal().any()


@pytest.mark.parametrize("preset", PRESETS)
def test_the_switch_fires_as_often_as_its_indicator_says_and_not_in_solo_epochs(preset):
    planner = coordinator(2, preset, mode_switch=True, solo_epochs=10, frank_wolfe_steps=1)
    modes, indicators, pulling = [], [], []
    for _ in range(400):
        directive = direct(planner, np.ones(2), np.eye(2), np.eye(2))
        modes.append(planner.curriculum_epoch)
        indicators.append(planner.indicator)
        pulling.append(directive.transfer is not None)
    assert not any(modes[:9] + pulling[:9])  # the first solo epoch comes before any decision
    assert np.mean(modes[10:]) == pytest.approx(np.mean(indicators[10:]), abs=0.07)
    assert pulling == modes if preset == "paper" else all(pulling[9:])


def test_one_anchor_has_the_gradient_of_the_sum_over_sources():
    transfer = np.array([[0, 0.2, 0.9], [0, 0, 0.6], [0, 0.3, 0]])
    pulls = make_pulls(transfer, np.full(3, 0.5), "mean")
    sources = th.randn(3, 4, dtype=th.float64)
    for t, column in enumerate([[0, 0, 0], [0.2, 0, 0.3], [0.6, 0.4, 0]]):  # the last sums to 1.5 before scaling
        w = sources[t].clone().requires_grad_()
        (0.5 * sum(b * (w - source).square().sum() for b, source in zip(column, sources, strict=True))).backward()
        ours = 2 * pulls.strength[t] * (sources[t].numpy() - pulls.mixing[:, t] @ sources.numpy())
        np.testing.assert_allclose(ours, w.grad, atol=1e-12)


def test_the_papers_anchor_sums_over_predecessors_only():
    planner = coordinator(3, "paper")
    planner.plan = Plan(np.array([2, 0, 1]), 0.05 * (1 - np.eye(3)), np.array([10.0, 20, 30]), 0)
    planner.curriculum_epoch = True
    directive = direct(planner, None)
    pulls = make_pulls(directive.transfer, directive.pull_strength, planner.settings.anchor)
    assert directive.learning == ["c", "a", "b"]
    assert pulls.mixing.tolist() == [[0, 0.05, 0], [0, 0, 0], [0.05, 0.05, 0]]
    assert pulls.strength.tolist() == [1, 2, 3]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("favourite", [1, 2])
@pytest.mark.parametrize("kind", ["matrix", "ranks"])
def test_priors_steer_the_plan(preset, favourite, kind):
    row = np.where(np.arange(3) == favourite, 3.0, 1.0)
    priors = read_priors(row if kind == "ranks" else np.tile(row, (3, 1)), NAMES)
    planner = coordinator(
        3, preset, priors, evidence_caps=False, similarity_weight=0, difficulty_weight=float(kind == "ranks")
    )
    directive = direct(planner, np.zeros(3), np.eye(3) * 1e-6, np.eye(3))
    assert planner.plan.transfer[0].argmax() == favourite
    assert (directive.probes is None) == (kind == "matrix")


def test_priors_read_the_same_from_mappings_arrays_and_files():
    matrix = [[0, 0.5, 0], [0, 0, 0], [1, 0, 0]]
    np.save("priors.npy", matrix)
    for form in ("priors.npy", matrix, {"c": {"a": 1}, "a": {"b": 0.5}}):
        assert read_priors(form, NAMES).tolist() == matrix
    assert read_priors({"c": 1, "a": 2, "b": 2}, NAMES).tolist() == [2, 2, 1]
