"""Which tasks learn as one. Only sparse rewards gain from it, and tasks that conflict part."""

from collections.abc import Container, Hashable
from dataclasses import dataclass

from sb3_camrl.curriculum.standing import Standing

# In standard errors. The bar for a fall is low, since chance finds few rewards for a return to fall from.
_FALL, _RISE = 1.5, 5.0
_ALONE = 2  # partings


@dataclass
class Pooling:
    """All start in one pool. A task that parts from it tries a second, with the others that have, and then no more.

    :param partings: By task
    :param punished: By task: it has had negative returns and no positive one, and pools only with such tasks
    """

    partings: list[int]
    punished: list[bool]

    def add_task(self) -> None:
        """It comes with a teacher's weights, or too late for the pool's."""
        self.partings.append(_ALONE)
        self.punished.append(False)

    def keep_apart(self, task: int) -> None:
        self.partings[task] = _ALONE

    def circle(self, task: int) -> Hashable:
        """The same for tasks that pool, or did until one rested."""
        return (self.partings[task], self.punished[task]) if self.partings[task] < _ALONE else task

    def pools(self, tasks: list[int], standings: list[Standing], kin: list[int]) -> list[list[int]]:
        """Each begins with the task whose learner has had most steps."""
        circles: dict[Hashable, list[int]] = {}
        for task in sorted(tasks, key=lambda task: -standings[task].attempt.steps):
            if kin[task] >= 0:
                circles.setdefault((kin[task], self.circle(task)), []).append(task)
        return [each for each in circles.values() if len(each) > 1]

    def note_signs(self, standings: list[Standing]) -> list[int]:
        """Returns the tasks that have just turned out to be punished."""
        found = [task for task, each in enumerate(standings) if each.floor < 0 >= each.ceiling]
        found = [task for task in found if not self.punished[task]]
        for task in found:
            self.punished[task] = True
        return found

    def part(self, pool: list[int], standings: list[Standing], stalled: Container[int]) -> list[int]:
        """Returns those that leave, since their returns have fallen while another's have risen.

        :param stalled: For these a slight rise is enough, since a very quick one is hidden among the first returns
        """
        trends = {task: standings[task].attempt.trend() for task in pool}
        losers = [task for task in pool if trends[task] < -_FALL]
        leaving = [task for task in losers if max(trends.values()) > (_FALL if task in stalled else _RISE)]
        for task in leaving:
            self.partings[task] += 1
        return leaving
