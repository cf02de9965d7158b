"""Lending slots to other tasks' policies, for a share of the steps."""

import math

import numpy as np

from sb3_camrl.training.routing import Routing
from sb3_camrl.type_aliases import State


class Probes:
    """Lends a slot to another task's policy, for a whole episode, while its task is below its share of probe steps."""

    def __init__(self, routing: Routing, share: float, seed: int | None) -> None:
        self._routing = routing
        self.odds: np.ndarray | None = None
        """[source, target]: the chance of each source for a task's next probe, or None for no probes."""
        self.probe_steps = 0
        self._credit_per_step = share * len(routing.tasks) / len(routing.here)
        self._credit = np.zeros(routing.n_tasks)  # probe steps that each task is owed
        self._episode_steps = np.ones(routing.n_tasks)  # a running mean of each task's episode length
        self._has_source = self._open = np.zeros(routing.n_tasks, bool)
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        self._rng = np.random.default_rng(None if seed is None else [seed, 1])

    def set_odds(self, weights: np.ndarray | None) -> None:
        """:param weights: [source, target], in proportion to the odds"""
        totals = np.zeros(len(self._credit)) if weights is None else weights.sum(axis=0)
        self._has_source = totals > 0
        self.odds = None if weights is None else weights / np.where(self._has_source, totals, 1)

    def count_step(self, probing: np.ndarray, by_policy: np.ndarray) -> None:
        """
        :param probing: By slot: whether it plays a probe
        :param by_policy: By task: whether a policy chose its actions, as it does after the warm-up
        """
        if n_probing := np.count_nonzero(probing):
            self.probe_steps += int(n_probing)
            self._credit -= np.bincount(self._routing.tasks, probing, len(self._credit))
        self._open = by_policy & self._has_source
        self._credit += self._credit_per_step * self._open

    def next_episodes(self, slots: np.ndarray, last_lengths: np.ndarray) -> None:
        """Choose who plays these slots' next episodes."""
        routing = self._routing
        tasks = routing.tasks[slots]
        counts = np.bincount(tasks, minlength=routing.n_tasks)
        means = np.bincount(tasks, last_lengths, routing.n_tasks) / np.maximum(counts, 1)
        self._episode_steps += (1 - 0.8**counts) * (means - self._episode_steps)
        routing.hand_back(slots)
        if self.odds is None:
            return
        for task in np.flatnonzero(self._open & (self._credit > 0) & (counts > 0)).tolist():
            # Slots often end together. Probes under way have yet to be paid for, or all of them would start one.
            under_way = np.count_nonzero(routing.lent[routing.tasks == task])
            n_affordable = math.ceil(self._credit[task] / self._episode_steps[task]) - under_way
            lent = slots[tasks == task][: max(n_affordable, 0)]
            routing.players[lent] = self._rng.choice(len(self.odds), len(lent), p=self.odds[:, task])

    def draw_probers(self) -> np.ndarray | None:
        """Odds with one source for all of each task's probes in an epoch, so that few weights go to a worker."""
        if self.odds is None or not self._credit_per_step:
            return None
        drawn = np.zeros_like(self.odds)
        for target in np.flatnonzero(self._has_source):
            drawn[self._rng.choice(len(drawn), p=self.odds[:, target]), target] = 1
        return drawn

    def state(self) -> State:
        return {
            "players": self._routing.players,
            "credit": self._credit,
            "episode_steps": self._episode_steps,
            "odds": self.odds,  # which still hold in the trials that follow an epoch
            "open": self._open,
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self._routing.players = state["players"]
        self._credit = state["credit"]
        self._episode_steps = state["episode_steps"]
        self.odds = state.get("odds")  # formats 1 and 2 have neither
        self._open = state.get("open", self._open)
        self._rng.bit_generator.state = state["rng"]
