"""The driver's stand-in for the workers' envs."""

import time

import numpy as np
from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.training_env import monitor_beside
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.training.ray.cluster import check_installed

_ELSEWHERE = "With n_workers the training envs live in the workers. Make one with TaskSet(tasks).make_env()."


def remote_slots(tasks: TrainingTasks, run: RunSettings) -> VecEnv:
    """Refuses what cannot be moved into workers."""
    for name in tasks.batched:
        raise ValueError(f"Task {name!r} is a batched simulator, which trains in this process. Leave out n_workers.")
    if run.env_processes:
        raise ValueError("n_workers and env_processes both share out the envs. Give only one.")
    check_installed()
    monitor_file = monitor_beside(tasks.given_env, "workers", "n_workers")
    own = [name for name in tasks.spaces.names if name not in tasks.task_set.suite_tasks]
    if own and (normalized := tasks.task_set.having("obs_rms")):
        raise ValueError(
            f"With n_workers, the statistics of the wrappers in the tasks {normalized} would stay in the workers. "
            "Use normalize_obs=True in their place."
        )
    tasks.task_set.check_enough_envs(run.envs_per_task)
    tasks.task_set.part(tasks.spaces.names)  # refuses tasks that cannot travel
    return RemoteSlots(tasks, run.envs_per_task * len(tasks.spaces.names), monitor_file)


class RemoteSlots(VecEnv):
    """Has the spaces and the number of slots that SB3's callbacks ask about, and keeps the monitor file."""

    def __init__(self, tasks: TrainingTasks, n_slots: int, monitor_file: str | None) -> None:
        super().__init__(n_slots, tasks.observation_space, tasks.action_space)
        self._blank: dict[str, np.ndarray] = {
            key: np.zeros((n_slots, *(part.shape or ())), part.dtype) for key, part in tasks.observation_space.items()
        }
        self._started = time.time()
        self._monitor = ResultsWriter(monitor_file, {"t_start": self._started}) if monitor_file else None

    def log_episode(self, episode: dict[str, float]) -> None:
        if self._monitor is not None:
            seconds = round(time.time() - self._started, 6)
            self._monitor.write_row({"r": episode["r"], "l": episode["l"], "t": seconds})

    def reset(self) -> VecEnvObs:
        return self._blank

    def step_async(self, actions: np.ndarray) -> None:
        raise RuntimeError(_ELSEWHERE)

    def step_wait(self) -> VecEnvStepReturn:
        raise RuntimeError(_ELSEWHERE)

    def close(self) -> None:
        if self._monitor is not None:
            self._monitor.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[None]:
        if attr_name != "render_mode":
            raise AttributeError(_ELSEWHERE)
        return [None for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        raise AttributeError(_ELSEWHERE)

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[object]:
        raise AttributeError(_ELSEWHERE)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
