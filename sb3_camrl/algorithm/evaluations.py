"""Where a model's episodes are played: on new envs of its tasks, on the envs that train, or on an evaluation env."""

import warnings
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.multitask.batched.games import games_on_own_envs
from sb3_camrl.multitask.evaluation import EVALUATION_SEED
from sb3_camrl.multitask.games import EnvGame, Episodes, Game, Rules, TaskGames, VecEnvGames, evaluation_episodes
from sb3_camrl.multitask.given_env import batched_tasks_behind, time_limit
from sb3_camrl.multitask.interruptions import evaluating_on, replay_interrupted_episodes, steps_training
from sb3_camrl.multitask.player import Player, check_tasks_report, play
from sb3_camrl.multitask.sources import env_objects
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.task_statistics import write_task_statistics
from sb3_camrl.multitask.training_tasks import TrainingTasks, suits_networks
from sb3_camrl.multitask.vec_wrappers import judge_success_by
from sb3_camrl.suites.metaworld import with_fresh_goals


class Evaluator:
    """Plays a model's episodes outside training, and tells training when that has taken its envs.

    :param fresh_goals: Meta-World's tasks are played on goals that training has not seen.
    """

    def __init__(self, model: Any, fresh_goals: bool = False) -> None:
        self._model = model
        self._fresh_goals = fresh_goals
        self._parts: Parts = model._parts  # noqa: SLF001 (this is one of the modules that work on them)

    @property
    def would_starve_training(self) -> bool:
        """Whether an episode that began when the last evaluation cut one off is still running, and would be cut too."""
        return self._parts.group.slots.recovering

    def check_playable(self, action: str) -> None:
        """Refuse if there is no env on which the tasks can be played as they train."""
        tasks = self._parts.tasks
        if tasks.evaluation_env is None:
            tasks.check_unwrapped(action, "Pass an env with the same wrappers to load or set_env.")
            tasks.task_set  # noqa: B018 (it raises if there is none)
        elif getattr(tasks.evaluation_env.unwrapped, "closed", False):
            raise ValueError(f"{action} plays the VecEnv that trained, and that is closed. Pass a new one to set_env.")
        elif self._fresh_goals and tasks.task_set.suite_arguments != with_fresh_goals(tasks.task_set).suite_arguments:
            raise ValueError(
                f"{action} plays the VecEnv that trained, whose goals are fixed. For strict, make it with "
                "goals='fresh' and pass it to set_env."
            )

    def check_info_keywords(self, info_keywords: tuple[str, ...]) -> None:
        """Refuse those that no task gives, where new envs can tell without disturbing training."""
        tasks = self._parts.tasks
        if (
            info_keywords
            and tasks.evaluation_env is None
            and not any(map(env_objects, tasks.task_set.sources.values()))
        ):
            check_tasks_report(tasks.task_set, info_keywords, self._parts.settings.run.max_episode_steps)

    def checked_env(self, env: VecEnv) -> VecEnv:
        """An evaluation env as a task-set env. One that would fail later, or mislead, is refused."""
        parts = self._parts
        if unwrap_vec_normalize(env) is not None:
            raise ValueError("eval_env must have no VecNormalize, since the model takes raw observations.")
        tasks = TrainingTasks.from_arguments(env)
        if len(tasks.spaces.names) == len(parts.names) == 1:  # a lone env has no name of its own
            tasks = tasks.renamed(parts.names[0])
        if tasks.spaces.names != parts.names:
            raise ValueError(f"eval_env must be an env of the tasks {parts.names}, from TaskSet.make_env.")
        if not suits_networks(tasks, parts.tasks):
            raise ValueError(
                f"eval_env has the spaces {env.observation_space} and {env.action_space}, which do not fit the model. "
                "It needs the tasks and the wrappers of training."
            )
        parts.check_masks(tasks)
        if not tasks.is_plain_vec_env and env.num_envs not in (1, len(parts.names)):  # two slots may meet on a task
            tasks.task_set.check_enough_envs(2, whole_batches=False)
        assert tasks.given_env is not None
        return tasks.given_env

    def episodes(
        self, n_each: int, success: str | None = None, without: Container[str] = (), info_keywords: tuple[str, ...] = ()
    ) -> list[Episodes]:
        parts = self._parts
        run = parts.settings.run if success is None else replace(parts.settings.run, success=success)
        names = [name for name in parts.names if name not in without]
        return evaluation_episodes(names, parts.tasks.known_tasks, n_each, run, info_keywords)

    def play(
        self,
        asked: list[Episodes],
        deterministic: bool | None,
        seed: int = EVALUATION_SEED,
        eval_env: VecEnv | None = None,
    ) -> list[Episodes]:
        """Play these episodes, and return them with their results."""
        for _ in self.watch(asked, deterministic, seed, eval_env):
            pass
        return asked

    def watch(
        self, asked: list[Episodes], deterministic: bool | None, seed: int, eval_env: VecEnv | None
    ) -> Generator[Game, None, None]:
        """Play these episodes, and yield each game after each of its resets and steps.

        :param eval_env: From ``checked_env``. It goes on with its own random numbers, and has its own time limits.
        """
        parts = self._parts
        rules = self._rules(contain_faults=parts.settings.run.on_fault == "set_aside")
        player = Player(self._model, seed, deterministic, self._model._shortcut)  # noqa: SLF001
        env = eval_env or parts.tasks.evaluation_env
        if not asked:
            return
        tasks = None
        if env is None:
            tasks = with_fresh_goals(parts.tasks.task_set) if self._fresh_goals else parts.tasks.task_set
        elif (tasks := batched_tasks_behind(env)) is not None:  # a slot would step a whole batch for one episode
            for episodes in asked:
                episodes.time_limit = time_limit(env)
        if tasks is not None:
            with self._telling_training(on_its_envs=False):
                for games in games_on_own_envs(tasks, asked, seed, rules, parts.wrapper_statistics()):
                    yield from player.watch(games)
        else:
            assert env is not None
            for episodes in asked:
                episodes.time_limit = None  # a slot cannot be reset alone
            with self._on_vec_env(env, asked[0].success_rule):
                yield from player.watch(VecEnvGames(env, parts.tasks.spaces, asked, None if eval_env else seed, rules))
        for episodes in asked:
            if episodes.fault and episodes.task not in parts.group.guard.reasons:
                warnings.warn(f"Task {episodes.task!r} has no score in this evaluation: {episodes.fault}", stacklevel=2)

    def watch_own_envs(
        self,
        task_set: TaskSet,
        asked: Sequence[Episodes],
        seed: int,
        render_mode: str | None = None,
        act: Callable[[Sequence[Game]], None] | None = None,
    ) -> Generator[EnvGame, None, None]:
        """``watch``, for callers that need each task's own env, or play a task that the model does not have yet.

        :param act: As in ``play``, in place of the model's policies
        """
        rules = self._rules(contain_faults=False)
        games = TaskGames(task_set, asked, seed, rules, self._parts.wrapper_statistics(), render_mode)
        with self._telling_training(self._parts.tasks.is_plain_vec_env):
            yield from play(games, act, seed) if act else Player(self._model, seed).watch(games)

    def own_task_set(self, action: str, advice: str) -> TaskSet:
        """The model's tasks, if their own envs show what the policies were trained on."""
        self._parts.tasks.check_unwrapped(action, advice)
        return self._parts.tasks.task_set

    def _rules(self, contain_faults: bool) -> Rules:
        first = self._parts.group.learners[0]
        return Rules(first.masked, first.shared, contain_faults)

    @contextmanager
    def _on_vec_env(self, env: VecEnv, success_rule: str) -> Iterator[None]:
        parts = self._parts
        training = self._model.env
        is_training = training is not None and steps_training(env, training)
        if not is_training:
            write_task_statistics(env, parts.wrapper_statistics())
        judge_success_by(env, success_rule)
        try:
            with self._telling_training(is_training), evaluating_on(env, is_training):
                yield
        finally:
            judge_success_by(env, parts.settings.run.success)

    @contextmanager
    def _telling_training(self, on_its_envs: bool) -> Iterator[None]:
        """Afterwards, put training's episodes back or, where that cannot be done, have them cut off.

        :param on_its_envs: They were stepped in a way that leaves no record to replay.
        """
        slots = self._parts.group.slots
        try:
            yield
        except Exception:
            slots.interrupted |= self._parts.in_learn  # a callback may catch it, and let training go on
            raise
        finally:
            slots.interrupted |= on_its_envs
        if self._parts.in_learn and not slots.interrupted:  # or else the next call of learn sees to it
            slots.interrupted = not replay_interrupted_episodes(self._model.env)
