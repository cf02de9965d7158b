"""RL Zoo's ``ExperimentManager``, taught our settings and how a set of tasks is evaluated."""

import math
from collections import OrderedDict
from typing import Any

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.settings import flattened
from sb3_camrl.algorithm.zoo_spellings import with_own_normalization
from sb3_camrl.cli.learner_choice import intended_learner
from sb3_camrl.cli.search_spaces import register_search_space
from sb3_camrl.multitask.checks import check_count
from sb3_camrl.multitask.env import TaskSetEnv
from sb3_camrl.multitask.vec_env import share_episodes_equally
from sb3_camrl.registry import ALGORITHMS
from sb3_camrl.suites import SUITES


class Experiment(ExperimentManager):
    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.algo not in ALGORITHMS:
            return super().read_hyperparameters()
        register_search_space(self.algo, None)  # --trial-id needs it for reading
        flags = with_own_normalization(flattened(self.custom_hyperparams or {}))
        if self.trial_id == 0 and self.storage and self.study_name:  # the zoo takes 0 for no trial
            flags = self.load_trial(self.storage, self.study_name, 0) | flags
        self.custom_hyperparams = flags
        read, _ = super().read_hyperparameters()
        entry = with_own_normalization(flattened({name: value for name, value in read.items() if name not in flags}))
        entry |= {name: read[name] for name in flags}
        entry |= self._for_the_envs(entry, flags)
        if "algo" not in entry and not self.continue_training and (learner := intended_learner(self.config, entry)):
            entry["algo"] = learner
        if added := {name: value for name, value in entry.items() if name not in read}:
            print(f"For {self.algo}, these settings mean {added}")
        register_search_space(self.algo, entry.get("algo"))
        return entry, OrderedDict(sorted(entry.items()))

    def _for_the_envs(self, entry: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
        """The zoo makes the envs, so it has to hear of our settings for them in its own words."""
        env_id, env_kwargs, said = self.env_name.gym_id, self.env_kwargs or entry.get("env_kwargs", {}), {}
        if "max_episode_steps" in entry:
            if (limit := entry["max_episode_steps"]) is not None:
                check_count("max_episode_steps", limit)
            if limit is None or limit < (gym.spec(env_id).max_episode_steps or math.inf):  # ours never lengthens
                said["env_kwargs"] = env_kwargs | {"max_episode_steps": limit} | self.env_kwargs
        if "envs_per_task" in entry and "n_envs" not in (flags if "envs_per_task" in flags else entry):
            check_count("envs_per_task", entry["envs_per_task"])
            with gym.make(env_id, **env_kwargs) as env:
                n_tasks = len(env.unwrapped.task_set) if isinstance(env.unwrapped, TaskSetEnv) else 1
            said["n_envs"] = entry["envs_per_task"] * n_tasks
        return said

    def setup_experiment(self) -> Any:
        built: Any = super().setup_experiment()
        if built and self.algo in ALGORITHMS and "algo" not in built[1]:
            print(f"No algo is set, so the learner is {built[0].settings['algo']}.")
        return built

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        if not eval_env:
            return super().create_envs(n_envs, eval_env, no_log)
        # The zoo would give the evaluation env none of a YAML's env_kwargs, and all of the command line's.
        asked = self._eval_env_kwargs_args or {}
        if self.env_name.gym_id in SUITES:
            self.eval_env_kwargs = {k: v for k, v in self.env_kwargs.items() if k != "max_episode_steps"} | asked
        elif self.algo in ALGORITHMS:
            self.eval_env_kwargs = asked or self.env_kwargs
        env = super().create_envs(n_envs, eval_env, no_log)
        self.n_eval_episodes = share_episodes_equally(env, self.n_eval_episodes)  # the zoo reads it after this call
        return env
