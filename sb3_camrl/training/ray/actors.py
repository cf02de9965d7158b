"""A worker in a Ray actor. Messages are pickled here, so that they can be counted, and arrive writable."""

import math
import pickle
import warnings

import cloudpickle

from sb3_camrl.training.ray.cluster import connect
from sb3_camrl.training.ray.worker import Worker

_PATIENCE = 120


class WorkerDied(RuntimeError):
    """A worker's process or node is gone, as opposed to an exception in its code."""


class Mailbox:
    """The actor's end. Its first message makes the worker."""

    def answer(self, message: bytes) -> bytes:
        method, arguments = pickle.loads(message)
        if method == "start":
            self.worker = Worker(*arguments)
            return pickle.dumps(None)
        return cloudpickle.dumps(getattr(self.worker, method)(*arguments))


class Actor:
    """The driver's end. Each actor asks for one CPU and, on a GPU, for its share of the cluster's."""

    def __init__(self, n_workers: int, on_gpu: bool) -> None:
        self._ray = ray = connect()
        resources = ray.cluster_resources()
        n_cpus = resources.get("CPU", 0)
        n_gpus = resources.get("GPU", 0) if on_gpu else 0
        if n_cpus < n_workers:  # Ray would wait for more, perhaps for ever
            warnings.warn(f"n_workers={n_workers}, but Ray has {n_cpus:g} CPUs, which they will share.", stacklevel=2)
        wants = {"num_cpus": int(n_cpus >= n_workers), "num_gpus": n_gpus and 1 / math.ceil(n_workers / n_gpus)}
        self._started = False
        self._handle = ray.remote(Mailbox).options(scheduling_strategy="SPREAD", **wants).remote()

    def send(self, message: bytes) -> None:
        self._reply = self._handle.answer.remote(message)

    def receive(self) -> bytes:
        errors = self._ray.exceptions
        if not self._started and not self._ray.wait([self._reply], timeout=_PATIENCE)[0]:
            warnings.warn(f"A worker has not started in {_PATIENCE} seconds. Has the cluster a free CPU?", stacklevel=2)
        self._started = True
        try:
            return self._ray.get(self._reply)
        except errors.RayTaskError as error:
            raise error.cause from error
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError, errors.NodeDiedError) as error:
            raise WorkerDied(str(error)) from error

    def close(self) -> None:
        self._ray.kill(self._handle)
