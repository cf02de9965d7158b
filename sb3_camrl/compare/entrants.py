"""A contender's model as a run needs it, whether it is one of our algorithms or any class with the few methods."""

from collections.abc import Sequence
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import set_random_seed

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.compare.contenders import SCORING_SETTINGS
from sb3_camrl.compare.description import described
from sb3_camrl.compare.scoring import Checkpoints, Scorer
from sb3_camrl.multitask.evaluation import EvaluationResult, summarise
from sb3_camrl.multitask.games import Game, Rules, TaskGames, evaluation_episodes
from sb3_camrl.multitask.player import play
from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.report.records import Record
from sb3_camrl.type_aliases import Keywords


class OurModel:
    """One of our algorithms, or a subclass."""

    def __init__(self, cls: type, tasks: TaskSet, seed: int, device: str, settings: Keywords) -> None:
        self.model = cls(tasks, seed=seed, device=device, **settings)
        self.device = str(self.model.device)
        self.pools: list[list[str]] = [] if self.model.method.shared else self.model.pools
        """Of variants, at the start."""

    @property
    def settings(self) -> Keywords:
        """After a resume they are the checkpoint's, whose defaults may be those of an earlier release."""
        return described(self.model.settings)

    def learn(self, n_timesteps: int, scorer: Scorer, checkpoints: Checkpoints) -> None:
        logs = self.model.verbose or self.model.tensorboard_log
        if not logs:
            self.model.set_logger(Logger(None, []))
        if self.model.learn.__module__.startswith("sb3_camrl."):
            self.model.learn(n_timesteps, [checkpoints, scorer], log_interval=1 if logs else None)
        else:  # it may call ours several times, and a checkpoint is of one call
            self.model.learn(n_timesteps, scorer)

    def evaluate(self, n_episodes: int, seed: int, info_keywords: tuple[str, ...]) -> EvaluationResult:
        extra = {"info_keywords": info_keywords} if info_keywords else {}  # a subclass's evaluate need not know them
        return self.model.evaluate(n_episodes, seed=seed, **extra)

    def outcome(self) -> Record:
        model = self.model
        curriculum = model.chronicle.curriculum()
        first_rests = {event.task: event.step for event in reversed(model.events) if event.kind == "rests"}
        return {
            "parameters": count_parameters(model),
            "rested_at": [first_rests.get(name) for name in model.task_names],
            "events": model.events,
            "curriculum": curriculum and {name: np.round(each, 3).tolist() for name, each in curriculum.items()},
        }


def count_parameters(model: MultiTaskAlgorithm) -> int:
    """Of all actors and critics. Target networks are copies, and do not count."""
    models = [model.model] if model.method.shared else model.models.values()
    named = (pair for each in models for pair in each.policy.named_parameters())
    return sum(parameter.numel() for name, parameter in named if "_target." not in name)


class UsersModel:
    """Any other class. It sees each task in that task's own spaces, and has no checkpoints."""

    def __init__(self, cls: type, tasks: TaskSet, seed: int, device: str, settings: Keywords) -> None:
        self._tasks = tasks
        self.settings = described(settings)
        self.device = device
        self.pools: list[list[str]] = []
        self._rules = RunSettings(**{name: settings[name] for name in SCORING_SETTINGS if name in settings})
        if limit := self._rules.max_episode_steps:
            tasks = TaskSet({name: partial(_time_limited, tasks, name, limit) for name in tasks.names})
        set_random_seed(seed)
        own = {name: value for name, value in settings.items() if name not in SCORING_SETTINGS}
        self.model = cls(tasks, seed=seed, device=device, **own)

    def learn(self, n_timesteps: int, scorer: Scorer, checkpoints: Checkpoints) -> None:
        self.model.learn(n_timesteps, scorer)

    def evaluate(self, n_episodes: int, seed: int, info_keywords: tuple[str, ...]) -> EvaluationResult:
        asked = evaluation_episodes(self._tasks.names, self._tasks, n_episodes, self._rules, info_keywords)
        for episodes in asked:  # one task at a time, so that each has random numbers of its own
            for _ in play(TaskGames(self._tasks, [episodes], seed, Rules()), self._act, seed):
                pass
        return summarise(asked)

    def _act(self, games: Sequence[Game]) -> None:
        for game in games:
            game.action = self._predict(game.episodes.task, game.observation)

    def _predict(self, task: str, observation: object) -> np.ndarray:
        actions = self._tasks.spaces.own_actions[task]
        answer = self.model.predict(observation, task=task, deterministic=isinstance(actions, gym.spaces.Box))
        action = np.asarray(answer[0] if isinstance(answer, tuple) else answer)
        if action.shape != actions.shape:
            raise ValueError(f"predict gave {action!r} for task {task!r}, whose actions are {actions}.")
        return action[()]

    def outcome(self) -> Record:
        arrays = {id(each): each for each in self.model.parameters()} if hasattr(self.model, "parameters") else None
        return {
            "parameters": None if arrays is None else sum(int(np.prod(each.shape)) for each in arrays.values()),
            "rested_at": [None] * len(self._tasks),
            "events": [],
            "curriculum": None,
        }


def _time_limited(tasks: TaskSet, name: str, limit: int) -> gym.Env:
    return gym.wrappers.TimeLimit(tasks.make_task(name), limit)
