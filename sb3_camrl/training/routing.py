"""The one table from slots to tasks to networks."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np


class Routing:
    """K networks serve T tasks. Tasks, learners and slots go by their numbers.

    ``Independent`` has a network for each task, and a shared baseline one for all. CAMRL starts as the first, and its
    pools move it toward the second.

    :param n_learners: As many as there are tasks, or one that all share
    :param here: The tasks that have slots in this process, by default all
    """

    def __init__(self, n_tasks: int, n_learners: int, envs_per_task: int, here: Sequence[int] | None = None) -> None:
        self.n_tasks = n_tasks
        self.n_learners = n_learners
        self.envs_per_task = envs_per_task
        self.here = list(range(n_tasks) if here is None else here)

        self.tasks = np.tile(self.here, envs_per_task)
        """By slot: its task, which only a sampler of tasks changes."""
        self.players = self.tasks.copy()
        """By slot: the task whose policy plays there, which is another in a probe or an audition."""
        self.learner_of = np.arange(n_tasks) % n_learners
        """By task: the learner that stores its experience."""
        self.network_of = self.learner_of.copy()
        """By task: the learner whose network is updated for it. In a pool that is the lead."""
        self.actor_of = self.learner_of.copy()
        """By task: the learner whose weights act for it. That is the same, but for a member with a correction."""
        self.worker_of = np.zeros(n_tasks, int)
        """By task: the process in which it trains."""
        self.owners = self.learner_of[self.tasks]
        """By slot: the learner that stores its experience."""
        self.rows_of = {each: _as_slice(np.flatnonzero(self.owners == each)) for each in self.learners_of(self.here)}
        """By learner that has slots here: those slots."""

        self.awake = np.ones(n_tasks, bool)
        """By task: whether it learns under the directive in force, here or in another process."""
        self.awake_elsewhere: list[int] = []
        self.pools: dict[int, list[int]] = {}
        """By lead: the tasks that learn as one, with the lead first."""
        self.corrected: set[int] = set()
        """The leads of the pools whose members keep corrections."""

    def direct(self, awake: Sequence[int], pools: Iterable[list[int]] = (), variants: Collection[int] = ()) -> None:
        """Wake exactly these tasks, and have each pool's network serve its members.

        :param variants: A pool that has one of these keeps corrections.
        """
        self.awake = np.zeros(self.n_tasks, bool)
        self.awake[list(awake)] = True
        self.awake_elsewhere = sorted(set(awake).difference(self.here))
        self.pools = {pool[0]: pool for pool in pools if len(pool) > 1}
        self.network_of = self.learner_of.copy()
        self.actor_of = self.learner_of.copy()
        self.corrected = {lead for lead, pool in self.pools.items() if any(task in variants for task in pool)}
        for lead, pool in self.pools.items():
            self.network_of[pool] = lead
            self.actor_of[pool] = pool if lead in self.corrected else lead

    def leave_pools(self, tasks: set[int]) -> bool:
        """Have these tasks learn apart, and their mates go on together. Returns whether any was in a pool."""
        if all(map(tasks.isdisjoint, self.pools.values())):
            return False
        variants = [task for lead in self.corrected for task in self.pools[lead]]
        pools = [[task for task in pool if task not in tasks] for pool in self.pools.values()]
        self.direct(np.flatnonzero(self.awake).tolist(), pools, variants)
        return True

    def dissolve(self, lead: int) -> None:
        """Have a pool's members learn apart."""
        pool = self.pools.pop(lead)
        self.corrected.discard(lead)
        self.network_of[pool] = self.actor_of[pool] = pool

    def learners_of(self, tasks: Sequence[int] | np.ndarray) -> list[int]:
        """The tasks' learners, each once, in the tasks' order."""
        return list(dict.fromkeys(self.learner_of[tasks].tolist()))

    def mates(self, learner: int) -> list[int]:
        """The whole of the learner's pool, or the learner alone."""
        return self.pools.get(self.network_of[learner], [learner])

    def slots_of(self, learners: list[int]) -> np.ndarray:
        """By slot: whether one of these learners stores its experience."""
        chosen = np.zeros(self.n_learners, bool)
        chosen[learners] = True
        return chosen[self.owners]

    @property
    def lent(self) -> np.ndarray:
        """By slot: whether another task's policy plays there."""
        return self.players != self.tasks

    def hand_back(self, slots: int | slice | np.ndarray) -> None:
        """Have these slots played by their own tasks' policies."""
        self.players[slots] = self.tasks[slots]


def _as_slice(slots: np.ndarray) -> slice:
    """A learner's slots are evenly spaced."""
    return slice(slots[0], slots[-1] + 1, slots[1] - slots[0] if len(slots) > 1 else 1)
