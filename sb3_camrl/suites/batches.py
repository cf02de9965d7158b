"""The envs of one task, stepped as a batch: on envpool, or on the official simulator."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.type_aliases import Info, Keywords


class PooledTask(ABC):
    """What turns one of envpool's envs into a suite's task. All arrays are batches."""

    action_repeat = 1
    """The simulator's steps for each action. Its episodes must last a multiple of them."""

    @property
    def port_differs(self) -> bool:
        """Whether envpool's env is another task than the official one, as benchmarks/simulators/simulators.py finds."""
        return False

    @abstractmethod
    def pool_arguments(self) -> tuple[str, Keywords]:
        """envpool's id and keywords."""

    @abstractmethod
    def observe(self, observations: Any) -> np.ndarray: ...

    def act(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def official_rewards(self, rewards: np.ndarray, observations: Any) -> np.ndarray:
        """Those of one simulator step, with any mistake of the port's put right."""
        return rewards

    @abstractmethod
    def score(self, rewards: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray | None]:
        """The task's rewards, and which steps succeeded (None without a success signal)."""


class BatchStep(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray | None


class PoolBatch:
    """One task's envs on envpool, which step in a thread of its own between ``send`` and ``receive``."""

    def __init__(self, task: PooledTask, n_envs: int, seed: int) -> None:
        pool_id, keywords = task.pool_arguments()
        envpool = import_extra("envpool", "fast")
        self.pool = envpool.make_gymnasium(pool_id, num_envs=n_envs, num_threads=1, seed=seed, **keywords)
        self._task = task
        self._action_type = self.pool.spec.action_array_spec["action"].dtype

    def reset(self, rows: np.ndarray) -> np.ndarray:
        return self._task.observe(self.pool.reset(rows.astype(np.int32))[0])

    def send(self, actions: np.ndarray, rows: np.ndarray) -> None:
        own_actions = np.ascontiguousarray(self._task.act(actions), self._action_type)
        ids = rows.astype(np.int32)
        # Naming the ids spares envpool working them out, which takes as long as a MiniGrid step.
        self._sent = {"action": own_actions, "env_id": ids, "players.env_id": ids}
        self.pool.send(self._sent)

    def receive(self) -> BatchStep:
        observations, rewards, terminated, truncated, info = self.pool.recv()
        rewards = self._task.official_rewards(rewards, observations)
        for _ in range(self._task.action_repeat - 1):
            observations, more, terminated, truncated, info = self.pool.step(self._sent)
            rewards = rewards + self._task.official_rewards(more, observations)
        rewards, success = self._task.score(rewards, info)
        return BatchStep(self._task.observe(observations), rewards, terminated, truncated, success)

    def close(self) -> None:
        self.pool.close()


class OfficialBatch:
    def __init__(self, task_set: TaskSet, name: str, n_envs: int, seed: int) -> None:
        self._envs = [task_set.make_task(name) for _ in range(n_envs)]
        self._first_seeds = {row: seed + row for row in range(n_envs)}

    def reset(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._envs[row].reset(seed=self._first_seeds.pop(row, None))[0] for row in rows])

    def send(self, actions: np.ndarray, rows: np.ndarray) -> None:
        self._sent = zip(rows, actions, strict=True)

    def receive(self) -> BatchStep:
        steps = [self._envs[row].step(action) for row, action in self._sent]
        observations, rewards, terminated, truncated, infos = map(np.array, zip(*steps, strict=True))
        success = np.array([info["success"] for info in infos], bool) if "success" in infos[0] else None
        return BatchStep(observations, rewards, terminated, truncated, success)

    def close(self) -> None:
        for env in self._envs:
            env.close()
