"""A run on its way to a process that has not run the user's script, and what comes back from there."""

import importlib
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import cloudpickle
import gymnasium as gym

from sb3_camrl.compare.protocol import Finished, Run
from sb3_camrl.compare.scoring import Notify
from sb3_camrl.multitask.sources import pickle_sources
from sb3_camrl.multitask.task_set import TaskSet

Work: TypeAlias = Callable[[Run, Path, Notify], Finished]


class Failed(NamedTuple):
    reason: str
    traceback: str = ""


class PackedRun(NamedTuple):
    """A run as another process gets it.

    :param contents: The work, the run and its ids. They can be unpickled only once the rest is in place.
    """

    import_paths: list[str]
    gym_packages: list[str]
    contents: bytes


class Job(NamedTuple):
    run: Run
    packed: PackedRun
    checkpoints: Path


def check_portable(tasks: TaskSet) -> None:
    for name, source in tasks.sources.items():
        if pickle_sources({name: source}) is None:
            raise ValueError(f"Task {name!r} cannot be sent to a run's process. Pass a function that makes its env.")


def pack(work: Work, run: Run, gym_packages: Sequence[str]) -> PackedRun:
    """Pickle a run, with the ids that its tasks name and those of envs that the script itself defines."""
    ids = [source for source in run.tasks.sources.values() if isinstance(source, str)]
    specs = [
        spec
        for spec in gym.registry.values()
        if spec.id in ids or getattr(spec.entry_point, "__module__", None) == "__main__"
    ]
    try:
        contents = cloudpickle.dumps((work, run, specs))
    except Exception as error:  # a user's object can raise anything
        raise ValueError(f"Contender {run.contender.name!r} cannot be sent to a run's process: {error}") from error
    return PackedRun([str(Path(each).resolve()) for each in sys.path], list(gym_packages), contents)


def execute(packed: PackedRun, checkpoints: Path, notify: Notify) -> Finished | Failed:
    try:
        sys.path += [path for path in packed.import_paths if path not in sys.path]
        for package in packed.gym_packages:
            importlib.import_module(package)
        work, run, specs = pickle.loads(packed.contents)
        gym.registry.update({spec.id: spec for spec in specs})
        return work(run, checkpoints, notify)
    except BaseException as error:  # also an exit, or nobody would hear of it
        reason = " ".join(each.strip() for each in traceback.format_exception_only(error))
        return Failed(reason, traceback.format_exc())
