"""SB3's replay buffers take a step of all envs at once. Where some envs miss a step, the others' wait here."""

from collections.abc import Iterator

import numpy as np

from sb3_camrl.multitask.spaces import Nested, assign, map_arrays, select
from sb3_camrl.type_aliases import State

_FIRST_DEPTH = 8


class Backlog:
    """A queue of transitions for each env. A transition is a tuple of columns, whose last two are its end and timeout.

    :param filled: By slot: whether it has an env. The others, which are the last, repeat the envs' transitions.
    :param most: The longest that a queue gets. An env that is so far ahead loses its steps until there is room.
    """

    def __init__(self, columns: tuple[Nested, ...], filled: np.ndarray, most: int) -> None:
        self.follow(filled)
        self._most = most
        self._depth = _FIRST_DEPTH
        self._rings = map_arrays(lambda column: np.zeros((_FIRST_DEPTH, *column.shape), column.dtype), columns)
        self._oldest = 0
        self.lengths = np.zeros(len(columns[-1]), int)

    def follow(self, filled: np.ndarray) -> None:
        self._sources = np.arange(len(filled)) % np.count_nonzero(filled)

    def add(self, columns: tuple[Nested, ...], stepped: np.ndarray) -> None:
        """:param stepped: By env: whether its row is a transition"""
        if self.lengths.max() == self._depth < self._most:
            self._grow()
        is_full = self.lengths == self._depth
        stepped = stepped[self._sources]
        self._end_latest(stepped & is_full)
        envs = np.flatnonzero(stepped & ~is_full)
        places = (self._oldest + self.lengths[envs]) % self._depth
        assign(self._rings, (places, envs), select(columns, self._sources[envs]))
        self.lengths[envs] += 1

    def _grow(self) -> None:
        def doubled(ring: np.ndarray) -> np.ndarray:
            return np.concatenate([ring[self._oldest :], ring[: self._oldest], np.zeros_like(ring)])

        self._rings = map_arrays(doubled, self._rings)
        self._oldest = 0
        self._depth *= 2

    def whole_steps(self) -> Iterator[tuple[Nested, ...]]:
        """Take out the oldest transition of every env, for as long as each has one."""
        while self.lengths.all():
            yield map_arrays(lambda ring: ring[self._oldest], self._rings)
            self._oldest = (self._oldest + 1) % self._depth
            self.lengths -= 1

    def state(self) -> State:
        waiting = (self._oldest + np.arange(self.lengths.max())) % self._depth
        return {"columns": list(select(self._rings, waiting)), "lengths": self.lengths}

    @classmethod
    def from_state(cls, state: State, most: int) -> "Backlog":
        columns = tuple(state["columns"])
        backlog = cls(select(columns, 0), np.ones(len(state["lengths"]), bool), most)
        for step in range(state["lengths"].max()):
            backlog.add(select(columns, step), step < state["lengths"])
        return backlog

    def cut_off(self, chosen: np.ndarray) -> np.ndarray:
        """End these envs' episodes as a time limit does. Returns the slots whose latest transitions have left."""
        chosen = chosen[self._sources]
        self._end_latest(chosen)
        return chosen & (self.lengths == 0)

    def _end_latest(self, chosen: np.ndarray) -> None:
        envs = np.flatnonzero(chosen & (self.lengths > 0))
        latest = (self._oldest + self.lengths[envs] - 1) % self._depth, envs
        *_, ends, timeouts = self._rings
        timeouts[latest] |= ~ends[latest]
        ends[latest] = True
