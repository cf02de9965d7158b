"""The defaults that follow the size of a batched simulator. Any that you give wins.

With n envs for each task, whatever the learner:

- A rollout has 256 / n steps of each env, but at least 16, and from 64 envs on it is split into 4 minibatches.
- A batch from replay has n rows, from 128 to 1,024. Learning starts after 10 steps of each env, and DQN's target
  network lags by at least 100.
- An epoch has at least 32 steps of each env, a turn 500, and ``learn`` without a number 2,000.

The default SAC makes an update for every 4 transitions, but at most 4 for a step of the batch. The default PPO goes
through a rollout 5 times from 64 envs on.
"""

from sb3_contrib import QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.curriculum.rules import OFF_POLICY_TURN, ON_POLICY_TURN
from sb3_camrl.learners.algorithms import learner_keywords
from sb3_camrl.learners.defaults import count_in, rollout_sizes
from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.type_aliases import KeywordMap, Keywords

_WIDE = 64  # envs
_MINIBATCHES = 4
_PASSES = 5
_MOST_UPDATES = 4  # for a step of the batch
_MOST_ROWS = 1024
_FEWEST_STORED = 100  # steps of each env that replay holds
# In steps of each env
_WARM_UP = 10
_TARGET_LAG = 100
_EPOCH = 32
_TURN = 500
_RUN = 2000


def following_the_batch(defaults: KeywordMap, given: KeywordMap, algo_class: type, n_tasks: int) -> Keywords:
    """The defaults, with those changed that do not suit ``given["envs_per_task"]`` envs of a batched simulator."""
    n_envs = given["envs_per_task"]
    is_off_policy = issubclass(algo_class, OffPolicyAlgorithm)
    fitted = {
        "epoch_steps": max(RunSettings.epoch_steps, _EPOCH * n_envs),
        "turn_steps": max(OFF_POLICY_TURN if is_off_policy else ON_POLICY_TURN, _TURN * n_envs),
    }
    if n_envs >= _WIDE:
        fitted["n_timesteps"] = _RUN * n_envs * n_tasks
    if is_off_policy:
        fitted |= _for_replay({**learner_keywords(algo_class), **defaults, **given}, algo_class, n_envs)
    elif issubclass(algo_class, PPO | MaskablePPO | RecurrentPPO | TRPO):
        fitted |= _for_rollouts(defaults, given, n_envs)
    return {**defaults, **fitted}


def _for_replay(usual: KeywordMap, algo_class: type, n_envs: int) -> Keywords:
    """:param usual: A value among these that is no number is refused later, with the other settings."""
    least = {
        "batch_size": min(n_envs, _MOST_ROWS),
        "learning_starts": _WARM_UP * n_envs,
        "buffer_size": _FEWEST_STORED * n_envs,
    }
    if issubclass(algo_class, DQN | QRDQN):  # which count it in steps, and not in updates
        least["target_update_interval"] = _TARGET_LAG * n_envs
    fitted = {name: max(count_in(usual, name, 0), value) for name, value in least.items()}
    most_updates = _MOST_UPDATES * count_in(usual, "train_freq", 1)
    return fitted | {"gradient_steps": min(count_in(usual, "gradient_steps", 1), most_updates)}


def _for_rollouts(defaults: KeywordMap, given: KeywordMap, n_envs: int) -> Keywords:
    sizes = rollout_sizes(given, n_envs)
    if n_envs >= _WIDE:
        sizes["batch_size"] = -(sizes["n_steps"] * n_envs // -_MINIBATCHES)
        if "n_epochs" in defaults:  # the default PPO
            sizes["n_epochs"] = _PASSES
    return sizes
