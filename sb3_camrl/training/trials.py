"""Exams and auditions: whole episodes in the training envs, played as ``evaluate`` would, and not learned from."""

from collections.abc import Callable, Sequence

import numpy as np

from sb3_camrl.curriculum.messages import Trial
from sb3_camrl.training.rounds import Observer, Rounds


def play_trials(
    trials: Sequence[Trial], names: list[str], rounds: Rounds, available: Callable[[], np.ndarray], observer: Observer
) -> bool:
    """False if the observer stopped training. Episodes that were under way are played out first, and do not count."""
    slots, budget = rounds.slots, rounds.budget
    tasks, players = [names.index(each.task) for each in trials], [names.index(each.player) for each in trials]
    to_begin, ends_at = (
        [each.episodes for each in trials],
        budget.task_steps[tasks] + [each.max_steps for each in trials],
    )
    seats = [slots.freshest(task)[: each.episodes] for task, each in zip(tasks, trials, strict=True)]
    keep_going, playing = True, np.zeros(len(slots.tasks), bool)
    observer.on_round_start()
    while keep_going and budget.left > 0:
        playing[:] = False
        for at in np.flatnonzero((budget.task_steps[tasks] < ends_at) & available()[tasks]):
            for slot in seats[at]:
                if not slots.on_trial[slot] and to_begin[at]:
                    to_begin[at] -= slots.lend(slot, players[at])
                playing[slot] = slots.on_trial[slot] or to_begin[at] > 0
        if not playing.any():
            break
        keep_going = rounds.step_on_trial(playing.copy(), observer)
    slots.end_trials(np.concatenate(seats))
    if keep_going:
        observer.on_round_end()
    return keep_going
