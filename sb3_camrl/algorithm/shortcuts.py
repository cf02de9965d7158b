"""The actions of ``predict``, bit for bit, for SB3's plain MLP policies. Its checks take longer than such a network."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import nn

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import is_intercepted
from sb3_camrl.multitask.player import Shortcut

_REMEMBERED = 128  # observations of each task, since an agent in a grid meets the same ones again and again


def shortcut_for(learner: Learner, deterministic: bool) -> Shortcut | None:
    """None unless ``predict`` would run nothing but SB3's own code. It holds while the learner stays as it is."""
    model, policy = learner.model, learner.model.policy
    if not _is_plain(learner):
        return None
    if type(policy) is SACPolicy and type(policy.actor) is Actor and deterministic:
        mean = _network(learner, policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu)
        return mean and partial(_squashed, mean, policy)
    if type(policy) is not ActorCriticPolicy or type(policy.mlp_extractor) is not MlpExtractor:
        return None
    head = _network(learner, policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net)
    if head and isinstance(model.action_space, spaces.Discrete):
        return _chooser(head, int(model.action_space.n), deterministic)
    if head and isinstance(model.action_space, spaces.Box) and deterministic:
        return partial(_clipped, head, policy.action_space)
    return None


def _is_plain(learner: Learner) -> bool:
    model, observations = learner.model, learner.model.observation_space
    parts = [model, *model.policy.modules()]
    return (
        type(learner).predict is Learner.predict
        and type(model).predict is BaseAlgorithm.predict
        and not (learner.shared or model.use_sde or is_intercepted(*parts))
        and not any(map(_has_patched_method, parts))
        and isinstance(observations, spaces.Box)
        and observations.dtype == np.float32
        and all(each.is_cpu and each.isfinite().all() for each in model.policy.parameters())
    )


def _has_patched_method(part: Any) -> bool:
    return any(callable(value) and callable(getattr(type(part), name, None)) for name, value in vars(part).items())


def _network(learner: Learner, extractor: Any, hidden: Any, last: Any) -> Callable[[np.ndarray], th.Tensor] | None:
    if type(extractor) is not FlattenExtractor or type(hidden) is not nn.Sequential:
        return None
    standardise = learner.standardizer
    layers = [
        partial(nn.functional.linear, weight=each.weight, bias=each.bias) if type(each) is nn.Linear else each.forward
        for each in (*hidden, last)
    ]

    def forward(observation: np.ndarray) -> th.Tensor:
        values = th.from_numpy(np.array(standardise(observation)).reshape(1, -1))
        with th.no_grad():
            for layer in layers:
                values = layer(values)
        return values

    return forward


def _squashed(mean: Callable, policy: Any, observation: np.ndarray, _: th.Generator) -> np.ndarray | None:
    action = mean(observation).tanh().numpy().reshape(policy.action_space.shape)
    return None if np.isnan(action).any() else policy.unscale_action(action)


def _clipped(mean: Callable, space: Any, observation: np.ndarray, _: th.Generator) -> np.ndarray | None:
    action = mean(observation).numpy().reshape(space.shape)
    return None if np.isnan(action).any() else action.clip(space.low, space.high)


def _chooser(logits_of: Callable, n_actions: int, deterministic: bool) -> Shortcut:
    waits = th.empty(1, n_actions, dtype=th.float32)
    drawn = waits.numpy()[0]

    @lru_cache(maxsize=_REMEMBERED)
    def chances(observation: bytes, shape: tuple[int, ...]) -> np.ndarray | None:
        logits = logits_of(np.frombuffer(observation, np.float32).reshape(shape))
        found = (logits - logits.logsumexp(dim=-1, keepdim=True)).softmax(dim=-1).numpy()[0]
        return None if np.isnan(found).any() else found

    def choose(observation: np.ndarray, generator: th.Generator) -> np.integer | None:
        if (odds := chances(observation.tobytes(), observation.shape)) is None:
            return None
        if deterministic:
            return odds.argmax()
        waits.exponential_(generator=generator)  # the race by which th.multinomial draws
        return (odds / drawn).argmax()

    return choose
