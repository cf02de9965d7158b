"""One SB3 model per task, trained in lockstep: all of CAMRL and Independent but the decision who teaches whom."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.learners import replay_file
from sb3_camrl.learners.collector import Collector
from sb3_camrl.learners.engine import Engine, Learners, PullMode
from sb3_camrl.learners.export import standalone_model
from sb3_camrl.learners.faults import FaultGuard
from sb3_camrl.learners.models import (
    ALGORITHMS,
    LearnerSpec,
    copy_parameters,
    learner_keywords,
    resolve_algorithm,
    restore_parameters,
)
from sb3_camrl.learners.off_policy import OffPolicyCollector
from sb3_camrl.learners.on_policy import OnPolicyCollector
from sb3_camrl.learners.probes import ProbeSchedule
from sb3_camrl.learners.selection import EngineChoice, choose_engine
from sb3_camrl.multitask.algorithm import MultiTaskAlgorithm
from sb3_camrl.multitask.archive import File, atomic_writer, read_archive
from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.episodes import Episode
from sb3_camrl.multitask.normalization import RewardScaler
from sb3_camrl.multitask.saving import read_parameters
from sb3_camrl.multitask.settings import RunSettings, field_names
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.multitask.task_set import Tasks
from sb3_camrl.multitask.workbench import refuse_policy_first

_OWN_SETTINGS = ["algo", "policy", "engine", "shared_init"]
_EPOCHS_PER_SNAPSHOT = 10


class PerTaskAlgorithm(MultiTaskAlgorithm):
    """
    :param tasks: A suite's name, one task, a list of tasks, a mapping from names to tasks, or a ``TaskSet``.
        A task is a Gymnasium id, a function that returns an env, or an env.
    :param algo: "SAC", "A2C", "PPO" or a subclass. The default is SAC for Box actions and A2C for the others.
    :param algo_kwargs: Keywords for each task's SB3 model. They may also be given at the top level.
    :param envs_per_task: Parallel envs of each task.
    :param policy: Each task's SB3 policy. The default follows from the observations.
    :param env: The same as ``tasks``, under the name that RL Zoo uses.
    :param engine: "stacked" updates all tasks in one batch, "sb3" calls each model's ``train()``, and
        "auto" takes the first wherever it gives the same result.
    :param settings: Any other setting in docs/reference.md, or any keyword of the SB3 class.
    """

    models: dict[str, Any]
    """Each task's SB3 model. It sees the common spaces, and normalised observations if those are on."""
    engine: str
    """The engine in use: "stacked" or "sb3"."""

    _pull_mode = PullMode()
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
        engine: str | None = None,
        seed: int | None = None,
        verbose: int = 0,
        device: th.device | str = "auto",
        tensorboard_log: str | None = None,
        **settings: Any,
    ) -> None:
        refuse_policy_first(tasks, type(self).__name__)
        named = {
            "algo": algo,
            "algo_kwargs": algo_kwargs,
            "envs_per_task": envs_per_task,
            "policy": policy,
            "engine": engine,
        }
        settings |= {name: value for name, value in named.items() if value is not None}
        super().__init__(
            tasks, env=env, seed=seed, verbose=verbose, device=device, tensorboard_log=tensorboard_log, **settings
        )

    @classmethod
    def _adapt_defaults(cls, defaults: dict[str, Any], given: dict[str, Any], actions: spaces.Space) -> dict[str, Any]:
        suites_algo = resolve_algorithm(defaults.get("algo"), actions)
        if "algo" not in given or issubclass(resolve_algorithm(given["algo"], actions), suites_algo):
            return defaults
        tuned_for_another = learner_keywords(suites_algo)
        return {name: value for name, value in defaults.items() if name not in tuned_for_another}

    def _setting_names(self) -> list[str]:
        return [
            *_OWN_SETTINGS,
            *field_names(RunSettings),
            "algo_kwargs",
            "seed",
            "verbose",
            "device",
            "tensorboard_log",
        ]

    def _configure(self, settings: dict[str, Any]) -> None:
        self._engine_choice = settings.get("engine", "auto")
        check_choice("engine", self._engine_choice, ["auto", "sb3", "stacked"])
        self._shared_init = settings.get("shared_init", True)
        if not isinstance(self._shared_init, bool):
            raise ValueError(f"shared_init must be True or False, not {self._shared_init!r}.")
        algo_class = resolve_algorithm(settings.get("algo"), self.action_space)
        kwargs = {name: value for name, value in settings.items() if name not in _OWN_SETTINGS}
        self._spec = LearnerSpec.checked(algo_class, settings.get("policy"), kwargs, self._setting_names())

    def _settings(self) -> dict[str, Any]:
        algo_class = self._spec.algo_class
        algo = algo_class.__name__ if algo_class in ALGORITHMS.values() else algo_class
        own = {
            "algo": algo,
            "policy": self._spec.policy,
            "engine": self._engine_choice,
            "shared_init": self._shared_init,
        }
        return own | learner_keywords(algo_class) | self._spec.kwargs

    def _setup_model(self) -> None:
        n_tasks, envs_per_task = len(self.task_names), self._run.envs_per_task
        # Only the first model seeds the global generators; the others draw on from there.
        models = [
            self._spec.build(
                self._bench.network_space, self.action_space, envs_per_task, None if task else self.seed, self.device
            )
            for task in range(n_tasks)
        ]
        for task, model in enumerate(models[1:], start=1):
            model.action_space.seed(None if self.seed is None else self.seed + task)
            if self._shared_init:
                model.policy.load_state_dict(models[0].policy.state_dict())
        self.models = dict(zip(self.task_names, models, strict=True))
        self._learners = Learners(
            models,
            self._normalizer,
            RewardScaler(n_tasks, self._run.reward_scale, models[0].gamma),
            FaultGuard(self, models),
        )
        self._probes = ProbeSchedule(n_tasks, envs_per_task, self._probe_share, self.seed)
        collector_class = OffPolicyCollector if self._learners.off_policy else OnPolicyCollector
        self._collector: Collector = collector_class(self, self._learners, self._probes, self._on_episode)
        self.engine = self._choose_engine().name
        self.learning_rate, self.lr_schedule = models[0].learning_rate, models[0].lr_schedule
        self._epochs = self._rounds_into_epoch = 0
        self._metrics: dict[str, np.ndarray] = {}
        self._live_engine: Engine | None = None
        self._epoch_anchors: tuple[str, list[np.ndarray]] = (self.engine, [])

    def _check_memory(self) -> None:
        self._spec.check_memory(
            self._bench.network_space, self.action_space, len(self.task_names), self._run.envs_per_task
        )

    @property
    def set_aside(self) -> dict[str, str]:
        """With ``on_fault="set_aside"``: the tasks that have stopped training, and why."""
        return dict(self._learners.guard.reasons)

    def _containing_faults(self, new_episodes: bool) -> AbstractContextManager:
        if new_episodes:  # with its env reset, a task that was set aside gets another chance
            self._learners.guard.set_reasons({})
        return self._learners.guard.containing()

    def _default_steps_per_task(self) -> int:
        return 20_000 if self._learners.off_policy else 100_000

    def _on_new_episodes(self) -> None:
        self._collector.start_episodes()

    def _on_episode(self, episode: Episode) -> None:
        self._episode_num += 1
        self._episodes.add(episode)

    def _end_epoch(self, engine: Engine) -> None:
        """Decide on the next epoch."""

    def _instruct(self, engine: Engine) -> None:
        """Hand the current decision to the engine and the probe schedule."""

    def _train(self, callback: BaseCallback, log_interval: int | None) -> None:
        self._learners.guard.begin()
        self._collector.prepare()
        self._logged_at, engine_changed = self.num_timesteps, True
        while engine_changed:
            choice = self._choose_engine()
            self.engine = choice.name
            if self.verbose >= 1:
                self.logger.info(f"Using the {choice.name} engine: {choice.reason}.")
            with self._running(choice.engine_class(self._learners, self._pull_mode)) as engine:
                engine_changed = self._run_epochs(engine, callback, log_interval)
        if log_interval and self._logged_at != self.num_timesteps:
            self.dump_logs()

    @contextmanager
    def _running(self, engine: Engine) -> Iterator[Engine]:
        """An epoch can span two calls of ``learn``, or a resume, and keeps its odds and anchors."""
        try:
            self._live_engine, engine.metrics = engine, self._metrics
            odds = self._probes.odds
            self._instruct(engine)
            if odds is not None:
                self._probes.odds = odds
            if self._rounds_into_epoch and self._epoch_anchors[0] == self.engine:
                for tensor, saved in zip(engine.anchors(), self._epoch_anchors[1], strict=False):
                    tensor.copy_(th.as_tensor(saved))
            yield engine
        finally:
            self._epoch_anchors, self._live_engine = self._anchors(), None
            engine.close()

    def _anchors(self) -> tuple[str, list[np.ndarray]]:
        if self._live_engine is None:
            return self._epoch_anchors
        return self.engine, [tensor.cpu().numpy() for tensor in self._live_engine.anchors()]

    def _choose_engine(self) -> EngineChoice:
        return choose_engine(self._engine_choice, self._learners, self._pull_mode)

    def _run_epochs(self, engine: Engine, callback: BaseCallback, log_interval: int | None) -> bool:
        """Until training ends or, returning True, until a callback has changed what engine the models need."""
        rounds_per_epoch = math.ceil(
            self._run.epoch_steps / (self._collector.steps_per_round * self._run.envs_per_task)
        )
        aside = self.set_aside
        while self.num_timesteps < self._total_timesteps and self._collector.play_round(engine, callback):
            if self.set_aside != aside:  # a task that was just set aside must stop teaching
                aside = self.set_aside
                self._instruct(engine)
            self._rounds_into_epoch += 1
            if self._rounds_into_epoch < rounds_per_epoch:
                continue
            self._epochs, self._rounds_into_epoch = self._epochs + 1, 0
            if log_interval and self._epochs % log_interval == 0:
                self.dump_logs()
            if self._epochs % _EPOCHS_PER_SNAPSHOT == 0:
                self._learners.guard.take_snapshots()
            self._end_epoch(engine)
            self._instruct(engine)
            if self._choose_engine().name != self.engine:
                return True
        return False

    def dump_logs(self) -> None:
        self._logged_at = self.num_timesteps
        self.logger.record("time/epochs", self._epochs, exclude="tensorboard")
        self.logger.record("train/engine", self.engine, exclude="tensorboard")
        for name, per_task in self._metrics.items():
            if (known := self._learners.guard.active & ~np.isnan(per_task)).any():
                self.logger.record(f"train/{name}", float(per_task[known].mean()))
        super().dump_logs()

    def _act(self, task: int, observation: Observation, deterministic: bool) -> np.ndarray:
        return self._learners.models[task].predict(observation, deterministic=deterministic)[0]

    def export(self, task: str, path: File) -> None:
        """Save one task's model as a stock SB3 file on that task's own spaces. Loading it needs SB3 alone."""
        model = self._learners.models[self._bench.spaces.index(task)]
        self._bench.check_unwrapped("export", "Use save() and predict() behind the same wrappers.")
        self._bench.warn_of_lost_wrappers("export")
        exported = standalone_model(model, self._spec, self._bench.spaces, self._normalizer, task)
        with atomic_writer(path, ".zip") as stream:
            exported.save(stream)

    def get_parameters(self) -> dict[str, dict]:
        """Copies of every task's weights, optimizer states and temperature, by task name."""
        return {name: copy_parameters(model) for name, model in self.models.items()}

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Take what ``get_parameters`` gave, or the same from a saved file.

        :param exact_match: If false, some tasks may be missing.
        """
        given = (
            load_path_or_dict
            if isinstance(load_path_or_dict, dict)
            else read_parameters(read_archive(load_path_or_dict))
        )
        if not given.keys() <= self.models.keys() or (exact_match and len(given) != len(self.models)):
            raise ValueError(f"The parameters are for the tasks {list(given)}, and the model has {self.task_names}.")
        for name, parameters in given.items():
            restore_parameters(self.models[name], parameters)
        self._epoch_anchors = (self.engine, [])

    @property
    def replay_buffer(self) -> dict[str, Any] | None:
        """Each task's replay buffer, once an off-policy model has begun to learn."""
        buffers = {name: getattr(model, "replay_buffer", None) for name, model in self.models.items()}
        return None if None in buffers.values() else buffers

    def save_replay_buffer(self, path: File) -> None:
        """Write the filled part of every task's replay buffer to one file."""
        replay_file.write(path, self.models)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """:param truncate_last_traj: Accepted as in SB3. An unfinished episode is always marked as cut off."""
        replay_file.read(path, self.models)
        self._last_obs = None

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "epochs": self._epochs,
            "rounds_into_epoch": self._rounds_into_epoch,
            "probe_steps": self._probes.probe_steps,
            "reward_scaler": self._learners.reward_scaler.state(),
            "updates": [model._n_updates for model in self.models.values()],
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._epochs, self._rounds_into_epoch = state["epochs"], state["rounds_into_epoch"]
        self._probes.probe_steps = state["probe_steps"]
        self._learners.reward_scaler.restore(state["reward_scaler"])
        for model, updates in zip(self.models.values(), state["updates"], strict=True):
            model._n_updates, model.num_timesteps = updates, self.num_timesteps // len(self.models)

    def _resume_state(self) -> dict[str, Any]:
        return super()._resume_state() | {
            "replay": replay_file.replay_state(self.models),
            "collector": self._collector.state(),
            "metrics": self._metrics,
            "anchors": self._anchors(),
            "set_aside": list(self.set_aside.items()),
        }

    def _restore_run(self, state: dict[str, Any]) -> list[int]:
        replay_file.restore_replay("The checkpoint", state["replay"], self.models)
        self._collector.restore(state["collector"])
        self._metrics, self._epoch_anchors = state["metrics"], tuple(state["anchors"])
        self._learners.guard.set_reasons(dict(state["set_aside"]))
        return np.flatnonzero(self._learners.guard.active[self._probes.tasks]).tolist()
