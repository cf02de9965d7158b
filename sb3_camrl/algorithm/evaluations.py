"""SB3's ``EvalCallback`` on a set of tasks. Left alone, its five episodes would score only the first five tasks."""

from typing import Any

from stable_baselines3.common.callbacks import EvalCallback

from sb3_camrl.multitask.vec_env import judge_success_by, share_episodes_equally
from sb3_camrl.saving.callback_state import all_callbacks


def weigh_tasks_equally(callback: Any, success: str) -> None:
    for each in all_callbacks(callback):
        if isinstance(each, EvalCallback):
            judge_success_by(each.eval_env, success)
            each.n_eval_episodes = share_episodes_equally(each.eval_env, each.n_eval_episodes)
