"""Runs side by side, each in a process of its own, so that not even a crash takes another along."""

import multiprocessing
import queue
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

from sb3_camrl.compare.jobs import Failed, Job, PackedRun, execute
from sb3_camrl.compare.protocol import Finished, Run
from sb3_camrl.multitask.isolation.process import without_the_script
from sb3_camrl.saving.archive import atomic_writer
from sb3_camrl.saving.checkpoints import newest_first
from sb3_camrl.training.ray.cluster import connect

Event: TypeAlias = int | Finished | Failed
"""A run's steps so far, or how it ended."""
Events: TypeAlias = Generator[tuple[Run, Event], None, None]
Executor: TypeAlias = Callable[[list[Job]], Events]

_SECONDS_FOR_A_LAST_CHECKPOINT = 20
_TRIES_ON_RAY = 4


def _execute_and_send(packed: PackedRun, checkpoints: Path, pipe: Connection) -> None:
    # Ctrl-C is for the parent, which then ends this process. To a ResumeCallback that must be the first signal.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    outcome = execute(packed, checkpoints, lambda news: pipe.send(news) if isinstance(news, int) else None)
    with suppress(BrokenPipeError):
        pipe.send(outcome)


def in_processes(jobs: list[Job], at_once: int) -> Events:
    context: Any = multiprocessing.get_context("spawn")
    if "forkserver" in multiprocessing.get_all_start_methods():  # imports torch once, and not for every run
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "torch._dynamo"])  # the first optimizer would import that
    waiting = list(jobs)
    running: dict[Connection, tuple[Run, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                job = waiting.pop(0)
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_execute_and_send, args=(job.packed, job.checkpoints, theirs))
                with without_the_script():
                    process.start()
                theirs.close()
                running[ours] = job.run, process
            for pipe in cast(list[Connection], wait(list(running))):
                run, process = running[pipe]
                try:
                    event = pipe.recv()
                except (EOFError, OSError):
                    process.join()
                    event = Failed(f"Its process died, with exit code {process.exitcode}.")
                yield run, event
                if not isinstance(event, int):
                    process.join()
                    pipe.close()
                    del running[pipe]
    finally:
        _end([process for _, process in running.values()])


def _end(processes: list[BaseProcess]) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_A_LAST_CHECKPOINT
    try:
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
            process.join()


class _CheckpointCopy(NamedTuple):
    """A checkpoint on its way between the comparison's folder and a node that cannot see it."""

    name: str
    content: bytes

    @classmethod
    def of(cls, path: Path) -> "_CheckpointCopy":
        return cls(path.name, path.read_bytes())

    def keep_in(self, folder: Path) -> None:
        older = [path for path in newest_first(folder) if path.name != self.name]
        with atomic_writer(folder / self.name, ".zip") as stream:
            stream.write(self.content)
        for path in older:
            path.unlink()


def _execute_and_stream(packed: PackedRun, copies: list[_CheckpointCopy]) -> Iterator[Event | _CheckpointCopy]:
    """A callback cannot yield, so the run has a thread."""
    events: queue.Queue[Event | _CheckpointCopy] = queue.Queue(maxsize=1)

    def notify(news: int | Path) -> None:
        events.put(_CheckpointCopy.of(news) if isinstance(news, Path) else news)

    with tempfile.TemporaryDirectory() as folder:
        for copy in copies:
            copy.keep_in(Path(folder))
        threading.Thread(target=lambda: events.put(execute(packed, Path(folder), notify)), daemon=True).start()
        while isinstance(event := events.get(), int | _CheckpointCopy):
            yield event
    yield event


def on_ray(jobs: list[Job]) -> Events:
    """A run whose worker or node is lost goes on elsewhere, from the last checkpoint that it has sent."""
    ray = connect()
    task = ray.remote(max_calls=1, max_retries=0)(_execute_and_stream)
    running: dict[Hashable, tuple[Job, int]] = {}  # by the stream of its events, a job and its attempt

    def start(job: Job, attempt: int) -> None:
        on_gpu = job.run.device != "cpu" and bool(ray.cluster_resources().get("GPU"))
        copies = [_CheckpointCopy.of(path) for path in newest_first(job.checkpoints)[:1]]
        running[task.options(num_cpus=1, num_gpus=int(on_gpu)).remote(job.packed, copies)] = job, attempt

    try:
        for job in jobs:
            start(job, 1)
        while running:
            (stream,), _ = ray.wait(list(running))
            job, attempt = running.pop(stream)
            try:
                event = ray.get(next(stream))
            except ray.exceptions.RayError as error:
                if attempt < _TRIES_ON_RAY:
                    start(job, attempt + 1)
                    continue
                event = Failed(f"Its worker was lost {attempt} times.", str(error))
            if isinstance(event, int | _CheckpointCopy):
                running[stream] = job, attempt  # at the back, so that the others are heard too
            if isinstance(event, _CheckpointCopy):
                event.keep_in(job.checkpoints)
            else:
                yield job.run, event
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)
