"""The env of RL Zoo's ``enjoy``: a suite at its official length, and scores in which tasks weigh equally."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.cli.scored_env import at_official_length, limit_added_tasks, registered_set, samples_actions
from sb3_camrl.multitask.player import takes_masks
from sb3_camrl.multitask.spaces import TASK_KEY
from sb3_camrl.multitask.vec_wrappers import JudgeSuccess, judge_success_by
from sb3_camrl.type_aliases import Keywords


class Enjoyment:
    """``enjoy`` makes an env and then loads a model, and tells neither of the other. This does.

    :param create: The zoo's ``create_test_env``
    :param flags: Those of ``enjoy`` itself
    """

    _env: VecEnv

    def __init__(
        self, create: Callable[..., VecEnv], flags: Namespace, algorithms: Mapping[str, type[MultiTaskAlgorithm]]
    ) -> None:
        self._create = create
        self._flags = flags
        self._samples = False
        self.algorithms = {name: SimpleNamespace(load=partial(self._load, cls)) for name, cls in algorithms.items()}

    def create_env(self, env_id: str, env_kwargs: Keywords, **keywords: Any) -> VecEnv:
        """:param env_kwargs: Training's, under those of ``enjoy``"""
        tasks = registered_set(env_id, env_kwargs)
        if limit := keywords["hyperparams"].get("max_episode_steps"):  # which training's --env-kwargs would hide
            env_kwargs = {"max_episode_steps": min(limit, gym.spec(env_id).max_episode_steps or limit)} | env_kwargs
        if tasks is not None and tasks.suite_tasks:
            env = self._create(env_id, env_kwargs=at_official_length(env_kwargs) | self._flags.env_kwargs, **keywords)
            limit_added_tasks(env, env_kwargs.get("max_episode_steps"), self._flags.env_kwargs)
        else:
            env = self._create(env_id, env_kwargs=env_kwargs, **keywords)
        self._env = JudgeSuccess(env) if tasks is None else ScoresByTask(env, tasks.names)
        self._samples = tasks is not None and samples_actions(tasks) and not self._flags.deterministic
        return self._env

    def _load(self, algorithm: type[MultiTaskAlgorithm], *arguments: Any, **keywords: Any) -> SimpleNamespace:
        model = algorithm.load(*arguments, **keywords)
        judge_success_by(self._env, model.settings["success"])
        masked = takes_masks(model)

        def predict(observation: VecEnvObs, deterministic: bool, **memory: Any) -> tuple[np.ndarray, object]:
            masks = get_action_masks(self._env) if masked else None
            greedy = deterministic and not self._samples
            return model.predict(observation, deterministic=greedy, action_masks=masks, **memory)

        return SimpleNamespace(predict=predict)


class ScoresByTask(VecEnvWrapper):
    """``enjoy`` stops after a number of steps, so its own means weigh a task by the episodes that it got."""

    def __init__(self, venv: VecEnv, names: list[str]) -> None:
        super().__init__(venv)
        self._names = names
        self._episodes = {name: list[tuple[float, float]]() for name in names}

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in (each for each in infos if "episode" in each):
            one_hot = info["terminal_observation"][TASK_KEY][-len(self._names) :]  # the newest, if frames are stacked
            self._episodes[self._names[one_hot.argmax()]].append((info["episode"]["r"], info.get("is_success", np.nan)))
        return observations, rewards, dones, infos

    def close(self) -> None:
        means = {name: np.mean(episodes, axis=0) for name, episodes in self._episodes.items() if episodes}
        for name, (mean_return, success) in means.items():
            print(f"{name}: {_described(mean_return, [success])} in {len(self._episodes[name])} episodes")
        if missing := [name for name in self._names if name not in means]:
            print(f"No episode of {', '.join(missing)} has ended, so the means above are not the set's. Raise -n.")
        else:
            returns, successes = np.transpose(list(means.values()))
            print(f"With all tasks weighing equally: {_described(returns.mean(), successes)}")
        self.venv.close()


def _described(mean_return: float, successes: Iterable[float]) -> str:
    known = [each for each in successes if not np.isnan(each)]
    return f"return {mean_return:.2f}" + (f", success {np.mean(known):.2f}" if known else "")
