"""The env that stands for one in another process."""

import os
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.core import RenderFrame

from sb3_camrl.multitask.isolation.process import TaskProcess
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.wrapper_state import Statistics
from sb3_camrl.type_aliases import Keywords, ResetResult, StepResult


class IsolatedEnv(gym.Env):
    """Passes each call to a task's env in its own process. After a crash or a hang, ``reset`` starts a new one."""

    def __init__(self, task: str, source: TaskSource, timeout: float, render_mode: str | None = None) -> None:
        self._task = task
        self._source = source
        self._timeout = timeout
        self._asked_render_mode = render_mode
        self._statistics: Statistics = {}  # as last seen, for a process that takes a crashed one's place
        self._start()

    def __str__(self) -> str:
        return f"<IsolatedEnv<{self._task}>>"

    def __reduce__(self) -> tuple:
        raise TypeError(f"The env of task {self._task!r} is in another process, and cannot be copied")

    def _start(self) -> None:
        self._process = TaskProcess(f"task {self._task!r}", self._timeout)
        try:
            self._process.call("set_variables", dict(os.environ))
            *traits, self.spec_threshold, self.isolated_simulator = self._open()
            self.observation_space, self.action_space, self.metadata, self.render_mode, self.spec = traits
            self.write_statistics(self._statistics)
        except BaseException:
            self._process.kill()
            raise

    def _open(self) -> tuple:
        request = "open_env", self._task, self._source, self._asked_render_mode
        with suppress(gym.error.UnregisteredEnv):
            return self._process.call(*request)
        # The script registered the id. These are sent only now, since unpickling them can import many simulators.
        self._process.call("register", _pickled_registry())
        return self._process.call(*request)

    def _revived(self) -> TaskProcess:
        if not self._process.running:
            self._start()
        return self._process

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        super().reset(seed=seed)
        return self._revived().call("reset_env", seed, options)

    def step(self, action: object) -> StepResult:
        return self._process.call("call_env", "step", action)

    def render(self) -> RenderFrame | list[RenderFrame] | None:
        return self._process.call("call_env", "render")

    def close(self) -> None:
        try:
            if self._process.idle:  # Ctrl-C on a hung env must not wait for its timeout
                with suppress(ChildProcessError, TimeoutError):  # it is ended either way
                    self._process.call("call_env", "close")
        finally:
            self._process.kill()

    @property
    def np_random(self) -> np.random.Generator:
        """A copy of the env's generator. A checkpoint reads it before each reset, and a resumed run sets it."""
        return self._revived().call("read_attribute", "np_random")[1]

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._revived().call("set_generator", generator)

    def read_statistics(self) -> Statistics:
        if self._process.idle:
            with suppress(ChildProcessError):  # the next step reports it
                self._statistics = self._process.call("read_statistics")
        return self._statistics

    def write_statistics(self, statistics: Statistics) -> None:
        self._statistics = statistics
        if self._process.idle:
            self._process.call("write_statistics", statistics)

    def has_wrapper_attr(self, name: str) -> bool:
        return self._process.call("call_env", "has_wrapper_attr", name)

    def get_wrapper_attr(self, name: str) -> Any:
        """A copy of the env's attribute or, for a method, a function that calls it in the env's process."""
        is_method, value = self._process.call("read_attribute", name)
        if not is_method:
            return value
        return lambda *arguments, **keywords: self._process.call("call_attribute", name, arguments, keywords)

    def set_wrapper_attr(self, name: str, value: object, *, force: bool = True) -> bool:
        return self._process.call("call_attribute", "set_wrapper_attr", (name, value), {"force": force})


def _pickled_registry() -> dict[str, bytes]:
    specs = {}
    for env_id, spec in gym.registry.items():
        with suppress(Exception):  # a user's entry point can hold anything
            specs[env_id] = cloudpickle.dumps(spec)
    return specs
