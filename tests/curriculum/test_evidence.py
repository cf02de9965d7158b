import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_camrl.curriculum.evidence import HALF_LIFE, Evidence


def worked_example(scale=1.0, shift=0.0):
    """Task 0 has risen from 0 to a mean of 5 in a range of 10. Tasks 1 to 3 succeed, and task 4 never has."""
    evidence = Evidence(5)
    for total_reward in [0] * 5 + [10] * 5:
        evidence.add(0, 0, scale * total_reward + shift, None)
    for task in range(1, 5):
        evidence.add(task, task, 1.0, task < 4)
    evidence.add(0, 1, scale * 10 + shift, None)
    evidence.add(0, 2, shift, None)
    return evidence


@given(scale=st.floats(1e-3, 1e3), shift=st.floats(-1e3, 1e3))
def test_worked_example_whatever_the_reward_scale(scale, shift):
    evidence = worked_example(scale, shift)
    assert evidence.mastery() == pytest.approx([0.5, 1, 1, 1, 0])
    assert evidence.leads()[1:, 0] == pytest.approx([0.3, -0.5, -0.5, -0.5])  # (lead - 0.5 / 4) / (probes + 1 / 4)
    assert evidence.caps()[1:, 0] == pytest.approx([(0.3 / 0.55) ** 2, 0, 0, 0])
    assert evidence.caps()[1:4, 4] == pytest.approx([1, 1, 1])  # a target with nothing to lose trusts the untried


def test_a_target_whose_failures_all_look_alike_trusts_a_source_that_is_somewhat_behind():
    evidence = Evidence(2)
    for success in [False] * 5 + [True] * 5:
        evidence.add(0, 0, float(success), success)
        evidence.add(1, 1, 1.0, True)
    for success in (False, False, True):
        evidence.add(0, 1, float(success), success)
    assert evidence.caps()[1, 0] == pytest.approx((1 - (0.5 + 0.125) / 3.25 / 0.55) ** 2)


@pytest.mark.parametrize(("other_success", "early"), [(None, 1), (False, 0)])
def test_without_any_success_signal_a_task_is_trusted_until_its_progress_can_be_seen(other_success, early):
    evidence, standings = Evidence(2), []
    for _ in range(12):
        standings.append(evidence.caps()[0, 1])
        evidence.add(0, 0, -5.0, None)
        evidence.add(1, 1, -5.0, other_success)
    assert standings == [0, *[early] * 10, 0]


def test_probes_go_to_promising_and_untried_sources():
    ahead, behind, untried, unmastered = worked_example().probe_odds(np.ones(5, bool))[1:, 0]
    assert ahead > untried > behind > unmastered > 0


def test_evidence_fades():
    evidence = worked_example()
    for _ in range(HALF_LIFE):
        evidence.age()
    assert evidence.leads()[1, 0] == pytest.approx((0.25 - 0.125) / 0.75)
    assert np.isnan(evidence.evaluation()[3, 0])
