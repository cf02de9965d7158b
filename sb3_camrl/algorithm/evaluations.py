"""Episodes that score a model: on new envs of its tasks, or on an evaluation env of the user's or RL Zoo's."""

import warnings
from collections.abc import Container
from typing import Any

import gymnasium as gym
from sb3_contrib.common.maskable import evaluation as maskable
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_camrl.multitask.evaluation import EVALUATION_SEED
from sb3_camrl.multitask.player import Lane, Player, plays_greedily, policies_of, takes_masks
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import task_indices
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.training_tasks import check_plays_plain_tasks, suits_networks
from sb3_camrl.multitask.vec_env import (
    added_wrappers,
    judge_success_by,
    moves_training,
    share_episodes_equally,
    wrapped_task_set,
)
from sb3_camrl.saving.callback_state import all_callbacks


def play_own_envs(
    model: Any, n_episodes: int, deterministic: bool | None, seed: int, success: str, without: Container[str] = ()
) -> list[Lane]:
    """:param n_episodes: Of each task"""
    official, limit = model.task_set.suite_tasks, model.settings["max_episode_steps"]
    names = [name for name in model.task_names if name not in without]
    lanes = [Lane(name, name, n_episodes, None if name in official else limit, success) for name in names]
    return Player(model, model.task_set, seed, deterministic, model._shortcut).play(lanes)  # noqa: SLF001


def check_own_envs(model: Any) -> None:
    """Before training, as ``evaluate`` would find only after it."""
    advice = "Give it an eval_env with the same wrappers."
    check_plays_plain_tasks(model, "TaskEvalCallback", advice)
    if wrappers := added_wrappers(model.get_env()):
        warnings.warn(f"TaskEvalCallback plays the tasks without the wrappers {wrappers}. {advice}", stacklevel=2)
    for name, source in model.task_set.sources.items():
        if isinstance(source, gym.Env):  # which may not bear copying
            model.task_set.make_task(name).close()


def check_eval_env(model: Any, env: VecEnv) -> None:
    """Refuse what would fail only at the first evaluation, or would spoil the scores or the training unseen."""
    found = getattr(wrapped_task_set(env), "names", [])
    if found != model.task_names and max(len(found), len(model.task_names)) > 1:  # a lone env has no name
        raise ValueError(f"eval_env must be an env of the tasks {model.task_names}, from TaskSet.make_env.")
    if moves_training(env, model.get_env()):
        raise ValueError("eval_env is the env that trains, and evaluation would break its episodes. Make another.")
    if unwrap_vec_normalize(env) is not None:
        raise ValueError("eval_env must have no VecNormalize, since the model takes raw observations.")
    if takes_masks(model) and not is_masking_supported(env):
        raise ValueError("eval_env has no action_masks(), which MaskablePPO needs.")
    if not suits_networks(env, model):
        raise ValueError(
            f"eval_env has the spaces {env.observation_space} and {env.action_space}, which do not fit the model. "
            "It needs the tasks and the wrappers of training."
        )


def play_given_env(model: Any, env: VecEnv, n_episodes: int, deterministic: bool | None) -> list[Lane]:
    """SB3's ``evaluate_policy``, with its episodes sorted by task.

    :param n_episodes: Of all tasks together, from ``share_episodes_equally``
    """
    rule, lanes = model.settings["success"], [Lane(name, name, 0) for name in model.task_names]
    verdicts: list[bool | None] = [None] * env.num_envs
    ended: list[tuple[Lane, bool | None]] = []

    def note_step(step: dict[str, Any], _globals: Any) -> None:
        slot, info = step["i"], step["info"]
        verdicts[slot] = judge_success(rule, verdicts[slot], info)
        if step["done"] and ("episode" in info or not step["is_monitor_wrapped"]):  # not where only a life is lost
            task = task_indices(step["observations"], len(lanes))[slot] if len(lanes) > 1 else 0
            ended.append((lanes[task], verdicts[slot]))
            verdicts[slot] = None

    judge_success_by(env, rule)
    if deterministic is None:
        deterministic = plays_greedily(policies_of(model)[lanes[0].task])
    evaluate: Any = maskable.evaluate_policy if takes_masks(model) else evaluate_policy
    with private_randomness(EVALUATION_SEED):
        played: Any = evaluate(model, env, n_episodes, deterministic, callback=note_step, return_episode_rewards=True)
    for (lane, success), total_reward, length in zip(ended, *played, strict=True):
        lane.returns.append(float(total_reward))
        lane.lengths.append(int(length))
        lane.successes.append(success)
    return [lane for lane in lanes if lane.returns]  # a sampler may leave tasks out


def weigh_tasks_equally(callback: Any, success: str) -> None:
    """Left alone, the five episodes of SB3's ``EvalCallback`` would score only the first five tasks."""
    for each in all_callbacks(callback):
        if isinstance(each, EvalCallback):
            judge_success_by(each.eval_env, success)
            each.n_eval_episodes = share_episodes_equally(each.eval_env, each.n_eval_episodes)
