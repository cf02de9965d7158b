"""Which tasks learn as one: variants from the start, and a pupil with sparse rewards once it joins its teacher."""

import math
from dataclasses import dataclass, field

import numpy as np

from sb3_camrl.curriculum.standing import Standing

_NEAREST_SHARE = 1 / 3


def squared_distances(gram: np.ndarray) -> np.ndarray:
    """Between all pairs of points, from their inner products."""
    return gram.diagonal()[:, None] + gram.diagonal() - 2 * gram


def from_the_nearest(gram: np.ndarray) -> np.ndarray:
    """B within a pool: each member receives 1 in all, in equal parts from the third of its mates that is nearest.

    So variants that agree are tied together, and those that conflict are let go. Mates that are as near count alike.

    :param gram: The inner products of the members' actors, which differ only by their corrections
    """
    distances = squared_distances(gram)
    np.fill_diagonal(distances, np.inf)
    farthest = np.sort(distances, axis=0)[math.ceil(_NEAREST_SHARE * (len(gram) - 1)) - 1]
    is_near = distances <= farthest
    return is_near / is_near.sum(axis=0)


@dataclass
class Pooling:
    """A team is the tasks that have joined each other. Its pool is those that are unsolved, and its companion.

    :param team_of: By task, a number that is the same within a team
    :param companions: At most one of each team: its latest to be mastered, while any other is not
    :param variants: The tasks that began in a team. The members of their pools keep corrections.
    :param sized: The tasks whose rewards have been compared by size
    """

    team_of: list[int]
    companions: list[int] = field(default_factory=list)
    variants: list[int] = field(default_factory=list)
    sized: list[int] = field(default_factory=list)

    @classmethod
    def starting_with(cls, teams: list[list[int]], n_tasks: int) -> "Pooling":
        first_of = {task: team[0] for team in teams if len(team) > 1 for task in team}
        return cls([first_of.get(task, task) for task in range(n_tasks)], variants=sorted(first_of))

    @property
    def all_apart(self) -> bool:
        return len(set(self.team_of)) == len(self.team_of)

    def has_variants(self, pool: list[int]) -> bool:
        return not set(pool).isdisjoint(self.variants)

    def variants_in_teams(self) -> list[int]:
        return [task for task in self.variants if self.team_of.count(self.team_of[task]) > 1]

    def add_task(self) -> None:
        self.team_of.append(max(self.team_of) + 1)

    def keep_apart(self, task: int) -> None:
        if self.team_of.count(self.team_of[task]) > 1:
            self.form_team([task])
        self.companions = [each for each in self.companions if each != task]

    def form_team(self, tasks: list[int]) -> None:
        """Take these tasks out of their team, and into one of their own."""
        team = max(self.team_of) + 1
        for task in tasks:
            self.team_of[task] = team

    def among(self, task: int, tasks: list[int]) -> list[int]:
        """Of these tasks, those that are in the task's team."""
        return [each for each in tasks if self.team_of[each] == self.team_of[task]]

    def join(self, pupil: int, teacher: int) -> None:
        self.team_of[pupil] = self.team_of[teacher]

    def appoint(self, companion: int) -> None:
        self.companions = [each for each in self.companions if self.team_of[each] != self.team_of[companion]]
        self.companions.append(companion)

    def pools(self, tasks: list[int], standings: list[Standing], classes: list[int]) -> list[list[int]]:
        """The pools among these tasks. Each begins with the task whose learner has had most steps.

        :param classes: By task, as ``Report.kin``
        """
        pools: dict[tuple[int, int], list[int]] = {}
        for task in sorted(tasks, key=lambda task: -standings[task].attempt.steps):
            if classes[task] >= 0:
                pools.setdefault((classes[task], self.team_of[task]), []).append(task)
        return [each for each in pools.values() if len(each) > 1]
