"""SB3's contract over a task set. The algorithm holds a group and a director, and passes between them."""

import time
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger, get_system_info
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_camrl.algorithm import direction
from sb3_camrl.algorithm.acting import Prediction, act_by_task
from sb3_camrl.algorithm.attributes import TaskModels, elsewhere, from_group, learners_with, own_attributes
from sb3_camrl.algorithm.best_weights import pinned_copy
from sb3_camrl.algorithm.callback_feed import CallbackFeed
from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.algorithm.evaluations import play_own_envs, weigh_tasks_equally
from sb3_camrl.algorithm.hyperparams import hyperparams_file
from sb3_camrl.algorithm.loading import ARGUMENTS, check_keywords, with_changes
from sb3_camrl.algorithm.log import describe_engines, record_group, record_pace, record_states
from sb3_camrl.algorithm.overview import TaskRow, summary, task_rows
from sb3_camrl.algorithm.progress import NOT_GIVEN, showing_progress, terminal_is_free
from sb3_camrl.algorithm.settings import Method, Settings, Stored, resolve
from sb3_camrl.algorithm.shortcuts import shortcut_for
from sb3_camrl.algorithm.starting import resume_episodes, start_afresh
from sb3_camrl.algorithm.takeover import changed_defaults
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.events import Event
from sb3_camrl.curriculum.messages import Director, EqualShares, Report
from sb3_camrl.curriculum.schedule import Schedule
from sb3_camrl.curriculum.schedule_settings import ScheduleSettings
from sb3_camrl.exporting.files import export_task
from sb3_camrl.learners.building import share_initial_weights, task_learner
from sb3_camrl.learners.importing import import_into
from sb3_camrl.learners.learner import Learner, change_all
from sb3_camrl.learners.replay_state import replay_state, restore_replay
from sb3_camrl.multitask.checks import check_choice, check_count, check_flag, check_positive
from sb3_camrl.multitask.evaluation import EVALUATION_SEED, EvaluationResult, summarise
from sb3_camrl.multitask.memory import check_fits
from sb3_camrl.multitask.normalization import ObservationNormalizer, Standardizer
from sb3_camrl.multitask.one_task import check_one_task
from sb3_camrl.multitask.player import Shortcut
from sb3_camrl.multitask.randomness import private_randomness, random_state
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.multitask.task_set import Tasks, TaskSet
from sb3_camrl.multitask.training_tasks import TrainingTasks, refuse_policy_first
from sb3_camrl.saving import model_file
from sb3_camrl.saving.archive import Archive, File, read_archive, write_archive
from sb3_camrl.saving.callback_state import all_callbacks
from sb3_camrl.saving.checkpoints import Checkpoint, ResumeCallback, newest_checkpoint
from sb3_camrl.saving.model_file import SavedModel
from sb3_camrl.suites.pooled import log_simulators
from sb3_camrl.training.anchors import Transfer
from sb3_camrl.training.engines import Planner
from sb3_camrl.training.group import Group
from sb3_camrl.training.ray.driver import Driver
from sb3_camrl.training.ray.remote_slots import remote_slots
from sb3_camrl.training.selection import plan_engines

_REPLAY_SUFFIX = ".pkl"  # RL Zoo and CheckpointCallback name the file; it holds no pickle


class Candidate(NamedTuple):
    """A task that can be added, and what the model would be with it."""

    tasks: TrainingTasks
    settings: Settings
    layout: tuple


