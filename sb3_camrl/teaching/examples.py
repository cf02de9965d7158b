"""Observations with the actions that a policy should take there."""

import numpy as np

from sb3_camrl.multitask.spaces import Observation, arrays_of, assign, map_arrays, select
from sb3_camrl.type_aliases import State


class Examples:
    """Raw observations in the common space, and action vectors. Once it is full, the oldest rows are replaced."""

    def __init__(self, most_rows: int = 50_000, most_bytes: int = 2**26) -> None:
        self._most_rows = most_rows
        self._most_bytes = most_bytes
        self._observations: Observation = np.zeros(0)
        self._vectors = np.zeros(0)
        self._n_added = 0

    def __len__(self) -> int:
        return min(self._n_added, len(self._vectors))

    @classmethod
    def of(cls, observations: Observation, vectors: np.ndarray) -> "Examples":
        """All of these rows, however many, without a copy."""
        examples = cls()
        examples.restore({"observations": observations, "vectors": vectors, "n_added": len(vectors)})
        return examples

    def add(self, observations: Observation, vectors: np.ndarray) -> None:
        row_bytes = sum(array[0].nbytes for array in [*arrays_of(observations), vectors])
        limit = min(self._most_rows, max(self._most_bytes // row_bytes, 1))
        needed = min(self._n_added + len(vectors), limit)
        if len(self._vectors) < needed:
            self._grow(observations, vectors, min(2 * needed, limit))
        rows = (self._n_added + np.arange(len(vectors))) % limit
        assign(self._observations, rows, observations)
        self._vectors[rows] = vectors
        self._n_added += len(vectors)

    def _grow(self, observations: Observation, vectors: np.ndarray, n_rows: int) -> None:
        def empty(like: np.ndarray) -> np.ndarray:
            return np.zeros((n_rows, *like.shape[1:]), like.dtype)

        filled = slice(len(self))
        earlier = self.rows(filled)
        self._observations = map_arrays(empty, observations)
        self._vectors = empty(vectors)
        if self._n_added:
            assign(self._observations, filled, earlier[0])
            self._vectors[filled] = earlier[1]

    def rows(self, rows: slice | np.ndarray) -> tuple[Observation, np.ndarray]:
        return select(self._observations, rows), self._vectors[rows]

    def sample(self, n_rows: int) -> tuple[Observation, np.ndarray]:
        return self.rows(np.random.randint(len(self), size=n_rows))

    def state(self) -> State:
        observations, vectors = self.rows(slice(len(self)))
        return {"observations": observations, "vectors": vectors, "n_added": self._n_added}

    def restore(self, state: State) -> None:
        self._observations = state["observations"]
        self._vectors = state["vectors"]
        self._n_added = state["n_added"]
