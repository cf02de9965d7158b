"""Changes to SAC that make it learn from fewer steps. With none of them it is SB3's own.

Those to the critics follow BRC (Nauman et al. 2025), and the actor's delay is from TD3.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from itertools import count
from unittest.mock import patch

import numpy as np
import torch as th
from gymnasium.spaces import flatdim
from stable_baselines3 import SAC
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_camrl.learners.sac_layers import LAYER_HOOKS, give_critics_bins, leave_out_padding, make_critics_residual
from sb3_camrl.multitask.checks import check_count, check_finite, check_flag, check_fraction
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.updates.bins import FEWEST_BINS

CRITIC_FORMS = ("critic_layer_norm", "critic_residual")
"""The options under which critics with the same weights give other values."""


@dataclass(frozen=True)
class SacOptions:
    """
    :param critic_layer_norm: LayerNorm, with no gain or bias, before each activation of the critics
    :param mean_target: The TD target has the mean of the target critics, in place of their minimum.
    :param mean_actor_loss: The actor's loss has the mean of the critics, in place of their minimum.
    :param policy_delay: The actor and the temperature move at one in so many updates.
    :param noise_correlation: Between the noise of one step's action and the next one's
    :param critic_residual: Each of the critics' hidden layers but the first adds its input to its output.
    :param critic_bins: The critics give logits over so many bins of value. With None they give the value.
    :param action_entropy: The target entropy of each of a task's own actions. Those that only pad it to the widest
        task's are then left out of the losses.
    """

    critic_layer_norm: bool = False
    mean_target: bool = False
    policy_delay: int = 1
    noise_correlation: float = 0.0
    critic_residual: bool = False
    critic_bins: int | None = None
    action_entropy: float | None = None
    mean_actor_loss: bool = False

    def __post_init__(self) -> None:
        check_flag("critic_layer_norm", self.critic_layer_norm)
        check_flag("mean_target", self.mean_target)
        check_flag("mean_actor_loss", self.mean_actor_loss)
        check_count("policy_delay", self.policy_delay)
        check_fraction("noise_correlation", self.noise_correlation)
        if self.noise_correlation == 1:
            raise ValueError("noise_correlation must be below 1, or the noise would never change.")
        check_flag("critic_residual", self.critic_residual)
        if self.critic_bins is not None:
            check_count("critic_bins", self.critic_bins, minimum=FEWEST_BINS)
        for name in ("critic_residual", "critic_bins"):
            if getattr(self, name) and not self.critic_layer_norm:
                raise ValueError(f"{name} needs critic_layer_norm=True. Without that, set {name} to its default.")
        if self.action_entropy is not None:
            check_finite("action_entropy", self.action_entropy)
            if self.action_entropy >= math.log(2):
                raise ValueError("action_entropy must be below log(2), which is that of a uniform action.")

    @property
    def critic_form(self) -> dict[str, bool]:
        """Those of ``CRITIC_FORMS`` that are on, as entries to keep beside a model's parameters."""
        return {name: True for name in CRITIC_FORMS if getattr(self, name)}

    def install(self, model: SAC, n_actions: int | None = None) -> None:
        """So that the weights keep their names, and ``train()`` stays SB3's.

        :param n_actions: How many of an action's entries are the task's own, by default all
        """
        if self.action_entropy is not None:
            n_actions = n_actions or flatdim(model.action_space)
            model.target_entropy = float(self.action_entropy * n_actions)
            leave_out_padding(model, n_actions)
        if self.critic_residual:
            make_critics_residual(model)
        if self.critic_bins:
            give_critics_bins(model, self.critic_bins)
        if self.critic_layer_norm:
            for critic in (model.critic, model.critic_target):
                for module in _activations(critic, model.policy.activation_fn):
                    module.register_forward_pre_hook(_layer_norm)
        if self.mean_target:
            model.critic_target.register_forward_hook(_mean_of_critics)
        if self.mean_actor_loss:
            model.critic.register_forward_hook(_mean_for_the_actor)


def option_names(algo_class: type) -> list[str]:
    """A subclass with an update of its own has none of the options."""
    is_sac = issubclass(algo_class, SAC) and algo_class.train is SAC.train
    return [field.name for field in fields(SacOptions)] if is_sac else []


def _activations(module: nn.Module, activation_fn: type) -> set[nn.Module]:
    """A module that says ``is_activation`` stands for the one inside it, as FiLM's modulation does."""
    if type(module) is activation_fn or getattr(module, "is_activation", False):
        return {module}
    return {each for child in module.children() for each in _activations(child, activation_fn)}


def _layer_norm(module: nn.Module, inputs: tuple[th.Tensor, ...]) -> tuple[th.Tensor, ...]:
    return nn.functional.layer_norm(inputs[0], inputs[0].shape[-1:]), *inputs[1:]


def _mean_of_critics(module: nn.Module, inputs: tuple, values: tuple[th.Tensor, ...]) -> tuple[th.Tensor, ...]:
    return (th.stack(values).mean(dim=0),) * len(values)


def _mean_for_the_actor(module: nn.Module, inputs: tuple, values: tuple[th.Tensor, ...]) -> tuple[th.Tensor, ...]:
    """The actor's actions have a gradient, and those from replay have none."""
    _, actions = inputs
    return _mean_of_critics(module, inputs, values) if actions.requires_grad else values


OWN_HOOKS = (_layer_norm, _mean_of_critics, _mean_for_the_actor, *LAYER_HOOKS)


def next_noise(noise: np.ndarray, correlation: float) -> np.ndarray:
    """e <- c e + sqrt(1 - c^2) N(0, 1), which keeps e standard normal."""
    return correlation * noise + math.sqrt(1 - correlation**2) * np.random.standard_normal(noise.shape).astype("f")


def noisy_actions(policy: SACPolicy, observations: Observation, noise: np.ndarray) -> np.ndarray:
    """The actions of a SAC policy, with this noise in place of a fresh draw."""
    with th.no_grad():
        mean, log_std, _ = policy.actor.get_action_dist_params(obs_as_tensor(observations, policy.device))
        actions = mean.addcmul(log_std.exp(), th.as_tensor(noise, device=mean.device)).tanh()
    return policy.unscale_action(actions.cpu().numpy().reshape(-1, *(policy.action_space.shape or ())))


@contextmanager
def actor_steps(model: SAC, taken: list[bool]) -> Iterator[None]:
    """Within a call of ``train``, the actor and the temperature take only these of their steps."""

    def some_steps(step: Callable[..., object]) -> Callable[..., object]:
        numbers = count()
        return lambda *args, **kwargs: step(*args, **kwargs) if taken[next(numbers)] else None

    optimizers = [] if all(taken) else [model.actor.optimizer, getattr(model, "ent_coef_optimizer", None)]
    with ExitStack() as patches:
        for optimizer in filter(None, optimizers):
            patches.enter_context(patch.object(optimizer, "step", some_steps(optimizer.step)))
        yield
