"""The ``reward_threshold`` of a Gymnasium spec, which holds only for the returns of the env as it was registered."""

import math
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import Monitor

from sb3_camrl.multitask.wrapper_state import layers

# By name, since importing RL Zoo puts its own class in the place of Gymnasium's.
TIME_LIMITS = {"TimeLimit": "gymnasium.wrappers.common", "PatchedTimeLimit": "rl_zoo3.gym_patches"}
# The steps of these pass each reward on, and end no episode.
_STEPS_THAT_KEEP_RETURNS = {
    cls.step
    for cls in (
        gym.Wrapper,
        gym.ObservationWrapper,
        gym.ActionWrapper,
        Monitor,
        wrappers.FrameStackObservation,
        wrappers.RecordEpisodeStatistics,
        wrappers.RecordVideo,
        wrappers.TimeAwareObservation,
    )
}


class Threshold(NamedTuple):
    """The return that solves a task, in episodes of at most this length."""

    reward: float
    episode_steps: float


def keeps_returns(wrapper: gym.Env) -> bool:
    """A time limit counts, since its length is checked apart."""
    return type(wrapper).step in _STEPS_THAT_KEEP_RETURNS or _is_time_limit(wrapper)


def _is_time_limit(wrapper: gym.Env) -> bool:
    step = type(wrapper).step
    return TIME_LIMITS.get(step.__qualname__.removesuffix(".step")) == step.__module__


def spec_threshold(env: gym.Env) -> Threshold | None:
    """The threshold of the env's spec, unless keywords, a time limit or a wrapper may have changed the returns."""
    if hasattr(env.unwrapped, "spec_threshold"):  # an isolated env, whose process has seen the real one
        inner = env.unwrapped.spec_threshold
        return inner if env is env.unwrapped else None
    # What lies inside gym.make's checks belongs to the registered env.
    checks = wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
    added = list(takewhile(lambda layer: not isinstance(layer, checks), layers(env)[:-1]))
    limits = [layer.get_wrapper_attr("_max_episode_steps") for layer in added if _is_time_limit(layer)]
    if not all(map(keeps_returns, added)):
        return None
    return registered_threshold(env.unwrapped.spec, min(limits, default=math.inf))


def registered_threshold(spec: EnvSpec | None, episode_steps: float) -> Threshold | None:
    """The threshold under the spec's id, if the spec has the keywords and the time limit that were registered."""
    registered = gym.registry.get(spec.id) if spec else None
    if spec is None or registered is None or registered.reward_threshold is None:
        return None
    if episode_steps == (registered.max_episode_steps or math.inf) and _same_keywords(spec.kwargs, registered.kwargs):
        return Threshold(registered.reward_threshold, episode_steps)
    return None


def _same_keywords(given: Mapping[str, object], registered: Mapping[str, object]) -> bool:
    """Compare keywords by their texts, since ``gym.make`` copies them and they may be arrays."""
    names = {*given, *registered} - {"render_mode"}
    return all(repr(given.get(name)) == repr(registered.get(name)) for name in names)
