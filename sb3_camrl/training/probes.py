"""Which task's policy plays in each slot."""

from typing import Any

import numpy as np


class ProbeSchedule:
    """Lends a slot to another task's policy, for a whole episode, while its task is below its share of probe steps."""

    def __init__(self, n_tasks: int, envs_per_task: int, share: float, seed: int | None) -> None:
        self.tasks = np.tile(np.arange(n_tasks), envs_per_task)
        self.players = self.tasks.copy()
        self.odds: np.ndarray | None = None
        """[source, target]: the chance of each source for a task's next probe, or None for no probes."""
        self.probe_steps = 0
        self._share = share
        self._credit = np.zeros(n_tasks)  # probe steps that each task is owed
        self._episode_steps = np.ones(n_tasks)  # a running mean of each task's episode length
        self._rng = np.random.default_rng(None if seed is None else [seed, 1])

    def move_to(self, tasks: np.ndarray) -> None:
        """Follow slots that a sampler has moved to other tasks."""
        moved = tasks != self.tasks
        self.tasks[moved] = self.players[moved] = tasks[moved]

    def count_step(self) -> None:
        probing = np.bincount(self.tasks, self.players != self.tasks, len(self._credit))
        self.probe_steps += int(probing.sum())
        self._credit -= probing
        if self.odds is not None:
            self._credit += self._share * len(self.tasks) / len(self._credit)

    def next_episode(self, slot: int, last_length: int) -> None:
        task = self.tasks[slot]
        self._episode_steps[task] += 0.2 * (last_length - self._episode_steps[task])
        self.players[slot] = task
        if self.odds is None or self._credit[task] <= 0:
            return
        # Slots often end together. Probes under way have yet to be paid for, or all of them would start one.
        under_way = np.count_nonzero(self.players[task :: len(self._credit)] != task)
        if self._credit[task] > under_way * self._episode_steps[task]:
            self.players[slot] = self._rng.choice(len(self.odds), p=self.odds[:, task])

    def draw_probers(self) -> list[int] | None:
        """One source for all of each task's probes in an epoch, so that a worker needs few others' weights."""
        if self.odds is None or not self._share:
            return None
        return [int(self._rng.choice(len(odds), p=odds)) for odds in self.odds.T]

    def state(self) -> dict[str, Any]:
        generator = self._rng.bit_generator.state
        return {
            "players": self.players,
            "odds": self.odds,
            "credit": self._credit,
            "episode_steps": self._episode_steps,
            "rng": generator,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.players, self._credit, self._episode_steps = state["players"], state["credit"], state["episode_steps"]
        self.odds = state["odds"]
        self._rng.bit_generator.state = state["rng"]

    def abandon_episodes(self) -> None:
        self.players = self.tasks.copy()
