"""RL Zoo's ``ExperimentManager``, taught our settings and how a set of tasks is evaluated."""

import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import optuna
from rl_zoo3 import exp_manager, hyperparams_opt
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.progress import terminal_is_free
from sb3_camrl.algorithm.settings import default_learner_name, flattened
from sb3_camrl.algorithm.task_evaluation import TaskEvalCallback
from sb3_camrl.algorithm.zoo_spellings import with_own_normalization
from sb3_camrl.cli.learner_choice import intended_learner
from sb3_camrl.cli.scored_env import at_official_length, limit_added_tasks, registered_set, samples_actions
from sb3_camrl.compare.search_spaces import SearchSpace, search_space
from sb3_camrl.multitask.checks import check_count
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.multitask.vec_env import wrapped_task_set
from sb3_camrl.multitask.vec_wrappers import share_episodes_equally
from sb3_camrl.registry import ALGORITHMS
from sb3_camrl.type_aliases import Keywords


class _TrialCallback(TaskEvalCallback):
    """Reports the mean return over tasks to Optuna, as the zoo's own callback does."""

    def __init__(self, eval_env: VecEnv, trial: optuna.Trial, **keywords: Any) -> None:
        super().__init__(eval_env, **keywords)
        self.trial = trial
        self.is_pruned = False

    def evaluate(self) -> bool:
        super().evaluate()
        self.trial.report(self.last_mean_reward, len(self.history))
        self.is_pruned = self.trial.should_prune()
        return not self.is_pruned


def _suggest(space: SearchSpace, trial: optuna.Trial, *_: object) -> Keywords:
    return {
        name: trial.suggest_float(name, *values, log=True)
        if isinstance(values, tuple)
        else trial.suggest_categorical(name, values)
        for name, values in space.items()
    }


def _as_keywords(sampled_params: Keywords) -> Keywords:
    """A trial's parameters are the constructor's keywords already."""
    return dict(sampled_params)


class Experiment(exp_manager.ExperimentManager):
    """:param resumed_learner: The one that was named when the run began, if it goes on from a checkpoint"""

    def __init__(self, *arguments: Any, resumed_learner: str | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._resumed_learner = resumed_learner
        self.show_progress |= self.verbose >= 1 and terminal_is_free()

    def read_hyperparameters(self) -> tuple[Keywords, Keywords]:
        if self.algo not in ALGORITHMS:
            return super().read_hyperparameters()
        hyperparams_opt.HYPERPARAMS_CONVERTER[self.algo] = _as_keywords  # --trial-id needs it for reading
        flags = with_own_normalization(flattened(self.custom_hyperparams or {}))
        if self.trial_id == 0 and self.storage and self.study_name:  # the zoo takes 0 for no trial
            flags = self.load_trial(self.storage, self.study_name, 0) | flags
        self.custom_hyperparams = flags
        read, _ = super().read_hyperparameters()
        entry = with_own_normalization(flattened({name: value for name, value in read.items() if name not in flags}))
        entry |= {name: read[name] for name in flags}
        entry |= self._for_the_envs(entry, flags)
        if entry.get("algo") in (None, ""):
            entry.pop("algo", None)
        if added := {name: value for name, value in entry.items() if name not in read}:
            print(f"For {self.algo}, these settings mean {added}")
        return entry, OrderedDict(sorted(entry.items()))

    def _for_the_envs(self, entry: Keywords, flags: Keywords) -> Keywords:
        """The zoo makes the envs, so it has to hear of our settings for them in its own words."""
        env_id = self.env_name.gym_id
        env_kwargs = self.env_kwargs or entry.get("env_kwargs", {})
        said = {}
        if "max_episode_steps" in entry:
            if (limit := entry["max_episode_steps"]) is not None:
                check_count("max_episode_steps", limit)
            if limit is None or limit < (gym.spec(env_id).max_episode_steps or math.inf):  # ours never lengthens
                said["env_kwargs"] = env_kwargs | {"max_episode_steps": limit} | self.env_kwargs
        if "n_envs" not in (flags if "envs_per_task" in flags else entry):
            check_count("envs_per_task", envs_per_task := entry.get("envs_per_task", 1))
            tasks = registered_set(env_id, env_kwargs)
            said["n_envs"] = envs_per_task * (1 if tasks is None else len(tasks))
        return said

    def _preprocess_action_noise(self, hyperparams: Keywords, saved_hyperparams: Keywords, env: VecEnv) -> Keywords:
        """The zoo's one step that has both the settings and the env, on whose spaces the learner depends."""
        if self.algo in ALGORITHMS and not self.continue_training:
            algorithm = ALGORITHMS[self.algo]
            tasks = TrainingTasks.from_arguments(env)
            default = default_learner_name(algorithm.method, tasks, hyperparams)
            if "algo" not in hyperparams:
                learner = self._resumed_learner or intended_learner(
                    self.config, hyperparams, algorithm.method, env.action_space, default
                )
                print(f"No algo is set, so the learner is {learner or f'the default, {default}'}.")
                if learner is not None:
                    hyperparams["algo"] = saved_hyperparams["algo"] = learner
            if self.optimize_hyperparameters:
                space = search_space(algorithm, {"algo": default} | hyperparams, tasks.network_space)
                hyperparams_opt.HYPERPARAMS_SAMPLER[self.algo] = partial(_suggest, space)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def create_callbacks(self) -> None:
        with self._in_place_of("EvalCallback", partial(TaskEvalCallback, verbose=1)):
            super().create_callbacks()

    def objective(self, trial: optuna.Trial) -> float:
        with self._in_place_of("TrialEvalCallback", _TrialCallback):
            return super().objective(trial)

    def _in_place_of(self, name: str, ours: Callable[..., TaskEvalCallback]) -> AbstractContextManager:
        """The zoo counts episodes over all tasks, and steps for each env. We count both the other way."""

        def build(
            env: VecEnv, *trial: optuna.Trial, n_eval_episodes: int, eval_freq: int, **keywords: Any
        ) -> TaskEvalCallback:
            per_task = n_eval_episodes // len(wrapped_task_set(env) or [env])
            return ours(env, *trial, n_eval_episodes=per_task, eval_freq=eval_freq * self.n_envs, **keywords)

        return patch.object(exp_manager, name, build) if self.algo in ALGORITHMS else nullcontext()

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        if not eval_env:
            return super().create_envs(n_envs, eval_env, no_log)
        # The zoo would give the evaluation env none of a YAML's env_kwargs, and all of the command line's.
        asked = self._eval_env_kwargs_args or {}
        tasks = registered_set(self.env_name.gym_id, self.env_kwargs)
        if tasks is not None and samples_actions(tasks):
            self.deterministic_eval = False  # the zoo reads it after this call
        has_suite = tasks is not None and bool(tasks.suite_tasks)
        if has_suite:
            self.eval_env_kwargs = at_official_length(self.env_kwargs) | asked
        elif self.algo in ALGORITHMS:
            self.eval_env_kwargs = asked or self.env_kwargs
        env = super().create_envs(n_envs, eval_env, no_log)
        if has_suite:
            limit_added_tasks(env, self.env_kwargs.get("max_episode_steps"), asked)
        self.n_eval_episodes = share_episodes_equally(env, self.n_eval_episodes)  # the zoo reads it after this call
        return env
