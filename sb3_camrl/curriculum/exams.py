"""Exams: which are due, what they decide, and how left-over steps try to better a policy that has passed."""

from sb3_camrl.curriculum.messages import Trial
from sb3_camrl.curriculum.roster import Roster
from sb3_camrl.curriculum.standing import WINDOW, Standing, Tally

_FAILURES = 3  # at most, in twice as many training episodes as the exam has
_FEWEST = 10
_MOST = 40
_LEARNING_PER_EXAM = 8  # in steps. Half of an exam may go on the episodes that are under way.
_STILL_MASTERED = 0.75  # the success that confirms a rest


def _size(standing: Standing, turn: int) -> int:
    """Short episodes allow a stricter exam for a quarter of a turn."""
    return min(max(round(turn / 4 / standing.attempt.episode_length), _FEWEST), _MOST)


def _sitting(roster: Roster, task: int, episodes: int) -> Trial:
    steps = 6 * (episodes + 2) * roster.standings[task].attempt.episode_length
    return Trial(roster.names[task], roster.names[task], episodes, round(steps))


def _is_due(roster: Roster, standing: Standing) -> bool:
    attempt = standing.attempt
    turn = roster.turn
    if standing.champion:
        return attempt.steps >= (standing.judged_at or 0) or standing.has_collapsed
    if attempt.episodes < max(WINDOW, standing.next_exam):
        return False
    if attempt.successes[-2 * _size(standing, turn) :].count(False) > _FAILURES:
        return False
    return not roster.aims_at_return or standing.has_little_to_gain(turn)


def due_exams(roster: Roster) -> list[Trial]:
    """An exam comes in sittings, so that one that is lost ends early."""
    trials = []
    for task in filter(roster.can_succeed, roster.available):
        standing = roster.standings[task]
        if standing.resting and standing.needs_new_exam:
            trials.append(_sitting(roster, task, _size(standing, roster.turn)))
        if standing.resting or task in roster.pooling.companions:
            continue
        if standing.exam or _is_due(roster, standing):
            exam = standing.exam = standing.exam or Tally()
            size = standing.champion.episodes if standing.champion else _size(standing, roster.turn)
            in_lockstep = roster.names[task] in roster.report.in_lockstep  # where few episodes cost as much as all
            most = size if in_lockstep else max(size * 2 // 5, exam.episodes)
            trials.append(_sitting(roster, task, max(min(size - exam.episodes, most), 1)))
    return trials


def grade(roster: Roster, task: int, sitting: Tally, asked: int) -> None:
    """A first exam allows no failure, and a challenger has to beat the champion's record, on as many episodes."""
    standing = roster.standings[task]
    exam = standing.exam
    champion = standing.champion
    if standing.resting and standing.needs_new_exam and asked:
        standing.needs_new_exam = False
        if sitting.successes < _STILL_MASTERED * asked:
            roster.forget(task)
            return
    if exam is None:
        return
    exam.episodes += asked  # one that did not end in time has failed
    exam.successes += sitting.successes
    exam.returns += sitting.returns + (asked - sitting.episodes) * standing.floor
    lost = exam.failures > (champion.failures if champion else 0)
    if standing.resting or not (
        lost or exam.episodes >= (champion.episodes if champion else _size(standing, roster.turn))
    ):
        return
    if lost and not champion:
        standing.exam = None
        standing.next_exam = standing.attempt.episodes + max(_FEWEST, 2 * exam.episodes)
        return
    if champion and (lost or exam.score <= champion.score):
        if standing.has_collapsed:  # the champion's record may be from before a change
            standing.start_attempt()
            standing.needs_new_exam = True
        standing.exam = champion
        roster.revert.append(task)
        roster.note(task, "returns")
    if not champion:
        roster.passed.append(task)
        roster.auditions.forget(task)  # those of a policy that was only ahead
    standing.resting = True
    standing.champion = None
    standing.kept = None
    standing.judged_at = None


def left_over(roster: Roster, may_try: bool) -> tuple[list[int], list[Trial]]:
    """The weakest resting task learns on for a turn, with its policy kept aside. Or it first plays on trial.

    An exam that was passed flatters a policy, and says too little to measure a challenger by.
    """
    standings = roster.standings
    records = {task: standings[task].exam or Tally() for task in roster.available if standings[task].resting}
    if not records:
        return [], []
    # By Laplace's rule, under which a short record counts as weaker.
    task = min(
        records, key=lambda at: ((records[at].successes + 1) / (records[at].episodes + 2), standings[at].challenges)
    )
    size = _size(standings[task], roster.turn)
    steps = roster.turn
    if roster.aims_at_return:  # which only learning can raise, so the exam must be a small part
        steps = max(steps, round(_LEARNING_PER_EXAM * size * standings[task].attempt.episode_length))
    elif may_try and records[task].episodes < (2 if records[task].failures else 4) * size:
        return [], [_sitting(roster, task, size)]
    roster.note(task, "rests")  # even if it has only just passed
    roster.challenge(task, steps)
    return [task], []
