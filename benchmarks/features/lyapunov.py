"""Recovery after a push on a family of masses: CAMRL with LyapunovAC, CAMRL with SAC, and a linear controller.

It makes the runs that are missing from results/lyapunov.jsonl, then prints the table.

python -m benchmarks lyapunov
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.linalg import solve_discrete_are

from benchmarks.common.kept import kept_run, parse_arguments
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
ALGORITHMS = {"LyapunovAC": LyapunovAC, "SAC": "SAC"}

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
    model = CAMRL(tasks, algo, seed=seed, device="cpu", rest=False, policy_kwargs={"net_arch": [32, 32]}, **SETTINGS)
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


def score(controller: Controller) -> dict[str, Any]:
    """The pushes recovered from, the mean steps that those took, and the mean cost and offset of all."""
    steps, costs, offsets = np.array([push(controller, task, speed) for task in MASSES for speed in PUSHES]).T
    recoveries = steps[np.isfinite(steps)]
    return {
        "recovered": len(recoveries),
        "steps": round(recoveries.mean()) if len(recoveries) else None,
        "cost": round(costs.mean(), 1),
        "offset": round(offsets.mean(), 2),
    }


def run(algo: str, seed: int) -> dict[str, Any]:
    return score(trained_controller(ALGORITHMS[algo], seed))


def main() -> None:
    arguments = parse_arguments(__doc__, "lyapunov", [1, 2, 3])
    rows = {
        algo: [kept_run(arguments.results, run, algo=algo, seed=seed) for seed in arguments.seeds]
        for algo in ALGORITHMS
    }
    print("| | Pushes recovered from | Steps that those took | Cost of a push | Final offset, m |\n" + "|---" * 5 + "|")
    for name, runs in (rows | {"LQR of the true dynamics": [score(linear_controller())]}).items():
        cells = (", ".join(str(each[key]) for each in runs) for key in ("recovered", "steps", "cost", "offset"))
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
