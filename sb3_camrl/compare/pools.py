"""Runs side by side, each in a process of its own, so that not even a crash takes another along."""

import multiprocessing
import signal
import traceback
from collections.abc import Generator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from sb3_camrl.compare.protocol import Finished, Run, perform
from sb3_camrl.training.ray.cluster import connect


class Failed(NamedTuple):
    details: str


# A run's steps so far, or how it ended.
Event = int | Finished | Failed


def _perform_and_send(run: Run, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends this process
    try:
        pipe.send(perform(run, pipe.send))
    except Exception:
        pipe.send(Failed(traceback.format_exc()))


def in_processes(runs: list[Run], jobs: int) -> Generator[tuple[Run, Event], None, None]:
    context: Any = multiprocessing.get_context("spawn")
    if "forkserver" in multiprocessing.get_all_start_methods():  # imports torch once, and not for every run
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
    waiting, running = list(runs), dict[Any, tuple[Run, Any]]()
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_perform_and_send, args=(waiting[0], theirs))
                process.start()
                theirs.close()
                running[ours] = waiting.pop(0), process
            ready: list[Any] = wait(list(running))
            for pipe in ready:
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
        for _, process in running.values():
            process.kill()
            process.join()


def on_ray(runs: list[Run]) -> Generator[tuple[Run, Event], None, None]:
    """Ray starts a run again if its node is lost."""
    ray = connect()
    task, running = ray.remote(max_calls=1)(perform), {}
    for run in runs:
        on_gpu = run.device != "cpu" and bool(ray.cluster_resources().get("GPU"))
        running[task.options(num_cpus=1, num_gpus=int(on_gpu)).remote(run)] = run
    try:
        while running:
            (done,), _ = ray.wait(list(running))
            try:
                event = ray.get(done)
            except ray.exceptions.RayError as error:
                event = Failed(str(error))
            yield running.pop(done), event
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)
