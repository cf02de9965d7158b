"""The actions of ``predict`` for single observations, bit for bit, where a learner has a plain actor."""

from functools import lru_cache, partial

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.plain_actors import PlainActor, draw, plain_actor
from sb3_camrl.multitask.player import Shortcut

_REMEMBERED = 128  # observations of each task, since an agent in a grid meets the same ones again and again


def shortcut_for(learner: Learner, deterministic: bool) -> Shortcut | None:
    """None unless ``predict`` would run nothing but SB3's own code. It holds while the learner stays as it is."""
    if (actor := plain_actor(learner)) is None:
        return None
    if actor.is_discrete:
        return _chooser(learner, actor, deterministic)
    return partial(_mean, learner, actor) if deterministic else None


def _mean(learner: Learner, actor: PlainActor, observation: np.ndarray, _: th.Generator) -> np.ndarray | None:
    (action,) = actor.means(learner.standardizer(observation[None]))
    if np.isnan(action).any():
        return None
    policy = learner.model.policy
    return action if policy.squash_output else action.clip(policy.action_space.low, policy.action_space.high)


def _chooser(learner: Learner, actor: PlainActor, deterministic: bool) -> Shortcut:
    @lru_cache(maxsize=_REMEMBERED)
    def chances(observation: bytes, shape: tuple[int, ...]) -> np.ndarray | None:
        (found,) = actor.chances(learner.standardizer(np.frombuffer(observation, np.float32).reshape(1, *shape)))
        return None if np.isnan(found).any() else found

    def choose(observation: np.ndarray, generator: th.Generator) -> np.ndarray | np.integer | None:
        if (odds := chances(observation.tobytes(), observation.shape)) is None:
            return None
        return odds.argmax() if deterministic else draw(odds, generator)

    return choose
