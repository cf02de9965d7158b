"""Ravens' own env, without its cameras and with limits that do not depend on the machine's speed."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from numpy.typing import ArrayLike

from sb3_camrl.suites.ravens.actions import Pose
from sb3_camrl.suites.ravens.checkout import ASSETS, import_ravens

PHYSICS_HZ = 480  # as in Ravens' own scripts
# A motion is stuck once it has had the physics steps to turn the joints this far, in radians.
MAX_JOINT_TRAVEL = 20
MAX_SETTLING_STEPS = 10 * PHYSICS_HZ
LAYOUT_ATTEMPTS = 10


class _NoRoom(Exception):
    """The objects laid out so far, at random, leave no room for the next."""


@contextmanager
def _silenced() -> Iterator[None]:
    """PyBullet's C code prints three lines as it starts, and would do so for every env."""
    streams = {number: os.dup(number) for number in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        for number in streams:
            os.dup2(nowhere.fileno(), number)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        for number, stream in streams.items():
            os.dup2(stream, number)
            os.close(stream)


@_silenced()
def make_simulator(root: Path, task: str) -> Any:
    environment, tasks = import_ravens(root)
    # Ravens reads its clock once per physics step of a motion, so with this one its timeout counts steps.
    vars(environment)["time"] = SimpleNamespace(time=count().__next__)
    env_class: Any = environment.Environment
    task_class: Any = tasks.names[task]

    class Task(task_class):
        def get_random_pose(self, env: object, obj_size: ArrayLike) -> tuple:
            """Only place-red-in-green checks for None. Elsewhere it reaches PyBullet, and crashes the process."""
            pose = super().get_random_pose(env, obj_size)
            if pose[0] is None and task != "place-red-in-green":
                raise _NoRoom
            return pose

    class Simulator(env_class):
        def reset(self) -> object:
            for _ in range(LAYOUT_ATTEMPTS):
                with suppress(_NoRoom):
                    return super().reset()
            raise RuntimeError(f"Task {task!r} found no room for its objects in {LAYOUT_ATTEMPTS} layouts.")

        def step(self, action: dict[str, Pose] | None = None) -> tuple:
            self._stuck = False
            self._settling_steps = count()
            return super().step(action)

        def movej(self, targj: ArrayLike, speed: float = 0.01) -> bool:
            """A stuck arm ends the episode, so the step's other motions are not tried."""
            self._stuck = self._stuck or super().movej(targj, speed, timeout=MAX_JOINT_TRAVEL / speed)
            return self._stuck

        @property
        def is_static(self) -> bool:
            """Ravens would wait for ever for an object that keeps rocking."""
            return next(self._settling_steps) >= MAX_SETTLING_STEPS or super().is_static

    simulator = Simulator(str(root / ASSETS), Task(), hz=PHYSICS_HZ)
    simulator.agent_cams = []
    return simulator
