"""The env of RL Zoo's ``enjoy``: a suite at its official length, and scores in which tasks weigh equally."""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.player import takes_masks
from sb3_camrl.multitask.spaces import TASK_KEY
from sb3_camrl.multitask.vec_env import JudgeSuccess, judge_success_by, wrapped_task_set
from sb3_camrl.suites import SUITES


def enjoyed_env(create: Callable[..., VecEnv], asked: dict[str, Any], env_id: str, **keywords: Any) -> VecEnv:
    """
    :param create: The zoo's ``create_test_env``, which gets the ``env_kwargs`` of training
    :param asked: The ``--env-kwargs`` of ``enjoy`` itself
    """
    if env_id in SUITES and "max_episode_steps" not in asked:
        keywords["env_kwargs"].pop("max_episode_steps", None)
    env = create(env_id, **keywords)
    task_set = wrapped_task_set(env)
    return JudgeSuccess(env) if task_set is None else ScoresByTask(env, task_set.names)


class Enjoyment:
    """``enjoy`` makes an env and then loads a model, and tells neither of the other. This does."""

    _env: VecEnv

    def __init__(self, create: Callable[..., VecEnv], asked: dict[str, Any], algorithms: Mapping[str, Any]) -> None:
        self._create = partial(enjoyed_env, create, asked)
        self.algorithms = {name: SimpleNamespace(load=partial(self._load, cls)) for name, cls in algorithms.items()}

    def create_env(self, env_id: str, **keywords: Any) -> VecEnv:
        self._env = self._create(env_id, **keywords)
        return self._env

    def _load(self, algorithm: Any, *arguments: Any, **keywords: Any) -> Any:
        model, env = algorithm.load(*arguments, **keywords), self._env
        judge_success_by(env, model.settings["success"])
        if not takes_masks(model):
            return model
        return SimpleNamespace(
            predict=lambda *given, **named: model.predict(*given, **named, action_masks=get_action_masks(env))
        )


class ScoresByTask(VecEnvWrapper):
    """``enjoy`` stops after a number of steps, so its own means weigh a task by the episodes that it got."""

    def __init__(self, venv: VecEnv, names: list[str]) -> None:
        super().__init__(venv)
        self._names, self._episodes = names, {name: list[tuple[float, float]]() for name in names}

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


def _described(mean_return: float, successes: Any) -> str:
    known = [each for each in successes if not np.isnan(each)]
    return f"return {mean_return:.2f}" + (f", success {np.mean(known):.2f}" if known else "")
