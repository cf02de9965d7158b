"""Batched simulators as the slots of training. Slot ``i`` plays task ``i mod T``. No Python runs for each env."""

import time
import traceback
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.batched.arrays import BatchInfo
from sb3_camrl.multitask.batched.monitors import MonitorFiles
from sb3_camrl.multitask.batched.simulator import Outcome, Simulator
from sb3_camrl.multitask.batched.source import Batch, BatchedTask
from sb3_camrl.multitask.env import LIFE_LOST_KEY
from sb3_camrl.multitask.env_batch import FINAL_OBSERVATION_KEY, TRUNCATED_KEY, EnvBatch, Observations, Step, copy_of
from sb3_camrl.multitask.spaces import OBS_KEY, TASK_KEY, Nested, select
from sb3_camrl.multitask.success import judge_successes
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.type_aliases import Info

Index: TypeAlias = slice | np.ndarray


class Share(NamedTuple):
    """A task's envs: their rows in its simulator, and their slots."""

    task: str
    rows: Index
    slots: Index


class Running:
    """A simulator that trains.

    :param shares: By task, the rows and the slots of its envs. Where the set is a part of another, some are nobody's.
    """

    def __init__(self, batch: Batch, shares: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
        self.batch = batch
        self._simulator: Simulator | None = batch.open()
        self.shares = [Share(task, _as_index(rows), _as_index(slots)) for task, (rows, slots) in shares.items()]
        self.rows = _as_index(np.concatenate([rows for rows, _ in shares.values()]))
        self.slots = _as_index(np.concatenate([slots for _, slots in shares.values()]))
        self.reset_count = 0
        self.fault = ""

    @property
    def simulator(self) -> Simulator:
        """After ``close`` it is made again, as a single env is."""
        self._simulator = self._simulator or self.batch.open()
        return self._simulator

    def close(self) -> None:
        if self._simulator is not None:
            self.batch.release(self._simulator, for_good=True)
        self._simulator = None


class BatchedSlots(EnvBatch):
    """
    :param envs_per_task: The most that any task has. A task with fewer leaves its last slots empty.
    :param space: That of the observations, in which images may have been turned channels first
    :param replaced: The env whose monitor files are to get the episodes
    """

    filled: np.ndarray
    lockstep: np.ndarray

    def __init__(
        self, task_set: TaskSet, envs_per_task: int, time_limit: int | None, space: spaces.Dict, replaced: VecEnv | None
    ) -> None:
        self.spaces = task_set.spaces
        self.running = _running(task_set, envs_per_task)
        self.success_rule = "any"
        self.contains_faults = False
        n_slots = envs_per_task * len(task_set)
        self.place_of = np.full(n_slots, -1)
        """By slot: the place of its simulator in ``running``, or -1 if the slot is empty."""
        self.row_of = np.zeros(n_slots, int)
        self.lockstep = np.zeros(n_slots, bool)
        for place, each in enumerate(self.running):
            self.place_of[each.slots] = place
            self.row_of[each.slots] = np.arange(each.batch.n_envs)[each.rows]
            self.lockstep[each.slots] = not each.simulator.can_pause
            if time_limit and not each.simulator.can_reset_some:
                raise ValueError(
                    f"max_episode_steps cannot be applied to task {each.shares[0].task!r}, whose simulator cannot "
                    "reset only some of its envs. Give the limit to the simulator itself."
                )
        self.filled = self.place_of >= 0
        self.time_limit = time_limit
        self._space = space
        own_space = self.spaces.env_observation_space()
        self._transposed = {key for key in space if space[key].shape != own_space[key].shape}
        self._resetting = np.zeros(n_slots, bool)
        self._success = np.full(n_slots, np.nan)
        self._returns = np.zeros(n_slots)
        self._lengths = np.zeros(n_slots, int)
        self._start_time = time.time()
        self._files = MonitorFiles(replaced, len(task_set))

    def will_play(self, playing: np.ndarray) -> np.ndarray:
        return playing & self.filled & ~self._resetting

    # Resetting

    def reset(self, seeds: Sequence[int] | None) -> Observations:
        """:param seeds: By slot"""
        observations: Any = create_empty_array(self._space, len(self.filled))
        n_tasks = len(self.spaces.names)
        observations[TASK_KEY] = np.eye(n_tasks, dtype=np.float32)[np.arange(len(self.filled)) % n_tasks]
        for running in self.running:
            self._reset(running, observations, seeds)
        return observations

    def restart(self, slots: np.ndarray, observations: Observations) -> np.ndarray:
        restarted = np.zeros(len(slots), bool)
        for place in np.unique(self.place_of[slots & self.lockstep]).tolist():
            self._reset(self.running[place], observations, None)
            restarted[self.running[place].slots] = True
        return restarted

    def _reset(self, running: Running, observations: Observations, seeds: Sequence[int] | None) -> None:
        own_seeds = None
        if seeds is not None:
            by_row = np.full(running.simulator.n_envs, seeds[0])
            by_row[running.rows] = np.array(seeds)[running.slots]
            own_seeds = by_row.tolist()
        running.fault = ""
        try:
            self._show(running, running.simulator.reset(own_seeds), observations)
        except Exception as error:
            self._on_error(running, error)
        running.reset_count = running.simulator.reset_count
        self._resetting[running.slots] = False
        self._forget(running.slots)

    def _forget(self, slots: Index) -> None:
        self._success[slots] = np.nan
        self._returns[slots] = 0
        self._lengths[slots] = 0

    def _on_error(self, running: Running, error: Exception) -> None:
        if not self.contains_faults:
            error.add_note(f"Raised by task {running.shares[0].task!r}.")
            raise error
        running.fault = "".join(traceback.format_exception(error))

    def _show(self, running: Running, own: Nested, observations: Observations, news: np.ndarray | None = None) -> None:
        """Write a simulator's observations into their slots, in the common space.

        :param news: By env, if only these have anything new to show
        """
        for task, rows, slots in running.shares:
            if news is not None:
                slots = np.arange(len(self.filled))[slots][news[rows]]
                rows = np.arange(len(news))[rows][news[rows]]
                if not len(rows):
                    continue
            encoded = self.spaces.encode(task, select(own, rows))
            for key, array in (encoded if isinstance(encoded, dict) else {OBS_KEY: encoded}).items():
                observations[key][slots] = array.transpose(0, 3, 1, 2) if key in self._transposed else array

    # Stepping

    def step(self, actions: np.ndarray, playing: np.ndarray, shown: Observations) -> Step:
        infos: dict[int, BatchInfo] = {}
        self._success = self._success.copy()  # of which the last step keeps its own
        step = Step(copy_of(shown), self.will_play(playing), partial(self._info, infos, self._success))
        step.moved = np.zeros(len(playing), bool)
        outcomes = []
        for place, running in enumerate(self.running):
            if playing[running.slots].any() and (outcome := self._step_simulator(running, actions, playing, step)):
                outcomes.append((running, outcome))
                infos[place] = outcome.info
        self._finish(step, outcomes)
        self._files.write(step)
        return step

    def _step_simulator(self, running: Running, actions: np.ndarray, playing: np.ndarray, step: Step) -> Outcome | None:
        """Fill the step's rows of this simulator's slots. None if it has failed."""
        simulator = running.simulator
        own_actions = simulator.blank_actions()
        wanted = np.zeros(simulator.n_envs, bool)
        for task, rows, slots in running.shares:
            wanted[rows] = playing[slots]
            own_actions[rows] = self.spaces.decode(task, actions[slots])
        outcome = None
        try:
            if simulator.reset_count != running.reset_count:
                raise ValueError("Two runs are being played on one simulator. Pass a function that makes a new one.")
            if not running.fault:
                outcome = simulator.step(own_actions, wanted, self.time_limit)
                self._take_in(running, outcome, step)
        except Exception as error:
            self._on_error(running, error)
        if running.fault:
            step.faults[running.slots] = True
            return None
        return outcome

    def _take_in(self, running: Running, outcome: Outcome, step: Step) -> None:
        rows = running.rows
        slots = running.slots
        self._show(running, outcome.observations, step.observations, outcome.moved if running.batch.can_pause else None)
        self._resetting[slots] = running.simulator.resetting[rows]
        step.moved[slots] = outcome.moved[rows]
        step.rewards[slots] = outcome.rewards[rows]
        step.terminated[slots] = outcome.terminated[rows]
        step.truncated[slots] = outcome.truncated[rows]
        self._returns[slots] += outcome.rewards[rows]
        if outcome.success is not None or self.success_rule == "last":
            now = np.nan if outcome.success is None else outcome.success[rows]
            so_far = self._success[slots]
            self._success[slots] = np.where(step.moved[slots], judge_successes(self.success_rule, so_far, now), so_far)
        if (lives_lost := outcome.info.numbers(LIFE_LOST_KEY)) is not None:
            step.lives_lost[slots] = lives_lost[rows] > 0

    def _finish(self, step: Step, outcomes: list[tuple[Running, Outcome]]) -> None:
        """Note the episodes that have ended, and take what nobody played out of the step."""
        self._lengths += step.moved
        ended = step.terminated | step.truncated
        if reset := [each for each in outcomes if each[1].final_observations is not each[1].observations]:
            step.final_observations = copy_of(step.observations)
            for running, outcome in reset:
                own_ends = outcome.terminated | outcome.truncated
                self._show(running, outcome.final_observations, step.final_observations, own_ends)
        step.success[ended] = self._success[ended]
        step.monitored_returns[ended] = self._returns[ended]
        step.lengths = self._lengths.copy()
        self._forget(ended)
        if (dragged := step.moved & ~step.playing).any():
            step.dragged_ends = dragged & ended
            step.rewards[dragged] = 0
            for flags in (step.terminated, step.truncated, step.lives_lost):
                flags[dragged] = False

    def _info(self, infos: dict[int, BatchInfo], successes: np.ndarray, step: Step, slot: int) -> Info:
        """:param infos: By the simulator's place. Unlike those of other batches, these outlast the next step."""
        if not step.playing[slot] or step.faults[slot]:
            return {}
        info = infos[self.place_of[slot]].of(self.row_of[slot]) | {TRUNCATED_KEY: bool(step.truncated[slot])}
        success = step.success[slot] if step.dones[slot] else successes[slot]
        if not np.isnan(success):
            info["is_success"] = bool(success)
        if step.dones[slot]:
            info[FINAL_OBSERVATION_KEY] = {key: array[slot].copy() for key, array in step.final_observations.items()}
            seconds = round(time.time() - self._start_time, 6)
            info["episode"] = {"r": float(step.monitored_returns[slot]), "l": int(step.lengths[slot]), "t": seconds}
        return info

    def close(self) -> None:
        for running in self.running:
            running.close()


def _as_index(numbers: np.ndarray) -> Index:
    """A slice if they are evenly spaced, since NumPy is several times as quick with one."""
    first, last = numbers[[0, -1]].tolist()
    stride = max((last - first) // max(len(numbers) - 1, 1), 1)
    return slice(first, last + 1, stride) if np.array_equal(numbers, range(first, last + 1, stride)) else numbers


def _running(task_set: TaskSet, envs_per_task: int) -> list[Running]:
    shares: dict[Batch, dict[str, tuple[np.ndarray, np.ndarray]]] = {}
    for index, (name, source) in enumerate(task_set.sources.items()):
        task = source if isinstance(source, BatchedTask) else _batched(task_set, name, envs_per_task)
        slots = index + len(task_set) * np.arange(len(task.rows))
        shares.setdefault(task.batch, {})[name] = task.rows, slots
    running = [Running(batch, own) for batch, own in shares.items()]
    first_of: dict[int, Running] = {}
    for each in running:
        if (first := first_of.setdefault(id(each.simulator.core), each)) is not each:
            raise ValueError(
                f"Tasks {first.shares[0].task!r} and {each.shares[0].task!r} are the same simulator. Make one for "
                "each, or share its envs out with TaskSet.from_batch."
            )
    return running


def _batched(task_set: TaskSet, name: str, n_envs: int) -> BatchedTask:
    """A task of single envs, beside batched ones."""
    if hasattr(task_set.sources[name], "check_enough_envs"):
        raise ValueError(f"Task {name!r} is a family, which cannot train beside a batched simulator.")
    makers = [partial(task_set.make_task, name)] * n_envs
    return BatchedTask.whole(name, partial(SyncVectorEnv, makers, autoreset_mode=AutoresetMode.DISABLED))
