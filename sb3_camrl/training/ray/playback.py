"""The driver's stand-in for the workers' envs, and the replay of their steps to the callbacks."""

import time
from collections import defaultdict
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.training.ray.messages import Ending

_ELSEWHERE = "With n_workers the training envs live in the workers. Make one with TaskSet(tasks).make_env()."


class RemoteSlots(VecEnv):
    """Has the spaces and the number of slots that SB3's callbacks ask about, and keeps the monitor file."""

    def __init__(self, bench: TrainingTasks, n_slots: int, monitor_file: str | None) -> None:
        super().__init__(n_slots, bench.observation_space, bench.action_space)
        self._blank: Any = {
            key: np.zeros((n_slots, *(part.shape or ())), part.dtype) for key, part in bench.observation_space.items()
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

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name != "render_mode":
            raise AttributeError(_ELSEWHERE)
        return [None for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(_ELSEWHERE)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(_ELSEWHERE)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def play_back(algorithm: Any, callback: BaseCallback, all_rewards: np.ndarray, endings: list[Ending]) -> bool:
    """Count an epoch's steps, and call the callback for each until it says stop. False if it did.

    :param all_rewards: (steps, slots)
    """
    by_step, keep_going = defaultdict(list), True
    for ending in endings:
        by_step[ending.step].append(ending)
    for step, rewards in enumerate(all_rewards):
        algorithm.num_timesteps += len(rewards)
        dones, infos = np.zeros(len(rewards), bool), [dict[str, Any]() for _ in rewards]
        for _, slot, probing, info in by_step[step]:
            dones[slot], infos[slot] = True, info
            algorithm.env.log_episode(info["episode"])
            if not probing:
                algorithm._update_info_buffer([info], dones[[slot]])
        if keep_going:
            callback.update_locals({"self": algorithm, "rewards": rewards, "dones": dones, "infos": infos})
            keep_going = bool(callback.on_step())
    return keep_going
