"""A suite's training env on envpool: one batch of envs per task, behind SB3's ``VecEnv``."""

import time
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.logger import HumanOutputFormat, Logger
from stable_baselines3.common.vec_env import VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.env_batch import (
    FINAL_OBSERVATION_KEY,
    TRUNCATED_KEY,
    EnvBatch,
    Info,
    Observations,
    Step,
    copy_of,
)
from sb3_camrl.multitask.spaces import OBS_KEY, TASK_KEY, select
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.suites.batches import OfficialBatch, PoolBatch, PooledTask


def log_simulators(logger: Logger, task_set: Any, simulator: str) -> None:
    """Name the tasks that do not get the simulator that was asked for: on stdout, if there is no text log."""
    if simulator != "envpool":
        return
    (by_name,) = task_set.make_pooled_env.args
    if official := [name for name in task_set.names if by_name[name].port_differs]:
        has_text_log = any(isinstance(output, HumanOutputFormat) for output in logger.output_formats)
        say = logger.warn if has_text_log else print
        say(f"Training {', '.join(official)} on the official simulator, since envpool's port differs from it.")


class _Share(NamedTuple):
    """Some envs of one task's batch: their rows in it, and their slots."""

    batch: PoolBatch | OfficialBatch
    rows: np.ndarray
    slots: np.ndarray


class PooledEnv(VecEnv):
    """Slot ``i`` plays task ``i mod T``. Seeds are fixed here, since envpool takes none later."""

    def __init__(
        self,
        by_name: dict[str, PooledTask],
        task_set: TaskSet,
        envs_per_task: int,
        seed: int,
        max_episode_steps: int | None,
    ) -> None:
        self.task_set = task_set
        n_tasks = len(task_set)
        # envpool counts up from its seed, so neighbouring seeds would share most of their envs.
        seeds = np.random.default_rng(seed).integers(2**30, size=n_tasks).tolist()
        self.batches = [
            OfficialBatch(task_set, name, envs_per_task, own_seed)
            if by_name[name].port_differs
            else PoolBatch(by_name[name], envs_per_task, own_seed)
            for name, own_seed in zip(task_set.names, seeds, strict=True)
        ]
        n_slots = envs_per_task * n_tasks
        super().__init__(n_slots, task_set.spaces.env_observation_space(), task_set.action_space)
        self._one_hots = np.tile(np.eye(n_tasks, dtype=np.float32), (envs_per_task, 1))
        self._shape = (n_slots, *(task_set.observation_space.shape or ()))
        # envpool's own time limit is left alone, since MiniGrid's reward is a function of it.
        self._max_steps = max_episode_steps or np.inf
        self._lengths = np.zeros(n_slots, int)
        self._succeeded = np.zeros(n_slots, bool)
        self.success_rule = "any"
        self._shares: dict[bytes, list[_Share]] = {}

    def _shares_of(self, chosen: np.ndarray) -> list[_Share]:
        """Split these slots by batch. The latest answer is kept, since the same slots play for long."""
        if (key := chosen.tobytes()) not in self._shares:
            n_tasks = len(self.batches)
            rows_of = [by_row.nonzero()[0] for by_row in chosen.reshape(-1, n_tasks).T]
            shares = [
                _Share(self.batches[task], rows, rows * n_tasks + task)
                for task, rows in enumerate(rows_of)
                if len(rows)
            ]
            self._shares = {key: shares}
        return self._shares[key]

    def _blank(self) -> Observations:
        return {OBS_KEY: np.zeros(self._shape, np.float32), TASK_KEY: self._one_hots.copy()}

    def reset(self) -> VecEnvObs:
        observations = self._blank()
        for batch, rows, slots in self._shares_of(np.ones(self.num_envs, bool)):
            observations[OBS_KEY][slots] = batch.reset(rows)
        self._lengths[:] = 0
        self._succeeded[:] = False
        return observations

    def step_async(self, actions: np.ndarray, playing: np.ndarray | None = None) -> None:
        """:param playing: By slot. The other slots stand still."""
        self._playing = np.ones(self.num_envs, bool) if playing is None else playing
        self._lengths += self._playing
        for batch, rows, slots in self._shares_of(self._playing):
            batch.send(actions[slots], rows)

    def step_wait(self) -> VecEnvStepReturn:
        step = self.receive(self._blank())
        return step.observations, step.rewards, step.dones, step.infos()

    def receive(self, observations: Observations) -> Step:
        """Finish the step that ``step_async`` began.

        :param observations: The playing slots' rows are written into these.
        """
        step = Step(observations, self._playing, _info)
        shares = self._shares_of(self._playing)
        for batch, _, slots in shares:
            own = batch.receive()
            observations[OBS_KEY][slots] = own.observations
            step.rewards[slots] = own.rewards
            step.terminated[slots] = own.terminated
            step.truncated[slots] = own.truncated
            if own.success is not None:
                so_far = self._succeeded[slots] if self.success_rule == "any" else False
                step.success[slots] = self._succeeded[slots] = own.success | so_far
        step.truncated = (step.truncated | (self._lengths >= self._max_steps)) & ~step.terminated
        if np.count_nonzero(step.dones):  # envpool would spend the next step on the reset, and SB3 expects it now
            step.final_observations = copy_of(observations)
            for batch, rows, slots in shares:
                if np.count_nonzero(ended := step.dones[slots]):
                    observations[OBS_KEY][slots[ended]] = batch.reset(rows[ended])
            self._lengths[step.dones] = 0
            self._succeeded[step.dones] = False
        return step

    def close(self) -> None:
        for batch in self.batches:
            batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name != "render_mode":
            raise AttributeError(f"envpool's envs have no attribute {attr_name!r}.")
        return [None for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"envpool's envs have no attribute {attr_name!r}.")

    def env_method(self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object) -> list[Any]:
        raise AttributeError(f"envpool's envs have no method {method_name!r}.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _info(step: Step, slot: int) -> Info:
    if not step.dones[slot]:
        return {}
    final_observation = select(step.final_observations, slot)
    info: Info = {FINAL_OBSERVATION_KEY: deepcopy(final_observation), TRUNCATED_KEY: bool(step.truncated[slot])}
    return info if np.isnan(step.success[slot]) else info | {"is_success": bool(step.success[slot])}


class PooledBatch(EnvBatch):
    """A ``PooledEnv`` behind a ``VecMonitor``, whose record of the episodes is kept without a dict for every step."""

    def __init__(self, monitor: VecMonitor, env: PooledEnv) -> None:
        self._monitor = monitor
        self._env = env

    def step(self, actions: np.ndarray, playing: np.ndarray, shown: Observations) -> Step:
        monitor = self._monitor
        self._env.step_async(actions, playing)
        step = self._env.receive(copy_of(shown))
        monitor.episode_returns += step.rewards
        monitor.episode_lengths += playing
        for slot in step.dones.nonzero()[0].tolist():
            seconds = round(time.time() - monitor.t_start, 6)
            episode = {"r": monitor.episode_returns[slot], "l": monitor.episode_lengths[slot], "t": seconds}
            step.info(slot)["episode"] = episode
            step.monitored_returns[slot] = episode["r"]
            monitor.episode_count += 1
            monitor.episode_returns[slot] = monitor.episode_lengths[slot] = 0
            if monitor.results_writer:
                monitor.results_writer.write_row(episode)
        return step
