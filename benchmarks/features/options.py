"""Options in four rooms: fit them to four goals, then learn a new goal from a sparse reward.

It makes the runs that are missing from results/options.jsonl, then prints the table.

python -m benchmarks options
"""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from benchmarks.common.kept import kept_run, parse_arguments
from sb3_camrl import Independent, discover_options
from sb3_camrl.extensions.options.discovery import Options

# S is where a sparse task starts. Digits are the goals of the model's tasks, and G is the new goal.
ROOMS = """
#############
#S    #     #
# 1   #   2 #
#           #
#     #     #
#     #     #
## ####     #
#     ### ###
#     #     #
#     # G   #
# 3       4 #
#     #     #
#############
""".strip().splitlines()
CELLS = [(row, column) for row, line in enumerate(ROOMS) for column, mark in enumerate(line) if mark != "#"]
INDEX = {cell: index for index, cell in enumerate(CELLS)}
MARKED = {ROOMS[row][column]: index for (row, column), index in INDEX.items()}
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
NEXT = [[INDEX.get((row + down, column + right), at) for down, right in MOVES] for (row, column), at in INDEX.items()]
EPISODE_STEPS, SOLVED, WINDOW = 100, 0.9, 20
SOURCE_STEPS, BUDGET = 40_000, 40_000
LEARNER = {"n_steps": 128, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3, "ent_coef": 0.01, "gamma": 0.95}


def distances_to(goal: int) -> dict[int, int]:
    distances, queue = {goal: 0}, deque([goal])
    while queue:
        cell = queue.popleft()
        for neighbour in set(NEXT[cell]) - distances.keys():
            distances[neighbour] = distances[cell] + 1
            queue.append(neighbour)
    return distances


class FourRooms(gym.Env):
    """Only the cell is observed. A dense task starts anywhere and pays for progress; a sparse one pays 1 at the end."""

    observation_space = spaces.Discrete(len(CELLS))
    action_space = spaces.Discrete(len(MOVES))

    def __init__(self, goal: str, sparse: bool) -> None:
        self.distances, self.sparse = distances_to(MARKED[goal]), sparse
        self.starts = [MARKED["S"]] if sparse else [cell for cell, far in self.distances.items() if far]
        self.steps_taken, self.outcomes = 0, []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.cell, self.time = int(self.np_random.choice(self.starts)), 0
        return self.cell, {}

    def step(self, action: Any) -> Any:
        before, self.cell = self.distances[self.cell], NEXT[self.cell][action]
        self.time, self.steps_taken = self.time + 1, self.steps_taken + 1
        arrived, late = self.distances[self.cell] == 0, self.time == EPISODE_STEPS
        if arrived or late:
            self.outcomes.append(arrived)
        reward = float(arrived) if self.sparse else (before - self.distances[self.cell] - 1) / 10
        return self.cell, reward, arrived, late, {"success": arrived}


def randomised(options: Options, seed: int, persistent: bool) -> Options:
    """New random weights. Such options wander, unless they are made to hold one direction each."""
    th.manual_seed(seed)
    networks = deepcopy(options.networks)
    for layer in networks.options[::2]:
        layer.reset_parameters()
    if persistent:
        networks.options[-1].bias.data.view(networks.n_options, -1)[:, :-1] += 10 * th.eye(len(MOVES))
    return replace(options, networks=networks)


def steps_to_solve(wrap: Callable[[gym.Env], gym.Env], seed: int) -> int | None:
    """Primitive steps until 18 of the last 20 training episodes reach the goal, or None past the budget."""
    rooms = FourRooms("G", sparse=True)

    def solved() -> bool:
        return sum(rooms.outcomes[-WINDOW:]) >= SOLVED * WINDOW

    model = PPO("MlpPolicy", wrap(rooms), seed=seed, device="cpu", policy_kwargs={"net_arch": [32]}, **LEARNER)
    model.learn(BUDGET, callback=lambda *_: rooms.steps_taken < BUDGET and not solved())
    return rooms.steps_taken if solved() else None


def run(seed: int) -> dict[str, Any]:
    tasks = {goal: partial(FourRooms, goal, sparse=False) for goal in "1234"}
    model = Independent(tasks, "PPO", seed=seed, device="cpu", policy_kwargs={"net_arch": [32]}, **LEARNER)
    options = discover_options(model.learn(SOURCE_STEPS), 4, seed=seed)
    wrappers = {
        "Discovered": options.wrap,
        "None": lambda env: env,
        "Random weights": randomised(options, seed, persistent=False).wrap,
        "One direction each": randomised(options, seed, persistent=True).wrap,
    }
    return {
        "source_success": model.evaluate().success_rate,
        "recorded_steps": options.recorded_steps,
        "steps": {name: steps_to_solve(wrap, seed) for name, wrap in wrappers.items()},
    }


def shown(steps: float) -> str:
    return f"{steps:,.0f}" if np.isfinite(steps) else "-"


def main() -> None:
    arguments = parse_arguments(__doc__, "options", [1, 2, 3, 4, 5])
    runs = [kept_run(arguments.results, run, seed=seed)["steps"] for seed in arguments.seeds]
    print("| Options | Steps, by seed | Median |\n|---|---|---|")
    for name in runs[0]:
        steps = [each[name] or np.inf for each in runs]
        print(f"| {name} | {'; '.join(map(shown, steps))} | {shown(np.median(steps))} |")


if __name__ == "__main__":
    main()
