"""What a task's record decides: the policy that it ends a call of ``learn`` with, and whom it adopts."""

import numpy as np
import pytest

from sb3_camrl.curriculum.auditions import Audition
from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.curriculum.standing import Score, Standing, Tally


def standing(successes, pay=1.0, **fields):
    result = Standing(**fields)
    for success in successes:
        result.attempt.add(pay * success, success, 10)
    return result


@pytest.mark.parametrize(("wins", "this_attempt", "behind"), [(14, True, False), (10, True, True), (14, False, True)])
def test_the_best_of_many_windows_must_lead_by_more_than_luck(wins, this_attempt, behind):
    own = standing([True] * wins + [False] * (20 - wins), kept=Score(0.85, 0.85), kept_this_attempt=this_attempt)
    assert own.is_behind(False) == behind


@pytest.mark.parametrize(
    ("successes", "pay", "is_companion", "behind"),
    [
        ([True] * 100, 1.0, True, False),
        ([True] * 100, 0.5, True, True),
        ([True] * 100, 1.0, False, True),
        ([True] * 30, 1.0, True, True),
        ([False] + [True] * 99, 1.0, True, True),
    ],
)
def test_only_a_flawless_companion_replaces_its_champion_without_an_exam(successes, pay, is_companion, behind):
    assert standing(successes, pay, champion=Tally(10, 10, 9.0)).is_behind(is_companion) == behind


@pytest.mark.parametrize(
    ("own", "wins", "adopts"),
    [
        ([False] * 16, 1, True),
        ([False] * 16, 0, False),
        ([False] * 4, 1, False),
        ([True] * 2 + [False] * 30, 1, False),
        ([True] * 2 + [False] * 30, 2, True),
    ],
)
def test_one_win_in_an_audition_counts_only_where_the_pupil_never_has_luck(own, wins, adopts):
    audition = Audition(0, 1, wins / 4, wins / 4, episodes=4, held_at=0)
    assert audition.clearly_beats(standing(own), standing([True]), sparse=True) == adopts


def test_steps_count_as_without_a_rise_only_once_an_episode_has_ended_on_them():
    own = standing([False] * 30, floor=0.0)
    own.count_training(1000)
    for _ in range(50):
        own.count_training(1000)
    assert own.attempt.steps_since_rise == 0
    own.attempt.add(0.0, False, 10)
    own.count_training(1000)
    assert own.attempt.steps_since_rise == 51_000


def trained(returns, successes=None, steps_each=100):
    own = Standing()
    for total_reward, success in zip(returns, successes or [True] * len(returns), strict=True):
        own.add(Episode(0, 0, total_reward, steps_each, success), success)
        own.count_training(steps_each, aims_at_return=True)
    return own


def test_a_return_that_still_rises_has_more_to_give_even_beside_the_cost_of_a_crash():
    crashes = [-1000.0] * 20
    rising = np.linspace(0, 20, 600).tolist()
    assert not trained(crashes + rising, [False] * 20 + [True] * 600).has_little_to_gain(turn=1000)
    assert trained(crashes + rising + [20.0] * 400, [False] * 20 + [True] * 1000).has_little_to_gain(turn=1000)


@pytest.mark.parametrize(("champions_return", "behind"), [(5.0, False), (19.0, True)])
def test_learn_ends_with_a_challenger_whose_return_is_clearly_higher(champions_return, behind):
    own = trained(np.linspace(0, 20, 100).tolist())
    own.champion = Tally(10, 10, 10 * champions_return)
    assert own.is_behind(False, aims_at_return=True) == behind
