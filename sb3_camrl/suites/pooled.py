"""A suite's training env on envpool: one batch of envs per task, behind SB3's ``VecEnv``."""

from typing import Any

import numpy as np
from stable_baselines3.common.logger import HumanOutputFormat, Logger
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.spaces import OBS_KEY, TASK_KEY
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
        self.task_set, n_tasks = task_set, len(task_set)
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
        self._lengths, self._succeeded = np.zeros(n_slots, int), np.zeros(n_slots, bool)
        self.success_rule = "any"
        self._rows = np.arange(envs_per_task)
        self._playing: list[tuple[int, np.ndarray, Any]] = []  # a task, the rows of its batch, and their slots

    def _slots(self, task: int) -> slice:
        return slice(task, None, len(self.batches))

    def reset(self) -> VecEnvObs:
        observations = np.empty(self._shape, np.float32)
        for task, batch in enumerate(self.batches):
            observations[self._slots(task)] = batch.reset(self._rows)
        self._lengths[:], self._succeeded[:] = 0, False
        return {OBS_KEY: observations, TASK_KEY: self._one_hots.copy()}

    def step_async(self, actions: np.ndarray, playing: np.ndarray | None = None) -> None:
        """:param playing: By slot. The other slots stand still, and give zeros."""
        n_tasks = len(self.batches)
        if playing is None:
            self._playing = [(task, self._rows, self._slots(task)) for task in range(n_tasks)]
        else:
            by_task = playing.reshape(-1, n_tasks).T
            rows_of = {task: by_task[task].nonzero()[0] for task in np.flatnonzero(by_task.any(axis=1)).tolist()}
            self._playing = [(task, rows, rows * n_tasks + task) for task, rows in rows_of.items()]
        self._lengths += 1 if playing is None else playing
        for task, rows, slots in self._playing:
            self.batches[task].send(actions[slots], rows)

    def step_wait(self) -> VecEnvStepReturn:
        observations = np.zeros(self._shape, np.float32)
        rewards, dones = np.zeros(self.num_envs, np.float32), self._lengths >= self._max_steps
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for task, rows, slots in self._playing:
            batch = self.batches[task]
            observations[slots], rewards[slots], terminated, truncated, success = batch.receive()
            dones[slots] |= terminated | truncated
            if success is not None:
                self._succeeded[slots] = success | (self._succeeded[slots] & (self.success_rule == "any"))
            (ended,) = dones[slots].nonzero()
            for at in ended:
                slot = rows[at] * len(self.batches) + task
                infos[slot]["terminal_observation"] = {
                    OBS_KEY: observations[slot].copy(),
                    TASK_KEY: self._one_hots[slot],
                }
                infos[slot]["TimeLimit.truncated"] = not terminated[at]
                if success is not None:
                    infos[slot]["is_success"] = bool(self._succeeded[slot])
            if len(ended):  # envpool would spend the next step on the reset, and SB3 expects it now
                observations[rows[ended] * len(self.batches) + task] = batch.reset(rows[ended])
        self._lengths[dones], self._succeeded[dones] = 0, False
        return {OBS_KEY: observations, TASK_KEY: self._one_hots.copy()}, rewards, dones, infos

    def close(self) -> None:
        for batch in self.batches:
            batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name != "render_mode":
            raise AttributeError(f"envpool's envs have no attribute {attr_name!r}.")
        return [None for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"envpool's envs have no attribute {attr_name!r}.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"envpool's envs have no method {method_name!r}.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
