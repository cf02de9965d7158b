"""The base of every multi-task algorithm: SB3's contract over a task set."""

import time
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import get_system_info
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.algorithm.settings import RunSettings, flatten_settings, take_fields
from sb3_camrl.multitask import resuming
from sb3_camrl.multitask.checks import check_count, check_positive
from sb3_camrl.multitask.evaluation import EvaluationResult, evaluate_tasks, held_in_eval_mode
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.sampling import Curricula
from sb3_camrl.multitask.spaces import TASK_KEY, Observation, map_arrays, select, task_indices
from sb3_camrl.multitask.task_set import Tasks
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.saving import model_file as saving
from sb3_camrl.saving.archive import File
from sb3_camrl.training.episodes import EpisodeLog

# Far from the seeds that people train with, so that evaluation does not replay training episodes.
EVALUATION_SEED = 1_000_003


class MultiTaskAlgorithm(BaseAlgorithm):
    """Takes the tasks, owns the env and the normalisation, and leaves learning to its subclasses."""

    zoo_name: ClassVar[str]
    """Its ``--algo`` in RL Zoo, and the name of its YAML."""
    _until_learn_ends: ExitStack

    def __init__(
        self,
        tasks: Tasks | VecEnv | None,
        *,
        env: Tasks | VecEnv | None,
        seed: int | None,
        verbose: int,
        device: th.device | str,
        tensorboard_log: str | None,
        _loaded: TrainingTasks | None = None,
        **settings: Any,
    ) -> None:
        if seed is not None:
            check_count("seed", seed, minimum=0)
            seed = int(seed)
        super().__init__(
            BasePolicy, None, 0.0, tensorboard_log=tensorboard_log, verbose=verbose, device=device, seed=seed
        )
        self._bench = _loaded or TrainingTasks.from_arguments(tasks, env)
        self.observation_space, self.action_space = self._bench.observation_space, self._bench.action_space
        use_suite = _loaded is None and self._bench.given_env is None
        defaults = suite_defaults(self.zoo_name, self._bench.task_set) if use_suite else {}
        given = flatten_settings(settings)
        settings = self._adapt_defaults(defaults, given, self.action_space) | given
        self._given_settings, self._curricula = sorted(given), Curricula()
        self._set_up(settings, loaded=_loaded is not None)

    def _set_up(self, settings: dict[str, Any], loaded: bool) -> None:
        self._run = take_fields(RunSettings, settings | self._bench.env_settings(settings, training=not loaded))
        self._configure({key: value for key, value in settings.items() if not hasattr(self._run, key)})
        if not loaded:  # a loaded model may only be wanted for predicting
            self._check_memory()
        self.n_envs = self._run.envs_per_task * len(self.task_names)
        self._normalizer = ObservationNormalizer(self._bench.network_space, self._run.normalize_obs)
        self._episodes = EpisodeLog(self.task_names, self._run.stats_window_size)
        self.set_random_seed(self.seed)
        if not loaded or (self._bench.given_env is not None and self._run.simulator == "official"):
            self._attach_env()
        self._setup_model()

    @classmethod
    def _adapt_defaults(cls, defaults: dict[str, Any], given: dict[str, Any], actions: spaces.Space) -> dict[str, Any]:
        """A suite's settings, once the user's choice of learner or preset has had its say on them."""
        return defaults

    @abstractmethod
    def _configure(self, settings: dict[str, Any]) -> None:
        """Check and keep the settings that are not ``RunSettings``."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """What ``_configure`` kept, with defaults filled in, so that a saved model outlives a change of defaults."""

    @abstractmethod
    def _check_memory(self) -> None:
        """Refuse buffers that cannot fit."""

    @abstractmethod
    def _default_steps_per_task(self) -> int: ...

    @abstractmethod
    def _train(self, callback: BaseCallback, log_interval: int | None) -> None:
        """Learn until ``num_timesteps`` reaches ``_total_timesteps`` or the callback stops it."""

    @abstractmethod
    def _policies(self) -> list[BasePolicy]: ...

    @abstractmethod
    def _act(self, task: int, observation: Observation, deterministic: bool) -> np.ndarray:
        """One task's common-space action for a normalised observation, or for a batch."""

    @property
    def task_names(self) -> list[str]:
        return self._bench.spaces.names

    def _training_env(self, bench: TrainingTasks) -> VecEnv:
        return bench.training_env(self._run, self.seed)

    def _attach_env(self) -> None:
        self.env = self._training_env(self._bench)
        self.n_envs = self.env.num_envs
        self._last_obs = None

    def _move_to(self, bench: TrainingTasks) -> None:
        """Take a larger set of tasks, whose env is made on first use."""
        self._bench, self.observation_space, self.env, self._last_obs = bench, bench.observation_space, None, None
        self.n_envs = self._run.envs_per_task * len(self.task_names)
        recent, self._episodes = self._episodes.state(), EpisodeLog(self.task_names, self._run.stats_window_size)
        self._episodes.restore(recent)

    def get_env(self) -> VecEnv | None:
        """The training env. A loaded model makes it on first use, or gives None if its tasks were not stored."""
        if self.env is None and self._bench.has_tasks:
            self._attach_env()
        return self.env

    def set_env(self, env: Tasks | VecEnv, force_reset: bool = True) -> None:
        """Train on other envs of the same tasks: a ``VecEnv`` with as many slots, or whatever ``tasks`` takes."""
        bench = self._bench.with_tasks(env)
        n_slots = self._run.envs_per_task * len(self.task_names)
        if bench.given_env is not None and bench.given_env.num_envs != n_slots:
            raise ValueError(
                f"set_env needs {n_slots} envs, as the model has, not {bench.given_env.num_envs}. "
                "Use load(path, env=...) to change their number."
            )
        last_obs = None if force_reset or bench.given_env is None else self._last_obs
        self.env = self._training_env(bench)
        self._bench, self.n_envs, self._last_obs = bench, n_slots, last_obs

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, as SB3's ``learn`` does.

        :param total_timesteps: Steps summed over all tasks, probes included. The default is ``n_timesteps``.
        :param log_interval: Epochs between two writes of the log, or None for no writes.
        """
        if total_timesteps is None:
            total_timesteps = self._run.n_timesteps or self._default_steps_per_task() * len(self.task_names)
        if total_timesteps != 0:
            check_positive("total_timesteps", total_timesteps)
        if self.env is None:
            self._attach_env()
        self._bench.check_trainable()
        self._check_memory()
        tb_log_name = tb_log_name or type(self).__name__
        if new_episodes := reset_num_timesteps or self._last_obs is None:
            self._on_new_episodes()
        self._begin_sampling(new_episodes)
        with self._containing_faults(new_episodes), ExitStack() as self._until_learn_ends:
            total_timesteps, callback = self._setup_learn(
                int(total_timesteps), callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            callback.on_training_start(locals(), globals())
            try:
                self._train(callback, log_interval)
            except BaseException:
                self._last_obs = None  # a step may be half done, so the next call starts new episodes
                raise
            callback.on_training_end()
        return self

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        """Samplers come last, after a ``ResumeCallback`` has put their state back."""
        if samplings := list(self._curricula.samplings.values()):
            given = callback if isinstance(callback, list | BaseCallback) else ConvertCallback(callback)
            callback = [*(given if isinstance(given, list) else [given]), *samplings]
        return super()._init_callback(callback, progress_bar)

    def _begin_sampling(self, new_episodes: bool) -> None:
        self._curricula.begin(self, self._bench.known_tasks, new_episodes)

    def _on_new_episodes(self) -> None:
        """Called before the env is reset, which abandons the episodes in progress."""

    @abstractmethod
    def _containing_faults(self, new_episodes: bool) -> AbstractContextManager:
        """Spans all of ``learn``, from before the env's first reset."""

    def dump_logs(self) -> None:
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        self._episodes.record(self.logger)
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        *,
        task: str | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The action for an observation, or for a batch.

        :param task: With a name, the observation and the action are that task's own. Without, they are the
            task-set env's, whose observation says which task it is. A set of one task needs no name.
        """
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict got the (observation, info) pair of env.reset(). Pass the observation alone.")
        task_spaces = self._bench.spaces
        if isinstance(observation, Mapping) and TASK_KEY in observation:
            if task is not None:
                raise ValueError(f"This observation of a task-set env says which task it is. Leave out task={task!r}.")
            return self._predict_by_one_hot(observation, deterministic), state
        if task is None and len(self.task_names) > 1:
            raise ValueError(f"Say which task this observation is from, with task= one of {self.task_names}.")
        task = self.task_names[0] if task is None else task
        index = task_spaces.index(task)
        try:
            action = self._act(index, self._normalizer(task_spaces.encode(task, observation)), deterministic)
        except ValueError as error:
            raise ValueError(f"Task {task!r}: {error}") from error
        return task_spaces.decode(task, action), state

    def _predict_by_one_hot(self, observation: Mapping[str, Any], deterministic: bool) -> np.ndarray:
        tasks = task_indices(observation, len(self.task_names))
        inputs = self._normalizer(map_arrays(np.asarray, self._bench.spaces.without_task(observation)))
        if tasks.ndim == 0:
            return self._act(int(tasks), inputs, deterministic)
        actions = np.zeros((len(tasks), *(self.action_space.shape or ())), self.action_space.dtype)
        for task in np.unique(tasks):
            actions[tasks == task] = self._act(task, select(inputs, tasks == task), deterministic)
        return actions

    def evaluate(
        self, n_eval_episodes: int = 10, deterministic: bool | None = None, seed: int = EVALUATION_SEED
    ) -> EvaluationResult:
        """Play each task on a new env of its own. Training's envs and random numbers are left as they were.

        :param n_eval_episodes: Episodes per task.
        :param deterministic: By default true for continuous actions. Discrete ones are sampled, since a greedy
            policy can loop for ever in a grid.
        """
        check_count("n_eval_episodes", n_eval_episodes)
        check_count("seed", seed, minimum=0)
        self._bench.check_unwrapped("evaluate", "Use SB3's evaluate_policy on an env with the same wrappers.")
        self._bench.warn_of_lost_wrappers("evaluate")
        greedy = isinstance(self.action_space, spaces.Box) if deterministic is None else deterministic

        def act(task: str, observation: Any) -> Any:
            action, _ = self.predict(observation, deterministic=greedy, task=task)
            return action[()]  # envs that look actions up in a dict need a scalar

        with held_in_eval_mode(self._policies()):
            return evaluate_tasks(self._bench.task_set, act, n_eval_episodes, seed, self._run.max_episode_steps)

    def _state(self) -> dict[str, Any]:
        """What training has changed, besides weights, as JSON values and arrays."""
        return {
            "num_timesteps": self.num_timesteps,
            "episodes": self._episode_num,
            "normalizer": self._normalizer.state(),
            "samplers": self._curricula.state(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.num_timesteps, self._episode_num = state["num_timesteps"], state["episodes"]
        self._normalizer.restore(state["normalizer"])
        self._curricula.restore(state.get("samplers", []))

    def _resume_state(self) -> dict[str, Any]:
        """What a run needs, beyond a saved model, to go on as if it had never stopped."""
        assert self.env is not None
        return {
            "given_settings": self._given_settings,
            "random": resuming.random_state(),
            "env_episodes": resuming.episode_records(self.env),
            "observations": self._last_obs,
            "episode_starts": self._last_episode_starts,
            "recent_episodes": self._episodes.state(),
        }

    @abstractmethod
    def _restore_run(self, state: dict[str, Any]) -> list[int]:
        """Take back the subclass's part of ``_resume_state``, and return the slots that are still in play."""

    def _saved(self, extra_state: dict[str, Any]) -> saving.SavedModel:
        common = {"seed": self.seed, "verbose": self.verbose, "tensorboard_log": self.tensorboard_log}
        settings = common | vars(self._run) | self._settings()
        rewards = getattr(self._bench.known_tasks, "suite_arguments", {}).get("rewards")
        return saving.SavedModel(
            self.zoo_name, self._bench, settings, self._state() | extra_state, self.get_parameters(), rewards
        )

    def save(self, path: File) -> None:  # type: ignore[override]
        """Write one zip file. An existing one is replaced only once the new one is complete."""
        saving.write(path, self._saved({}))

    @classmethod
    def load(
        cls,
        path: File,
        env: Tasks | VecEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        tasks: Tasks | None = None,
        **kwargs: Any,
    ) -> Self:
        """Read a file that ``save`` wrote. Like SB3's files it can run code, so load only what you trust.

        :param tasks: The same tasks in the same order, where they could not be stored. ``env`` does the same.
        :param custom_objects: Settings to use in place of stored ones, which are then not unpickled.
        :param force_reset: Accepted as in SB3. A loaded model always starts new episodes.
        :param kwargs: Settings to change.
        """
        if tasks is not None and env is not None:
            raise ValueError("Pass tasks or env, not both.")
        if print_system_info:
            get_system_info()
        given = env if tasks is None else tasks
        saved = saving.read(path, cls.zoo_name, custom_objects, unpickle_tasks=given is None)
        bench = saved.bench if given is None else saved.bench.with_tasks(given)
        settings = cls._change_settings(saved.settings, flatten_settings(kwargs))
        model = cls(None, env=None, device=device, _loaded=bench, **settings)
        model.set_parameters(saved.parameters)
        model._restore(saved.state)
        return model

    @classmethod
    def _change_settings(cls, saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        return {"decay_steps": None} | saved | changes  # as files from before that setting were trained
