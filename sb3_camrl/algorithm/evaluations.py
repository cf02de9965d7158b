"""Episodes that score a model: on new envs of its tasks, or on an evaluation env of the user's or RL Zoo's."""

from collections.abc import Container
from typing import Any

from sb3_contrib.common.maskable import evaluation as maskable
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.evaluation import EVALUATION_SEED
from sb3_camrl.multitask.player import Lane, Player, plays_greedily, policies_of, takes_masks
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import task_indices
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.vec_env import judge_success_by, share_episodes_equally
from sb3_camrl.saving.callback_state import all_callbacks


def play_own_envs(
    model: Any, n_episodes: int, deterministic: bool | None, seed: int, success: str, without: Container[str] = ()
) -> list[Lane]:
    """:param n_episodes: Of each task"""
    official, limit = model.task_set.suite_tasks, model.settings["max_episode_steps"]
    names = [name for name in model.task_names if name not in without]
    lanes = [Lane(name, name, n_episodes, None if name in official else limit, success) for name in names]
    return Player(model, model.task_set, seed, deterministic).play(lanes)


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
