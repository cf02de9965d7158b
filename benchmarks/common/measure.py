"""Scoring a model during and after training."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl import TaskSet
from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.multitask.evaluation import EVALUATION_SEED, summarise
from sb3_camrl.multitask.games import Episodes


def score_task(model: Any, tasks: TaskSet, name: str, n_episodes: int, metric: str) -> float:
    """As ``evaluate``, for one task."""
    asked = [Episodes(name, name, n_episodes)]
    for _ in Evaluator(model).watch_own_envs(tasks, asked, EVALUATION_SEED):
        pass
    result = summarise(asked)
    return (result.success_rate if metric == "success" else result.mean_return)[name] or 0.0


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
