"""Pendulum under different gravities: suites that need no extra."""

from functools import partial

import gymnasium as gym
import numpy as np

from sb3_camrl.suites.suite import suite_env


def make_pendulum(gravity: float, reverse: bool = False, render_mode: str | None = None) -> gym.Env:
    env = gym.make("Pendulum-v1", g=gravity, render_mode=render_mode)
    return gym.wrappers.TransformAction(env, np.negative, env.action_space) if reverse else env


def family(render_mode: str | None = None) -> gym.Env:
    tasks = {f"g{gravity}": partial(make_pendulum, gravity) for gravity in (6, 8, 9, 10, 11, 12)}
    return suite_env("PendulumFamily-v0", tasks, render_mode)


def conflict(render_mode: str | None = None) -> gym.Env:
    tasks = {
        f"g{gravity}{suffix}": partial(make_pendulum, gravity, reverse)
        for suffix, reverse in (("", False), ("-reversed", True))
        for gravity in (8, 10, 12)
    }
    return suite_env("PendulumConflict-v0", tasks, render_mode)
