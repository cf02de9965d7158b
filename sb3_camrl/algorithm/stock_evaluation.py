"""SB3's ``EvalCallback`` on one of our models. Its own loop knows no masks, no tasks and no faults, so ours plays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from sb3_contrib.common.maskable import callbacks as maskable_callbacks
from stable_baselines3.common import callbacks
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.algorithm.interface import MultiTaskModel
from sb3_camrl.multitask.evaluation import EVALUATION_SEED, episodes_in_turn, padded
from sb3_camrl.multitask.vec_wrappers import judge_success_by, round_up_episodes, share_episodes_equally
from sb3_camrl.saving.callback_state import all_callbacks
from sb3_camrl.type_aliases import Locals

_MODULES = (callbacks, maskable_callbacks)  # each has an EvalCallback, which calls the module's evaluate_policy


@contextmanager
def playing_for_eval_callbacks(model: MultiTaskModel, callback: MaybeCallback) -> Iterator[None]:
    """During ``learn``, have the model's ``EvalCallback``s play through our loop. Other models keep SB3's."""
    evaluator = Evaluator(model)
    eval_callbacks = [each for each in all_callbacks(callback) if isinstance(each, callbacks.EvalCallback)]
    checked_envs: dict[VecEnv, VecEnv | None] = {}
    for each in eval_callbacks:
        if type(each)._on_step.__module__ in (module.__name__ for module in _MODULES):
            checked_envs[each.eval_env] = evaluator.checked_env(each.eval_env)
            each.n_eval_episodes = round_up_episodes(each.n_eval_episodes, len(model.task_names))
        else:  # a subclass may play its episodes itself
            checked_envs[each.eval_env] = None
            judge_success_by(each.eval_env, model.settings["success"])
            each.n_eval_episodes = share_episodes_equally(each.eval_env, each.n_eval_episodes)

    def evaluate_policy(stock: Callable[..., tuple], scored: object, env: VecEnv, **keywords: Any) -> tuple:
        if scored is not model or env not in checked_envs:
            return stock(scored, env, **keywords)
        for each in eval_callbacks:
            _allow_unequal_rows(each)
        checked = checked_envs[env] = checked_envs[env] or evaluator.checked_env(env)
        return _evaluate_policy(model, checked, **keywords)

    with ExitStack() as patches:
        for module in _MODULES if checked_envs else ():
            ours = partial(evaluate_policy, module.evaluate_policy)
            patches.enter_context(patch.object(module, "evaluate_policy", ours))
        yield


def _evaluate_policy(
    model: MultiTaskModel,
    env: VecEnv,
    n_eval_episodes: int,
    deterministic: bool,
    render: bool,
    callback: Callable[[Locals, Locals], None],
    **_: object,
) -> tuple[list[float], list[int]]:
    """The return and length of each episode of the tasks that can be played."""
    evaluator = Evaluator(model)
    asked = evaluator.episodes(max(n_eval_episodes // len(model.task_names), 1), without=model.set_aside)
    for game in evaluator.watch(asked, deterministic, EVALUATION_SEED, env):
        if game.length:
            step = {"model": model, "env": env, "reward": game.reward, "done": not game.under_way, "info": game.info}
            callback(step | {"i": getattr(game, "slot", 0)}, {})
        if render:
            env.render()
    scored = [episodes for episodes in asked if not episodes.fault]
    in_turn = list(episodes_in_turn(scored))
    returns = [episodes.returns[number] for episodes, number in in_turn]
    lengths = [episodes.lengths[number] for episodes, number in in_turn]
    return returns or [np.nan], lengths or [0]


class _Rows(list):
    """A callback's rows of episodes, which NumPy can store although they differ once a task is set aside."""

    def __init__(self, rows: Sequence[Sequence[object]], filler: object) -> None:
        super().__init__(rows)
        self.filler = filler

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return padded(self, self.filler, len(self))


def _allow_unequal_rows(callback: callbacks.EvalCallback) -> None:
    callback.evaluations_results = _Rows(callback.evaluations_results, np.nan)
    callback.evaluations_length = _Rows(callback.evaluations_length, 0)
    callback.evaluations_successes = _Rows(callback.evaluations_successes, False)
