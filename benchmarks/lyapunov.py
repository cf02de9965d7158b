"""Recovery after a push on a family of masses: CAMRL with LyapunovAC, CAMRL with SAC, and a linear controller.

python benchmarks/lyapunov.py
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from scipy.linalg import solve_discrete_are

from sb3_camrl import CAMRL, LyapunovAC

MASSES = {"light": 0.5, "medium": 1.0, "heavy": 2.0}
DT, MAX_FORCE, WALL, EPISODE_STEPS = 0.1, 4.0, 3.0, 50
STATE_COST, FORCE_COST = np.diag([1.0, 0.1]), 0.01
PUSHES = [-2.0, -1.5, -1.0, 1.0, 1.5, 2.0]  # m/s. Training starts at speeds of up to 1.
WATCHED_STEPS = 100
# These were fixed after a trial on seeds 100 and 101.
NEAR = 0.2  # in m and in m/s
STEPS_PER_TASK = 4000
SETTINGS = {"learning_rate": 3e-3, "batch_size": 128, "gamma": 0.95, "tau": 0.02, "learning_starts": 200}

Controller = Callable[[str, np.ndarray], np.ndarray]


class Mass(gym.Env):
    """A mass on a line without friction, to be held at 0. It stops dead at a wall."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-MAX_FORCE, MAX_FORCE, (1,))

    def __init__(self, mass: float) -> None:
        self.a, self.b = np.array([[1, DT], [0, 1]]), np.array([[DT**2 / 2], [DT]]) / mass

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state, self.time = self.np_random.uniform(-1, 1, 2), 0
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        cost = self.state @ STATE_COST @ self.state + FORCE_COST * action @ action
        self.state, self.time = self.a @ self.state + self.b @ action, self.time + 1
        if abs(self.state[0]) > WALL:
            self.state = np.array([WALL * np.sign(self.state[0]), 0.0])
        return self.state.astype(np.float32), -float(cost), False, self.time == EPISODE_STEPS, {}


def linear_controller() -> Controller:
    """The LQR of the true dynamics, clipped to the force limit."""
    gains = {}
    for name, mass in MASSES.items():
        env = Mass(mass)
        p = solve_discrete_are(env.a, env.b, STATE_COST, FORCE_COST)
        gains[name] = np.linalg.solve(FORCE_COST + env.b.T @ p @ env.b, env.b.T @ p @ env.a)
    return lambda task, state: np.clip(-gains[task] @ state, -MAX_FORCE, MAX_FORCE)


def trained_controller(algo: Any, seed: int) -> Controller:
    tasks = {name: partial(Mass, mass) for name, mass in MASSES.items()}
    model = CAMRL(tasks, algo, seed=seed, device="cpu", policy_kwargs={"net_arch": [32, 32]}, **SETTINGS)
    model.learn(STEPS_PER_TASK * len(tasks))
    return lambda task, state: model.predict(state, task=task, deterministic=True)[0]


def push(controller: Controller, task: str, speed: float) -> tuple[float, float, float]:
    """Let it settle, then push. The steps until it is near rest at 0 for good, the cost, and the last offset."""
    env = Mass(MASSES[task])
    env.reset(seed=0)
    for _ in range(EPISODE_STEPS):
        env.step(controller(task, env.state.astype(np.float32)))
    env.state[1] += speed
    cost, recovery = 0.0, 0
    for step in range(1, WATCHED_STEPS + 1):
        cost -= env.step(controller(task, env.state.astype(np.float32)))[1]
        if np.abs(env.state).max() > NEAR:
            recovery = step
    return np.nan if recovery == WATCHED_STEPS else recovery, cost, abs(env.state[0])


def score(controller: Controller) -> np.ndarray:
    """The share of pushes recovered from, the mean steps that those took, and the mean cost and offset of all."""
    steps, costs, offsets = np.array([push(controller, task, speed) for task in MASSES for speed in PUSHES]).T
    recovered = np.isfinite(steps)
    return np.array(
        [recovered.mean(), steps[recovered].mean() if recovered.any() else np.nan, costs.mean(), offsets.mean()]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    th.set_num_threads(1)
    np.set_printoptions(precision=3, suppress=True)
    print("[share recovered, steps to recover, cost, offset]\nLQR", score(linear_controller()))
    for name, algo in {"LyapunovAC": LyapunovAC, "SAC": "SAC"}.items():
        scores = []
        for seed in seeds:
            scores.append(score(trained_controller(algo, seed)))
            print(name, "seed", seed, scores[-1], flush=True)
        print(name, "mean", np.mean(scores, axis=0), "lowest", np.min(scores, 0), "highest", np.max(scores, 0))


if __name__ == "__main__":
    main()
