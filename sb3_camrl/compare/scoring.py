"""The callbacks of a run: one counts its steps and scores it, and one keeps its checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl.multitask.evaluation import EvaluationResult
from sb3_camrl.saving.checkpoints import ResumeCallback, newest_first
from sb3_camrl.type_aliases import State

Point: TypeAlias = dict[str, float | list[float] | list[float | None] | dict[str, list[float]]]
"""One evaluation, as in a record: its step and times, and each task's return, success and info values."""
Notify: TypeAlias = Callable[[int | Path], None]
"""Takes a run's steps so far, or its newest checkpoint."""

_MOST_STEPS_BETWEEN_CHECKPOINTS = 100_000


def _now() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class Scorer(BaseCallback):
    """Counts the steps of all the SB3 models that it is given to, and evaluates at each of the ``due`` steps.

    Its clocks stand still meanwhile.
    """

    def __init__(
        self, evaluate: Callable[[int], EvaluationResult], due: list[int], episodes: int, notify: Notify
    ) -> None:
        super().__init__()
        self.steps = 0
        self.times = np.zeros(2)  # seconds on the wall, and of the CPU
        self.evaluations: list[Point] = []
        self.resumed_at: list[int] = []
        self._evaluate = evaluate
        self._due = due
        self._episodes = episodes
        self._notify = notify
        self._running_since = _now()
        self._next_notice = 0.0

    def add_steps(self, n_steps: int = 1) -> None:
        """For a training loop that is not SB3's: this many env steps were taken since the last call."""
        self.steps += int(n_steps)
        while len(self.evaluations) < len(self._due) - 1 and self.steps >= self._due[len(self.evaluations)]:
            self._score_next()
        if time.perf_counter() > self._next_notice:
            self._next_notice = time.perf_counter() + 1
            self._notify(self.steps)

    def finish(self, final_episodes: int) -> Point:
        """Score the last point, and any others that an early end has left, and return the final score."""
        while len(self.evaluations) < len(self._due):
            self._score_next()
        last = self.evaluations[-1]
        return last if final_episodes == self._episodes else last | self._scores(final_episodes)

    def checkpoint_state(self) -> State:
        return {name: getattr(self, name) for name in ("steps", "times", "evaluations", "resumed_at")}

    def restore_checkpoint(self, state: State) -> None:
        vars(self).update(state)
        self.resumed_at.append(self.steps)
        self._running_since = _now()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.times = self.times + _now() - self._running_since
        try:
            yield
        finally:
            self._running_since = _now()

    def _on_training_start(self) -> None:
        self._counted = self.model.num_timesteps

    def _on_step(self) -> bool:
        new = self.model.num_timesteps - self._counted
        self._counted = self.model.num_timesteps
        self.add_steps(new)
        return True

    def _score_next(self) -> None:
        with self.paused():
            seconds, cpu_seconds = self.times.round(3).tolist()
            point: Point = {"step": self._due[len(self.evaluations)], "seconds": seconds, "cpu_seconds": cpu_seconds}
            self.evaluations.append(point | self._scores(self._episodes))

    def _scores(self, n_episodes: int) -> Point:
        result = self._evaluate(n_episodes)
        point: Point = {"return": list(result.mean_return.values()), "success": list(result.success_rate.values())}
        if result.info:
            point["info"] = {keyword: list(by_task.values()) for keyword, by_task in result.info.items()}
        return point


class Checkpoints(ResumeCallback):
    """The scorer's state is in them, and the time that they take is off its clocks."""

    def __init__(self, folder: Path, interval: int, scorer: Scorer, notify: Notify) -> None:
        super().__init__(folder, min(interval, _MOST_STEPS_BETWEEN_CHECKPOINTS), keep=1)
        self._scorer = scorer
        self._notify = notify

    def _announce(self, message: str) -> None:
        """It would land among the command's bars. The record has the steps at which the run was resumed."""

    def _save(self) -> None:
        with self._scorer.paused():
            super()._save()
            self._notify(newest_first(self.folder)[0])
