"""The learner for tasks that come with none: our best settings for their spaces.

They are for Box vectors as observations, in ``CAMRL`` and ``Independent``. Box actions get SAC, and Discrete ones PPO.
Observations are normalised, and rewards scaled by task. ``model.settings`` shows them, and any that you give wins.
"""

import math
from collections.abc import Mapping
from numbers import Integral

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_camrl.type_aliases import KeywordMap, Keywords

_STEPS_PER_UPDATE = 4
_ROLLOUT = 256
_MINIBATCH = 128
SHORTEST_ROLLOUT = 16  # of one env. Advantages over fewer steps rest too much on the critic.

_NORMALIZED = {"normalize_obs": True, "reward_scale": "auto"}
_SAC = {
    "algo": "SAC",
    "learning_rate": 0.002,
    "batch_size": 128,
    "tau": 0.04,
    "ent_coef": "auto_0.02",
    "critic_layer_norm": True,
    "mean_target": True,
    "policy_delay": 2,
}
_PPO = {"algo": "PPO", "learning_rate": 0.0015, "n_epochs": 10, "ent_coef": 0.01, "center_values": True}


def default_learner(observations: spaces.Space, actions: spaces.Space, given: KeywordMap) -> Keywords:
    """As keywords. There are none if the user has chosen a learner, or for spaces that they were not made for."""
    is_vector = isinstance(observations, spaces.Box) and not is_image_space(observations)
    has_chosen = given.get("algo") is not None or given.get("policy") not in (None, "MlpPolicy")
    if has_chosen or not is_vector or given.get("preset") == "paper":
        return {}
    n_envs = count_in(given, "envs_per_task", 1)
    if isinstance(actions, spaces.Box):
        fitted = {
            "policy_kwargs": {"net_arch": [128, 128]},
            "train_freq": max(_STEPS_PER_UPDATE // n_envs, 1),
            "gradient_steps": max(count_in(given, "train_freq", 1) * n_envs // _STEPS_PER_UPDATE, 1),
            "n_steps": 1 if has_other_buffer(given) else 3,
            "noise_correlation": 0.0 if _any_task_has(given, "use_sde") else 0.5,
        }
        return _NORMALIZED | _SAC | fitted
    if isinstance(actions, spaces.Discrete):
        # SB3's tanh stays. Under a cost for each step a ReLU critic rates unvisited states low, and exploring ends.
        return _NORMALIZED | _PPO | rollout_sizes(given, n_envs)
    return {}


def rollout_sizes(given: KeywordMap, n_envs: int) -> Keywords:
    n_steps = count_in(given, "n_steps", max(_ROLLOUT // n_envs, SHORTEST_ROLLOUT))
    return {"n_steps": n_steps, "batch_size": _whole_minibatch(n_steps * n_envs)}


def has_other_buffer(settings: KeywordMap) -> bool:
    """Whether any task has a replay buffer in which SB3 has no n-step returns."""
    return _any_task_has(settings, "replay_buffer_class", "optimize_memory_usage")


def _any_task_has(settings: KeywordMap, *names: str) -> bool:
    by_task = settings.get("task_kwargs")
    layers = [settings, *(by_task.values() if isinstance(by_task, Mapping) else ())]
    return any(each.get(name) for each in layers if isinstance(each, Mapping) for name in names)


def count_in(given: KeywordMap, name: str, default: int) -> int:
    """A value that is no count is refused later, with the other settings."""
    value = given.get(name)
    if isinstance(value, tuple | list) and value:  # train_freq with its unit
        value = value[0]
    return int(value) if isinstance(value, Integral) and int(value) > 0 else default


def _whole_minibatch(n_rows: int) -> int:
    """The size nearest to the usual one that leaves no rest of a rollout."""
    sizes = [size for size in range(_MINIBATCH // 4, 4 * _MINIBATCH) if n_rows % size == 0]
    return min(sizes, key=lambda size: abs(math.log(size / _MINIBATCH)), default=n_rows)
