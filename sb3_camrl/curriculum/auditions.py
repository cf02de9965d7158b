"""Trying mastered policies on unsolved tasks, and finding those that are worth starting from."""

from dataclasses import dataclass, field

import numpy as np

from sb3_camrl.curriculum.standing import Score, Standing

_FEWEST = 4  # episodes
_MOST = 16  # episodes
_SHARE_OF_STEPS = 0.08  # which keeps the T^2 pairs of a large set from taking its budget
_SHARE_IF_SPARSE = 0.2  # since there a pupil learns next to nothing by itself
_AT_ONCE = 5
MARGIN = 0.2  # the lead in success that a teacher needs


def size(pupil: Standing, turn: int, sparse: bool) -> int:
    """A sparse reward says little in a few episodes. If they are short, it gets more, for a tenth of a turn."""
    return min(max(round(turn / 10 / pupil.attempt.episode_length), _FEWEST), _MOST) if sparse else _FEWEST


@dataclass
class Audition:
    """:param held_at: The pupil's steps"""

    teacher: int
    pupil: int
    success: float
    mean_return: float
    episodes: int
    held_at: int
    used: bool = False

    @property
    def score(self) -> Score:
        return Score(self.success, self.mean_return)

    def clearly_beats(self, pupil: Standing, teacher: Standing, sparse: bool) -> bool:
        """By its success or, where the pupil has next to none, by a return out of the pupil's reach."""
        own = pupil.attempt.score
        cautious = self.success * self.episodes / (self.episodes + 1)  # as if one more episode had failed
        if sparse:  # there what a pupil has lost seldom comes back, and one that fails has nothing to lose
            has_no_luck = pupil.attempt.fails and pupil.attempt.episodes >= _MOST
            return cautious > own.success + (0 if has_no_luck else MARGIN)
        if self.success and cautious >= max(own.success, pupil.attempt.best_success) + MARGIN:
            return True
        # Five times next to nothing is still nothing, beside what the teacher earns at home.
        at_home = teacher.ceiling - teacher.floor if pupil.has_signal else 0
        bar = max(5 * (own.mean_return - pupil.floor), 0.03 * at_home)
        far_ahead = self.mean_return - pupil.floor > bar
        return own.success < 0.1 and far_ahead and self.mean_return >= pupil.ceiling


@dataclass
class Auditions:
    held: list[Audition] = field(default_factory=list)
    steps: int = 0

    def next_pairs(
        self, pupils: list[int], allowed: np.ndarray, promise: np.ndarray, total_steps: int, sparse: float
    ) -> list[tuple[int, int]]:
        """For the first pupils that have one, the likeliest teacher that they have not tried.

        :param allowed: [teacher, pupil]
        :param promise: [teacher, pupil], in [-1, 1]. A teacher's successes on other tasks add to it.
        :param sparse: The share of the tasks whose rewards are
        """
        if self.steps > np.interp(sparse, (0, 1), (_SHARE_OF_STEPS, _SHARE_IF_SPARSE)) * total_steps:
            return []
        untried = allowed.copy()
        hits = np.ones(len(allowed))
        tries = np.full(len(allowed), 2)
        for each in self.held:
            untried[each.teacher, each.pupil] = False
            hits[each.teacher] += each.success > 0
            tries[each.teacher] += 1
        odds = np.where(untried, promise + (hits / tries)[:, None], -np.inf)
        return [(int(odds[:, pupil].argmax()), pupil) for pupil in pupils if untried[:, pupil].any()][:_AT_ONCE]

    def unused(self, pupil: int, teachers: np.ndarray) -> list[Audition]:
        """The best first."""
        own = [each for each in self.held if each.pupil == pupil and teachers[each.teacher] and not each.used]
        return sorted(own, key=lambda each: each.score, reverse=True)

    def reopen(self, pupil: int, steps: int, turn: int) -> None:
        """So few episodes can miss a good teacher. One that had any success is tried again sooner."""
        self.held = [
            each
            for each in self.held
            if each.pupil != pupil or 0 <= steps - each.held_at < turn * (1 if each.success and not each.used else 8)
        ]

    def forget(self, teacher: int) -> None:
        self.held = [each for each in self.held if each.teacher != teacher]
