"""Who gets the steps: a few tasks at a time, so that some finish early and can teach."""

import math
from collections import Counter

import numpy as np

from sb3_camrl.curriculum.roster import Roster
from sb3_camrl.curriculum.standing import STALL_TURNS


def needs_no_turn(roster: Roster, task: int) -> bool:
    """A new policy has yet to show its place in the order. A task with a good teacher need not wait for another."""
    return roster.standings[task].attempt.steps < roster.turn / 2 or roster.taught[task]


def own_turn(roster: Roster, task: int, mates: dict[int, list[int]]) -> int:
    """A pool's members share one."""
    return math.ceil(roster.turn / len(mates.get(task, [task])))


def in_order(roster: Roster, tasks: list[int], ranks: np.ndarray, mates: dict[int, list[int]]) -> list[int]:
    """Of those with the fewest setbacks, the easiest by the priors' ranks, and then the nearest to mastery."""

    def place(task: int) -> tuple[float, ...]:
        standing = roster.standings[task]
        turn = own_turn(roster, task, mates)
        stalls = standing.attempt.steps_since_rise // (STALL_TURNS * turn)
        setbacks = standing.setbacks + stalls
        success, mean_return = standing.attempt.score
        if roster.sparse[task] and standing.attempt.fails and standing.attempt.episodes:
            return setbacks, ranks[task], 0, standing.attempt.episode_length  # short episodes give more chances
        return setbacks, ranks[task], -success, -mean_return

    return sorted(tasks, key=place)


def deal_turns(roster: Roster, turns: dict[int, int], queue: list[int], mates: dict[int, list[int]]) -> dict[int, int]:
    """Each process has its own places, and a pool takes one.

    :param turns: By task, its steps at the end of its turn
    """
    worker_of = roster.report.homes
    standings = roster.standings
    queued = set(queue)
    turns = {task: end for task, end in turns.items() if task in queued and standings[task].steps < end}
    n_tasks_in = Counter(worker_of)
    taken = Counter(worker_of[task] for task in turns)
    for task in queue:
        places = roster.settings.tasks_at_once or math.ceil(n_tasks_in[worker_of[task]] / 5)
        if taken[worker_of[task]] < places and turns.keys().isdisjoint(mates.get(task, [task])):
            turns[task] = standings[task].steps + own_turn(roster, task, mates)
            taken[worker_of[task]] += 1
    return turns


def keep_pace(roster: Roster, steps: list[int]) -> None:
    """Owe each paced task an equal share of the latest steps, or half of one if it has risen and levelled off."""
    share = sum(steps) / len(roster.available)
    for task in roster.paced():
        standing = roster.standings[task]
        levelled = standing.attempt.has_stalled(roster.turn) and standing.attempt.has_risen()
        owed = standing.owed_steps + share * (0.5 if levelled else 1) - steps[task]
        standing.owed_steps = max(owed, min(standing.owed_steps, -steps[task]))  # spare steps are no debt
