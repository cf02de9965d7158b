"""How a pool changes: who joins it, who keeps it company, and who parts from it."""

from collections.abc import Callable, Iterator, Mapping

from sb3_camrl.curriculum.conflicts import agreeing_groups, groups_by_scale
from sb3_camrl.curriculum.messages import Sample
from sb3_camrl.curriculum.pooling import Pooling
from sb3_camrl.curriculum.roster import Roster
from sb3_camrl.curriculum.standing import FALL


def join(roster: Roster, pupil: int, teacher: int) -> None:
    """A teacher that rests outside any pool begins a new one, whose weights are then those of its audition."""
    pooling = roster.pooling
    if roster.standings[teacher].resting and teacher not in pooling.companions:
        pooling.keep_apart(teacher)
        pooling.appoint(teacher)
    pooling.join(pupil, teacher)


def part(roster: Roster) -> None:
    """A member whose success has collapsed is at odds with the others, and goes back to its best weights."""
    for task in (task for pool in roster.pools() for task in pool):
        standing = roster.standings[task]
        best = standing.champion.score if standing.champion else standing.kept
        if best and standing.is_settled and standing.attempt.score.success < best.success - FALL:
            roster.pooling.keep_apart(task)
            roster.note(task, "parts")
            if not standing.champion:  # which its exam brings back
                roster.go_back(task)


def part_foes(roster: Roster, samples: Mapping[int, Sample]) -> None:
    """Split each pool of variants into groups that can learn as one. The largest stays."""
    for pool in _chosen_pools(roster) if samples else ():
        members = sorted(samples.keys() & pool)
        of_like_size = _split_by_size(roster, members, samples)
        groups = [part for group in of_like_size for part in _split(group, agreeing_groups, samples)]
        for leaving in sorted(groups, key=len, reverse=True)[1:]:
            roster.pooling.form_team(leaving)
            for task in leaving:
                roster.note(task, "parts")


def _split_by_size(roster: Roster, members: list[int], samples: Mapping[int, Sample]) -> list[list[int]]:
    """Only on the first samples. Later, a reward's size also tells how well its task is played."""
    sized = roster.pooling.sized
    if roster.report.mask(roster.report.scale_themselves)[members].all() or not set(members).isdisjoint(sized):
        return [members]
    sized += members
    return _split(members, groups_by_scale, samples)


def _split(
    tasks: list[int], into_groups: Callable[[list[Sample]], list[list[int]]], samples: Mapping[int, Sample]
) -> list[list[int]]:
    return [[tasks[place] for place in group] for group in into_groups([samples[task] for task in tasks])]


def laggards(roster: Roster) -> Iterator[int]:
    """The variants that have gained nothing from a pool which has served another."""
    standings = roster.standings
    for pool in _chosen_pools(roster):
        team = (standings[task] for task in roster.pooling.among(pool[0], roster.available))
        lagging = [task for task in pool if _lags(roster, task)]
        if lagging and any(each.resting or each.attempt.has_levelled(roster.turn) for each in team):
            yield from lagging


def _lags(roster: Roster, task: int) -> bool:
    standing = roster.standings[task]
    if standing.champion or not standing.is_settled:
        return False
    return (roster.fails(task) or standing.attempt.has_stalled(roster.turn)) and not standing.attempt.has_risen()


def _chosen_pools(roster: Roster) -> list[list[int]]:
    """The pools of variants, unless the user has listed them."""
    return list(filter(roster.pooling.has_variants, roster.pools())) if roster.settings.pooling is True else []


def settle(roster: Roster) -> None:
    """Without a mastered task's steady rewards, a pool of hard ones loses what it has learned."""
    pooling = roster.pooling
    standings = roster.standings
    unsolved = roster.unsolved()
    for task in roster.passed:
        if pooling.among(task, unsolved):
            pooling.appoint(task)
    for task in list(pooling.companions):
        mates = pooling.among(task, unsolved)
        if not mates or task not in roster.available:
            pooling.companions.remove(task)
        elif standings[task].resting and not all(standings[each].exam for each in mates):
            roster.challenge(task, steps=0)
    pools = roster.pools()
    _give_each_a_team(pooling, pools)
    pooled = {task for pool in pools for task in pool}
    for task, standing in enumerate(standings):
        learns = task in pooling.companions or not standing.champion
        if learns and not (task in pooled or standing.resting or standing.exam):
            pooling.keep_apart(task)  # to join again would undo what it learns alone


def _give_each_a_team(pooling: Pooling, pools: list[list[int]]) -> None:
    """Workers or changed settings can split a team into pools. To join those again would overwrite all but one."""
    for place, pool in enumerate(pools):
        if pooling.among(pool[0], [earlier[0] for earlier in pools[:place]]):
            pooling.form_team(pool)
