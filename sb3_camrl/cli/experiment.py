"""RL Zoo's ``ExperimentManager``, taught our settings and how a set of tasks is evaluated."""

from collections import OrderedDict
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.zoo_spellings import with_own_normalization
from sb3_camrl.cli.learner_choice import intended_learner
from sb3_camrl.cli.search_spaces import register_search_space
from sb3_camrl.multitask.vec_env import share_episodes_equally
from sb3_camrl.registry import ALGORITHMS
from sb3_camrl.suites import SUITES


class Experiment(ExperimentManager):
    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.algo not in ALGORITHMS:
            return super().read_hyperparameters()
        register_search_space(self.algo, None)  # --trial-id needs it for reading
        flags = self.custom_hyperparams = with_own_normalization(self.custom_hyperparams or {})
        read, _ = super().read_hyperparameters()
        entry = with_own_normalization({name: value for name, value in read.items() if name not in flags})
        entry |= {name: read[name] for name in flags}
        if "algo" not in entry and not self.continue_training and (learner := intended_learner(self.config, entry)):
            entry["algo"] = learner
        if added := {name: value for name, value in entry.items() if name not in read}:
            print(f"For {self.algo}, these settings mean {added}")
        register_search_space(self.algo, entry.get("algo"))
        return entry, OrderedDict(sorted(entry.items()))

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
