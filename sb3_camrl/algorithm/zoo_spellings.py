"""RL Zoo's spellings of settings, as ours, so that an entry of its YAML can be pasted as keywords."""

import pkgutil
from collections.abc import Mapping
from numbers import Integral

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.utils import LinearSchedule

from sb3_camrl.multitask.checks import check_choice, check_count, check_finite, check_flag
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.type_aliases import KeywordMap, Keywords

_LONGEST_LIKELY_RETURN = 20
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_PYTHON_TEXTS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")
_NAMES_IN_TEXTS = {"th": th, "nn": th.nn, "np": np, "RMSpropTFLike": RMSpropTFLike, "HerReplayBuffer": HerReplayBuffer}
_NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
_ONLY_IN_VEC_NORMALIZE = ("training", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")
_INSTEAD = {
    "env_wrapper": "give each task as a function that returns the wrapped env",
    "frame_stack": "give each task as a function that wraps its env in gymnasium.wrappers.FrameStackObservation",
    "vec_env_wrapper": "pass the wrapped VecEnv as the tasks",
    "env_kwargs": "write max_episode_steps=..., metaworld_suite(...) or a task as partial(gym.make, id, **env_kwargs)",
    "monitor_kwargs": "pass make_vec_env(..., monitor_kwargs=...) as the tasks",
    "callback": "write learn(callback=...)",
}


def in_own_spelling(given: KeywordMap, tasks: TrainingTasks) -> Keywords:
    settings = with_own_normalization(_learner_settings(given, tasks.action_space))
    if settings.get("vec_env_wrapper") == "sb3_camrl.AssignTasks":  # training assigns the tasks in any case
        del settings["vec_env_wrapper"]
    for name in filter(_INSTEAD.__contains__, settings):
        raise ValueError(f"{name} is a key of RL Zoo's YAML only. In Python, {_INSTEAD[name]}.")
    if "n_envs" in settings:
        check_count("n_envs", n_envs := settings.pop("n_envs"))
        if n_envs % (n_tasks := len(tasks.spaces.names)):
            raise ValueError(f"n_envs={n_envs} must be a multiple of the {n_tasks} tasks. Or write envs_per_task.")
        settings = _joined(settings, {"envs_per_task": n_envs // n_tasks}, "n_envs")
    if isinstance(by_task := settings.get("task_kwargs"), Mapping):  # resolve() refuses what has another form
        settings["task_kwargs"] = {task: _task_settings(task, own, tasks.action_space) for task, own in by_task.items()}
    return settings


def refuse_rollout_as_n_step_return(given: KeywordMap, algo_class: type) -> None:
    """An entry of PPO's that is pasted without ``algo`` would otherwise train the default SAC."""
    n_steps = given.get("n_steps")
    unnamed_sac = algo_class is SAC and given.get("algo") is None
    if unnamed_sac and isinstance(n_steps, Integral) and int(n_steps) > _LONGEST_LIKELY_RETURN:
        raise ValueError(
            f"No algo is given, and the default SAC would read n_steps={n_steps} as a {n_steps}-step return. "
            "If it is the length of a rollout, give algo='PPO'. Otherwise give algo='SAC'."
        )


def with_own_normalization(given: KeywordMap) -> Keywords:
    """``normalize`` asks the zoo for a ``VecNormalize``, whose work the algorithm does itself."""
    settings = dict(given)
    if "normalize" not in settings:
        return settings
    asked = _evaluated("normalize", settings.pop("normalize"))
    if not isinstance(asked, Mapping):
        check_flag("normalize, unless a dict,", asked)
        asked = {"norm_obs": asked, "norm_reward": asked}
    for name, value in asked.items():
        if name in _ONLY_IN_VEC_NORMALIZE:
            raise ValueError(
                f"Each key of normalize must be norm_obs or norm_reward. Leave out {name!r}: it is a keyword of "
                "VecNormalize, and the model normalises by itself."
            )
        check_choice("Each key of normalize", name, ["norm_obs", "norm_reward"])
        check_flag(f"{name} in normalize", value)
    own = {"normalize_obs": asked.get("norm_obs", True)}
    if asked.get("norm_reward", True):
        return _joined(settings, own | {"reward_scale": "auto"}, "normalize")
    return {"reward_scale": 1.0} | _joined(settings, own, "normalize")  # a fixed scale is no normalisation


def _task_settings(task: str, own: object, actions: spaces.Space) -> object:
    try:
        return _learner_settings(own, actions) if isinstance(own, Mapping) else own
    except ValueError as error:
        raise ValueError(f"task_kwargs of task {task!r}: {error}") from error


def _learner_settings(given: KeywordMap, actions: spaces.Space) -> Keywords:
    settings = {name: _value(name, value) if isinstance(value, str) else value for name, value in given.items()}
    if not settings.keys() & {"noise_type", "noise_std"}:
        return settings
    check_choice("noise_type", kind := settings.pop("noise_type", None), _NOISES)
    check_finite("noise_std", std := settings.pop("noise_std", None), minimum=0)
    noise = _NOISES[str(kind)](np.zeros(actions.shape or ()), np.full(actions.shape or (), std))
    return _joined(settings, {"action_noise": noise}, "noise_type")


def _value(name: str, text: str) -> object:
    if name in _SCHEDULES and text.startswith("lin_"):
        try:
            check_finite(name, start := float(text.removeprefix("lin_")), minimum=0)
        except ValueError as error:
            raise ValueError(f"{name}={text!r} must have a number of at least 0 after 'lin_'.") from error
        return LinearSchedule(start, end=0.0, end_fraction=1.0)
    if name == "policy" and "." in text:
        try:
            return pkgutil.resolve_name(text)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"policy={text!r} cannot be imported: {error}") from error
    return _evaluated(name, text) if name in _PYTHON_TEXTS else text


def _evaluated(name: str, value: object) -> object:
    """The zoo takes these settings as Python in a string."""
    try:
        return eval(value, dict(_NAMES_IN_TEXTS)) if isinstance(value, str) else value
    except Exception as error:
        raise ValueError(f"{name}={value!r} cannot be read ({error}). Write the value without quotes.") from error


def _joined(settings: Keywords, meant: Keywords, spelling: str) -> Keywords:
    for name, value in meant.items():
        if settings.get(name, value) != value:
            raise ValueError(f"{spelling} means {name}={value!r}, but {name}={settings[name]!r} is given. Keep one.")
    return settings | meant
