"""The epoch loop around SB3 models that one collector feeds, be they one per task or one for all."""

import math
from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.settings import RunSettings, field_names
from sb3_camrl.learners import replay_file
from sb3_camrl.learners.algorithms import learner_keywords, resolve_algorithm
from sb3_camrl.learners.collector import Collector
from sb3_camrl.learners.off_policy import OffPolicyCollector
from sb3_camrl.learners.on_policy import OnPolicyCollector
from sb3_camrl.learners.spec import LearnerSpec, copy_parameters, restore_parameters
from sb3_camrl.multitask.normalization import RewardScaler
from sb3_camrl.multitask.task_set import Tasks
from sb3_camrl.multitask.training_tasks import refuse_policy_first
from sb3_camrl.saving.archive import File, read_archive
from sb3_camrl.saving.model_file import read_parameters
from sb3_camrl.training.engine import Engine, Learners
from sb3_camrl.training.episodes import Episode
from sb3_camrl.training.faults import FaultGuard
from sb3_camrl.training.probes import ProbeSchedule

_COMMON_SETTINGS = ["algo", "algo_kwargs", "policy", "seed", "verbose", "device", "tensorboard_log"]

EngineKind = TypeVar("EngineKind", bound=Engine)


class LockstepAlgorithm(MultiTaskAlgorithm, Generic[EngineKind]):
    """
    :param tasks: A suite's name, one task, a list of tasks, a mapping from names to tasks, or a ``TaskSet``.
        A task is a Gymnasium id, a function that returns an env, or an env.
    :param algo: The SB3 learner, by name or class.
    :param algo_kwargs: The learner's keywords. They may also be given at the top level.
    :param envs_per_task: Parallel envs of each task.
    :param policy: The SB3 policy, by name or class.
    :param env: The same as ``tasks``, under the name that RL Zoo uses.
    :param settings: Any other setting in docs/reference.md, or any keyword of the learner.
    """

    _spec: LearnerSpec
    _probe_share = 0.0

    def __init__(
        self,
        tasks: Tasks | VecEnv | None = None,
        algo: str | type | None = None,
        *,
        algo_kwargs: dict[str, Any] | None = None,
        envs_per_task: int | None = None,
        policy: str | type[BasePolicy] | None = None,
        env: Tasks | VecEnv | None = None,
        seed: int | None = None,
        verbose: int = 0,
        device: th.device | str = "auto",
        tensorboard_log: str | None = None,
        **settings: Any,
    ) -> None:
        refuse_policy_first(tasks, type(self).__name__)
        named = {"algo": algo, "algo_kwargs": algo_kwargs, "envs_per_task": envs_per_task, "policy": policy}
        settings |= {name: value for name, value in named.items() if value is not None}
        self._epochs = self._rounds_into_epoch = 0
        super().__init__(
            tasks, env=env, seed=seed, verbose=verbose, device=device, tensorboard_log=tensorboard_log, **settings
        )

    @classmethod
    def _learner_class(cls, algo: Any, actions: spaces.Space) -> Any:
        return resolve_algorithm(algo, actions)

    @classmethod
    def _adapt_defaults(cls, defaults: dict[str, Any], given: dict[str, Any], actions: spaces.Space) -> dict[str, Any]:
        if "learning_rate" in given:  # the user's rate is meant as it stands
            defaults = {name: value for name, value in defaults.items() if name != "decay_steps"}
        if "algo" not in given or not defaults:
            return defaults
        suites_algo = cls._learner_class(defaults.get("algo"), actions)
        if issubclass(cls._learner_class(given["algo"], actions), suites_algo):
            return defaults
        tuned_for_another = [*learner_keywords(suites_algo), "decay_steps"]
        return {name: value for name, value in defaults.items() if name not in tuned_for_another}

    def _setting_names(self) -> list[str]:
        """What to suggest for a misspelt setting, besides the learner's keywords."""
        return [*_COMMON_SETTINGS, *field_names(RunSettings)]

    def _check_memory(self, n_added: int = 0) -> None:
        self._spec.check_memory(
            self._bench.network_space, self.action_space, len(self.task_names) + n_added, self._run.envs_per_task
        )

    def _assemble(self, models: dict[str, Any], shared: bool = False) -> None:
        """:param models: One per task, or the one that is ``shared``, by their names in a saved file"""
        n_tasks, listed = len(self.task_names), list(models.values())
        self._named_models = models
        self._probes = ProbeSchedule(n_tasks, self._run.envs_per_task, self._probe_share, self.seed)
        scaler = RewardScaler(n_tasks, self._run.reward_scale, listed[0].gamma)
        self._learners = Learners(listed, self._normalizer, scaler, FaultGuard(self, listed, shared), shared)
        collector_class = OffPolicyCollector if self._learners.off_policy else OnPolicyCollector
        self._collector: Collector = collector_class(self, self._learners, self._probes, self._on_episode)
        self.learning_rate, self.lr_schedule = listed[0].learning_rate, listed[0].lr_schedule
        self._metrics: dict[str, np.ndarray] = {}

    @property
    def set_aside(self) -> dict[str, str]:
        """With ``on_fault="set_aside"``: the tasks that have stopped training, and why."""
        return dict(self._learners.guard.reasons)

    def _containing_faults(self, new_episodes: bool) -> AbstractContextManager:
        if new_episodes:  # with its env reset, a task that was set aside gets another chance
            self._learners.guard.set_reasons({})
        return self._learners.guard.containing()

    def _policies(self) -> list[BasePolicy]:
        return [model.policy for model in self._learners.models]

    def _default_steps_per_task(self) -> int:
        return 20_000 if self._learners.off_policy else 100_000

    def _on_new_episodes(self) -> None:
        self._collector.start_episodes()

    def _on_episode(self, episode: Episode) -> None:
        self._episode_num += 1
        self._episodes.add(episode)
        self._collector.advice.on_episode(episode)

    @abstractmethod
    def _running_engine(self) -> AbstractContextManager[EngineKind]: ...

    def _needs_another_engine(self) -> bool:
        return False

    def _end_epoch(self, engine: EngineKind) -> None:
        """Decide on the next epoch."""

    def _instruct(self, engine: EngineKind) -> None:
        """Hand the current decision to the engine and the probe schedule."""

    def _play_rounds(self, engine: EngineKind, callback: BaseCallback, at_most: int) -> int:
        """How many were played, or 0 if the callback stopped training."""
        return int(self._collector.play_round(engine, callback))

    def _train(self, callback: BaseCallback, log_interval: int | None) -> None:
        self._learners.guard.begin()
        self._collector.prepare()
        self._logged_at, engine_changed = self.num_timesteps, True
        while engine_changed:
            with self._running_engine() as engine:
                engine.metrics = self._metrics
                engine_changed = self._run_epochs(engine, callback, log_interval)
        if log_interval and self._logged_at != self.num_timesteps:
            self.dump_logs()

    def _run_epochs(self, engine: EngineKind, callback: BaseCallback, log_interval: int | None) -> bool:
        """Until training ends or, returning True, until a callback has changed what engine the models need."""
        rounds_per_epoch = math.ceil(
            self._run.epoch_steps / (self._collector.steps_per_round * self._run.envs_per_task)
        )
        aside = self.set_aside
        while self.num_timesteps < self._total_timesteps:
            if not (played := self._play_rounds(engine, callback, max(rounds_per_epoch - self._rounds_into_epoch, 1))):
                break
            if self.set_aside != aside:  # a task that was just set aside must stop teaching
                aside = self.set_aside
                self._instruct(engine)
            self._rounds_into_epoch += played
            if self._rounds_into_epoch < rounds_per_epoch:
                continue
            self._epochs, self._rounds_into_epoch = self._epochs + 1, 0
            if log_interval and self._epochs % log_interval == 0:
                self.dump_logs()
            self._learners.guard.end_epoch(self._epochs)
            self._end_epoch(engine)
            self._instruct(engine)
            if self._needs_another_engine():
                return True
        return False

    def dump_logs(self) -> None:
        self._logged_at = self.num_timesteps
        self.logger.record("time/epochs", self._epochs, exclude="tensorboard")
        for name, per_task in self._metrics.items():
            if (known := self._learners.guard.active & ~np.isnan(per_task)).any():
                self.logger.record(f"train/{name}", float(per_task[known].mean()))
        super().dump_logs()

    def get_parameters(self) -> dict[str, dict]:
        """Copies of every model's weights, optimizer states and temperature, by task name or under "shared"."""
        return {name: copy_parameters(model) for name, model in self._named_models.items()}

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Take what ``get_parameters`` gave, or the same from a saved file.

        :param exact_match: If false, some tasks may be missing.
        """
        given, models = load_path_or_dict, self._named_models
        if not isinstance(given, dict):
            given = read_parameters(read_archive(given))
        if not given.keys() <= models.keys() or (exact_match and len(given) != len(models)):
            raise ValueError(f"The parameters are for the tasks {list(given)}, and the model has {list(models)}.")
        for name, parameters in given.items():
            restore_parameters(models[name], parameters)

    @property
    def replay_buffer(self) -> dict[str, Any] | None:
        """Each model's replay buffer, once an off-policy model has begun to learn."""
        buffers = {name: getattr(model, "replay_buffer", None) for name, model in self._named_models.items()}
        return None if None in buffers.values() else buffers

    def save_replay_buffer(self, path: File) -> None:
        """Write the filled part of every replay buffer to one file."""
        replay_file.write(path, self._named_models)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """:param truncate_last_traj: Accepted as in SB3. An unfinished episode is always marked as cut off."""
        replay_file.read(path, self._named_models)
        self._last_obs = None

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "epochs": self._epochs,
            "rounds_into_epoch": self._rounds_into_epoch,
            "probe_steps": self._probes.probe_steps,
            "reward_scaler": self._learners.reward_scaler.state(),
            "updates": [model._n_updates for model in self._learners.models],
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._epochs, self._rounds_into_epoch = state["epochs"], state["rounds_into_epoch"]
        self._probes.probe_steps = state["probe_steps"]
        self._learners.reward_scaler.restore(state["reward_scaler"])
        for model, updates in zip(self._learners.models, state["updates"], strict=True):
            model._n_updates, model.num_timesteps = updates, self.num_timesteps // len(self.task_names)

    def _resume_state(self) -> dict[str, Any]:
        return super()._resume_state() | {
            "replay": replay_file.replay_state(self._named_models),
            "collector": self._collector.state(),
            "metrics": self._metrics,
            "set_aside": list(self.set_aside.items()),
        }

    def _restore_run(self, state: dict[str, Any]) -> list[int]:
        replay_file.restore_replay("The checkpoint", state["replay"], self._named_models)
        self._collector.restore(state["collector"])
        self._metrics = state["metrics"]
        self._learners.guard.set_reasons(dict(state["set_aside"]))
        return np.flatnonzero(self._learners.guard.active[self._probes.tasks]).tolist()
