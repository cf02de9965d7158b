"""Scoring a model during and after training."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl import TaskSet
from sb3_camrl.multitask.randomness import private_randomness

FIRST_SEED = 1_000_003
PARALLEL_EPISODES = 10


def score_task(model: Any, tasks: TaskSet, name: str, n_episodes: int, metric: str) -> float:
    """As ``evaluate`` on the official simulator, but with episodes side by side, and ended by their first success."""
    envs = [tasks.make_task(name) for _ in range(min(n_episodes, PARALLEL_EPISODES))]
    greedy, total = isinstance(tasks.action_space, spaces.Box), 0.0
    seeds = [FIRST_SEED + n_episodes * tasks.names.index(name) + episode for episode in range(n_episodes)]
    with private_randomness(FIRST_SEED):
        playing = {env: env.reset(seed=seeds.pop())[0] for env in envs}
        while playing:
            actions, _ = model.predict(np.stack(list(playing.values())), deterministic=greedy, task=name)
            for env, action in zip(list(playing), actions, strict=True):
                playing[env], reward, terminated, truncated, info = env.step(action)
                succeeded = metric == "success" and bool(info["success"])
                total += succeeded if metric == "success" else float(reward)
                if terminated or truncated or succeeded:
                    del playing[env]
                    if seeds:
                        playing[env] = env.reset(seed=seeds.pop())[0]
    return total / n_episodes


class RandomPolicy:
    def __init__(self, tasks: TaskSet, seed: int) -> None:
        self._actions = copy.deepcopy(tasks.action_space)
        self._actions.seed(seed)

    def predict(self, observations: np.ndarray, **_: Any) -> tuple[list, None]:
        return [self._actions.sample() for _ in observations], None


def training_success(model: Any, names: list[str]) -> float:
    """The mean over tasks of the success in their latest 20 training episodes, without probes."""
    return float(np.mean([model.report().success[name] for name in names]))


class Every(BaseCallback):
    """Takes a measurement each time that another ``interval`` steps of this call of ``learn`` have passed."""

    def __init__(self, interval: int, measure: Callable[[], Any]) -> None:
        super().__init__()
        self.values: list[Any] = []
        self._interval, self._measure = interval, measure

    def _on_training_start(self) -> None:
        self._start = self.model.num_timesteps

    def _on_step(self) -> bool:
        if self.num_timesteps - self._start >= self._interval * (len(self.values) + 1):
            self.values.append(self._measure())
        return True
