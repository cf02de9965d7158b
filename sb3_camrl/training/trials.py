"""Exams and auditions: whole episodes in the training envs, played as ``evaluate`` would, and not learned from."""

from collections.abc import Callable, Sequence

import numpy as np

from sb3_camrl.curriculum.messages import Trial
from sb3_camrl.training.rounds import Observer, Rounds


def play_trials(
    trials: Sequence[Trial], names: list[str], rounds: Rounds, can_learn: Callable[[int], bool], observer: Observer
) -> bool:
    """Returns False if the observer stopped training. Episodes under way are played out first, and do not count."""
    slots = rounds.slots
    budget = rounds.budget
    tasks = [names.index(each.task) for each in trials]
    players = [names.index(each.player) for each in trials]
    to_begin = [each.episodes for each in trials]
    steps_left = [each.max_steps for each in trials]
    if slots.lockstep is not None:  # or a whole batch would step while a few of its episodes are played out
        rounds.abandon_episodes(slots.restart_lockstep(np.isin(slots.tasks, tasks)))
    seats = [slots.freshest(task)[: each.episodes].tolist() for task, each in zip(tasks, trials, strict=True)]
    keep_going = True
    rounds.begin(observer)
    while keep_going and budget.left > 0:
        playing = np.zeros(len(slots.tasks), bool)
        for at, task in enumerate(tasks):
            if steps_left[at] <= 0 or not can_learn(task):
                continue
            for slot in seats[at]:
                if not slots.on_trial[slot] and to_begin[at]:
                    to_begin[at] -= slots.lend(slot, players[at])
                playing[slot] = slots.on_trial[slot] or to_begin[at] > 0
            steps_left[at] -= int(slots.will_play(playing)[seats[at]].sum())
        if not np.count_nonzero(playing):
            break
        keep_going = rounds.step_on_trial(playing, observer)
    slots.end_trials(np.concatenate(seats))
    if keep_going:
        observer.on_round_end()
    return keep_going