class MultiTaskAlgorithm(BaseAlgorithm):
    """The base of every multi-task model."""

    zoo_name: ClassVar[str]
    """Its ``--algo`` in RL Zoo, the name of its YAML, and what its files are marked with."""
    method: ClassVar[Method] = Method()

    def __init__(
        self,
        tasks: Tasks | VecEnv | None = None,
        algo: str | type | None = None,
        *,
        algo_kwargs: dict[str, Any] | None = None,
        task_kwargs: Mapping[str, Mapping[str, Any]] | None = None,
        director: Director | None = None,
        envs_per_task: int | None = None,
        policy: str | type[BasePolicy] | None = None,
        env: Tasks | VecEnv | None = None,
        seed: int | None = None,
        verbose: int = NOT_GIVEN,
        device: th.device | str = "auto",
        tensorboard_log: str | None = None,
        **settings: Any,
    ) -> None:
        """Build the model. A suite's name makes its entry in zoo/hyperparams the defaults.

        :param tasks: A suite's name, one task, a list of tasks, a mapping from names to tasks, a ``TaskSet`` or a
            ``VecEnv``. A task is a Gymnasium id, a function that returns an env, or an env.
        :param algo: The SB3 learner, by name or class. By default SAC for Box actions, and else A2C, or PPO where all
            tasks share a network.
        :param algo_kwargs: The learner's keywords. They may also be given at the top level.
        :param task_kwargs: By task, any of the learner's keywords, ``policy``, ``reward_scale`` or ``decay_steps``.
        :param director: A curriculum of your own: an object whose ``direct(report)`` returns a ``Directive``.
        :param envs_per_task: Parallel envs of each task, by default 1.
        :param policy: The SB3 policy, by name or class. The default suits the observations.
        :param env: The same as ``tasks``, under the name that RL Zoo uses.
        :param seed: As in SB3.
        :param verbose: As in SB3. If it is not given, ``learn`` shows its progress where a terminal is free for it.
        :param device: As in SB3.
        :param tensorboard_log: As in SB3.
        :param settings: Any keyword of the learner, and the settings that the class's docstring lists or leads to.
        """
        refuse_policy_first(tasks, type(self).__name__)
        direction.check_director(director)
        if director is not None:
            self._require_own_models("director")
            if settings.setdefault("rest", False):
                raise ValueError("rest=True is a director of its own, and yours would take its place.")
        if seed is not None:
            check_count("seed", seed, minimum=0)
            seed = int(seed)
        super().__init__(BasePolicy, None, 0.0, None, 100, tensorboard_log, verbose, device, seed=seed)
        named = {"algo": algo, "algo_kwargs": algo_kwargs, "task_kwargs": task_kwargs, "envs_per_task": envs_per_task}
        settings |= {name: value for name, value in (named | {"policy": policy}).items() if value is not None}
        self._own_director, self._env_seed, self._in_learn = director, seed, False
        self._driver: Driver | None = None
        self._loaded = "_loaded" in settings
        if self._loaded:
            self._tasks, chosen = settings.pop("_loaded")
            self._set_up(self._resolve(self._tasks, {}, Stored(settings, chosen)))
        else:
            self._tasks = TrainingTasks.from_arguments(tasks, env)
            if self._tasks.given_env is not None:
                check_one_task(self._tasks.given_env)
            self._set_up(self._resolve(self._tasks, settings))
        self._built_in = {*vars(self), "_built_in"}

    # Building the parts

    @classmethod
    def _resolve(cls, tasks: TrainingTasks, given: Mapping[str, Any], stored: Stored | None = None) -> Settings:
        """A user's subclass has the YAML of the class that it comes from."""
        names = [vars(each)["zoo_name"] for each in cls.__mro__ if "zoo_name" in vars(each)]
        yaml = next(name for name in names if hyperparams_file(name).is_file())
        return resolve(cls.method, yaml, tasks, given, stored)

    def _set_up(self, settings: Settings) -> None:
        self._settings, self.env = settings, None
        self.observation_space, self.action_space = self._tasks.observation_space, self._tasks.action_space
        self.n_envs = settings.run.envs_per_task * len(self.task_names)
        self._check_settings()
        if not self._loaded:  # a loaded model may only be wanted for predicting
            self._check_memory(settings, self.task_names)
        super().set_random_seed(self.seed)
        if not self._loaded or (self._tasks.given_env is not None and settings.run.simulator == "official"):
            self.env = self._training_env(self._tasks)
        self._setup_model()

    def _check_settings(self) -> None:
        """Those that are the method's own."""
        own = self._settings.own
        check_choice("engine", own["engine"] or "auto", ["auto", "sb3", "stacked"])
        check_flag("shared_init", own["shared_init"])
        check_count("n_workers", own["n_workers"], minimum=0)
        if own["n_workers"] > len(self.task_names):
            raise ValueError(
                f"n_workers={own['n_workers']} is more than the {len(self.task_names)} tasks to share out."
            )

    def _check_memory(self, settings: Settings, names: list[str]) -> None:
        built = {each.name: each.settings.spec for each in self._group.learners} if "_group" in vars(self) else {}
        specs = [built.get(name) or built.get("shared") or settings.learner_of(name) for name in names]
        sizes = self._tasks.network_space, self.action_space, settings.run.envs_per_task
        check_fits([spec.buffer_need(*sizes) for spec in specs])

    def _setup_model(self) -> None:
        self._assemble(
            self._new_learners(ObservationNormalizer(self._tasks.network_space, self._settings.run.normalize_obs))
        )
        spending = ScheduleSettings.among(self._settings.own, () if self._loaded else self._settings.chosen)
        parts = self.task_names, spending, self._adviser(), self._settings.run.epoch_steps
        self._schedule = Schedule(*parts) if spending.rest else None
        director = self._own_director or self._schedule or self._adviser() or EqualShares()
        self._direction = direction.Direction(director, bool(self._transfer().parts))
        self.chronicle = Chronicle()
        self._note_written_weights()

    def _new_learner(
        self, tasks: TrainingTasks, task: int, settings: Settings, pooled: ObservationNormalizer
    ) -> Learner:
        spec = settings.learner_of(tasks.spaces.names[task])
        return task_learner(tasks, task, spec, pooled, settings.run.envs_per_task, self.seed, self.device)

    def _new_learners(self, pooled: ObservationNormalizer) -> list[Learner]:
        learners = [
            self._new_learner(self._tasks, task, self._settings, pooled) for task in range(len(self.task_names))
        ]
        if self._settings.own["shared_init"]:
            share_initial_weights(learners)
        return learners

    def _adviser(self) -> Coordinator | None:
        """The director of pulls and probes, if the method has one."""
        return None

    def _transfer(self) -> Transfer:
        return Transfer()

    def _planner(self) -> Planner:
        return partial(plan_engines, self._settings.own["engine"] or "auto", self._transfer().sequential)

    def _assemble(self, learners: list[Learner]) -> None:
        self._group = Group(self._tasks, learners, self._settings.run, self._transfer(), self._planner(), self.seed)
        for name in learners[0].settings.names:  # SB3's constructor has made some of these our own
            vars(self).pop(name, None)

    def _training_env(self, tasks: TrainingTasks) -> VecEnv:
        run = self._settings.run
        env = (
            remote_slots(tasks, run) if self._settings.own.get("n_workers") else tasks.training_env(run, self._env_seed)
        )
        self.n_envs = env.num_envs
        return env

    # What SB3 keeps on a model, and we keep in the parts

    def __getattr__(self, name: str) -> Any:
        """The learners' settings read as on an SB3 model. Where tasks differ, those without their own count."""
        if learners := learners_with(self, name):
            own = self._settings.task_kwargs
            plain = [each for each in learners if name not in {*own.get(each.name, ()), *each.settings.edits}]
            return (plain or learners)[0].settings.read(name)
        raise AttributeError(elsewhere(self, name) or f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """Setting one of the learners' settings changes it for every task."""
        if learners := learners_with(self, name):
            change_all(learners, {name: value})
            return
        if name not in vars(self) and (pointer := elsewhere(self, name)):
            raise AttributeError(pointer)
        if "_group" in vars(self) and name in self._settings.flat().keys() - vars(self).keys():
            warnings.warn(f"Setting model.{name} changes nothing. Give it to the constructor or to load.", stacklevel=2)
        super().__setattr__(name, value)

    num_timesteps = from_group(lambda group: group.budget.spent, Group.set_steps)
    _last_obs = from_group(
        lambda group: group.slots.observations, lambda group, new: setattr(group.slots, "observations", new)
    )
    _last_episode_starts = from_group(lambda group: group.slots.episode_starts)
    _episode_num = from_group(lambda group: group.episodes.count)
    _n_updates = from_group(lambda group: max(learner.model._n_updates for learner in group.learners))
    _current_progress_remaining = from_group(lambda group: group.budget.share_left)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the global generators, the envs and training.

        :param seed: None changes nothing.
        """
        super().set_random_seed(seed)
        if seed is not None:
            self._env_seed = seed
            self._group.seed(seed)

    # The tasks

    @property
    def task_names(self) -> list[str]:
        """The tasks' names, in the order that all arrays have."""
        return self._tasks.spaces.names

    @property
    def task_set(self) -> TaskSet:
        """Makes new envs of the model's tasks."""
        return self._tasks.task_set

    @property
    def task_steps(self) -> dict[str, int]:
        """The steps taken in each task's envs. Their sum is ``num_timesteps``."""
        return dict(zip(self.task_names, self._group.budget.task_steps.tolist(), strict=True))

    def report(self) -> Report:
        """How the tasks stand, as a director would be told: their steps, and their latest returns and successes."""
        return self._group.report()

    def _task_rows(self) -> list[TaskRow]:
        return task_rows(self._group, self._schedule, self._direction.directive, self._in_learn)

    def __str__(self) -> str:
        return summary(type(self).__name__, self._group, self._task_rows())

    @property
    def settings(self) -> dict[str, Any]:
        """All that the model was built with, defaults included, as keywords."""
        return self._settings.flat()

    @property
    def director(self) -> Director:
        """Yours, or the algorithm's own."""
        return self._direction.director

    @property
    def events(self) -> list[Event]:
        """With ``rest=True``: what the curriculum did, to whom, and at which step."""
        return list(self._schedule.roster.events) if self._schedule else []

    @property
    def resting(self) -> list[str]:
        """With ``rest=True``: the tasks that have passed an exam, and keep the weights that did."""
        return self._schedule.resting(self._in_learn) if self._schedule else []

    @property
    def models(self) -> dict[str, Any]:
        """Each task's SB3 model. It sees the common spaces, and normalised observations if those are on."""
        if self.method.shared:
            raise AttributeError("models")
        return TaskModels(self._models())

    def _models(self) -> dict[str, Any]:
        return {learner.name: learner.model for learner in self._group.learners}

    @property
    def engine(self) -> str:
        """The engine in use: "stacked", or "sb3" if any task needs that one."""
        if self.method.shared:
            raise AttributeError("engine")
        return self._group.engines.name

    @property
    def set_aside(self) -> dict[str, str]:
        """With ``on_fault="set_aside"``: the tasks that have stopped training, and why."""
        return dict(self._group.guard.reasons)

    @property
    def frozen(self) -> list[str]:
        """The tasks that ``freeze`` has stopped, or whose policies have no parameter that requires a gradient."""
        return [learner.name for learner in self._group.learners if learner.frozen]

    def standardizer(self, task: str) -> Standardizer:
        """The map, as it is now, from observations in the common space to the inputs of ``models[task]``.

        Its ``statistics`` hold the mean and the std of each key that it changes. Ask again once the model has learned.

        :param task: Its name
        """
        return self._acting_for(task).standardizer

    def freeze(self, task: str) -> None:
        """The task takes no more steps and no updates, acts exactly as it does now, and still teaches.

        :param task: Its name. It stays frozen in saved files. If a callback freezes the last task, ``learn`` ends.
        """
        self._learner(task, "freeze").freeze()

    def unfreeze(self, task: str) -> None:
        """Let a frozen task learn on from where it is.

        :param task: Its name
        """
        self._learner(task, "unfreeze").unfreeze()

    def import_model(self, task: str, model: Any, vec_normalize: VecNormalize | File | None = None) -> None:
        """Make a stock SB3 model the task's own. It acts as it did, and learns on unless it is frozen.

        Its optimizers start afresh. Off-policy it warms up with random actions, unless ``learning_starts`` is 0.

        :param task: Its name. The critic is taken as it is, so the task needs the model's ``reward_scale``.
        :param model: The model, or its file. It must be on the task's own spaces, and have the task's network.
        :param vec_normalize: The ``VecNormalize`` that it was trained behind, or its file. By default the model's own.
        """
        self._require_idle(f"A model cannot be imported for task {task!r}")
        import_into(self._learner(task, "import_model"), self._tasks.spaces, model, vec_normalize)
        self._group.forget(self._tasks.spaces.index(task))
        self._note_given_policies([self._tasks.spaces.index(task)])

    def _note_given_policies(self, tasks: Iterable[int]) -> None:
        for task in tasks if self._schedule else ():
            self._schedule.roster.forget(task)  # type: ignore[union-attr]
            self._group.copies.drop(task)
            self._group.pools.given.add(task)

    def _note_other_tasks(self) -> None:
        for task in self._schedule.doubt() if self._schedule else ():
            self._group.copies.drop(task)

    def _show_best_policies(self) -> None:
        if self._schedule:
            self._group.copies.show(self._schedule.behind_their_copies())

    def _note_written_weights(self) -> None:
        """Those that the user has put straight into ``models``, between two calls of ``learn``."""
        if self._schedule and not self._in_learn:
            self._note_given_policies(self._group.copies.written_to())

    def export(self, task: str, path: File) -> None:
        """Save one task's policy, on that task's own spaces. ``help("sb3_camrl.exporting")`` describes the files.

        :param task: Its name
        :param path: If it ends in ".onnx", an ONNX graph of the deterministic ``predict``. Else a stock SB3 file.
        """
        learner = self._acting_for(task)
        self._tasks.check_unwrapped("export", "Use save() and predict() behind the same wrappers.")
        self._tasks.warn_of_lost_wrappers("export")
        export_task(learner, self._tasks, task, path)

    def add_task(
        self, name: str, task: TaskSource, *, task_kwargs: Mapping[str, Any] | None = None
    ) -> dict[str, float]:
        """Give one more task a model of its own, which the next ``learn`` trains beside the others.

        :param name: The new task's
        :param task: A Gymnasium id, a function that returns an env, or an env. It must fit the networks' spaces.
        :param task_kwargs: Its own settings
        :return: Nothing but an empty dict, since without transfer no policy is tried on it
        """
        self._admit(self._candidate(name, task, task_kwargs))
        return {}

    def _candidate(self, name: str, task: TaskSource, task_kwargs: Mapping[str, Any] | None) -> Candidate:
        """Raises if the task cannot join, and changes nothing."""
        self._require_own_models("add_task")
        self._require_idle(f"Task {name!r} cannot be added")
        tasks, given = (
            self._tasks.with_added_task(name, task),
            {"task_kwargs": {name: task_kwargs}} if task_kwargs else {},
        )
        settings = self._resolve(tasks, given, Stored(self._settings.flat(), self._settings.chosen))
        self._check_memory(settings, tasks.spaces.names)
        with private_randomness(0):
            return Candidate(
                tasks, settings, self._new_learner(tasks, len(self.task_names), settings, self._group.normalizer).layout
            )

    def _admit(self, candidate: Candidate, teacher: Learner | None = None) -> None:
        self._note_written_weights()
        earlier, self._tasks, self._settings = self._group, candidate.tasks, candidate.settings
        if self._settings.run.simulator == "envpool":
            warnings.warn(
                "envpool runs only a suite's own tasks, so training moves to the official envs.", stacklevel=3
            )
            self._settings = replace(self._settings, run=replace(self._settings.run, simulator="official"))
        self.observation_space, self.env = self._tasks.observation_space, None
        self.n_envs = self._settings.run.envs_per_task * len(self.task_names)
        newcomer = self._new_learner(self._tasks, len(earlier.names), self._settings, earlier.normalizer)
        newcomer.join(earlier.learners, teacher, own_settings=self._settings.task_kwargs.get(newcomer.name, {}))
        self._assemble([*earlier.learners, newcomer])
        state = earlier.state()
        self._group.restore(
            state | {"task_steps": [*state["task_steps"], 0], "learners": [*state["learners"], newcomer.state()]}
        )
        self._group.copies.restore(earlier.copies.state())
        self._direction.restore(None)
        if self._schedule:
            self._schedule.add_task(newcomer.name)
            self._note_written_weights()

    def _learner(self, task: str, action: str) -> Learner:
        self._require_own_models(action)
        return self._acting_for(task)

    def _acting_for(self, task: str) -> Learner:
        return self._group.learners[self._group.learner_of[self._tasks.spaces.index(task)]]

    def _require_own_models(self, action: str) -> None:
        if self.method.shared:
            raise TypeError(f"{action} needs a model for each task, as in CAMRL and Independent. Here all share one.")

    def _require_idle(self, refusal: str) -> None:
        if self._in_learn:
            raise RuntimeError(f"{refusal} during learn(). Stop, do it, and learn on.")

    def get_env(self) -> VecEnv | None:
        """The training env. A loaded model makes it on first use, or gives None if its tasks were not stored."""
        if self.env is None and self._tasks.known_tasks is not None:
            self.env = self._training_env(self._tasks)
        return self.env

    def set_env(self, env: Tasks | VecEnv, force_reset: bool = True) -> None:
        """Train on other envs of the same tasks.

        :param env: A ``VecEnv`` with as many envs as the model has, or whatever ``tasks`` takes
        :param force_reset: As in SB3
        """
        tasks, n_slots = self._tasks.with_tasks(env), len(self._group.slots.tasks)
        if tasks.given_env is not None and tasks.given_env.num_envs != n_slots:
            raise ValueError(
                f"set_env needs {n_slots} envs, as the model has, not {tasks.given_env.num_envs}. "
                "Use load(path, env=...) to change their number."
            )
        self.env, self._tasks = self._training_env(tasks), tasks
        self._note_other_tasks()
        if force_reset or tasks.given_env is None:
            self._last_obs = None

    # Learning

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, as SB3's ``learn`` does. The last round of steps is finished, even if it passes the budget.

        :param total_timesteps: Summed over tasks, with probes, exams and auditions. The default is ``n_timesteps``.
        :param callback: As in SB3. Each call of its ``on_step`` stands for ``n_envs`` steps.
        :param log_interval: Epochs between two writes of the log, or None for no writes.
        :param tb_log_name: As in SB3, and by default the class's name.
        :param reset_num_timesteps: Count from 0 again, for the model and for each task's warm-up and schedules.
        :param progress_bar: As in SB3.
        """
        if total_timesteps is None:
            per_task = 20_000 if self._group.learners[0].off_policy else 100_000
            total_timesteps = self._settings.run.n_timesteps or per_task * len(self.task_names)
        if total_timesteps != 0:
            check_positive("total_timesteps", total_timesteps)
        started_at = 0 if reset_num_timesteps else self.num_timesteps
        resume = next((each for each in all_callbacks(callback) if isinstance(each, ResumeCallback)), None)
        checkpoint = newest_checkpoint(resume.folder, self.zoo_name) if resume else None
        self._frozen_at_start = self.frozen
        self._note_written_weights()
        if checkpoint:
            self._take_over(checkpoint, started_at)
        env, group = self._ready_env(), self._group
        group.budget.total = self._total_timesteps = total_timesteps = started_at + int(total_timesteps)
        with group.training(env), ExitStack() as until_the_end:
            self._in_learn = True
            until_the_end.callback(setattr, self, "_in_learn", False)
            resumed = checkpoint and (checkpoint, resume_episodes(group, checkpoint.saved.state["resume"], self.seed))
            if not checkpoint and (reset_num_timesteps or self._last_obs is None):
                start_afresh(group, reset_num_timesteps)
                self.chronicle = Chronicle() if reset_num_timesteps else self.chronicle
            if not checkpoint:
                self._direction.restore(None)  # so that the director is asked
            self._note_given_policies(group.copies.put_back())
            if resume:
                until_the_end.enter_context(resume.serving(env, self._checkpoint, started_at, resumed))
            self._open_log(tb_log_name or type(self).__name__, reset_num_timesteps)
            log_simulators(self.logger, self._tasks.known_tasks, self._settings.run.simulator)
            weigh_tasks_equally(callback, self._settings.run.success)
            callback = self._init_callback(callback, progress_bar)
            callback.on_training_start(locals(), globals())
            shown = self.verbose is NOT_GIVEN and terminal_is_free(self.logger, callback)
            with showing_progress(self._task_rows, total_timesteps) if shown else nullcontext() as redraw:
                self._train(CallbackFeed(callback, group, self._on_own_episode, redraw), log_interval)
            callback.on_training_end()
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy that a callback makes is not learning."""
        return vars(self) | {"_in_learn": False, "_driver": None}

    def _ready_env(self) -> VecEnv:
        self.env = self.env or self._training_env(self._tasks)
        self._tasks.check_trainable()
        self._check_memory(self._settings, self.task_names)
        if len(self._frozen_at_start) == len(self._group.learners):
            raise ValueError(f"Nobody can learn, since all of {self.frozen} are frozen. Unfreeze a task first.")
        self._group.slots.samplers.find_families(self._tasks.known_tasks)
        if self._schedule and self._tasks.known_tasks:
            self._schedule.roster.spec_thresholds = self._tasks.known_tasks.reward_thresholds
        return self.env

    def _open_log(self, name: str, afresh: bool) -> None:
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps
        if afresh or self.ep_info_buffer is None:
            self.ep_info_buffer, self.ep_success_buffer = (deque(maxlen=self._stats_window_size) for _ in range(2))
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name, afresh)

    def _train(self, feed: CallbackFeed, log_interval: int | None) -> None:
        group, engines, self._logged_at = self._group, "", self.num_timesteps
        group.begin(feed)
        if n_workers := self._settings.own.get("n_workers"):
            self._driver = Driver(
                group, self.task_set, feed, n_workers, self._settings.own["engine"] or "auto", self._env_seed
            )
        try:
            with self._driver.working() if self._driver else nullcontext(group) as runner:
                while group.budget.left > 0 and not group.stopped and group.available().any():
                    report = runner.run(directive := self._direction.in_force(group.report(), runner.move))
                    if self.verbose >= 1 and engines != (engines := describe_engines(group)):
                        self.logger.info(engines)
                    if report.epoch_ended:
                        self.chronicle.add(report, directive, self._adviser())
                        if log_interval and group.epochs % log_interval == 0 and not directive.trials:
                            self.dump_logs()
                        if report.available:
                            self._direction.ask(report, runner.move)
        finally:
            self._driver = None
            self._show_best_policies()
        if log_interval and self._logged_at != self.num_timesteps:
            self.dump_logs()

    def _on_own_episode(self, info: dict[str, Any]) -> None:
        monitored = isinstance(info.get("episode"), Mapping)  # without a Monitor, the key may be the env's own
        self._update_info_buffer([info if monitored else info | {"episode": None}], np.ones(1, bool))

    def dump_logs(self) -> None:
        self._logged_at = self.num_timesteps
        record_group(self.logger, self._group)
        if self._schedule:
            record_states(self.logger, self._schedule.roster)
        if self._driver is not None:
            self.logger.record("workers/epoch_bytes", self._driver.epoch_bytes)
        record_pace(self.logger, self.num_timesteps - self._num_timesteps_at_start, self.start_time)
        self.logger.dump(step=self.num_timesteps)

    # Acting

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        *,
        task: str | None = None,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The action for an observation, and the next state of a recurrent policy.

        :param observation: One, or a batch.
        :param state: For RecurrentPPO, what the last call gave.
        :param episode_start: For RecurrentPPO, the rows in which to clear the state.
        :param deterministic: As in SB3.
        :param task: With a name, the observation and the action are that task's own. Without, they are the task-set
            env's, whose observation says which task it is. A set of one task needs no name.
        :param action_masks: For MaskablePPO, the env's ``action_masks()``. Without, any of the task's is allowed.
        """
        asked = task, deterministic, state, episode_start, action_masks
        return Prediction(self._tasks.spaces, self._group.learners, *asked)(observation, self._act)

    def _act(self, tasks: np.ndarray, observation: Observation, deterministic: bool) -> np.ndarray:
        return act_by_task(self._group.learners, tasks, observation, deterministic)

    def _shortcut(self, task: str, deterministic: bool) -> Shortcut | None:
        """None where a ``predict`` of the user's has to be asked."""
        plain = getattr(self.predict, "__func__", None) is MultiTaskAlgorithm.predict
        return shortcut_for(self._acting_for(task), deterministic) if plain else None

    def evaluate(
        self,
        n_eval_episodes: int = 10,
        deterministic: bool | None = None,
        seed: int = EVALUATION_SEED,
        success: str | None = None,
    ) -> EvaluationResult:
        """Play each task on a new env of its own. Training's envs and random numbers are left as they were.

        :param n_eval_episodes: Episodes per task.
        :param deterministic: By default true for continuous actions and for DQN. Other discrete ones are sampled, since
            a greedy policy can loop for ever in a grid.
        :param seed: Of the episodes.
        :param success: Whether success at "any" step counts, or only at the "last". By default the model's setting.
        """
        run = self._settings.run if success is None else replace(self._settings.run, success=success)
        check_count("n_eval_episodes", n_eval_episodes)
        check_count("seed", seed, minimum=0)
        self._tasks.check_unwrapped("evaluate", "Use SB3's evaluate_policy on an env with the same wrappers.")
        self._tasks.warn_of_lost_wrappers("evaluate")
        return summarise(play_own_envs(self, n_eval_episodes, deterministic, seed, run.success))

    # Saving

    def _fetch(self, with_replay: bool) -> None:
        if self._driver is not None:
            self._driver.fetch(with_replay)

    def get_parameters(self, with_statistics: bool = False) -> dict[str, dict]:
        """Copies of every model's weights, optimizer states and temperature, by task name or under "shared".

        :param with_statistics: Those of ``normalize_obs`` too, so that the weights act as now whenever they are set
        """
        self._fetch(with_replay=False)
        return {
            each.name: pinned_copy(each) if with_statistics else each.get_parameters() for each in self._group.learners
        }

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Replace the models' weights and optimizer states.

        :param load_path_or_dict: What ``get_parameters`` gave, or a saved file.
        :param exact_match: If false, some tasks or tensors may be missing.
        :param device: Accepted as in SB3. The weights go to the model's own device.
        """
        given, learners = load_path_or_dict, {learner.name: learner for learner in self._group.learners}
        if not isinstance(given, dict):
            given = model_file.read_parameters(read_archive(given))
        if not given.keys() <= learners.keys() or (exact_match and len(given) != len(learners)):
            raise ValueError(f"The parameters are for the tasks {list(given)}, and the model has {list(learners)}.")
        self._fetch(with_replay=False)  # for the tasks that are not given
        for name, parameters in given.items():
            learners[name].set_parameters(parameters, exact_match)
        self._group.anchors.held = {}
        self._note_given_policies(map(self.task_names.index, given))
        if self._driver is not None:
            self._driver.push_parameters()

    @property
    def replay_buffer(self) -> dict[str, Any] | None:
        """Each model's replay buffer, once an off-policy model has begun to learn."""
        buffers = {name: getattr(model, "replay_buffer", None) for name, model in self._models().items()}
        return None if None in buffers.values() else buffers

    def save_replay_buffer(self, path: File) -> None:
        """Write the filled part of every replay buffer to one file.

        :param path: The file
        """
        self._fetch(with_replay=True)
        write_archive(path, Archive({"replay": replay_state(self._models())}, {}), _REPLAY_SUFFIX)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Fill every replay buffer from a file.

        :param path: What ``save_replay_buffer`` wrote
        :param truncate_last_traj: Accepted as in SB3. An unfinished episode is always marked as cut off.
        """
        restore_replay(path, read_archive(path, _REPLAY_SUFFIX).state.get("replay"), self._models())
        if not self._in_learn:
            self._last_obs = None

    def _state(self) -> dict[str, Any]:
        """What training has changed, besides the parameters, as JSON values and arrays."""
        return {
            "group": self._group.state(),
            "directive": self._direction.state(list(compress(self.task_names, self._group.available()))),
            "copies": self._group.copies.state(),
            "schedule": self._schedule and self._schedule.state(),
            "chronicle": self.chronicle.state(),
        }

    def _restore(self, saved: SavedModel) -> None:
        self._group.restore(saved.state["group"])
        self._direction.restore(saved.state["directive"])
        self.chronicle = Chronicle(saved.state.get("chronicle"))
        self.set_parameters(saved.parameters)
        self._note_written_weights()
        if self._schedule and saved.state["schedule"]:
            self._schedule.restore(saved.state["schedule"])
        if bool(self._schedule) == bool(saved.state["schedule"]):
            self._group.copies.restore(saved.state["copies"])
        restore_replay("The file", saved.state.get("replay", []), self._models())
        vars(self).update(saved.attributes)
        for learner in self._group.learners:
            learner.take_edits()
            learner.settings.change(saved.edits.get(learner.name, {}))

    def _saved(self, **more_state: Any) -> SavedModel:
        self._note_written_weights()
        for learner in self._group.learners:
            learner.take_edits()
            learner.warn_of_other_layers()
        arguments = {name: getattr(self, name) for name in ARGUMENTS if getattr(self, name) is not NOT_GIVEN}
        return SavedModel(
            algorithm=self.zoo_name,
            tasks=self._tasks,
            settings=arguments | self.settings | {"director": direction.director_name(self._own_director)},
            chosen=self._settings.chosen,
            edits={each.name: each.settings.edits for each in self._group.learners if each.settings.edits},
            parameters=self.get_parameters(),
            state=self._state() | more_state,
            director=direction.pickled(self._own_director, self),
            rewards=getattr(self._tasks.known_tasks, "suite_arguments", {}).get("rewards"),
        )

    def _checkpoint(self, run: dict[str, Any]) -> SavedModel:
        self._fetch(with_replay=True)
        resume = {"epoch": self._group.epoch_state(), "random": random_state(), "replay": replay_state(self._models())}
        return self._saved(resume=resume | {"frozen_at_start": self._frozen_at_start}, run=run)

    def _take_over(self, checkpoint: Checkpoint, started_at: int) -> None:
        """Become the checkpoint's model. A run goes on under the defaults that it began with."""
        path, saved, _ = checkpoint
        kept, tasks = changed_defaults(checkpoint, self._saved(), started_at), self._tasks.in_spaces(saved.tasks.spaces)
        if kept:
            warnings.warn(f"{path} was begun under other defaults, and keeps them: {kept}.", stacklevel=3)
        if kept or tasks is not self._tasks:
            del self._group
            self._tasks = tasks
            self._set_up(self._resolve(self._tasks, {}, Stored(self.settings | kept, saved.chosen)))
        self._restore(saved)
        for task in set(self._frozen_at_start) - set(saved.state["resume"].get("frozen_at_start", ())):
            self.freeze(task)  # the program has come to ask for that since
        restore_replay("The checkpoint", saved.state["resume"]["replay"], self._models())
        if self._own_director is not None:
            direction.take_state(
                self._own_director, direction.unpickled(saved.settings["director"], saved.director, self)
            )

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Write one zip file. An existing one is replaced only once the new one is complete.

        :param path: The file
        :param exclude: Settings or attributes to leave out, or "env" for the tasks
        :param include: "replay_buffer", or attributes. Your own are saved anyway if they are plain data.
        """
        included = set(include or ())
        excluded, with_replay = set(exclude or ()) - included, "replay_buffer" in included
        self._fetch(with_replay)
        saved = self._saved(**{"replay": replay_state(self._models())} if with_replay else {})
        attributes = own_attributes(self, self._built_in, included - {"replay_buffer", "env", *saved.settings})
        model_file.write(path, replace(saved, attributes=attributes).without(excluded))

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

        :param path: The file, or a checkpoint.
        :param env: The same as ``tasks``.
        :param device: As in SB3.
        :param custom_objects: Settings to use in place of stored ones, which are then not unpickled.
        :param print_system_info: As in SB3.
        :param force_reset: A loaded model always starts new episodes, so False gives a warning.
        :param tasks: Tasks with the same names, order and spaces, where the model's could not be stored.
        :param kwargs: Settings to change. Tasks keep what they have in ``task_kwargs``, unless that changes too.
        """
        check_keywords(tasks, env, force_reset)
        if print_system_info:
            get_system_info()
        given = env if tasks is None else tasks
        saved = model_file.read(path, cls.zoo_name, custom_objects, unpickle_tasks=given is None)
        training_tasks = saved.tasks if given is None else saved.tasks.with_tasks(given)
        saved, stored, changes, arguments = with_changes(saved, custom_objects, kwargs, model := cls.__new__(cls))
        settings = cls._resolve(training_tasks, changes, stored)
        ScheduleSettings.among(settings.own, changes)
        arguments |= settings.flat() | {"env": None, "device": device, "_loaded": (training_tasks, settings.chosen)}
        cls.__init__(model, None, **arguments)
        cls._restore(model, saved)
        cls._show_best_policies(model)  # of a file that was written during learn
        if given is not None or changes.keys() & {"reward_threshold", "success", "max_episode_steps"}:
            cls._note_other_tasks(model)
        return model
