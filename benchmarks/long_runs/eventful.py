"""A small SAC run in which tasks soon rest, adopt and restart, for kill.py and soak.py."""

from collections import Counter
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_camrl import CAMRL

EVENTFUL_STEPS = 6000  # a restart comes last, after about 4,000


class Row(gym.Env):
    """Row to the far bank in time. Only pulling forward moves the boat, and only arriving pays.

    :param luck: The chance that an arrival counts as a success
    """

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, width: int, luck: float = 1.0, pay: float = 1.0) -> None:
        self._width, self._luck, self._pay = width, luck, pay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._strokes = self._time = 0
        return self._observe(), {}

    def _observe(self) -> np.ndarray:
        return np.array([1, self.np_random.uniform(-0.1, 0.1)], np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._strokes += bool(action[0] > 1 / 3)
        self._time += 1
        arrived = self._strokes == self._width
        success = arrived and self.np_random.random() < self._luck
        return self._observe(), self._pay * arrived, arrived, self._time == self._width + 6, {"success": success}


TASKS = {
    "narrow": partial(Row, 4),
    "wide": partial(Row, 24),
    "unpaid": partial(Row, 14, pay=0.0),
    "unlucky": partial(Row, 12, luck=0.6),
    "hopeless": partial(Row, 6, luck=0.0, pay=0.0),
}


def build(engine: str) -> CAMRL:
    learner = {"batch_size": 32, "buffer_size": 2000, "learning_starts": 50, "train_freq": 4, "learning_rate": 0.01}
    learner |= {"gamma": 0.9, "tau": 0.1, "ent_coef": 0.003, "policy_kwargs": {"net_arch": [16]}, "envs_per_task": 2}
    schedule = {"rest": True, "turn_steps": 100, "tasks_at_once": 2, "epoch_steps": 40, "pooling": False}
    schedule["aim"] = "success"
    return CAMRL(TASKS, "SAC", seed=0, device="cpu", engine=engine, **learner, **schedule)


def check_events(model: CAMRL) -> None:
    counts = Counter(event.kind for event in model.events)
    print("Events:", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    if missing := {"rests", "adopts", "restarts"} - counts.keys():
        raise SystemExit(f"The run was too short to show these: {sorted(missing)}")
