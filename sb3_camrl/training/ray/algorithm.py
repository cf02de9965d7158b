"""``n_workers``: where a per-task algorithm takes another way if its tasks are in Ray actors."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.learners.hook import has_hook
from sb3_camrl.learners.per_task import PerTaskAlgorithm
from sb3_camrl.multitask.checks import check_count
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.multitask.vec_env import has_outer_time_limit, monitor_beside
from sb3_camrl.saving.archive import File
from sb3_camrl.training.engine import PerTaskEngine
from sb3_camrl.training.faults import TaskFault
from sb3_camrl.training.ray.cluster import check_installed
from sb3_camrl.training.ray.engine import RemoteEngine
from sb3_camrl.training.ray.playback import RemoteSlots


class DistributedAlgorithm(PerTaskAlgorithm):
    """The workers live for one call of ``learn``. Between calls everything is in this process, as without them."""

    _remote: RemoteEngine | None = None

    def _setting_names(self) -> list[str]:
        return [*super()._setting_names(), "n_workers"]

    def _configure(self, settings: dict[str, Any]) -> None:
        self._n_workers = settings.pop("n_workers", 0)
        check_count("n_workers", self._n_workers, minimum=0)
        if self._n_workers > len(self.task_names):
            raise ValueError(f"n_workers={self._n_workers} is more than the {len(self.task_names)} tasks to share out.")
        super()._configure(settings)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"n_workers": int(self._n_workers)}

    def _training_env(self, bench: TrainingTasks) -> VecEnv:
        if not self._n_workers:
            return super()._training_env(bench)
        check_installed()
        monitor_file = monitor_beside(bench.given_env, "workers", "n_workers")
        given = bench.given_env
        if given is not None and self._run.max_episode_steps is None and has_outer_time_limit(given):
            raise ValueError("n_workers replaces the env, and would lose its TimeLimit. Set max_episode_steps as well.")
        bench.task_set.part(self.task_names)  # refuses tasks that cannot travel
        return RemoteSlots(bench, self._run.envs_per_task * len(self.task_names), monitor_file)

    def _begin_sampling(self, new_episodes: bool) -> None:
        if not self._n_workers:  # or each worker samples its own families
            super()._begin_sampling(new_episodes)

    @contextmanager
    def _running_engine(self) -> Iterator[PerTaskEngine]:
        if not self._n_workers:
            with super()._running_engine() as engine:
                yield engine
            return
        if hooked := [name for name, model in self.models.items() if has_hook(model)]:
            raise ValueError(f"With n_workers, the loss_hook on the tasks {hooked} would not reach their updates.")
        self.engine = self._choose_engine().name
        remote = RemoteEngine(self, self._n_workers)
        with closing(remote.crew):
            remote.crew.start()
            self._live_engine = self._remote = remote
            try:
                self._instruct(remote)
                yield remote
            finally:
                self._live_engine = self._remote = None
                remote.close()

    def _play_rounds(self, engine: PerTaskEngine, callback: BaseCallback, at_most: int) -> int:
        if self._remote is None:
            return super()._play_rounds(engine, callback, at_most)
        to_the_end = (self._total_timesteps - self.num_timesteps) / (self._collector.steps_per_round * self.n_envs)
        rounds = min(at_most, math.ceil(to_the_end))
        try:
            return rounds if self._remote.play(rounds, callback) else 0
        except TaskFault:
            self._learners.guard.undo_blow_up()
            raise

    def dump_logs(self) -> None:
        if self._remote is not None:
            self.logger.record("workers/epoch_bytes", self._remote.epoch_bytes)
        super().dump_logs()

    def _fetch(self, with_replay: bool) -> None:
        if self._remote is not None:
            self._remote.fetch(with_replay)

    def get_parameters(self) -> dict[str, dict]:
        self._fetch(with_replay=False)
        return super().get_parameters()

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        self._fetch(with_replay=False)  # for the tasks that are not given
        super().set_parameters(load_path_or_dict, exact_match, device)
        if self._remote is not None:
            self._remote.push_parameters()

    def save_replay_buffer(self, path: File) -> None:
        self._fetch(with_replay=True)
        super().save_replay_buffer(path)

    def _resume_state(self) -> dict[str, Any]:
        self._fetch(with_replay=True)
        return super()._resume_state()
