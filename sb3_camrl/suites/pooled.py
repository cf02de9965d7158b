"""A suite's training env on envpool: one pool per task, behind SB3's ``VecEnv``."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.spaces import OBS_KEY, TASK_KEY
from sb3_camrl.multitask.task_set import TaskSet


class PooledTask(ABC):
    """What turns one of envpool's envs into a suite's task. All arrays are batches."""

    @abstractmethod
    def pool_arguments(self) -> tuple[str, dict[str, Any]]:
        """envpool's id and keywords."""

    @abstractmethod
    def observe(self, observations: Any) -> np.ndarray: ...

    def act(self, actions: np.ndarray) -> np.ndarray:
        return actions

    @abstractmethod
    def score(self, rewards: np.ndarray, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        """The task's rewards, and which steps succeeded (None without a success signal)."""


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
        envpool = import_extra("envpool", "fast")
        tasks = [by_name[name] for name in task_set.names]
        self.task_set, self._tasks = task_set, tasks
        # envpool counts up from its seed, so neighbouring seeds would share most of their envs.
        seeds = np.random.default_rng(seed).integers(2**30, size=len(tasks))
        self._pools = []
        for task, pool_seed in zip(tasks, seeds, strict=True):
            pool_id, keywords = task.pool_arguments()
            own_limit = envpool.make_spec(pool_id).config.max_episode_steps
            keywords |= {"max_episode_steps": min(own_limit, max_episode_steps or own_limit), "seed": int(pool_seed)}
            self._pools.append(envpool.make_gymnasium(pool_id, num_envs=envs_per_task, num_threads=1, **keywords))
        n_slots = envs_per_task * len(tasks)
        super().__init__(n_slots, task_set.spaces.env_observation_space(), task_set.action_space)
        self._one_hots = np.tile(np.eye(len(tasks), dtype=np.float32), (envs_per_task, 1))
        self._shape = (n_slots, *(task_set.observation_space.shape or ()))
        self._action_type = self._pools[0].spec.action_array_spec["action"].dtype
        self._succeeded = np.zeros(n_slots, bool)
        self._playing = list(range(len(tasks)))

    def _slots(self, task: int) -> slice:
        return slice(task, None, len(self._tasks))

    def reset(self) -> VecEnvObs:
        observations = np.empty(self._shape, np.float32)
        for index, (task, pool) in enumerate(zip(self._tasks, self._pools, strict=True)):
            observations[self._slots(index)] = task.observe(pool.reset()[0])
        self._succeeded[:] = False
        return {OBS_KEY: observations, TASK_KEY: self._one_hots.copy()}

    def step_async(self, actions: np.ndarray, playing: np.ndarray | None = None) -> None:
        """:param playing: By slot, and the same in all of a task's. The other slots stand still, and give zeros."""
        self._playing = [index for index in range(len(self._tasks)) if playing is None or playing[index]]
        for index in self._playing:
            task, pool = self._tasks[index], self._pools[index]
            own_actions = np.ascontiguousarray(task.act(actions[self._slots(index)]), self._action_type)
            # Naming the ids spares envpool working them out, which takes as long as a MiniGrid step.
            pool.send({"action": own_actions, "env_id": pool.all_env_ids, "players.env_id": pool.all_env_ids})

    def step_wait(self) -> VecEnvStepReturn:
        observations = np.zeros(self._shape, np.float32)
        rewards, dones = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, bool)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in self._playing:
            task, pool, slots = self._tasks[index], self._pools[index], self._slots(index)
            raw_observations, raw_rewards, terminated, truncated, info = pool.recv()
            observations[slots] = task.observe(raw_observations)
            rewards[slots], success = task.score(raw_rewards, info)
            dones[slots] = terminated | truncated
            if success is not None:
                self._succeeded[slots] |= success
            (ended,) = dones[slots].nonzero()
            for row in ended:
                slot = row * len(self._tasks) + index
                infos[slot]["terminal_observation"] = {
                    OBS_KEY: observations[slot].copy(),
                    TASK_KEY: self._one_hots[slot],
                }
                infos[slot]["TimeLimit.truncated"] = bool(truncated[row])
                if success is not None:
                    infos[slot]["is_success"] = bool(self._succeeded[slot])
            if len(ended):  # envpool would spend the next step on the reset, and SB3 expects it now
                observations[slots][ended] = task.observe(pool.reset(ended.astype(np.int32))[0])
        self._succeeded[dones] = False
        return {OBS_KEY: observations, TASK_KEY: self._one_hots.copy()}, rewards, dones, infos

    def close(self) -> None:
        for pool in self._pools:
            pool.close()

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
