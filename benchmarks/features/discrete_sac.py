"""The steps in which DiscreteSAC solves CartPole, on its default settings.

python -m benchmarks discrete_sac
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import ConvertCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_camrl import DiscreteSAC

CARTPOLE_SOLVED = 475


def steps_until(model: Any, solved: Callable[[], bool], budget: int, interval: int) -> str:
    model.learn(budget, EveryNTimesteps(interval, ConvertCallback(lambda *_: not solved())))
    return f"{model.num_timesteps:,}" if solved() else "not solved"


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
    argparse.ArgumentParser(description=__doc__).parse_args()
    th.set_num_threads(1)
    cartpole(range(21, 26))
