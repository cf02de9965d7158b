"""Each Ravens task's scripted expert on Ravens' own env, and through the suite's action encoding.

    python -m benchmarks ravens_experts CHECKOUT [--seeds 0 1] [--tasks manipulating-rope]

A seed gives both the same table. The times are the suite's, without what the expert takes to decide.
"""

import argparse
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_camrl import TaskSet, ravens_suite
from sb3_camrl.suites.ravens.checkout import ASSETS, import_ravens
from sb3_camrl.suites.ravens.suite import RAVENS10


class PlainRavens(gym.Env):
    """Only carries Ravens' own env into a process. The cameras that the expert does not use are off."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, checkout: str, name: str) -> None:
        environment, tasks = import_ravens(Path(checkout))
        self.simulator = environment.Environment(str(Path(checkout) / ASSETS), tasks.names[name](), hz=480)
        self.simulator.agent_cams = []
        self.simulator.movej = partial(self.simulator.movej, timeout=60)  # a busy machine can take Ravens' 5 s

    def play(self, seed: int) -> list[float]:
        np.random.seed(seed)
        self.simulator.reset()
        expert, rewards, done = self.simulator.task.oracle(self.simulator), [], False
        while not done and len(rewards) < self.simulator.task.max_steps and (poses := expert.act(None, None)):
            _, reward, done, _ = self.simulator.step(poses)
            rewards.append(float(reward))
        return rewards


def plain_rewards(checkout: str, name: str, seed: int) -> list[float]:
    tasks = TaskSet({name: partial(PlainRavens, str(Path(checkout).resolve()), name)}, isolate=True, timeout=900)
    with closing(tasks.make_task(name)) as env:
        return env.get_wrapper_attr("play")(seed)


@dataclass
class Episode:
    reset_seconds: float
    step_seconds: float = 0.0
    rewards: list[float] = field(default_factory=list)
    success: bool = False


def encoded_episode(env: Any, seed: int) -> Episode:
    start = time.perf_counter()
    env.reset(seed=seed)
    episode, expert, over = Episode(time.perf_counter() - start), env.get_wrapper_attr("expert_action"), False
    while not over and (action := expert()) is not None:
        start = time.perf_counter()
        _, reward, terminated, truncated, info = env.step(action)
        episode.step_seconds += time.perf_counter() - start
        episode.rewards.append(reward)
        episode.success, over = info["success"], terminated or truncated
    return episode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--tasks", nargs="+", default=RAVENS10)
    options = parser.parse_args()
    suite = ravens_suite(options.checkout, options.tasks)
    print("| Task | Seed | Return, plain | Return, encoded | Steps, plain | Steps, encoded | Reset, s | Step, s |")
    for seed in options.seeds:
        for name in suite.names:
            plain = plain_rewards(options.checkout, name, seed)
            with closing(suite.make_task(name)) as env:
                ours = encoded_episode(env, seed)
            steps = len(ours.rewards)
            print(
                f"\n| {name} | {seed} | {sum(plain):.2f} | {sum(ours.rewards):.2f} | {len(plain)} | {steps} "
                f"| {ours.reset_seconds:.1f} | {ours.step_seconds / max(steps, 1):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
