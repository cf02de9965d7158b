"""Keeping one task's fault away from the other tasks and from the pooled statistics."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.learners.spec import copy_parameters, restore_parameters
from sb3_camrl.multitask.env import FAULT_KEY
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.multitask.vec_env import tell_envs

_EPOCHS_PER_SNAPSHOT = 10


class TaskFault(RuntimeError):
    """A task's env raised, or its observations, rewards or weights stopped being finite."""


class FaultGuard:
    """Finds faults, and then stops training or sets the task aside."""

    def __init__(self, algorithm: MultiTaskAlgorithm, models: list[Any], shared: bool) -> None:
        self._algorithm, self._models, self._shared = algorithm, models, shared
        self.active = np.ones(len(algorithm.task_names), bool)
        self._slot_tasks = np.arange(algorithm.n_envs) % len(self.active)  # a sampler rules out setting aside
        self.reasons: dict[str, str] = {}
        self.steps_scale = 1.0  # from a worker's own steps to the whole run's
        self._snapshots: list[dict[str, Any]] = []
        self._normalizer_states: list[dict[str, Any]] = []
        self._bypassed: dict[int, tuple[list, Any]] = {}

    def set_reasons(self, reasons: dict[str, str]) -> None:
        """Make exactly these tasks the ones that are set aside."""
        self.reasons = dict(reasons)
        self.active[:] = [name not in reasons for name in self._algorithm.task_names]

    @contextmanager
    def containing(self) -> Iterator[None]:
        """While this lasts, a task's env reports its exception and idles, so the other slots' step is not lost."""
        tell_envs(self._algorithm.env, "contain_faults", True)
        try:
            yield
        finally:
            self._snapshots, self._normalizer_states = [], []
            for slot, (envs, wrapped) in self._bypassed.items():
                envs[slot] = wrapped
            self._bypassed = {}
            with suppress(OSError, EOFError):  # Ctrl-C can end a SubprocVecEnv's workers too
                tell_envs(self._algorithm.env, "contain_faults", False)

    def begin(self) -> None:
        self.check_weights(range(len(self._models)))
        self.take_snapshots()
        self._idle_inactive_envs()

    def _idle_inactive_envs(self) -> None:
        env: Any = self._algorithm.env
        slots = np.flatnonzero(~self.active[self._slot_tasks]).tolist()
        if tell_envs(env, "idle", slots=slots) and isinstance(env.unwrapped, DummyVecEnv):
            envs = env.unwrapped.envs
            for slot in set(slots) - self._bypassed.keys():  # or Monitor would take the blanks for episodes
                self._bypassed[slot], envs[slot] = (envs, envs[slot]), envs[slot].unwrapped

    def end_epoch(self, epochs: int) -> None:
        if epochs % _EPOCHS_PER_SNAPSHOT == 0:
            self.take_snapshots()

    def take_snapshots(self) -> None:
        """What a task's weights and the pooled statistics return to if they break."""
        self._snapshots = [copy_parameters(model) for model in self._models]
        self._normalizer_states = [*self._normalizer_states[-1:], self._algorithm._normalizer.state()]

    def check_weights(self, tasks: Iterable[int]) -> bool:
        """Whether all were finite."""
        broken = [task for task in tasks if not _finite_weights(self._models[task])]
        if broken and not self._snapshots:
            owner = "The shared model" if self._shared else f"Task {self._algorithm.task_names[broken[0]]!r}"
            raise TaskFault(f"{owner} has non-finite weights.")
        for task in broken:
            restore_parameters(self._models[task], self._snapshots[task])
        if broken and self._shared:  # no task can go on without it
            step = self._algorithm.num_timesteps
            raise TaskFault(f"The shared model got non-finite weights at step {step}, and is back at recent ones.")
        for task in broken:
            self._report(task, "got non-finite weights", "Its model has been put back to recent finite ones.")
        return not broken

    def screen(
        self,
        observations: Observation,
        rewards: np.ndarray,
        infos: list,
        last: dict[int, Observation],
        tasks: tuple[np.ndarray, np.ndarray],
    ) -> None:
        """Check one step of all slots, and blank the rows of tasks that are set aside.

        :param last: The final observations of the episodes that just ended, by slot
        :param tasks: Each slot's task before and after the step
        """
        faulty = ~_sound_rows(rewards)
        faulty |= [FAULT_KEY in info for info in infos]
        for slot, observation in last.items():
            faulty[slot] |= not _sound_rows(select(observation, None))[0]
        blamed = np.where(faulty, *tasks)
        for slot in np.flatnonzero((faulty | ~_sound_rows(observations)) & self.active[blamed]).tolist():
            if traceback := "".join(tell_envs(self._algorithm.env, "fault", slots=[slot])):
                self._report(blamed[slot], "raised an exception", traceback)
            else:
                self._report(blamed[slot], "gave a non-finite or enormous observation or reward")
        if self.reasons:
            for array in (rewards, *_arrays(observations)):
                array[~self.active[self._slot_tasks]] = 0

    def _report(self, task: int, what: str, details: str = "") -> None:
        if not self.active[task]:
            return
        algorithm, name = self._algorithm, self._algorithm.task_names[task]
        message = (
            f"Task {name!r} {what} at step {round(algorithm.num_timesteps * self.steps_scale)}.\n{details}".strip()
        )
        self.undo_blow_up()
        if algorithm._run.on_fault == "raise" or self.active.sum() == 1:
            raise TaskFault(message)
        self.set_aside(task, message)

    def undo_blow_up(self) -> None:
        """A simulator that diverges passes through finite values, which the pooled statistics have taken in."""
        for earlier in reversed(self._normalizer_states):
            self._algorithm._normalizer.undo_blow_up(earlier)

    def set_aside(self, task: int, message: str) -> None:
        self.set_reasons(self.reasons | {self._algorithm.task_names[task]: message})
        self._idle_inactive_envs()
        warnings.warn(f"{message}\nIt is set aside, and the other tasks go on.", stacklevel=2)


def _finite_weights(model: Any) -> bool:
    """Squares too, or the next forward pass or optimizer step would overflow."""
    temperature = [] if getattr(model, "log_ent_coef", None) is None else [model.log_ent_coef]
    return bool(
        th.stack([each.detach().square().sum() for each in (*model.policy.parameters(), *temperature)]).isfinite().all()
    )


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
