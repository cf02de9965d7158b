"""Which tasks learn as one. A pupil with sparse rewards joins its teacher, whose rewards keep the policy sound."""

from dataclasses import dataclass, field

from sb3_camrl.curriculum.standing import Standing


@dataclass
class Pooling:
    """A circle is the tasks that have joined each other. Its pool is those that are unsolved, and its companion.

    :param circles: By task
    :param companions: At most one of each circle: its latest to be mastered, while any other is not
    """

    circles: list[int]
    companions: list[int] = field(default_factory=list)

    @property
    def all_apart(self) -> bool:
        return len(set(self.circles)) == len(self.circles)

    def add_task(self) -> None:
        self.circles.append(max(self.circles) + 1)

    def keep_apart(self, task: int) -> None:
        if self.circles.count(self.circles[task]) > 1:
            self.circles[task] = max(self.circles) + 1
        self.companions = [each for each in self.companions if each != task]

    def among(self, task: int, tasks: list[int]) -> list[int]:
        """Those that are in the task's circle."""
        return [each for each in tasks if self.circles[each] == self.circles[task]]

    def join(self, pupil: int, teacher: int) -> None:
        self.circles[pupil] = self.circles[teacher]

    def appoint(self, companion: int) -> None:
        self.companions = [each for each in self.companions if self.circles[each] != self.circles[companion]]
        self.companions.append(companion)

    def pools(self, tasks: list[int], standings: list[Standing], kin: list[int]) -> list[list[int]]:
        """Each begins with the task whose learner has had most steps."""
        pools: dict[tuple[int, int], list[int]] = {}
        for task in sorted(tasks, key=lambda task: -standings[task].attempt.steps):
            if kin[task] >= 0:
                pools.setdefault((kin[task], self.circles[task]), []).append(task)
        return [each for each in pools.values() if len(each) > 1]
