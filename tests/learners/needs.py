"""Small tasks that need masks, memory or hindsight."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Doors(gym.Env):
    """Some doors are locked, which the observation does not tell. Of the open ones, the last pays."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, n_doors=4):
        self.action_space = spaces.Discrete(n_doors)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.lock(), {}

    def lock(self):
        self.open = self.np_random.permutation(self.action_space.n) < max(self.action_space.n // 2, 2)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def action_masks(self):
        return self.open

    def step(self, action):
        assert self.open[action], "The door is locked."
        self.time += 1
        reward = float(action == np.flatnonzero(self.open)[-1])
        return self.lock(), reward, False, self.time == 5, {}


class Cue(gym.Env):
    """Only the first observation tells which way to turn at the corridor's end, so without memory half succeed."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.way = 0, self.np_random.integers(2)
        return np.float32([2 * self.way - 1, 0]), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        success = bool(over and action == self.way)
        return np.float32([0, self.time == self.length - 1]), float(success), over, False, {"success": success}


class Goal(gym.Env):
    """Walk to a goal on a line, in a square or in a cube. Everywhere else a step costs ``cost``."""

    def __init__(self, size=2, discrete=False, cost=1.0, radius=0.15, length=6):
        place = spaces.Box(-1, 1, (size,))
        self.observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal", "observation"], place))
        self.action_space = spaces.Discrete(7) if discrete else place
        self.size, self.cost, self.radius, self.length = size, cost, radius, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.place, self.goal) = 0, self.np_random.integers(-2, 3, (2, self.size)) / 2
        return self.observe(), {}

    def observe(self):
        places = {"achieved_goal": self.place, "desired_goal": self.goal, "observation": self.place}
        return {key: np.float32(place) for key, place in places.items()}

    def compute_reward(self, achieved, desired, info):
        assert achieved.shape[-1] == desired.shape[-1] == self.size, "These goals are not the task's own."
        return -self.cost * (np.abs(achieved - desired).max(axis=-1) > self.radius)

    def step(self, action):
        if isinstance(self.action_space, spaces.Discrete):
            action = np.eye(7)[action, 1:].reshape(3, 2)[: self.size] @ [1, -1]
        self.time, self.place = self.time + 1, np.clip(self.place + action / 2, -1, 1)
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self.observe(), reward, False, self.time == self.length, {"is_success": reward == 0}
