"""Ids for ``--gym-packages``. Their envs fail on seed 2 for as long as a file says how."""

import os
from pathlib import Path

import gymnasium as gym

from tests.toys import Aim


class Troubled(Aim):
    def reset(self, *, seed=None, options=None):
        if seed == 2 and Path("trouble").exists():
            if Path("trouble").read_text() == "crash":
                os._exit(9)
            raise OSError("The robot is gone.")
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, {"success": reward > 0.9}


class Easy(Aim):
    def step(self, action):
        return *super().step(action)[:4], {"success": True}


gym.register("Easy-v0", Easy)
gym.register("Troubled-v0", Troubled)
gym.register("Plain-v0", Aim)
