"""New starts: from a teacher, from scratch, or back from an adoption that has harmed."""

from sb3_camrl.curriculum import membership
from sb3_camrl.curriculum.auditions import MARGIN
from sb3_camrl.curriculum.roster import Roster
from sb3_camrl.curriculum.standing import NO_SCORE, STALL_TURNS, Tally

_PATIENCE_TURNS = 2
_LONG_PATIENCE_TURNS = 8


def part_laggards(roster: Roster) -> None:
    """Alone they may try any teacher. One that fails starts again, since its mates' habits leave it no chance."""
    for task in list(membership.laggards(roster)):
        roster.pooling.keep_apart(task)
        roster.note(task, "parts")
        if roster.settings.restarts and roster.fails(task):
            _start(roster, task, "restarts", None)


def keep_the_best(roster: Roster) -> None:
    """With few rewards a policy can unlearn, so such a task keeps a copy of the weights that have served it best."""
    for task in (task for task in roster.unsolved() if roster.sparse[task] and not roster.pretrained[task]):
        standing = roster.standings[task]
        score = standing.attempt.score
        best = standing.kept or NO_SCORE
        if standing.is_settled and score.success and score.success >= best.success:
            standing.kept = score
            standing.kept_this_attempt = True
            roster.keep.append(task)


def replace_weak_policies(roster: Roster, pools: list[list[int]]) -> None:
    """Undo the adoptions that have harmed, adopt the teachers that did better, and restart the tasks that are stuck."""
    standings = roster.standings
    mates = {task: pool for pool in pools for task in pool}
    tasks = [task for task in roster.unsolved() if not (roster.pretrained[task] or standings[task].exam)]
    tasks = [task for task in tasks if standings[task].attempt.episodes]
    free = [task for task in tasks if standings[task].judged_at is None]
    for task in tasks:  # first, so that nobody starts from a teacher that is about to go back
        _judge_adoption(roster, task)
    teachers = roster.teachers()
    for task in free:
        standing = standings[task]
        tried = roster.auditions.unused(task, teachers[:, task])
        if task in mates:  # leaving a pool costs more, but the user has brought a pretrained policy to teach
            bar = standing.attempt.best_success + MARGIN
            tried = [each for each in tried if each.success > bar or roster.pretrained[each.teacher]]
        tried = [each for each in tried if each.teacher not in roster.starts]
        sparse = roster.sparse[task] and roster.can_succeed(task)
        better = (each for each in tried if each.clearly_beats(standing, standings[each.teacher], sparse))
        if chosen := next(better, None):
            _start(roster, task, "adopts", chosen.teacher)
            standing.judged_at = _PATIENCE_TURNS * roster.turn
            standing.exam = Tally() if chosen.success == 1 else None  # it may have nothing left to learn
        elif roster.settings.restarts and _is_stuck(roster, task, mates.get(task, [])):
            chosen = next((each for each in tried if each.success), None)
            _start(roster, task, "restarts", chosen.teacher if chosen else None)
            standing.setbacks += 1
        else:
            continue
        roster.pooling.keep_apart(task)
        if chosen:
            chosen.used = True
            if sparse and roster.may_pool()[chosen.teacher, task]:
                membership.join(roster, task, chosen.teacher)


def _judge_adoption(roster: Roster, task: int) -> None:
    standing = roster.standings[task]
    if standing.judged_at is not None and standing.attempt.steps >= standing.judged_at:
        standing.judged_at = None
        if standing.kept and standing.attempt.score.falls_short_of(standing.kept):
            roster.pooling.keep_apart(task)
            roster.go_back(task)
            roster.note(task, "returns")


def _is_stuck(roster: Roster, task: int, pool: list[int]) -> bool:
    """In a pool, not while another member rises, which may yet carry it."""
    standing = roster.standings[task]
    waited = standing.attempt.steps_since_rise / roster.turn * 0.5**standing.setbacks  # so a long plateau is crossed
    if not roster.fails(task) or not all(roster.standings[each].attempt.has_stalled(roster.turn) for each in pool):
        return False
    return waited >= _LONG_PATIENCE_TURNS or (waited >= _PATIENCE_TURNS and standing.attempt.is_flat(standing.floor))


def _start(roster: Roster, task: int, kind: str, teacher: int | None) -> None:
    standing = roster.standings[task]
    if standing.attempt.episodes and (standing.kept is None or standing.kept.falls_short_of(standing.attempt.score)):
        standing.kept = standing.attempt.score
        roster.keep.append(task)
    standing.setbacks += standing.attempt.steps_since_rise // (STALL_TURNS * roster.turn)
    standing.start_attempt()
    roster.auditions.forget(task)
    roster.starts[task] = teacher
    standing.sources = [] if teacher is None else [teacher]
    roster.note(task, kind, [] if teacher is None else [teacher])
