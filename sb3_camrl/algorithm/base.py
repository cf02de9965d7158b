"""SB3's interface over a task set. The modules beside this one do the work, each one job, on the model's ``Parts``."""

import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger, get_system_info
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm import building, direction, distilling, editing, learning, storing, teachers, variants
from sb3_camrl.algorithm.acting import Prediction, act_by_learner
from sb3_camrl.algorithm.attributes import TaskModels, from_group, own_attributes, read_setting, write_setting
from sb3_camrl.algorithm.best_weights import reached_threshold
from sb3_camrl.algorithm.callback_feed import CallbackFeed
from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.algorithm.devices import faster_device
from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.algorithm.hyperparams import yaml_name
from sb3_camrl.algorithm.log import record_model
from sb3_camrl.algorithm.overview import summary, task_rows
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.algorithm.pools import present_pools, start_pools
from sb3_camrl.algorithm.progress import NOT_GIVEN, Bars, learn_shows_progress, showing_progress, terminal_is_free
from sb3_camrl.algorithm.settings import Method, Settings, Stored, resolve
from sb3_camrl.algorithm.shortcuts import shortcut_for
from sb3_camrl.algorithm.stock_evaluation import playing_for_eval_callbacks
from sb3_camrl.curriculum.contexts import Context
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.events import Event
from sb3_camrl.curriculum.messages import Director, Report
from sb3_camrl.curriculum.rules import CurriculumSettings
from sb3_camrl.exporting.files import export_task
from sb3_camrl.learners.importing import Statistics
from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.checks import check_count, check_flag
from sb3_camrl.multitask.evaluation import EVALUATION_SEED, EvaluationResult, check_reported, summarise
from sb3_camrl.multitask.given_env import check_one_task
from sb3_camrl.multitask.info_values import checked_keywords
from sb3_camrl.multitask.normalization import ObservationNormalizer, Standardizer
from sb3_camrl.multitask.player import Shortcut
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.multitask.task_set import Tasks, TaskSet
from sb3_camrl.multitask.training_tasks import TrainingTasks, refuse_policy_first
from sb3_camrl.saving import model_file
from sb3_camrl.saving.archive import File
from sb3_camrl.saving.callback_state import all_callbacks
from sb3_camrl.saving.checkpoints import ResumeCallback, newest_checkpoint
from sb3_camrl.suites.pooled import log_simulators
from sb3_camrl.teaching.lessons import TeacherRecord
from sb3_camrl.training.anchors import Transfer
from sb3_camrl.training.engines import Planner
from sb3_camrl.training.group import Group
from sb3_camrl.training.selection import plan_engines
from sb3_camrl.type_aliases import Info, KeywordMap, Keywords


