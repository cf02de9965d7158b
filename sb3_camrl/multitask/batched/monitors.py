"""The episodes of batched tasks, written to the monitor files of the env that they replace, such as RL Zoo's."""

import csv
import time
from itertools import repeat

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from sb3_camrl.multitask.env_batch import Step
from sb3_camrl.multitask.vec_env import local_envs
from sb3_camrl.multitask.wrapper_state import layers


class MonitorFiles:
    """A task's episodes go to the files of its first slot in the replaced env."""

    def __init__(self, replaced: VecEnv | None, n_tasks: int) -> None:
        self._n_tasks = n_tasks
        self._monitors: list[tuple[int, Monitor | VecMonitor]] = [
            (task, layer)
            for task, env in enumerate(local_envs(replaced)[:n_tasks] if replaced else ())
            for layer in (*layers(replaced), *layers(env))
            if isinstance(layer, Monitor | VecMonitor)
        ]

    def write(self, step: Step) -> None:
        """No Python runs for each episode, unless a monitor asks for entries of its info."""
        for task, monitor in self._monitors:
            slots = task + self._n_tasks * np.flatnonzero(step.dones[task :: self._n_tasks])
            if (writer := monitor.results_writer) is None or not len(slots):
                continue
            returns = step.monitored_returns[slots].round(6).tolist()
            seconds = round(time.time() - monitor.t_start, 6)
            keys = list(writer.logger.fieldnames)[3:]  # after "r", "l" and "t"
            entries = ([step.info(slot).get(key) for slot in slots.tolist()] for key in keys)
            csv.writer(writer.file_handler).writerows(
                zip(returns, step.lengths[slots].tolist(), repeat(seconds), *entries)
            )
            writer.file_handler.flush()
