"""Hindsight replay on two sparse Fetch tasks, against the same learner without it.

It makes the runs that are missing from results/hindsight.jsonl, then prints the success rates.

pip install gymnasium-robotics
python -m benchmarks hindsight
"""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import HerReplayBuffer

from benchmarks.common.kept import kept_run, parse_arguments
from sb3_camrl import CAMRL

# These were fixed before a single trial, on seed 100.
STEPS = 10_000
SETTINGS = {"rest": False, "policy_kwargs": {"net_arch": [64, 64]}, "learning_rate": 2e-3, "gamma": 0.95, "tau": 0.02}
SETTINGS |= {"batch_size": 128, "train_freq": 2, "learning_starts": 500, "buffer_size": STEPS, "ent_coef": "auto_0.1"}


def reach(tolerance: float) -> gym.Env:
    """:param tolerance: In metres. It is part of the env's ``compute_reward``."""
    env: Any = gym.make("gymnasium_robotics:FetchReach-v4")
    env.unwrapped.distance_threshold = tolerance
    return env


def run(hindsight: bool, seed: int, steps: int) -> dict[str, Any]:
    tasks = {"5 cm": partial(reach, 0.05), "2 cm": partial(reach, 0.02)}
    buffer = {"replay_buffer_class": HerReplayBuffer} if hindsight else {}
    model = CAMRL(tasks, "SAC", seed=seed, device="cpu", success="last", normalize_obs=True, **SETTINGS | buffer)
    return {"success": model.learn(steps).evaluate(20).success_rate}


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, "hindsight", seeds=[1, 2, 3])
    for hindsight in (True, False):
        rows = [
            kept_run(arguments.results, run, hindsight=hindsight, seed=seed, steps=STEPS) for seed in arguments.seeds
        ]
        for task in rows[0]["success"]:
            rates = [row["success"][task] for row in rows]
            print(f"hindsight={hindsight}, {task}: {np.mean(rates):.2f}, by seed {rates}")
