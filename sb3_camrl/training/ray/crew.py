"""The driver's calls to all workers at once, and the replacement of those that die."""

import pickle
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from sb3_camrl.training.ray.actors import Actor, WorkerDied
from sb3_camrl.training.ray.messages import Assignment

_MAX_DEATHS_IN_A_ROW = 3


class Crew:
    """:param assign: Gives what a worker, by its number, would start from now"""

    def __init__(self, names: list[list[str]], on_gpu: bool, assign: Callable[[int], Assignment]) -> None:
        self._names = names
        self._on_gpu = on_gpu
        self._assign = assign
        self._actors: dict[int, Actor] = {}
        self.bytes_sent = self.bytes_received = 0

    def start(self) -> None:
        for worker in range(len(self._names)):
            self._launch(worker)
        for worker in self._actors:
            self._outcome(worker, None)

    def _launch(self, worker: int) -> None:
        self._actors[worker] = Actor(len(self._names), self._on_gpu)
        self._send(worker, ("start", [self._assign(worker)]))

    def _send(self, worker: int, call: tuple[str, list]) -> None:
        message = cloudpickle.dumps(call)
        self.bytes_sent += len(message)
        self._actors[worker].send(message)

    def _receive(self, worker: int) -> Any:
        reply = self._actors[worker].receive()
        self.bytes_received += len(reply)
        return pickle.loads(reply)

    def ask(self, method: str, arguments: Mapping[int, object]) -> dict[int, Any]:
        """:param arguments: One for each worker that is asked"""
        for worker, argument in arguments.items():
            self._send(worker, (method, [argument]))
        return {worker: self._outcome(worker, (method, [argument])) for worker, argument in arguments.items()}

    def _outcome(self, worker: int, call: tuple[str, list] | None) -> Any:
        """The reply to a call that was sent. If the worker dies, its replacement gets the same call."""
        deaths = 0
        while True:
            try:
                if deaths:
                    self._launch(worker)
                    if call is not None:
                        self._receive(worker)
                        self._send(worker, call)
                return self._receive(worker)
            except WorkerDied as death:
                self._actors[worker].close()
                deaths = deaths + 1
                message = f"The worker of the tasks {self._names[worker]} died"
                if deaths == _MAX_DEATHS_IN_A_ROW:
                    raise RuntimeError(f"{message} {deaths} times in a row.") from death
                warnings.warn(f"{message}, and is replaced. {death}", stacklevel=2)

    def ask_unless_dead(self, worker: int, method: str, *arguments: object) -> Any:
        """The reply to one call, or None from a worker that is dead, and not worth replacing."""
        try:
            self._send(worker, (method, list(arguments)))
            return self._receive(worker)
        except WorkerDied:
            return None

    def close(self) -> None:
        for actor in self._actors.values():
            actor.close()
