"""The parts of a model. The modules that build, edit, train and store a model all work on these."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.algorithm.direction import Direction
from sb3_camrl.algorithm.given_weights import GivenWeights
from sb3_camrl.algorithm.settings import Settings
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.curriculum import Curriculum
from sb3_camrl.curriculum.messages import Director
from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.task_statistics import read_task_statistics
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.multitask.wrapper_state import Statistics
from sb3_camrl.teaching.lessons import Tutors
from sb3_camrl.training.engines import Planner
from sb3_camrl.training.group import Group
from sb3_camrl.training.ray.driver import Driver
from sb3_camrl.type_aliases import State


@dataclass(eq=False, repr=False)
class Parts:
    """A model's tasks and settings, the group that trains them, and the director that steers it.

    :param own_director: The user's, if there is one
    :param env_seed: The seed of the next training env that is made
    """

    tasks: TrainingTasks
    settings: Settings
    own_director: Director | None
    env_seed: int | None

    # Set by algorithm/building.py
    group: Group = field(init=False)
    planner: Planner = field(init=False)
    direction: Direction = field(init=False)
    chronicle: Chronicle = field(init=False)
    curriculum: Curriculum | None = None
    adviser: Coordinator | None = None

    tutors: Tutors = field(default_factory=Tutors)
    given: GivenWeights = field(default_factory=GivenWeights)  # under a director of the user's
    masked_tasks: list[str] = field(default_factory=list)  # of MaskablePPO: those whose envs have action masks
    statistics: dict[str, Statistics] = field(default_factory=dict)  # see wrapper_statistics

    # Set by algorithm/learning.py
    in_learn: bool = False
    driver: Driver | None = None
    frozen_at_start: list[str] = field(default_factory=list)
    logged_at: int = 0
    played_at: int | None = None
    """The step of this call of ``learn`` at which a callback last asked the policies for actions."""

    def __getstate__(self) -> State:
        """A copy that a callback makes is not learning, and must not take what training has changed for the user's."""
        if self.in_learn:
            self.fetch()
            self.group.kept.written_to()
        return vars(self) | {"in_learn": False, "driver": None}

    @property
    def names(self) -> list[str]:
        return self.tasks.spaces.names

    @property
    def models(self) -> dict[str, BaseAlgorithm]:
        """Each learner's SB3 model, by task name or under "shared"."""
        return {learner.name: learner.model for learner in self.group.learners}

    @property
    def frozen(self) -> list[str]:
        return [learner.name for learner in self.group.learners if learner.frozen]

    @property
    def resting(self) -> list[str]:
        """The tasks that have passed an exam, and act with the weights that did."""
        if self.curriculum is None:
            return []
        on_other_weights = {self.names[task] for task in self._behind_their_copies()}
        return [name for name in self.curriculum.resting(self.in_learn) if name not in on_other_weights]

    def learner_of(self, task: str) -> Learner:
        return self.group.learners[self.group.routing.learner_of[self.tasks.spaces.index(task)]]

    def acting_for(self, task: str) -> Learner:
        """The task's learner or, while it has a copy of a shared network, that."""
        return self.group.kept.acting_for(self.tasks.spaces.index(task))

    def tasks_of(self, learners: Container[str]) -> list[int]:
        """The tasks that the learners of these names act for."""
        return [task for task, name in enumerate(self.names) if self.learner_of(name).name in learners]

    def fetch(self, with_replay: bool = False) -> None:
        """Bring home what the workers hold, if any are running."""
        if self.driver is not None:
            self.driver.fetch(with_replay)

    def note_played(self) -> None:
        if self.in_learn:
            self.played_at = self.group.budget.spent

    def check_masks(self, tasks: TrainingTasks) -> list[str]:
        """Refuse envs that lack action masks which the model was trained with. Returns the tasks that have masks."""
        return tasks.masked_tasks(self.masked_tasks) if self.group.learners[0].masked else []

    def wrapper_statistics(self) -> dict[str, Statistics]:
        """By task, what the wrappers in its envs have learned. After ``learn`` the envs may be closed, or gone."""
        if self.in_learn:
            self.statistics |= read_task_statistics(self.group.slots.env, self.names)
        return self.statistics

    def note_given_policies(self, tasks: Iterable[int]) -> None:
        """The user has given these tasks other policies. They leave their pools, and the curriculum forgets the old."""
        for task in tasks:
            self._keep_apart(task)
            self.group.pools.given.add(task)
            if self.curriculum:
                self.curriculum.roster.forget(task)
                self.group.kept.drop(task)

    def _keep_apart(self, task: int) -> None:
        if self.curriculum:
            self.curriculum.roster.pooling.keep_apart(task)
        elif self.own_director is not None:
            self.given.tasks.add(self.names[task])

    def note_written_weights(self) -> None:
        """Find the weights that the user has put straight into ``models``, between two calls of ``learn``."""
        if (self.curriculum or self.own_director is not None) and not self.in_learn:
            self.note_given_policies(self.group.kept.written_to())

    def watch_pools(self) -> None:
        """Note the pools' weights before code of the user's runs, or the next update would overwrite what it writes."""
        if self.driver is None:
            self.group.pools.watch(self._tasks_that_may_pool, self._keep_apart)

    def _tasks_that_may_pool(self) -> list[int]:
        if self.curriculum:
            team_of = self.curriculum.roster.pooling.team_of
            sizes = Counter(team_of)
            return [task for task, team in enumerate(team_of) if sizes[team] > 1]
        directive = self.direction.directive
        may_pool = directive is None or directive.pools or self.given.director_has_pooled
        return list(range(len(self.group.learners))) if self.own_director is not None and may_pool else []

    def note_other_envs(self) -> None:
        """The envs or the measure of success may have changed, so earlier scores count no more."""
        if self.curriculum:
            for task in self.curriculum.note_other_envs():
                self.group.kept.drop(task)

    def settle_policies(self, scored: bool) -> None:
        """Choose the policies that the tasks have between two calls of ``learn``.

        :param scored: The user has chosen the present ones by their scores, so no kept copy may replace them.
        """
        if scored:
            self.note_given_policies(self._behind_their_copies())
        if self.curriculum:
            self.group.kept.show_chosen(self._behind_their_copies())
        elif self.own_director is not None:
            self.group.kept.written_to()

    def _behind_their_copies(self) -> list[int]:
        """The tasks that act with a policy which the curriculum rates below its kept copy."""
        behind = self.curriculum.behind_their_copies() if self.curriculum else []
        return [task for task in behind if task not in self.group.kept.waiting]
