import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from sb3_camrl.report.statistics import first_reaching, improvement, interquartile_mean, mean


def runs(n_tasks):
    """With many ties."""
    return arrays(float, st.tuples(st.integers(2, 4), st.just(n_tasks)), elements=st.integers(0, 3), fill=st.nothing())


@pytest.mark.parametrize("measure", [mean, interquartile_mean])
@pytest.mark.parametrize("n_tasks", [6, 50])
def test_two_seeds_that_disagree_get_a_wide_interval_however_many_tasks_they_have(measure, n_tasks):
    value, low, high = measure(np.array([[-221], [-157]]) + np.linspace(-5, 5, n_tasks))
    assert (value, low, high) == pytest.approx((-189, -189 - 12.706 * 32, -189 + 12.706 * 32), abs=0.1)


def test_a_seed_that_fails_one_task_widens_the_interval_that_ranks():
    """Resampling each task apart gave an IQM interval about 3 wide here, since the IQM drops the failure."""
    scores = np.array([[-160] * 5 + [-526], [-157] * 6])
    assert scores.mean(axis=1).tolist() == [-221, -157]
    assert mean(scores).low < -221 and mean(scores).high > -157


def test_the_interval_of_the_mean_is_students_on_the_runs_means():
    scores = np.random.default_rng(0).normal(size=(5, 7))
    assert mean(scores)[1:] == pytest.approx(stats.ttest_1samp(scores.mean(axis=1), 0).confidence_interval())


@given(runs(4))
def test_the_iqm_is_the_mean_of_the_middle_half(scores):
    assert interquartile_mean(scores).value == pytest.approx(np.sort(scores, None)[len(scores) : -len(scores)].mean())


@pytest.mark.parametrize("n_runs", [2, 5])
def test_the_interval_holds_the_true_iqm_19_times_in_20_although_tasks_move_together(n_runs):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(300, n_runs, 1)) + rng.normal(size=(300, n_runs, 10)) + np.linspace(-2, 2, 10)
    held = [low <= 0 <= high for _, low, high in map(interquartile_mean, samples)]
    assert np.mean(held) == pytest.approx(0.95, abs=0.03)


@given(runs(3), runs(3))
def test_the_probability_of_improvement_and_its_p_value_by_counting(ours, theirs):
    def chance(own, other):
        return np.mean([(x > y) + (x == y) / 2 for x, y in itertools.product(own, other)])

    both, found = np.concatenate([ours, theirs]), improvement(ours, theirs)
    deals = map(list, itertools.combinations(range(len(both)), len(ours)))
    leads = np.array([chance(both[own], np.delete(both, own, axis=0)) for own in deals]) - chance(ours, theirs)
    assert found.probability == pytest.approx(chance(ours, theirs))
    assert found.p_value == pytest.approx(min(2 * np.mean(leads > -1e-9), 2 * np.mean(leads < 1e-9), 1))


def test_one_task_or_many_copies_of_it_give_mann_and_whitneys_test():
    rng = np.random.default_rng(0)
    ours, theirs = rng.normal(1, size=(6, 1)), rng.normal(size=(5, 1))
    test = stats.mannwhitneyu(ours[:, 0], theirs[:, 0], method="exact")
    for copies in (1, 50):
        found = improvement(np.tile(ours, copies), np.tile(theirs, copies))
        assert found[:2] == pytest.approx((test.statistic / 30, test.pvalue))


@pytest.mark.parametrize(
    ("n", "m", "enough"), [(1, 50, False), (3, 3, False), (3, 4, False), (4, 4, True), (3, 5, True)]
)
def test_runs_are_enough_exactly_where_the_widest_lead_is_clear(n, m, enough):
    found = improvement(np.arange(n)[:, None] + 100.0, np.arange(m)[:, None])
    assert (found.probability, found.enough_runs, found.is_clear) == (1, enough, enough)


def test_a_mean_that_rounding_leaves_just_short_has_reached_the_threshold():
    curves = np.array([[0, np.mean([0.7, 0.1]), 0], [0, 0, 0.39]])
    assert first_reaching(curves, np.array([10, 20, 30]), 0.4).tolist() == [20, np.inf]
