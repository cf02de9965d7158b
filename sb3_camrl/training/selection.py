"""Which engine trains a set of models, and why."""

from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import SACPolicy

from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.hook import has_hook
from sb3_camrl.training.engine import Learners, PerTaskEngine, PullMode
from sb3_camrl.training.stacked.actor_critic import StackedActorCritic
from sb3_camrl.training.stacked.mlp import ACTIVATIONS
from sb3_camrl.training.stacked.sac import StackedSac
from sb3_camrl.training.stock import StockEngine

# These treat every number on its own, so it does not matter how the numbers are grouped into tensors.
_ELEMENTWISE_OPTIMIZERS = (th.optim.Adam, th.optim.AdamW, th.optim.RMSprop, th.optim.SGD, RMSpropTFLike)
# The stacked engine reads these from the first model.
_SHARED_SETTINGS = (
    *("gamma", "tau", "batch_size", "n_epochs", "target_update_interval", "target_entropy", "ent_coef"),
    *("vf_coef", "max_grad_norm", "normalize_advantage", "target_kl", "buffer_size", "n_steps"),
)


class EngineChoice(NamedTuple):
    name: str
    engine_class: type[PerTaskEngine]
    reason: str


def choose_engine(asked: str, learners: Learners, pull_mode: PullMode) -> EngineChoice:
    if asked == "sb3":
        return EngineChoice("sb3", StockEngine, "it was asked for")
    obstacle = "schedule='sequential'" if pull_mode.sequential else _obstacle(learners.models)
    if obstacle is None:
        return EngineChoice(
            "stacked", StackedSac if learners.off_policy else StackedActorCritic, "it covers every setting"
        )
    if asked == "stacked":
        raise ValueError(f"engine='stacked' does not implement {obstacle}. Use engine='auto' or 'sb3'.")
    return EngineChoice("sb3", StockEngine, f"the stacked engine does not implement {obstacle}")


def _obstacle(models: list[Any]) -> str | None:
    for name in _SHARED_SETTINGS:
        if any(getattr(model, name, None) != getattr(models[0], name, None) for model in models):
            return f"a different {name} per task"
    for name in ("lr_schedule", "clip_range", "clip_range_vf"):
        schedules = [getattr(model, name, None) for model in models]
        if len({schedule and (schedule(1.0), schedule(0.5), schedule(0.0)) for schedule in schedules}) > 1:
            return f"a different {name} per task"
    return next(filter(None, map(_model_obstacle, models)), None)


def _model_obstacle(model: Any) -> str | None:
    if type(model) not in (SAC, A2C, PPO):
        return ("" if type(model) in ALGORITHMS.values() else "the subclass ") + type(model).__name__
    policy, observations = model.policy, model.observation_space
    buffer_class: Any = model.replay_buffer_class if isinstance(model, SAC) else model.rollout_buffer_class
    obstacles = {
        f"the policy {type(policy).__name__}": type(policy) not in (SACPolicy, ActorCriticPolicy),
        "observations other than Box vectors": not isinstance(observations, spaces.Box) or is_image_space(observations),
        f"{type(model.action_space).__name__} actions": not isinstance(
            model.action_space, spaces.Box | spaces.Discrete
        ),
        "a features_extractor_class": policy.features_extractor_class is not FlattenExtractor,
        "this activation_fn": getattr(policy, "activation_fn", None) not in ACTIVATIONS,
        "this optimizer_class": policy.optimizer_class not in _ELEMENTWISE_OPTIMIZERS,
        "use_sde": model.use_sde,
        "optimize_memory_usage": getattr(model, "optimize_memory_usage", False),
        f"the buffer {buffer_class.__name__}": buffer_class not in (ReplayBuffer, NStepReplayBuffer, RolloutBuffer),
        "a loss_hook of your own": has_hook(model),
        "frozen parameters": not all(parameter.requires_grad for parameter in policy.parameters()),
    }
    return next((name for name, present in obstacles.items() if present), None)
