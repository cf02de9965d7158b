"""Learning on the default settings: every baseline on look-alike tasks, and DiscreteSAC on CartPole.

python benchmarks/defaults.py baselines
python benchmarks/defaults.py cartpole
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import ConvertCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_camrl import DiscreteSAC, Distral, MultiTaskPPO, MultiTaskSAC, PCGrad, SoftModule

GOALS = {"left": -1, "middle": 0, "right": 1}
SOLVED, CARTPOLE_SOLVED = 0.9, 475


class Steer(gym.Env):
    """Ten steps to bring a point to a goal that it cannot see, and to hold it there."""

    observation_space = spaces.Box(-2, 2, (1,))

    def __init__(self, goal: int, discrete: bool) -> None:
        self.goal, self.action_space = goal, spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.position, self.time = self.np_random.uniform(-1, 1, 1).astype(np.float32), 0
        return self.position, {}

    def step(self, action: Any) -> Any:
        push = action - 1 if isinstance(self.action_space, spaces.Discrete) else action
        self.position, self.time = np.clip(self.position + 0.3 * push, -2, 2).astype(np.float32), self.time + 1
        distance, over = abs(self.position.item() - self.goal), self.time == 10
        return self.position, -distance, False, over, {"success": over and distance < 0.3}


def steps_until(model: Any, solved: Callable[[], bool], budget: int, interval: int) -> str:
    model.learn(budget, EveryNTimesteps(interval, ConvertCallback(lambda *_: not solved())))
    return f"{model.num_timesteps:,}" if solved() else "not solved"


def solve_steering(algorithm: Any, discrete: bool, seed: int) -> str:
    tasks = {name: partial(Steer, goal, discrete) for name, goal in GOALS.items()}
    model = algorithm(tasks, seed=seed, device="cpu")

    def solved() -> bool:
        return min(model.evaluate(20, deterministic=True).success_rate.values()) >= SOLVED

    return steps_until(model, solved, *((30_000, 600) if model.settings["algo"] == "SAC" else (300_000, 6_150)))


def baselines(seeds: range) -> None:
    print("| Baseline | Actions | Steps until solved, by seed |\n|---|---|---|")
    for algorithm in (MultiTaskSAC, MultiTaskPPO, Distral, PCGrad, SoftModule):
        for discrete in [False] if algorithm is MultiTaskSAC else [False, True]:
            steps = "; ".join(solve_steering(algorithm, discrete, seed) for seed in seeds)
            print(f"| {algorithm.__name__} | {'Discrete' if discrete else 'Box'} | {steps} |", flush=True)


def solve_cartpole(seed: int) -> str:
    model, scores = DiscreteSAC("MlpPolicy", "CartPole-v1", seed=seed, device="cpu"), []

    def mean_return(n_episodes: int, env_seed: int) -> float:
        return evaluate_policy(model, make_vec_env("CartPole-v1", min(n_episodes, 25), env_seed), n_episodes)[0]

    def solved() -> bool:
        scores.append(mean_return(100, 2000) if mean_return(5, 1000) >= CARTPOLE_SOLVED else 0)
        return scores[-1] >= CARTPOLE_SOLVED

    return f"{steps_until(model, solved, 50_000, 2_000)} | {scores[-1]:.0f}"


def cartpole(seeds: range) -> None:
    print("| Seed | Steps until solved | Mean return of 100 episodes |\n|---|---|---|")
    for seed in seeds:
        print(f"| {seed} | {solve_cartpole(seed)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["baselines", "cartpole"])
    th.set_num_threads(1)
    baselines(range(1, 2)) if parser.parse_args().check == "baselines" else cartpole(range(21, 26))