class MultiTaskAlgorithm(BaseAlgorithm):
    """The base class of every multi-task model. It is an SB3 ``BaseAlgorithm``.

    In the shapes of arrays, T is the number of tasks, which come in the order of ``task_names``.
    """

    zoo_name: ClassVar[str]
    """Its ``--algo`` in RL Zoo, the name of its YAML, and what its files are marked with."""
    method: ClassVar[Method] = Method()

    def __init__(
        self,
        tasks: Tasks | VecEnv | None = None,
        algo: str | type | None = None,
        *,
        algo_kwargs: Keywords | None = None,
        task_kwargs: Mapping[str, KeywordMap] | None = None,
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
        """Build the model. If ``tasks`` is a suite's name, that suite's entry in zoo/hyperparams gives the defaults.

        :param tasks: A suite's name, one task, a list of tasks, a mapping from names to tasks, a ``TaskSet`` or a
            ``VecEnv``. A task is a Gymnasium id, a function that returns an env, or an env.
        :param algo: The learner: an SB3 algorithm, by name or class, which then has SB3's defaults. Leave it out to get
            a tuned SAC or PPO, as ``help("sb3_camrl.learners.defaults")`` says. Where that does not apply, the default
            is SAC for Box actions, and else A2C or, in a baseline with one network, PPO.
        :param algo_kwargs: Keywords for the learner, such as ``learning_rate``. They may also be given at the top
            level.
        :param task_kwargs: Settings of single tasks, as ``{task: {keyword: value}}``: any of the learner's keywords,
            ``policy``, ``reward_scale`` or ``decay_steps``.
        :param director: A curriculum of your own: an object whose ``direct(report)`` returns a ``Directive``.
        :param envs_per_task: The number of parallel envs of each task, by default 1.
        :param policy: The SB3 policy, by name or class. The default suits the observations.
        :param env: The same as ``tasks``, under the name that RL Zoo uses.
        :param seed: The seed of the weights, the envs and the global random generators, or None for a different run
            each time.
        :param verbose: 0 for silence, or 1 to print the log. If it is not given, ``learn`` shows a progress bar on a
            terminal.
        :param device: "cpu", "cuda" or "auto". "auto" leaves small networks on the CPU, where they are faster.
        :param tensorboard_log: The folder for TensorBoard's files, or None to write none.
        :param settings: Any keyword of the learner, and the settings that the class's docstring lists or leads to.
        """
        refuse_policy_first(tasks, type(self).__name__)
        direction.check_director(director)
        if director is not None and settings.setdefault("rest", False):
            raise ValueError("rest=True is a director of its own, and yours would take its place.")
        if seed is not None:
            check_count("seed", seed, minimum=0)
            seed = int(seed)
        super().__init__(BasePolicy, None, 0.0, None, 100, tensorboard_log, verbose, device, seed=seed)
        named = {"algo": algo, "algo_kwargs": algo_kwargs, "task_kwargs": task_kwargs, "envs_per_task": envs_per_task}
        settings |= {name: value for name, value in (named | {"policy": policy}).items() if value is not None}
        self._loaded = "_loaded" in settings
        if self._loaded:
            training_tasks, chosen = settings.pop("_loaded")
            resolved = self._resolve(training_tasks, {}, Stored(settings, chosen))
        else:
            training_tasks = TrainingTasks.from_arguments(tasks, env)
            if training_tasks.given_env is not None:
                check_one_task(training_tasks.given_env)
            resolved = self._resolve(training_tasks, settings)
        self._parts = Parts(training_tasks, resolved, director, seed)
        self._build(choose_device=device == "auto" and th.cuda.is_available())
        self._built_in = {*vars(self), "_built_in"}

    # Building. A method overrides the steps in which it differs.

    @classmethod
    def _resolve(cls, tasks: TrainingTasks, given: KeywordMap, stored: Stored | None = None) -> Settings:
        return resolve(cls.method, yaml_name(cls), tasks, given, stored)

    def _build(self, choose_device: bool = False) -> None:
        parts = self._parts
        building.take_spaces(self, parts)
        self._check_settings()
        if not self._loaded:  # a loaded model may only be wanted for predicting
            building.check_memory(parts.tasks, parts.settings, [])
        if choose_device:
            self.device = th.device("cpu")
            self.device = faster_device(self._new_learners(self._new_normalizer()), parts)
        super().set_random_seed(self.seed)
        if not self._loaded or (parts.tasks.given_env is not None and parts.settings.run.simulator == "official"):
            building.make_training_env(self, parts, parts.tasks)
        self._setup_model()
        if not self._loaded:
            parts.masked_tasks = parts.check_masks(parts.tasks)

    def _rebuild(self, tasks: TrainingTasks, stored: Stored) -> None:
        self._parts.settings = self._resolve(tasks, {}, stored)
        self._parts.tasks = tasks
        del self._parts.group
        self._build()

    def _check_settings(self) -> None:
        """Check the settings that are the method's own."""
        building.check_per_task_settings(self._parts)

    def _setup_model(self) -> None:
        learners = self._new_learners(self._new_normalizer())
        self._parts.planner = self._planner()
        building.build_group(self, self._parts, learners, self._transfer())
        building.build_director(self._parts, self._adviser(), self._loaded)

    def _new_normalizer(self) -> ObservationNormalizer:
        return ObservationNormalizer(self._tasks.network_space, self._settings.run.normalize_obs)

    def _new_learners(self, pooled: ObservationNormalizer) -> list[Learner]:
        return building.learner_for_each_task(self, self._parts, pooled)

    def _adviser(self) -> Coordinator | None:
        """The director of pulls and probes, if the method has one."""
        return None

    def _transfer(self) -> Transfer:
        return Transfer()

    def _planner(self) -> Planner:
        return partial(plan_engines, self._settings.own["engine"] or "auto", self._transfer().sequential)

    # Attributes that live in the parts

    @property
    def _tasks(self) -> TrainingTasks:
        return self._parts.tasks

    @property
    def _settings(self) -> Settings:
        return self._parts.settings

    @property
    def _group(self) -> Group:
        return self._parts.group

    def __getattr__(self, name: str) -> Any:
        """The learners' settings read as on an SB3 model. Where tasks differ, those without their own count."""
        return read_setting(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        """Setting one of the learners' settings changes it for every task."""
        if not write_setting(self, name, value):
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

        :param seed: The new seed. None changes nothing.
        """
        super().set_random_seed(seed)
        if seed is not None:
            self._parts.env_seed = seed
            self._group.seed(seed)

    # The tasks

    @property
    def task_names(self) -> list[str]:
        """The tasks' names. Every array with an entry for each task has this order."""
        return self._tasks.spaces.names

    @property
    def task_set(self) -> TaskSet:
        """The model's ``TaskSet``, which makes new envs of its tasks."""
        return self._tasks.task_set

    @property
    def task_steps(self) -> dict[str, int]:
        """The steps taken in each task's envs. Their sum is ``num_timesteps``."""
        return dict(zip(self.task_names, self._group.budget.task_steps.tolist(), strict=True))

    def report(self) -> Report:
        """Describe how the tasks stand now.

        :return: The ``Report`` that a director would get, with each task's steps and its latest returns and successes
        """
        return self._group.report()

    def __str__(self) -> str:
        return summary(type(self).__name__, self._group, task_rows(self._parts))

    @property
    def settings(self) -> Keywords:
        """Every setting that the model was built with, defaults included, as the constructor's keywords."""
        return self._settings.flat()

    @property
    def director(self) -> Director:
        """The object that decides what the tasks do in each epoch: the one you gave, or the algorithm's own."""
        return self._parts.direction.director

    @property
    def chronicle(self) -> Chronicle:
        """The training curves, which ``report.write_report`` draws."""
        return self._parts.chronicle

    @property
    def events(self) -> list[Event]:
        """What the curriculum has done, as a list of ``(step, task, kind, others)``. It needs ``rest=True``."""
        return list(self._parts.curriculum.roster.events) if self._parts.curriculum else []

    @property
    def pools(self) -> list[list[str]]:
        """The tasks that learn as one now, as lists of names. A task that learns alone, or rests, is in none."""
        return [[self.task_names[task] for task in pool] for pool in present_pools(self._parts)]

    @property
    def resting(self) -> list[str]:
        """The names of the tasks that have passed an exam and keep the weights that passed. It needs ``rest=True``."""
        return self._parts.resting

    @property
    def models(self) -> dict[str, BaseAlgorithm]:
        """Each task's SB3 model, by task name. A baseline with one network has ``model`` instead.

        These models act in the spaces common to all tasks, and on inputs that ``standardizer`` has normalised. To act
        in a task's own spaces, use ``predict`` or ``export``.
        """
        if self.method.shared:
            raise AttributeError("models")
        return TaskModels(self._parts.models)

    @property
    def engine(self) -> str:
        """The code that updates the models: "stacked" for all in one batch, or "sb3" if any needs its own ``train``."""
        if self.method.shared:
            raise AttributeError("engine")
        return self._group.engines.name

    @property
    def set_aside(self) -> dict[str, str]:
        """The reason why each faulty task has stopped training, by task name. It needs ``on_fault="set_aside"``."""
        return dict(self._group.guard.reasons)

    @property
    def frozen(self) -> list[str]:
        """The tasks that ``freeze`` has stopped, or whose policies have no parameter that requires a gradient."""
        return self._parts.frozen

    def standardizer(self, task: str) -> Standardizer:
        """Get the function that normalises observations in the common space for ``models[task]``.

        It is a copy, so ask again once the model has learned.

        :param task: The task's name
        :return: A function from an observation, or a batch, to one of the same shape. Its ``statistics`` hold ``(mean,
            std)`` for each key that it changes.
        """
        return self._parts.acting_for(task).standardizer

    # Editing the tasks

    def freeze(self, task: str) -> None:
        """Stop training a task. It takes no more steps or updates, acts exactly as it does now, and still teaches.

        :param task: The task's name. It stays frozen in saved files. If a callback freezes the last task, ``learn``
            ends.
        """
        self._require_own_models("freeze")
        self._parts.learner_of(task).freeze()

    def unfreeze(self, task: str) -> None:
        """Let a frozen task learn on from where it is.

        :param task: The task's name
        """
        self._require_own_models("unfreeze")
        self._parts.learner_of(task).unfreeze()

    def import_model(self, task: str, model: BaseAlgorithm | File, vec_normalize: Statistics = None) -> None:
        """Make a stock SB3 model a task's own. The model acts as it did, and learns on unless it is frozen.

        Its optimizers start afresh. Off-policy it warms up with random actions, unless ``learning_starts`` is 0.

        :param task: The task's name. The critic is taken as it is, so the task needs the model's ``reward_scale``.
        :param model: The model, or its file. It must be on the task's own spaces, and have the task's network.
        :param vec_normalize: The ``VecNormalize`` that it was trained behind, or its file. By default the model's own.
            A model that shows signs of one is refused without it, unless this is False.
        """
        self._require_own_models("import_model")
        editing.import_model(self._parts, task, model, vec_normalize)

    def add_task(
        self, name: str, task: TaskSource, *, task_kwargs: KeywordMap | None = None, context: Context | None = None
    ) -> dict[str, float]:
        """Give one more task a model of its own, which the next ``learn`` trains beside the others.

        :param name: The new task's name
        :param task: A Gymnasium id, a function that returns an env, or an env. It must fit the networks' spaces.
        :param task_kwargs: The new task's own settings, as ``{keyword: value}``
        :param context: The numbers that describe it, if the model has ``contexts``. It then starts from
            ``for_context``'s policy.
        :return: An empty dict. ``CAMRL.add_task`` gives the returns of the policies that it tried on the task.
        """
        self._require_own_models("add_task")
        candidate = editing.candidate(self, self._parts, name, task, task_kwargs, context, self._resolve)
        (editing.admit if context is None else variants.admit_at_context)(self, self._parts, candidate)
        return {}

    def add_teacher(self, task: str, teacher: object) -> None:
        """Have a task imitate a controller of yours while the controller scores higher, as docs/teachers.md says.

        The teacher's steps count in ``num_timesteps``. It is saved with the model, and replaces an earlier one.

        :param task: The task's name
        :param teacher: A function from one of the task's own observations to an action, or an object with such a
            ``predict`` or ``get_action``. If it has ``reset()`` and is no env, that is called before each episode.
            With MaskablePPO, it gets ``action_masks`` if it has that keyword.
        """
        self._require_own_models("add_teacher")
        teachers.add_teacher(self, self._parts, task, teacher)

    def add_demonstrations(self, task: str, dataset: object) -> None:
        """Have a task imitate recorded episodes for as long as those score higher. It needs the ``minari`` extra.

        The episodes cost no steps, are saved with the model, and join any that the task has already.

        :param task: The task's name
        :param dataset: A ``MinariDataset`` with the task's own spaces, or the id of one on this machine
        """
        self._require_own_models("add_demonstrations")
        teachers.add_demonstrations(self, self._parts, task, dataset)

    @property
    def teachers(self) -> list[TeacherRecord]:
        """A record for each teacher or dataset: its ``task``, ``kind``, ``steps``, ``mean_return`` and ``weight``."""
        return self._parts.tutors.records(self.task_names)

    def _require_own_models(self, action: str) -> None:
        if self.method.shared:
            raise TypeError(f"{action} needs a model for each task, as in CAMRL and Independent. Here all share one.")

    def get_env(self) -> VecEnv | None:
        """Get the ``VecEnv`` that the model trains on. A loaded model makes it on first use.

        :return: The env, or None if the model was loaded from a file that could not hold its tasks
        """
        if self.env is None and self._tasks.can_make_env:
            building.make_training_env(self, self._parts, self._tasks)
        return self.env

    def set_env(self, env: Tasks | VecEnv, force_reset: bool = True) -> None:
        """Train on other envs of the same tasks.

        :param env: A ``VecEnv`` with as many envs as the model has, or anything that the constructor takes as ``tasks``
        :param force_reset: Start new episodes at the next ``learn``. Only a ``VecEnv`` can go on without.
        """
        editing.set_env(self, self._parts, env, force_reset)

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

        :param total_timesteps: The budget of env steps, summed over all tasks. The steps of probes, exams and auditions
            count too. The default is the setting ``n_timesteps``.
        :param callback: An SB3 callback, a list of them, or a function. Each call of its ``on_step`` stands for
            ``n_envs`` steps.
        :param log_interval: The number of epochs between two writes of the log, or None for no writes.
        :param tb_log_name: The run's name in TensorBoard, by default the class's name.
        :param reset_num_timesteps: Count from 0 again, for the model and for each task's warm-up and schedules.
        :param progress_bar: Show a bar and each task's scores. A file or a pipe gets a line at each tenth of the steps.
            A model that was given no ``verbose`` shows them on a terminal anyway.
        :return: The model itself
        """
        parts = self._parts
        started_at = 0 if reset_num_timesteps else self.num_timesteps
        total_timesteps = started_at + learning.steps_to_take(parts, total_timesteps)
        resume = next((each for each in all_callbacks(callback) if isinstance(each, ResumeCallback)), None)
        checkpoint = newest_checkpoint(resume.folder, self.zoo_name) if resume else None
        parts.frozen_at_start = self.frozen
        parts.note_written_weights()
        if checkpoint:
            storing.take_over(self, parts, checkpoint, started_at, self._rebuild)
        env = learning.ready_env(self, parts)
        parts.group.budget.total = self._total_timesteps = total_timesteps

        with learning.in_learn(parts, env), ExitStack() as until_the_end:
            resumed = None
            if checkpoint:
                resumed = checkpoint, learning.resume_episodes(parts, checkpoint.saved.state["resume"], self.seed)
            else:
                learning.start(parts, reset_num_timesteps)
            parts.note_given_policies(parts.group.kept.put_back_waiting())
            if resume:
                snapshot = partial(storing.as_checkpoint, self, parts)
                until_the_end.enter_context(resume.serving(env, snapshot, started_at, resumed))
            self._open_log(tb_log_name or type(self).__name__, reset_num_timesteps)
            log_simulators(self.logger, parts.tasks.known_tasks, parts.settings.run.simulator)
            until_the_end.enter_context(playing_for_eval_callbacks(self, callback))
            callback = self._init_callback(callback)
            parts.watch_pools()
            callback.on_training_start(locals(), globals())
            shown = learn_shows_progress(progress_bar, self.verbose, self.logger, callback)
            with showing_progress(partial(task_rows, parts), total_timesteps) if shown else nullcontext() as redraw:
                feed = CallbackFeed(callback, parts.group, self._on_own_episode, parts.watch_pools, redraw)
                learning.train(self, parts, feed, log_interval, partial(reached_threshold, callback))
            callback.on_training_end()
        return self

    def _open_log(self, name: str, afresh: bool) -> None:
        self.start_time = time.time_ns()
        self._num_timesteps_at_start = self.num_timesteps
        if afresh or self.ep_info_buffer is None:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name, afresh)

    def _on_own_episode(self, info: Info) -> None:
        monitored = isinstance(info.get("episode"), Mapping)  # without a Monitor, the key may be the env's own
        self._update_info_buffer([info if monitored else info | {"episode": None}], np.ones(1, bool))

    def dump_logs(self) -> None:
        """Write the tasks' latest scores and losses to the logger. ``learn`` does so every ``log_interval`` epochs."""
        self._parts.logged_at = self.num_timesteps
        record_model(self.logger, self._parts, self.num_timesteps - self._num_timesteps_at_start, self.start_time)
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
        """Choose the action for an observation, or the actions for a batch of them.

        :param observation: One observation, of shape ``obs_shape``, or a batch, of shape ``(n, *obs_shape)``. For a
            Dict space, a dict of such arrays.
        :param state: For RecurrentPPO, the state that the last call gave: two arrays of shape ``(lstm_layers, n,
            lstm_units)``. None starts from zeros.
        :param episode_start: For RecurrentPPO, booleans of shape ``(n,)`` that mark the rows whose state is cleared
            first.
        :param deterministic: Take the policy's most likely action, and do not sample one.
        :param task: The task's name. The observation and the action are then in that task's own spaces. Without a name
            they are in those of ``TaskSet.make_env``, whose observation says which task it is. A set of one task needs
            no name.
        :param action_masks: For MaskablePPO, the env's ``action_masks()``, of shape ``(n_actions,)`` or ``(n,
            n_actions)``. By default all of the task's actions are allowed.
        :return: The action, of shape ``action_shape`` or ``(n, *action_shape)``, and the next state, which is None
            unless the policy is recurrent
        """
        self._parts.note_played()
        asked = task, deterministic, state, episode_start, action_masks
        return Prediction(self._tasks.spaces, self._group.learners, *asked)(observation, self._act)

    def _act(self, tasks: np.ndarray, observation: Observation, deterministic: bool) -> np.ndarray:
        return act_by_learner(self._group.kept.acting_for, tasks, observation, deterministic)

    def _shortcut(self, task: str, deterministic: bool) -> Shortcut | None:
        """A quicker way to the task's actions, or None where a ``predict`` of the user's has to be asked."""
        self._parts.note_played()
        plain = getattr(self.predict, "__func__", None) is MultiTaskAlgorithm.predict
        return shortcut_for(self._parts.acting_for(task), deterministic) if plain else None

    def evaluate(
        self,
        n_eval_episodes: int = 10,
        deterministic: bool | None = None,
        seed: int = EVALUATION_SEED,
        success: str | None = None,
        info_keywords: Iterable[str] = (),
        strict: bool = False,
    ) -> EvaluationResult:
        """Score each task, on a new env or, if it was given as an env object or a ``VecEnv``, on that one.

        With ``on_fault="set_aside"``, a task whose env fails scores NaN.

        :param n_eval_episodes: The number of episodes of each task.
        :param deterministic: Take the most likely actions. By default true for continuous actions and for DQN. Other
            discrete actions are sampled, since a greedy policy can loop for ever in a grid.
        :param seed: The seed of the episodes. The default is far from the seeds that people train with.
        :param success: Whether success at "any" step counts, or only at the "last". By default the model's setting.
        :param info_keywords: Keys of the steps' infos, such as "cost". As in SB3's ``Monitor``, an episode counts with
            its last value. The result's ``info["cost"]`` has each task's mean.
        :param strict: Meta-World's stricter protocol: goals that training has not seen and, unless ``success`` says
            otherwise, success at the last step.
        :return: Each task's mean return, its standard deviation and the success rate. Printing it gives a table.
        """
        check_flag("strict", strict)
        success = "last" if strict and success is None else success
        check_count("n_eval_episodes", n_eval_episodes)
        check_count("seed", seed, minimum=0)
        evaluator = Evaluator(self, fresh_goals=strict)
        evaluator.check_playable("evaluate")
        asked = evaluator.episodes(n_eval_episodes, success, info_keywords=checked_keywords(info_keywords))
        played = evaluator.play(asked, deterministic, int(seed))
        check_reported(played)
        return summarise(played)

    # Saving

    def get_parameters(self, with_statistics: bool = True) -> dict[str, dict]:
        """Copy every model's weights, optimizer states and temperature.

        :param with_statistics: Include the statistics of ``normalize_obs``, so that the weights act as they do now
            wherever they are set.
        :return: The state dicts of each model, by task name or, where all tasks share a network, under "shared"
        """
        self._parts.fetch()
        parameters = {each.name: each.get_parameters(with_statistics) for each in self._group.learners}
        editing.add_wrapper_statistics(self._parts, parameters)
        editing.add_task_copies(self._parts, parameters)
        return parameters

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Replace the models' weights and optimizer states. If a name or a shape does not fit, nothing changes.

        :param load_path_or_dict: What ``get_parameters`` gave, or a saved file.
        :param exact_match: If false, some tasks or tensors may be missing.
        :param device: Ignored, since the weights go to the model's own device. SB3's method has it.
        """
        editing.set_parameters(self, self._parts, load_path_or_dict, exact_match)

    @property
    def replay_buffer(self) -> dict[str, ReplayBuffer] | None:
        """The SB3 replay buffers, by task name or under "shared". None until an off-policy model begins to learn."""
        buffers = {name: getattr(model, "replay_buffer", None) for name, model in self._parts.models.items()}
        return None if None in buffers.values() else cast(dict[str, ReplayBuffer], buffers)

    def save_replay_buffer(self, path: File) -> None:
        """Write the filled part of every replay buffer to one file.

        :param path: The file's path, or an open binary file
        """
        storing.save_replay(self._parts, path)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Fill every replay buffer from a file.

        :param path: A file that ``save_replay_buffer`` wrote
        :param truncate_last_traj: Ignored, since an unfinished episode is always marked as cut off. SB3's method has
            it.
        """
        storing.load_replay(self._parts, path)

    def export(self, task: str, path: File) -> None:
        """Save one task's policy, on that task's own spaces. ``help("sb3_camrl.exporting")`` describes the files.

        :param task: The task's name
        :param path: The file. A name that ends in ".onnx" gets an ONNX graph of the deterministic ``predict``, and any
            other a stock SB3 file.
        """
        learner = self._parts.acting_for(task)
        self._tasks.check_exportable()
        export_task(learner, self._tasks, task, path)

    def for_context(self, context: Context) -> BaseAlgorithm:
        """Build a policy for a variant that was never trained, from the tasks around it. This takes no env steps.

        A context outside the trained range gives a warning, and one that is further out than that range is wide is
        refused. To train the variant on from this policy, use ``add_task``.

        :param context: The numbers that describe the variant, such as ``{"mass": 1.5}``, with the keys of the setting
            ``contexts``
        :return: A stock SB3 model on the nearest task's own spaces, as a file from ``export`` would load
        """
        self._require_own_models("for_context")
        return variants.for_context(self, self._parts, context)

    def distill(self, steps: int = 20_000, n_eval_episodes: int = 5) -> BaseAlgorithm:
        """Train one policy for all tasks, which is not told which task it plays. This model stays as it is.

        The new policy plays the tasks, and imitates each task's own policy on the observations that it meets. Only its
        actor is trained. Its scores are printed unless ``verbose`` is 0. A warning names the tasks on which it falls
        short, and says if they conflict.

        :param steps: The env steps, shared equally among the tasks, whose spaces must be the same
        :param n_eval_episodes: The episodes of each task that score the new policy, the task's own and a random one.
            They do not count among the steps.
        :return: A stock SB3 model. Its ``task_scores`` hold, by task, its ``mean_return`` and ``success_rate``, the
            ``own_return`` and ``own_success_rate`` of the task's own policy, and a ``random_return``.
        """
        editing.require_idle(self._parts, "distill cannot be called")
        bars = Bars(shown=terminal_is_free() if self.verbose is NOT_GIVEN else self.verbose >= 1)
        distilled = distilling.distill(self, self._parts, steps, n_eval_episodes, bars)
        if self.verbose is NOT_GIVEN or self.verbose >= 1:
            print(distilling.table(distilled.task_scores))
        return distilled

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model as one zip file. An existing file is replaced only once the new one is complete.

        :param path: The path, to which ".zip" is added if it lacks it, or an open binary file
        :param exclude: Names of settings or attributes to leave out, or "env" for the tasks
        :param include: Names of attributes to add, or "replay_buffer". Attributes of your own are saved anyway if they
            are plain data.
        """
        attributes = partial(own_attributes, self, self._built_in)
        storing.save(self, self._parts, path, exclude or (), include or (), attributes)

    @classmethod
    def load(
        cls,
        path: File,
        env: Tasks | VecEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: Keywords | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        tasks: Tasks | None = None,
        **kwargs: Any,
    ) -> Self:
        """Read a file that ``save`` wrote. Like SB3's files it can run code, so load only what you trust.

        :param path: A saved model or a checkpoint, as a path or an open binary file.
        :param env: The same as ``tasks``.
        :param device: "cpu", "cuda" or "auto". "auto" leaves small networks on the CPU, where they are faster.
        :param custom_objects: Settings to use in place of stored ones, which are then not unpickled.
        :param print_system_info: Print this machine's versions of Python, torch and SB3.
        :param force_reset: A loaded model always starts new episodes, so False gives a warning.
        :param tasks: Tasks with the same names, order and spaces as the model's, for when the file could not hold
            those.
        :param kwargs: Settings to change. Tasks keep what they have in ``task_kwargs``, unless that changes too.
        :return: The model, which can predict and learn on
        """
        storing.check_load_keywords(tasks, env, force_reset)
        if print_system_info:
            get_system_info()
        given = env if tasks is None else tasks
        saved = model_file.read(path, cls.zoo_name, custom_objects, unpickle_tasks=given is None)
        training_tasks = saved.tasks if given is None else saved.tasks.with_tasks(given)
        model = cls.__new__(cls)
        saved, stored, changes, arguments = storing.with_changes(saved, custom_objects or {}, kwargs, model)
        if given is not None and "envs_per_task" in stored.settings:
            n_envs = training_tasks.fit_slots(stored.settings["envs_per_task"])
            stored = stored._replace(settings={**stored.settings, "envs_per_task": n_envs})
        settings = cls._resolve(training_tasks, changes, stored)
        CurriculumSettings.among(settings.own, changes)
        arguments |= settings.flat() | {"env": None, "device": device, "_loaded": (training_tasks, settings.chosen)}
        cls.__init__(model, None, **arguments)
        parts = model._parts  # noqa: SLF001 (of this very class)
        storing.restore(model, parts, saved)
        named = changes.keys() & {"pooling", "schedule"}
        regrouping = [name for name in named if changes[name] != stored.settings.get(name)]
        if parts.curriculum and regrouping:  # a new pool overwrites its members' weights, so it must be asked for
            start_pools(parts, look_for_variants="pooling" in regrouping)
        if given is not None:
            parts.check_masks(training_tasks)
        parts.settle_policies(saved.state.get("scored", False))  # of a file that was written during learn
        if given is not None or changes.keys() & {"reward_threshold", "success", "max_episode_steps"}:
            parts.note_other_envs()
        return model
