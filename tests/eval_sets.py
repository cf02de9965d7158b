"""Ids for ``--gym-packages``: sets of tasks in which an episode's return is its task's index."""

from functools import partial

import gymnasium as gym
import numpy as np

from sb3_camrl import TaskSet


class Pays(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, reward, length=1):
        self.reward, self.length = reward, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        ended = self.time == self.length
        return np.zeros(1, np.float32), self.reward * ended, ended, False, {}


def paying(lengths):
    return TaskSet({f"pays{index}": partial(Pays, index, length) for index, length in enumerate(lengths)})


def make_some(n_tasks=2, render_mode=None):
    return paying([1] * n_tasks).make_env(render_mode)


gym.register("TenTasks-v0", entry_point=paying([1] * 10).make_env)
gym.register("SomeTasks-v0", entry_point="tests.eval_sets:make_some")
gym.register("LimitedTasks-v0", entry_point=make_some, max_episode_steps=3)
