"""What a task's record decides: the policy that it ends a call of ``learn`` with, and whom it adopts."""

import pytest

from sb3_camrl.curriculum.auditions import Audition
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
    assert audition.clearly_beats(standing(own), standing([True]), sparse=True, stalled=False) == adopts


def test_steps_count_as_without_a_rise_only_once_an_episode_has_ended_on_them():
    own = standing([False] * 30, floor=0.0)
    own.count_training(1000)
    for _ in range(50):
        own.count_training(1000)
    assert own.attempt.steps_since_rise == 0
    own.attempt.add(0.0, False, 10)
    own.count_training(1000)
    assert own.attempt.steps_since_rise == 51_000
