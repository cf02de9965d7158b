"""Tasks and a director that the fixtures pickle by name. What they do must stay as it is."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import sb3_camrl as ours


class Ladder(gym.Env):
    """The lowest action climbs a rung, and only the top pays. With ``slips``, every third success is denied."""

    observation_space = spaces.Box(-5, 5, (2,))

    def __init__(self, rungs, box=False, slips=False):
        self.rungs, self.slips = rungs, slips
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = self.time = 0
        return self.observe(), {}

    def observe(self):
        return np.float32([self.height / self.rungs, self.np_random.uniform(1, 2)])

    def action_masks(self):
        return np.array([True, True, False])

    def step(self, action):
        self.height += int(np.ravel(action)[0] < (-0.3 if isinstance(self.action_space, spaces.Box) else 1))
        self.time += 1
        on_top = self.height == self.rungs
        success = on_top and not (self.slips and self.np_random.random() < 1 / 3)
        return self.observe(), float(on_top), on_top, self.time == self.rungs + 6, {"success": success}


class Reach(gym.Env):
    """A goal on a line, for hindsight replay."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal", "observation"], action_space))

    def __init__(self, radius):
        self.radius = radius

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal, "observation": self.place}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.abs(achieved - desired).max(axis=-1) > self.radius)

    def step(self, action):
        self.place = np.clip(self.place + action / 4, -1, 1).astype(np.float32)
        return self.observe(), float(self.compute_reward(self.place, self.goal, {})), False, False, {}


class Interrupted(Reach):
    """Fails at its 30th step, while the working folder has a file named "interrupt"."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 30 and Path("interrupt").exists():
            raise OSError("The run is interrupted.")
        return super().step(action)


class PoolsTwo:
    """A user's director: the first two tasks learn as one, and a copy of the third is kept once."""

    def __init__(self):
        self.calls = 0

    def direct(self, report):
        self.calls += 1
        first, second, third = report.names
        keep = [third] if self.calls == 2 else []
        return ours.Directive(pools=[[first, second]], transfer={(first, third): 0.5}, keep=keep)
