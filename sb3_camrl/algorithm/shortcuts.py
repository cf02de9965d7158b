"""The actions of ``predict`` for single observations, bit for bit, where a learner has a plain actor."""

import math
from functools import lru_cache

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.plain_actors import PlainActor, plain_actor
from sb3_camrl.multitask.player import Shortcut

_REMEMBERED = 128  # observations of each task, since an agent in a grid meets the same ones again and again


def shortcut_for(learner: Learner, deterministic: bool) -> Shortcut | None:
    """A quick ``predict`` for as long as the learner stays as it is, or None if that would run a user's code."""
    if (actor := plain_actor(learner)) is None:
        return None
    if actor.is_discrete:
        return _chooser(learner, actor, deterministic)
    return _mean(learner, actor) if deterministic else None


def _mean(learner: Learner, actor: PlainActor) -> Shortcut:
    standardise = learner.standardizer
    policy = learner.model.policy
    bounds = None if policy.squash_output else (policy.action_space.low, policy.action_space.high)

    def act(observation: np.ndarray, _: th.Generator) -> np.ndarray | None:
        action = actor.means(standardise(observation)[None])[0]
        if math.isnan(action.sum()):
            return None
        return action if bounds is None else action.clip(*bounds)

    return act


def _chooser(learner: Learner, actor: PlainActor, deterministic: bool) -> Shortcut:
    standardise = learner.standardizer
    waits = th.empty(learner.model.action_space.n, dtype=th.float32)
    drawn_waits = waits.numpy()

    @lru_cache(maxsize=_REMEMBERED)
    def chances(observation: bytes, shape: tuple[int, ...]) -> np.ndarray | None:
        found = actor.chances(standardise(np.frombuffer(observation, np.float32).reshape(shape))[None])[0]
        return None if math.isnan(found.sum()) else found

    def choose(observation: np.ndarray, generator: th.Generator) -> np.integer | None:
        odds = chances(observation.tobytes(), observation.shape)
        if odds is None:
            return None
        if deterministic:
            return odds.argmax()
        waits.exponential_(generator=generator)  # as in plain_actors.draw, without a new tensor at every step
        return (odds / drawn_waits).argmax()

    return choose
