"""Per-task evaluation on separate, seeded envs."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

from sb3_camrl.multitask.env import latch_success
from sb3_camrl.multitask.resuming import random_state, restore_random_state
from sb3_camrl.multitask.task_set import TaskSet

# Longer than any benchmark's episode: past this, an env is taken never to end.
ENDLESS_STEPS = 200_000


@dataclass(frozen=True)
class EvaluationResult:
    """Scores by task name. Printing it gives a table.

    :param success_rate: The share of episodes with success at any step; None where a task has no success signal.
    """

    mean_return: dict[str, float]
    std_return: dict[str, float]
    success_rate: dict[str, float | None]

    def __str__(self) -> str:
        shown = {name: name if name.isprintable() else repr(name) for name in self.mean_return}
        width = max(len("task"), *map(len, shown.values()))
        lines = [f"{'task':<{width}}  {'return':>10}  {'std':>9}  success"]
        for name, rate in self.success_rate.items():
            success = "-" if rate is None else f"{rate:.2f}"
            lines.append(
                f"{shown[name]:<{width}}  {self.mean_return[name]:>10.2f}  {self.std_return[name]:>9.2f}  {success:>7}"
            )
        return "\n".join(lines)


@contextmanager
def private_randomness(seed: int) -> Iterator[None]:
    """Seed the global generators, and put them back afterwards so that training goes on as it would have."""
    before = random_state()
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        th.manual_seed(seed)
        yield
    finally:
        restore_random_state(before)


@contextmanager
def held_in_eval_mode(policies: Sequence[Any]) -> Iterator[None]:
    """SB3's ``predict`` would set the mode of every layer at every step, which takes longer than the network does."""
    for policy in policies:
        policy.set_training_mode(False)
        policy.set_training_mode = lambda mode: None
    try:
        yield
    finally:
        for policy in policies:
            del policy.set_training_mode


def play_episode(
    task: str, env: gym.Env, act: Callable[[str, Any], Any], seed: int | None, time_limit: int | None
) -> tuple[float, bool | None]:
    """One episode's return, and whether it succeeded at any step."""
    observation, _ = env.reset(seed=seed)
    total_reward, success = 0.0, None
    for step in range(1, (time_limit or ENDLESS_STEPS) + 1):
        observation, reward, terminated, truncated, info = env.step(act(task, observation))
        total_reward += float(reward)
        success = latch_success(success, info)
        if terminated or truncated or step == time_limit:
            return total_reward, success
    raise RuntimeError(f"An episode of task {task!r} has not ended in {ENDLESS_STEPS:,} steps. Set max_episode_steps.")


def evaluate_tasks(
    task_set: TaskSet, act: Callable[[str, Any], Any], n_episodes: int, seed: int, time_limit: int | None
) -> EvaluationResult:
    """
    :param act: Maps a task's name and its own observation to its own action.
    :param time_limit: Not for a suite's tasks, which have their official one
    """
    result = EvaluationResult({}, {}, {})
    for name in task_set.names:
        limit = None if name in task_set.suite_tasks else time_limit
        with private_randomness(seed), closing(task_set.make_task(name)) as env:
            episodes = [play_episode(name, env, act, None if index else seed, limit) for index in range(n_episodes)]
        returns, successes = zip(*episodes, strict=True)
        has_signal = any(success is not None for success in successes)
        result.mean_return[name] = float(np.mean(returns))
        result.std_return[name] = float(np.std(returns))
        result.success_rate[name] = successes.count(True) / n_episodes if has_signal else None
    return result
