"""How far a teacher is ahead of its pupil, which decides how much the pupil imitates it."""

import math
from dataclasses import dataclass, field

import numpy as np

_OWN_EPISODES = 20
_TEACHERS_EPISODES = 100
_LEVEL = 0.05  # a lead up to this counts as none
_FAR_AHEAD = 0.3


def lead(teachers: np.ndarray, pupils: np.ndarray, floor: float) -> float:
    """The gap between the mean scores less its standard error, as a share of the teacher's way up from the floor."""
    if len(teachers) < 1 or len(pupils) < 2 or teachers.mean() <= floor:
        return 0.0
    variance = (teachers if len(teachers) > 1 else pupils).var(ddof=1)
    error = math.sqrt(variance / len(teachers) + pupils.var(ddof=1) / len(pupils))
    return float((teachers.mean() - pupils.mean() - error) / (teachers.mean() - floor))


@dataclass
class Scores:
    """The return and the success of a teacher's episodes, and of its pupil's latest.

    :param floor: The pupil's lowest return
    :param need: From 0, if the pupil is level with the teacher, to 1 if it is far behind in return or in success
    """

    teachers: list[tuple[float, float]] = field(default_factory=list)
    pupils: list[tuple[float, float]] = field(default_factory=list)
    floor: float = math.inf
    need: float = 0.0

    @property
    def can_compare(self) -> bool:
        return bool(self.teachers) and len(self.pupils) > 1

    def add_teachers(self, total_reward: float, success: bool | None) -> None:
        self.teachers = [*self.teachers, (total_reward, float(bool(success)))][-_TEACHERS_EPISODES:]
        self._judge()

    def add_pupils(self, total_reward: float, success: bool | None) -> None:
        self.pupils = [*self.pupils, (total_reward, float(bool(success)))][-_OWN_EPISODES:]
        self.floor = min(self.floor, total_reward)
        self._judge()

    def forget_pupil(self) -> None:
        self.pupils = []
        self._judge()

    def _judge(self) -> None:
        teachers = np.reshape(self.teachers, (-1, 2)).T
        pupils = np.reshape(self.pupils, (-1, 2)).T
        largest = max(map(lead, teachers, pupils, (self.floor, 0.0)))
        self.need = min(max((largest - _LEVEL) / (_FAR_AHEAD - _LEVEL), 0.0), 1.0)
