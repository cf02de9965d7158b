"""A task that makes each of its envs in a new process."""

import os
from dataclasses import dataclass, replace

import gymnasium as gym

from sb3_camrl.multitask.isolation.env import IsolatedEnv
from sb3_camrl.multitask.sources import TaskSource, pickle_sources, portable

DEFAULT_TIMEOUT = 60.0  # seconds
MAX_TIMEOUT = 1e6  # about the longest wait that poll() can express


@dataclass(frozen=True)
class IsolatedTask:
    """A factory like any other, so saving, evaluation and workers need not know of processes."""

    name: str
    source: TaskSource
    timeout: float

    def __call__(self, render_mode: str | None = None) -> gym.Env:
        return IsolatedEnv(self.name, self.source, self.timeout, render_mode)

    def portable_copy(self) -> "IsolatedTask":
        return replace(self, source=portable(self.name, self.source))


def isolated(task: str, source: TaskSource, timeout: float | None) -> TaskSource:
    """
    :param timeout: None keeps that of a task that is isolated already, and is the default for any other
    """
    if os.name != "posix":
        raise ValueError(f"Task {task!r} cannot be isolated here: that needs Linux or macOS.")
    if hasattr(source, "isolated_copy"):  # a family stays with its sampler, and each member gets a process
        return source.isolated_copy(timeout)
    if isinstance(source, IsolatedTask):
        return IsolatedTask(task, source.source, timeout or source.timeout)
    if pickle_sources({task: source}) is None:
        raise ValueError(f"Task {task!r} cannot be sent to its own process. Pass a function that makes a new env.")
    return IsolatedTask(task, source, timeout or DEFAULT_TIMEOUT)


def timeout_of(source: TaskSource) -> float | None:
    """The task's timeout in seconds, or None if it is not isolated."""
    if isinstance(source, IsolatedTask):
        return source.timeout
    return source.timeout if hasattr(source, "isolated_copy") else None  # type: ignore[union-attr]
