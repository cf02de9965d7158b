"""One run of a comparison: how it is trained, scored and described. It touches no file, so it can run anywhere."""

import importlib
import io
import json
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.camrl import CAMRL
from sb3_camrl.curriculum.schedule_settings import TRANSFERS
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.registry import ALGORITHMS

CONTENDERS: dict[str, Any] = ALGORITHMS | {"camrl-paper": partial(CAMRL, preset="paper")}
_CURRICULUM_POINTS = 40
_PACKAGES = ("sb3_camrl", "stable_baselines3", "torch", "gymnasium", "numpy")
_SIMULATORS = ("metaworld", "mujoco", "minigrid", "ale_py", "envpool")


@dataclass(frozen=True)
class Protocol:
    """What all runs of a comparison share.

    :param env: One suite, or Gymnasium ids
    """

    env: list[str]
    n_timesteps: int
    eval_points: int
    eval_episodes: int
    final_episodes: int


@dataclass(frozen=True)
class Run:
    protocol: Protocol
    algo: str
    seed: int
    hyperparams: dict[str, Any]
    gym_packages: list[str]
    device: str
    earlier: dict[str, Any] = field(default_factory=dict)
    """Defaults that the folder's other runs of this algorithm began with, and that have changed since."""


class Finished(NamedTuple):
    record: dict[str, Any]
    model: bytes


def find_tasks(env: list[str], gym_packages: list[str]) -> TaskSet:
    for package in gym_packages:
        importlib.import_module(package)
    return TaskSet(env[0] if len(env) == 1 else env)


class _Scorer(BaseCallback):
    """Evaluates at equal intervals, on a clock that stands still meanwhile."""

    model: Any

    def __init__(self, protocol: Protocol, on_progress: Callable[[int], None]) -> None:
        super().__init__()
        total, points = protocol.n_timesteps, protocol.eval_points
        self._due = sorted({total * point // points for point in range(1, points)} - {0})
        self._episodes, self._on_progress = protocol.eval_episodes, on_progress
        self.evaluations: list[dict[str, Any]] = []

    def _on_training_start(self) -> None:
        self._started = self._reported = time.perf_counter()

    def _on_step(self) -> bool:
        while self._due and self.num_timesteps >= self._due[0]:
            self.score(self._due.pop(0), self._episodes)
        if time.perf_counter() > self._reported + 1:
            self._reported = time.perf_counter()
            self._on_progress(self.num_timesteps)
        return True

    def score(self, step: int, n_episodes: int) -> None:
        paused = time.perf_counter()
        result = self.model.evaluate(n_episodes)
        scores = {"return": list(result.mean_return.values()), "success": list(result.success_rate.values())}
        self.evaluations.append({"step": step, "seconds": round(paused - self._started, 3), **scores})
        self._started += time.perf_counter() - paused


class _CurriculumLog(BaseCallback):
    """B, the mode and its indicator, each averaged over the epochs in equal stretches of the run."""

    model: Any

    def __init__(self, n_timesteps: int) -> None:
        super().__init__()
        self._stretch, self._epoch = n_timesteps / _CURRICULUM_POINTS, -1
        self._sums: dict[int, dict[str, Any]] = defaultdict(lambda: defaultdict(float))

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self._epoch != self.locals["epoch"]:
            self._epoch, coordinator = (
                self.locals["epoch"],
                getattr(self.model.director, "coordinator", self.model.director),
            )
            sums = self._sums[int(self.model.num_timesteps / self._stretch)]
            sums["epochs"] += 1
            sums["step"] += self.model.num_timesteps
            sums["transfer"] += self.model.transfer_matrix
            sums["indicator"] += coordinator.indicator
            sums["mode"] += coordinator.curriculum_epoch

    def means(self) -> dict[str, list]:
        return {
            name: [np.round(sums[name] / sums["epochs"], 3).tolist() for sums in self._sums.values()]
            for name in ("step", "transfer", "indicator", "mode")
        }


def zoo_settings(run: Run) -> dict[str, Any]:
    """The YAML's entry, which may change between releases."""
    entry = suite_defaults(run.algo.removesuffix("-paper"), find_tasks(run.protocol.env, run.gym_packages))
    return {name: value for name, value in entry.items() if run.algo != "independent" or name not in TRANSFERS}


def count_parameters(model: Any) -> int:
    """Of all actors and critics. Target networks are copies, and do not count."""
    models = [model.model] if model.method.shared else model.models.values()
    named = (pair for each in models for pair in each.policy.named_parameters())
    return sum(parameter.numel() for name, parameter in named if "_target." not in name)


def _versions() -> dict[str, str]:
    installed = {(each.name or "").lower().replace("-", "_"): each.version for each in metadata.distributions()}
    ours = {name: installed[name] for name in _PACKAGES + _SIMULATORS if name in installed}
    return {"python": platform.python_version()} | ours


def perform(run: Run, on_progress: Callable[[int], None] = lambda steps: None) -> Finished:
    th.set_num_threads(1)  # so that runs side by side do not slow each other, and their times compare
    protocol, tasks = run.protocol, find_tasks(run.protocol.env, run.gym_packages)
    model = CONTENDERS[run.algo](tasks, seed=run.seed, device=run.device, **run.earlier | run.hyperparams)
    model.set_logger(Logger(None, []))
    scorer = _Scorer(protocol, on_progress)
    curriculum = [_CurriculumLog(protocol.n_timesteps)] if isinstance(model, CAMRL) else []
    model.learn(protocol.n_timesteps, [scorer, *curriculum], log_interval=None)
    scorer.score(protocol.n_timesteps, protocol.final_episodes)
    model.save(saved := io.BytesIO())
    record = {
        "algo": run.algo,
        "seed": run.seed,
        "protocol": asdict(protocol),
        "hyperparams": run.hyperparams,
        "earlier": run.earlier,
        "yaml": zoo_settings(run),
        "settings": json.loads(json.dumps(model.settings, default=repr)),
        "versions": _versions(),
        "device": str(model.device),
        "tasks": tasks.names,
        "parameters": count_parameters(model),
        "steps_taken": model.num_timesteps,
        "evaluations": scorer.evaluations,
        "events": model.events,
        "curriculum": curriculum[0].means() if curriculum else None,
    }
    return Finished(record, saved.getvalue())
