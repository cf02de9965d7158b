"""Keeping one task's fault away from the other tasks and from the pooled statistics."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.learners.models import copy_parameters, restore_parameters
from sb3_camrl.multitask.algorithm import MultiTaskAlgorithm
from sb3_camrl.multitask.env import FAULT_KEY
from sb3_camrl.multitask.spaces import Observation, select


class TaskFault(RuntimeError):
    """A task's env raised, or its observations, rewards or weights stopped being finite."""


class FaultGuard:
    """Finds faults, and then stops training or sets the task aside."""

    def __init__(self, algorithm: MultiTaskAlgorithm, models: list[Any]) -> None:
        self._algorithm, self._models = algorithm, models
        self._slot_tasks = np.arange(algorithm.n_envs) % len(models)
        self.active = np.ones(len(models), bool)
        self.reasons: dict[str, str] = {}
        self._snapshots: list[dict[str, Any]] = []

    def set_reasons(self, reasons: dict[str, str]) -> None:
        """Make exactly these tasks the ones that are set aside."""
        self.reasons = dict(reasons)
        self.active[:] = [name not in reasons for name in self._algorithm.task_names]

    @contextmanager
    def watching(self) -> Iterator[None]:
        """While this lasts, a task's env reports its exception and idles, so the other slots' step is not lost."""
        self.check_weights(range(len(self._models)))
        self.take_snapshots()
        self._tell_envs("contain_faults", True)
        self._idle_inactive_envs()
        try:
            yield
        finally:
            self._snapshots = []
            with suppress(OSError, EOFError):  # Ctrl-C ends a SubprocVecEnv's workers too
                self._tell_envs("contain_faults", False)

    def _tell_envs(self, method: str, *arguments: Any, slots: list[int] | None = None) -> list[Any]:
        env: Any = self._algorithm.env
        return env.env_method(method, *arguments, indices=slots) if env.has_attr(method) else []

    def _idle_inactive_envs(self) -> None:
        self._tell_envs("idle", slots=np.flatnonzero(~self.active[self._slot_tasks]).tolist())

    def take_snapshots(self) -> None:
        """What a task returns to if its weights break."""
        self._snapshots = [copy_parameters(model) for model in self._models]

    def check_weights(self, tasks: Iterable[int]) -> bool:
        """Whether all were finite."""
        broken = [task for task in tasks if not _finite_weights(self._models[task])]
        if broken and not self._snapshots:
            raise TaskFault(f"Task {self._algorithm.task_names[broken[0]]!r} has non-finite weights.")
        for task in broken:
            restore_parameters(self._models[task], self._snapshots[task])
        for task in broken:
            self._report(task, "got non-finite weights", "Its model has been put back to recent finite ones.")
        return not broken

    def screen(self, observations: Observation, rewards: np.ndarray, infos: list, last: dict[int, Observation]) -> None:
        """Check one step of all slots, and blank the rows of tasks that are set aside.

        :param last: The final observations of the episodes that just ended, by slot
        """
        faulty = ~(_sound_rows(observations) & _sound_rows(rewards))
        faulty |= [FAULT_KEY in info for info in infos]
        for slot, observation in last.items():
            faulty[slot] |= not _sound_rows(select(observation, None))[0]
        for slot in np.flatnonzero(faulty).tolist():
            if traceback := "".join(self._tell_envs("fault", slots=[slot])):
                self._report(self._slot_tasks[slot], "raised an exception", traceback)
            else:
                self._report(self._slot_tasks[slot], "gave a non-finite or enormous observation or reward")
        if self.reasons:
            for array in (rewards, *_arrays(observations)):
                array[~self.active[self._slot_tasks]] = 0

    def _report(self, task: int, what: str, details: str = "") -> None:
        if not self.active[task]:
            return
        algorithm, name = self._algorithm, self._algorithm.task_names[task]
        message = f"Task {name!r} {what} at step {algorithm.num_timesteps}.\n{details}".strip()
        if algorithm._run.on_fault == "raise" or self.active.sum() == 1:
            raise TaskFault(message)
        self.set_reasons(self.reasons | {name: message})
        self._idle_inactive_envs()
        warnings.warn(f"{message}\nIt is set aside, and the other tasks go on.", stacklevel=2)


def _finite_weights(model: Any) -> bool:
    temperature = [] if getattr(model, "log_ent_coef", None) is None else [model.log_ent_coef]
    return bool(th.stack([each.detach().sum() for each in (*model.policy.parameters(), *temperature)]).isfinite().all())


def _arrays(observations: Observation) -> list[np.ndarray]:
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def _sound_rows(observations: Observation) -> np.ndarray:
    """Rows whose squares are finite, as a variance needs."""
    arrays = _arrays(observations)
    sound = np.ones(len(arrays[0]), bool)
    for rows in (array.reshape(len(array), -1) for array in arrays if array.dtype.kind == "f"):
        with np.errstate(over="ignore", invalid="ignore"):
            sound &= np.isfinite(np.vecdot(rows, rows, dtype=np.float32, casting="same_kind"))
    return sound
