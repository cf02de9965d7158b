"""Sparse-reward sets, as a user would bring them. The couriers served to tune the curriculum, and the others never."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_camrl.suites.minigrid import Level, MiniGridTask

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


class Dock(gym.Env):
    """Steer a drifting boat to a berth. Only arriving slowly pays."""

    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, distance: float, berth: float) -> None:
        self._distance, self._berth = distance, berth

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self._place, self._speed, self._time = self._distance * np.array([np.cos(angle), np.sin(angle)]), np.zeros(2), 0
        return self._observe(), {}

    def _observe(self) -> np.ndarray:
        return np.tanh(np.append(self._place, 2 * self._speed)).astype(np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._speed = 0.8 * self._speed + 0.1 * np.clip(action, -1, 1)
        self._place = self._place + self._speed
        self._time += 1
        docked = bool(np.hypot(*self._place) < self._berth and np.hypot(*self._speed) < 0.3)
        return self._observe(), float(docked), docked, self._time >= 50, {"success": docked}


class Sorter(gym.Env):
    """Put a row of letters into three bins. Only a row without a mistake pays.

    :param custom: Which of the ways to deal the six kinds of letter to the bins is the right one here
    """

    observation_space = gym.spaces.Box(0, 1, (7,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, length: int, custom: int) -> None:
        self._length, self._bins = length, [(0, 0, 1, 1, 2, 2), (1, 2, 2, 0, 0, 1), (2, 1, 0, 2, 1, 0)][custom]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._left, self._flawless = self._length, True
        return self._next_letter(), {}

    def _next_letter(self) -> np.ndarray:
        self._kind = self.np_random.integers(6)
        return np.append(np.eye(6)[self._kind], self._flawless).astype(np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._flawless &= bool(action == self._bins[self._kind])
        self._left -= 1
        done = self._flawless and not self._left
        return self._next_letter(), float(done), not self._left, False, {"success": done}


_OTHER_LEVELS = ["Empty-Random-6x6", "Empty-8x8", "DistShift1", "MultiRoom-N2-S4", "FourRooms", "LavaCrossingS9N2"]
_OTHER_LEVELS += ["SimpleCrossingS9N1", "SimpleCrossingS9N2"]

OWN_SETS = {
    "Other ladder": {name: partial(MiniGridTask, Level(name)) for name in _OTHER_LEVELS},
    "Docks": {
        f"{distance} away": partial(Dock, distance, berth)
        for distance, berth in ((1, 0.5), (2, 0.45), (3, 0.4), (4.5, 0.35), (6, 0.3), (8, 0.25))
    },
    "Sorters": {
        f"{length} letters, custom {custom}": partial(Sorter, length, custom)
        for custom, lengths in enumerate([(3, 8, 16), (3, 12), (4, 10)])
        for length in lengths
    },
    "Couriers": {f"size {size}": partial(Courier, size) for size in (4, 6, 9, 13, 18, 24)},
    "Turned couriers": {
        f"size {size}, turned {turned}": partial(Courier, size, turned) for turned in (0, 2) for size in (4, 9, 18)
    },
}
