"""Which engine trains which of the per-task learners, and why."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, cast

import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.hook import has_hook
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import is_intercepted, optimizer_options, optimizers_of
from sb3_camrl.learners.sac_layers import ResidualLayers, n_own_actions
from sb3_camrl.training.engines import EnginePlan
from sb3_camrl.training.stacked.actor_critic import StackedActorCritic
from sb3_camrl.training.stacked.pool import PoolEngine
from sb3_camrl.training.stacked.sac import StackedSac
from sb3_camrl.training.stacked.shape import ACTIVATIONS
from sb3_camrl.training.stock import StockEngine

# These treat every number on its own, so it does not matter how the numbers are grouped into tensors.
_ELEMENTWISE_OPTIMIZERS = (th.optim.Adam, th.optim.AdamW, th.optim.RMSprop, th.optim.SGD, RMSpropTFLike)
# A stack reads these from its first model.
_SHARED_SETTINGS = (
    *("gamma", "tau", "batch_size", "n_epochs", "target_update_interval", "target_entropy", "ent_coef"),
    *("vf_coef", "max_grad_norm", "normalize_advantage", "target_kl", "buffer_size", "n_steps"),
    *("train_freq", "gradient_steps"),
)


def plan_engines(asked: str, sequential: bool, learners: list[Learner], awake: list[int]) -> list[EnginePlan]:
    """Learners that cannot share a stack get one each, and those that no stack can take share the ``sb3`` engine.

    :param sequential: Each learner is updated after the one before it, and so has a stack to itself.
    """
    if asked == "sb3":
        return [EnginePlan(StockEngine, tuple(awake), "sb3", "it was asked for")] if awake else []
    stacks: dict[Hashable, list[int]] = {}
    obstacles: dict[int, str] = {}
    for index in awake:
        if obstacle := why_not_stacked(learners[index]):
            obstacles[index] = obstacle
        else:
            stacks.setdefault((form_of(learners[index]), index if sequential else None), []).append(index)
    stack_class = StackedSac if learners[0].off_policy else StackedActorCritic
    plans = [
        EnginePlan(
            stack_class,
            tuple(members),
            "stacked",
            "it covers every setting",
            (form, objects_of(learners, members)),
            PoolEngine,
        )
        for form, members in stacks.items()
    ]
    if not obstacles:
        return plans
    index, obstacle = next(iter(obstacles.items()))
    if asked == "stacked":
        task = learners[index].name
        raise ValueError(f"engine='stacked' does not implement {obstacle} (task {task!r}). Use engine='auto' or 'sb3'.")
    return [*plans, EnginePlan(StockEngine, tuple(obstacles), "sb3", f"the stacked one does not implement {obstacle}")]


def form_of(learner: Learner) -> Hashable:
    """All that the learners of a stack must have in common."""
    model = learner.model
    reward_scale = learner.reward_scaler.reward_scale
    return (
        learner.layout,
        tuple(getattr(model, name, None) for name in _SHARED_SETTINGS),
        model.policy.activation_fn,
        replace(learner.settings.spec.options, noise_correlation=0),
        n_own_actions(model),
        optimizer_options(model),
        getattr(model, "clip_range_vf", None) is None,
        float(getattr(model, "ent_coef_tensor", 0)),
        isinstance(reward_scale, str) and reward_scale,
        learner.pinned is not None and learner.name,
    )


def objects_of(learners: list[Learner], members: list[int]) -> Hashable:
    """What a stack holds on to, and a user may replace."""
    models = [learners[index].model for index in members]
    return tuple(
        id(each) for model in models for each in (*optimizers_of(model), getattr(model, "replay_buffer", None))
    )


def why_not_stacked(learner: Learner) -> str | None:
    model = learner.model
    if type(model) not in (SAC, A2C, PPO):
        return ("" if type(model) in ALGORITHMS.values() else "the subclass ") + type(model).__name__
    policy = model.policy
    observations = model.observation_space
    buffer = model.replay_buffer if isinstance(model, SAC) else model.rollout_buffer
    buffer_class = model.replay_buffer_class if buffer is None else type(buffer)
    obstacles = {
        f"the policy {type(policy).__name__}": type(policy) not in (SACPolicy, ActorCriticPolicy),
        "observations other than Box vectors": not isinstance(observations, spaces.Box) or is_image_space(observations),
        f"{type(model.action_space).__name__} actions": not isinstance(
            model.action_space, spaces.Box | spaces.Discrete
        ),
        "a features_extractor_class": policy.features_extractor_class is not FlattenExtractor,
        "this activation_fn": getattr(policy, "activation_fn", None) not in ACTIVATIONS,
        "use_sde": model.use_sde,
        "optimize_memory_usage": getattr(model, "optimize_memory_usage", False),
        f"the buffer {buffer_class.__name__}": buffer_class not in (ReplayBuffer, NStepReplayBuffer, RolloutBuffer),
    }
    if found := next((name for name, present in obstacles.items() if present), None):
        return found
    return own_code_in_update(learner) or (None if _has_stock_layers(policy) else "layers that were changed by hand")


def own_code_in_update(learner: Learner) -> str | None:
    """What the user has put into a model's update, which neither a stack nor a recording would follow."""
    model = learner.model
    policy = learner.model.policy
    networks = [policy.actor, policy.critic] if learner.off_policy else [policy]
    if any(type(each) not in _ELEMENTWISE_OPTIMIZERS for each in optimizers_of(model)):
        return "this optimizer_class"
    if has_hook(model):
        return "a loss_hook of your own"
    if not learner.frozen and not all(each.requires_grad for each in policy.parameters()):
        return "frozen parameters"
    for network in networks:
        groups = [list(map(id, group["params"])) for group in network.optimizer.param_groups]
        if groups != [list(map(id, network.parameters()))]:
            return "an optimizer with parameter groups of your own"
    has_hooks = is_intercepted(model, *optimizers_of(model), *policy.modules())
    return (
        "hooks or patched methods" if has_hooks or any(each._backward_hooks for each in policy.parameters()) else None
    )


def _has_stock_layers(policy: Any) -> bool:
    """A stack follows ``policy_kwargs``, so what the model really holds has to be what those describe."""
    if isinstance(policy, SACPolicy):
        networks = [[*_layers(policy.actor.latent_pi), head] for head in (policy.actor.mu, policy.actor.log_std)]
        networks += map(_layers, [*policy.critic.q_networks, *policy.critic_target.q_networks])
    else:
        mlp = policy.mlp_extractor
        networks = [[*_layers(mlp.policy_net), policy.action_net], [*_layers(mlp.value_net), policy.value_net]]
    extractors = [module for name, module in policy.named_modules() if name.endswith("features_extractor")]
    are_flat = all(type(each) is FlattenExtractor for each in extractors)
    return are_flat and all(is_plain_mlp(layers, policy.activation_fn) for layers in networks)


def is_plain_mlp(layers: list[Any], activation: type[nn.Module], head: type[nn.Module] = nn.Linear) -> bool:
    expected = [nn.Linear, activation] * (len(layers) // 2) + [head]
    return list(map(type, layers)) == expected and all(layer.bias is not None for layer in layers[::2])


def _layers(network: nn.Module) -> list[Any]:
    return list(cast(nn.Sequential, network)) if type(network) in (nn.Sequential, ResidualLayers) else [network]
