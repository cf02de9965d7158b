"""Two sparse-reward sets that were written once, for the tables, and that no setting was chosen on."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

_MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Courier(gym.Env):
    """Walk to a parcel, and carry it to an address. Only the delivery pays.

    :param turned: Quarter turns between the move that is chosen and the one that is made
    """

    observation_space = gym.spaces.Box(-1, 1, (5,))
    action_space = gym.spaces.Discrete(4)

    def __init__(self, size: int, turned: int = 0) -> None:
        self._size, self._turned = size, turned

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        cells = self.np_random.choice(self._size**2, 3, replace=False)
        self._places = np.stack(np.divmod(cells, self._size), axis=1)  # the courier, the parcel and the address
        self._stops_made = self._time = 0
        return self._observe(), {}

    def _observe(self) -> np.ndarray:
        return np.append(np.tanh((self._places[1:] - self._places[0]) / 2), self._stops_made > 0).astype(np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._places[0] = (self._places[0] + _MOVES[(action + self._turned) % 4]).clip(0, self._size - 1)
        self._stops_made += bool((self._places[0] == self._places[1 + self._stops_made]).all())
        self._time += 1
        delivered = self._stops_made == 2
        return self._observe(), float(delivered), delivered, self._time >= 5 * self._size, {"success": delivered}


OWN_SETS = {
    "Couriers": {f"size {size}": partial(Courier, size) for size in (4, 6, 9, 13, 18, 24)},
    "Turned couriers": {
        f"size {size}, turned {turned}": partial(Courier, size, turned) for turned in (0, 2) for size in (4, 9, 18)
    },
}
