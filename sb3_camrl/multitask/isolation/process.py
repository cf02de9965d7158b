"""Starting a task's process, calling it under a time limit, and ending it."""

import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from types import ModuleType
from typing import Any

import cloudpickle
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_camrl.multitask.isolation.host import EnvHost


class TaskProcess:
    """A ``SubprocVecEnv`` worker that holds an ``EnvHost``. It ends with this object, or with this process.

    :param label: What it runs, for messages, such as "task 'reach'"
    """

    def __init__(self, label: str, timeout: float, host: type[EnvHost] = EnvHost) -> None:
        self._label = label
        self._timeout = timeout
        multiprocessing.set_forkserver_preload(["sb3_camrl"])  # imports torch once, and not for every env
        with without_the_script(), _allowed_children():
            worker = SubprocVecEnv([host], start_method="forkserver")
        (self._pipe,) = worker.remotes
        (self._process,) = worker.processes
        self._owes_answer = False
        # With a priority it runs at exit too, before multiprocessing would wait for a process that outlives SIGTERM.
        self.kill = Finalize(self, _kill, (self._process, self._pipe), exitpriority=0)

    @property
    def running(self) -> bool:
        return self.kill.still_active()

    @property
    def idle(self) -> bool:
        return self.running and not self._owes_answer

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the host. A crash or a hang ends the process, and raises."""
        self.send(method, *arguments)
        return self.answer()

    def send(self, method: str, *arguments: object) -> None:
        """Begin a call, whose result ``answer`` waits for."""
        if not self.running:
            raise ChildProcessError(f"The process of {self._label} has ended. Reset the env to start another.")
        request = cloudpickle.dumps((method, arguments))
        with self._noticing_death():
            if self._owes_answer:  # Ctrl-C interrupted the last call
                self._receive()
            self._owes_answer = True  # first, since a signal can arrive as the request leaves
            self._pipe.send(("env_method", ("serve", (request,), {})))  # env_method itself would wait for ever

    def answer(self) -> Any:
        with self._noticing_death():
            result, error = pickle.loads(self._receive())
        if error is not None:
            raise error
        return result

    @contextmanager
    def _noticing_death(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            self._process.join(1)  # for its own exit code: its pipe may close first
            self.kill()
            exit_code = self._process.exitcode
            raise ChildProcessError(f"The process of {self._label} died, with exit code {exit_code}.") from None

    def _receive(self) -> bytes:
        if not self._pipe.poll(self._timeout):
            self.kill()
            raise TimeoutError(
                f"{self._label[0].upper()}{self._label[1:]} did not answer within its timeout of {self._timeout:g} s, "
                "so its process was ended. "
                "If it is only slow, use TaskSet(tasks, isolate=True, timeout=...) with more seconds."
            )
        answer = self._pipe.recv()
        self._owes_answer = False
        return answer


def _kill(process: Any, pipe: Connection) -> None:
    with suppress(ProcessLookupError, PermissionError):  # the group is empty already
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    pipe.close()


@contextmanager
def without_the_script() -> Iterator[None]:
    """Keep multiprocessing from running the user's script again in the child. Cloudpickle sends what it defines."""
    script = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


@contextmanager
def _allowed_children() -> Iterator[None]:
    """A daemon, such as the worker of a user's ``SubprocVecEnv``, may not have children, lest they outlive it."""
    this = multiprocessing.current_process()
    was_daemon = this.daemon
    this.daemon = False
    try:
        yield
    finally:
        this.daemon = was_daemon


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
