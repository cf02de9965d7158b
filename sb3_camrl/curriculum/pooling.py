"""Which tasks learn as one. A pupil with sparse rewards joins its teacher, whose rewards keep the policy sound."""

from dataclasses import dataclass, field

from sb3_camrl.curriculum.standing import Standing


@dataclass
class Pooling:
    """A team is the tasks that have joined each other. Its pool is those that are unsolved, and its companion.

    :param team_of: By task, a number that is the same within a team
    :param companions: At most one of each team: its latest to be mastered, while any other is not
    """

    team_of: list[int]
    companions: list[int] = field(default_factory=list)

    @property
    def all_apart(self) -> bool:
        return len(set(self.team_of)) == len(self.team_of)

    def add_task(self) -> None:
        self.team_of.append(max(self.team_of) + 1)

    def keep_apart(self, task: int) -> None:
        if self.team_of.count(self.team_of[task]) > 1:
            self.team_of[task] = max(self.team_of) + 1
        self.companions = [each for each in self.companions if each != task]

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
