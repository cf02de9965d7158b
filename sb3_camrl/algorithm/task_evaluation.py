"""Scoring each task during training."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EventCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_camrl.algorithm.best_weights import SCORES, BestWeights
from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.curriculum.messages import check_known
from sb3_camrl.learners.parameters import checksums_of
from sb3_camrl.multitask.checks import check_count, check_finite, check_flag, check_fraction
from sb3_camrl.multitask.evaluation import EvaluationResult, check_reported, episodes_in_turn, padded, summarise
from sb3_camrl.multitask.games import Episodes
from sb3_camrl.multitask.info_values import checked_keywords
from sb3_camrl.multitask.player import policies_of
from sb3_camrl.saving.archive import atomic_writer
from sb3_camrl.training.episodes import log_labels
from sb3_camrl.type_aliases import Parameters, State

Threshold = float | Mapping[str, float] | None


class TaskEvalCallback(EventCallback):
    """A callback that scores and logs each task during ``learn``, and keeps each task's best weights.

    A task's best has the highest success rate and, among those, the highest mean return. ``history`` lists ``(step,
    EvaluationResult)``, and ``model.set_parameters(callback.best_parameters)`` brings back the weights that scored
    ``best_scores``. Checkpoints keep all three.

    Where all tasks share a network, they vote on the best: with their gain in success rate or, if they report none,
    with their gain in return as a share of their own range so far. The latter also breaks ties.

    Tasks that are set aside are left out. If an evaluation has to cut training's episodes off, because it plays the
    same envs, the next one waits until these envs have finished an episode.

    :param eval_env: An env of the whole task set, with training's wrappers. By default the tasks are played as
        ``evaluate`` plays them.
    :param n_eval_episodes: The number of episodes of each task
    :param eval_freq: The steps between two evaluations, summed over all tasks as in ``learn``
    :param success_threshold: A success rate, for all tasks or as ``{task: rate}``. Training stops at the first
        evaluation in which every task reaches the thresholds that it has.
    :param reward_threshold: A mean return, in either form of ``success_threshold`` and with the same effect
    :param best_model_save_path: A folder for ``best_model.zip``, in which each task has its own best weights. Where all
        share a network, that file has the best for all together, and ``best_model_<task>.zip`` a task's own.
    :param log_path: A folder for SB3's ``evaluations.npz``. Its ``tasks`` gives each episode's place in ``task_names``.
    :param deterministic: Take the most likely actions. The default is that of the model's ``evaluate``.
    :param info_keywords: Keys of the steps' infos, as in ``evaluate``. Their means are in ``history``, logged as
        ``eval_info_<keyword>/<task>``, and in ``evaluations.npz`` as ``info_<keyword>``.
    :param callback_on_new_best: A callback that is called when ``best_parameters`` has changed
    :param callback_after_eval: A callback that is called after every evaluation
    :param verbose: 1 prints the scores of every evaluation
    """

    model: Any

    def __init__(
        self,
        eval_env: gym.Env | VecEnv | None = None,
        *,
        n_eval_episodes: int = 5,
        eval_freq: int = 10_000,
        success_threshold: Threshold = None,
        reward_threshold: Threshold = None,
        best_model_save_path: str | os.PathLike | None = None,
        log_path: str | os.PathLike | None = None,
        deterministic: bool | None = None,
        info_keywords: Iterable[str] = (),
        callback_on_new_best: BaseCallback | None = None,
        callback_after_eval: BaseCallback | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        check_count("n_eval_episodes", n_eval_episodes)
        check_count("eval_freq", eval_freq)
        if deterministic is not None:
            check_flag("deterministic", deterministic)
        for rate in _values(success_threshold):
            check_fraction("success_threshold", rate)
        for mean_return in _values(reward_threshold):
            check_finite("reward_threshold", mean_return)
        if not isinstance(eval_env, gym.Env | VecEnv | None):
            raise TypeError(f"eval_env must be an env, not {eval_env!r}. Leave it out to play the model's own tasks.")
        self.eval_env = DummyVecEnv([lambda: Monitor(eval_env)]) if isinstance(eval_env, gym.Env) else eval_env
        self.n_eval_episodes = n_eval_episodes
        self.eval_freq = eval_freq
        self.deterministic = deterministic
        self.info_keywords = checked_keywords(info_keywords)
        self.success_threshold = success_threshold
        self.reward_threshold = reward_threshold
        self.best_model_save_path = best_model_save_path
        self.log_path = log_path
        self.callback_on_new_best = callback_on_new_best
        if callback_on_new_best is not None:
            callback_on_new_best.parent = self
        self._start_record(None)

    def _start_record(self, model: BaseAlgorithm | None) -> None:
        self._scored = model
        self._best = BestWeights()
        self.history: list[tuple[int, EvaluationResult]] = []
        """Each evaluation's step and scores."""
        # As on SB3's EvalCallback, whose child callbacks read them. The lists have a row of episodes per evaluation.
        self.best_mean_reward = self.last_mean_reward = -np.inf
        self.evaluations_timesteps: list[int] = []
        self.evaluations_results: list[list[float]] = []
        self.evaluations_length: list[list[int]] = []
        self.evaluations_successes: list[list[bool]] = []
        self._episode_tasks: list[list[int]] = []
        self._episode_infos: dict[str, list[list[float]]] = {keyword: [] for keyword in self.info_keywords}

    @property
    def best_parameters(self) -> Parameters:
        """The weights of ``best_model.zip``, for the model's ``set_parameters``."""
        return self._best.parameters

    @property
    def best_scores(self) -> EvaluationResult:
        """The scores that ``best_parameters`` reached."""
        return self._best.scores

    def _init_callback(self) -> None:
        model = self.model
        if not hasattr(model, "task_names"):
            raise TypeError(f"TaskEvalCallback needs a model of sb3_camrl. For {type(model).__name__}, use SB3's own.")
        for setting in ("success_threshold", "reward_threshold"):
            check_known(setting, self._by_task(getattr(self, setting)), model.task_names)
        if self.eval_env is None:
            Evaluator(model).check_playable("TaskEvalCallback")
            Evaluator(model).check_info_keywords(self.info_keywords)
        self._checked_env = None if self.eval_env is None else Evaluator(model).checked_env(self.eval_env)
        for folder in filter(None, (self.best_model_save_path, self.log_path)):
            Path(folder).mkdir(parents=True, exist_ok=True)
        if self._scored is not model:  # another model's weights may not even fit
            self._start_record(model)
        self._checked_at = model.num_timesteps
        self.thresholds_reached = False
        self._is_due = False
        self._idle: dict[str, tuple[list[int], Episodes]] = {}
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(model)

    def _by_task(self, threshold: Threshold) -> Mapping[str, float]:
        if threshold is None or isinstance(threshold, Mapping):
            return threshold or {}
        return dict.fromkeys(self.model.task_names, threshold)

    def _on_step(self) -> bool:
        self._is_due |= self.num_timesteps // self.eval_freq != self._checked_at // self.eval_freq
        self._checked_at = self.num_timesteps
        return not self._is_due or Evaluator(self.model).would_starve_training or self.evaluate()

    def _on_training_end(self) -> None:
        if self._is_due:
            self.evaluate()

    def evaluate(self) -> bool:
        """Score the tasks now.

        :return: Whether training is to go on
        """
        self._is_due = False
        played = self._play()
        if not played:  # every task has failed
            return True
        if not self.history and not self.model.set_aside:
            check_reported(played)
        scores = summarise(played)
        self.history.append((self.num_timesteps, scores))
        self.last_mean_reward = fmean(scores.mean_return.values())
        self._log(scores, played)
        self._record_episodes(played)
        improved, changed = self._best.offer(self.model, scores)
        self.best_mean_reward = fmean(self.best_scores.mean_return.values())
        self._write_best(improved, changed)
        if self.verbose >= 1:
            print(f"Evaluation at {self.num_timesteps:,} steps, with a new best for {len(improved)} tasks\n{scores}")
        self.thresholds_reached = self._all_pass(scores)
        verdicts = [not self.thresholds_reached]
        if changed and self.callback_on_new_best is not None:
            verdicts.append(self.callback_on_new_best.on_step())
        return all([*verdicts, self._on_event()])

    def _play(self) -> list[Episodes]:
        """The episodes of the tasks that are not set aside, and do not fail now."""
        model = self.model
        evaluator = Evaluator(self.model)
        # On its own envs, a frozen or resting task with the weights of last time would play the same episodes again.
        idle = [*model.frozen, *model.resting] if self.eval_env is None else []
        policies = policies_of(model)
        checksums = {task: checksums_of(policies[task].state_dict().values()) for task in idle if task in policies}
        by_task = {task: episodes for task, (last, episodes) in self._idle.items() if checksums.get(task) == last}
        asked = evaluator.episodes(self.n_eval_episodes, None, {*by_task, *model.set_aside}, self.info_keywords)
        evaluator.play(asked, self.deterministic, eval_env=self._checked_env)
        by_task |= {episodes.task: episodes for episodes in asked if not episodes.fault}
        self._idle = {task: (checksums[task], by_task[task]) for task in checksums.keys() & by_task.keys()}
        return [by_task[task] for task in model.task_names if task in by_task]

    def _log(self, scores: EvaluationResult, played: list[Episodes]) -> None:
        labels = dict(zip(self.model.task_names, log_labels(self.model.task_names), strict=True))
        rates = {task: rate for task, rate in scores.success_rate.items() if rate is not None}
        sections = {"eval_return": scores.mean_return, "eval_success": rates}
        for label, by_task in zip(log_labels(list(scores.info)), scores.info.values(), strict=True):
            sections[f"eval_info_{label}"] = {task: value for task, value in by_task.items() if not np.isnan(value)}
        for section, by_task in sections.items():
            for task, value in by_task.items():
                self.logger.record(f"{section}/{labels[task]}", value)
        self.logger.record("eval/mean_reward", self.last_mean_reward)
        self.logger.record("eval/mean_ep_length", fmean(fmean(each.lengths) for each in played))
        if rates:
            self.logger.record("eval/success_rate", fmean(rates.values()))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def _record_episodes(self, played: list[Episodes]) -> None:
        """SB3's ``evaluations.npz``, and each episode's task."""
        names = self.model.task_names
        episodes = list(episodes_in_turn(played))
        self.evaluations_timesteps.append(self.num_timesteps)
        self.evaluations_results.append([each.returns[number] for each, number in episodes])
        self.evaluations_length.append([each.lengths[number] for each, number in episodes])
        self.evaluations_successes.append([bool(each.successes[number]) for each, number in episodes])
        self._episode_tasks.append([names.index(each.task) for each, _ in episodes])
        for keyword, rows in self._episode_infos.items():
            rows.append([each.info_values[number].get(keyword, np.nan) for each, number in episodes])
        if self.log_path is None:
            return
        tables: dict[str, tuple[Sequence[list], object]] = {
            "results": (self.evaluations_results, np.nan),
            "ep_lengths": (self.evaluations_length, 0),
        }
        tables["tasks"] = self._episode_tasks, -1
        for label, rows in zip(log_labels(list(self.info_keywords)), self._episode_infos.values(), strict=True):
            tables[f"info_{label}"] = rows, np.nan
        if any(rate is not None for _, scores in self.history for rate in scores.success_rate.values()):
            tables["successes"] = self.evaluations_successes, False
        n_rows = len(self.evaluations_timesteps)
        arrays: Any = {name: padded(rows, filler, n_rows) for name, (rows, filler) in tables.items()}
        with atomic_writer(Path(self.log_path, "evaluations"), ".npz") as stream:
            np.savez(stream, timesteps=self.evaluations_timesteps, task_names=names, **arrays)

    def _write_best(self, improved: list[str], changed: bool) -> None:
        if self.best_model_save_path is not None:
            self._best.write(self.model, Path(self.best_model_save_path), improved, changed)

    def _all_pass(self, scores: EvaluationResult) -> bool:
        rates = self._by_task(self.success_threshold)
        returns = self._by_task(self.reward_threshold)
        if silent := [task for task in rates if scores.success_rate.get(task, 0) is None]:
            warnings.warn(
                f"success_threshold: the tasks {silent} report no success, so they cannot pass. "
                "Give both thresholds by task, and these tasks a reward_threshold.",
                stacklevel=2,
            )
        passed = [(scores.success_rate.get(task) or 0) >= bar for task, bar in rates.items()]
        passed += [scores.mean_return.get(task, -np.inf) >= bar for task, bar in returns.items()]
        if (all_pass := bool(passed) and all(passed)) and self.verbose >= 1:
            print("Stopping, since every task has reached its threshold.")
        return all_pass

    def checkpoint_state(self) -> State:
        """Give the history and the best weights, for a checkpoint of ``ResumeCallback``."""
        # Without dicts by task, whose keys the file could take for its own.
        history = [(step, *(list(getattr(scores, name).items()) for name in SCORES)) for step, scores in self.history]
        own: State = {"checked_at": self._checked_at, "episode_tasks": self._episode_tasks}
        own["infos"] = [[(key, list(by.items())) for key, by in scores.info.items()] for _, scores in self.history]
        own["episode_infos"] = list(self._episode_infos.items())
        return own | {"history": history, "best": self._best.state()}

    def restore_checkpoint(self, state: State) -> None:
        """Take the history and the best weights back from a checkpoint.

        :param state: What ``checkpoint_state`` gave
        """
        self._checked_at = state["checked_at"]
        self._episode_tasks = state["episode_tasks"]
        self.history = [(step, EvaluationResult(*map(dict, scores))) for step, *scores in state["history"]]
        for (_, scores), infos in zip(self.history, state.get("infos", ()), strict=False):
            scores.info.update({keyword: dict(by_task) for keyword, by_task in infos})
        stored = dict(state.get("episode_infos", ()))
        self._episode_infos = {keyword: stored.get(keyword, []) for keyword in self.info_keywords}
        self._best = BestWeights.from_state(state["best"])
        self._write_best([], False)  # RL Zoo gives every start a new folder


def _values(threshold: Threshold) -> list[float]:
    return [] if threshold is None else list(threshold.values()) if isinstance(threshold, Mapping) else [threshold]
