"""SB3's multi-layer perceptrons as stacks, in the form that the gradient steps take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch as th
from stable_baselines3 import SAC
from torch import nn

from sb3_camrl.learners.parameters import actor_parameters, critic_parameters
from sb3_camrl.learners.sac_options import SacOptions
from sb3_camrl.training.stacked.mlp import mlp
from sb3_camrl.training.stacked.shape import Layout, MlpShape, split_rows
from sb3_camrl.training.stacked.storage import TrainedStack, WeightStack
from sb3_camrl.updates.networks import Inputs
from sb3_camrl.updates.recording import on_host


class TrainedNetwork(ABC):
    """A ``Network`` of the gradient steps, with what its engine needs beside."""

    moving: np.ndarray
    """By model, whether it takes the coming steps."""
    max_grad_norm: float | None = None

    @abstractmethod
    def __call__(self, *inputs: Inputs) -> th.Tensor: ...

    @abstractmethod
    def learning(self, *inputs: Inputs) -> th.Tensor: ...

    @abstractmethod
    def descend(self, losses: th.Tensor, errors: th.Tensor | None = None, skip: th.Tensor | None = None) -> None: ...

    @abstractmethod
    def begin_update(self, learning_rates: list[float]) -> None: ...

    @abstractmethod
    def is_finite(self) -> bool: ...

    def release(self) -> None:  # noqa: B027 (only a stack holds on to the models)
        """Leave the models as ordinary SB3 models."""


class Targets(Protocol):
    """SAC's slow copies of the critics."""

    def __call__(self, observations: Inputs, actions: th.Tensor) -> th.Tensor: ...

    def follow(self, tau: float) -> None:
        """Move toward the critics that have just taken a step."""

    def release(self) -> None: ...


@dataclass
class SacParts:
    actor: TrainedNetwork
    critics: TrainedNetwork
    targets: Targets
    log_temperatures: TrainedNetwork | None


class StackNetwork(TrainedNetwork):
    """
    :param forward: From the pieces of the weights and then the inputs, to the outputs
    :param parts: Of "actor" and "critic", those that the rows hold, in their order
    :param layout: Into which pieces the rows are split. By default ``forward`` gets them whole.
    """

    def __init__(
        self,
        stack: TrainedStack,
        forward: Callable[..., th.Tensor],
        parts: tuple[str, ...] = (),
        layout: Layout = (),
    ) -> None:
        self.stack = stack
        self.parts = parts
        self.forward = forward
        self.layout = layout or [stack.weights.shape[1]]
        self.pieces = split_rows(stack.weights, self.layout)
        self._variables = [piece.detach().requires_grad_() for piece in self.pieces]

    def __call__(self, *inputs: Inputs) -> th.Tensor:
        return self.forward(*self.pieces, *inputs)

    def learning(self, *inputs: Inputs) -> th.Tensor:
        return self.forward(*self._variables, *inputs)

    def descend(self, losses: th.Tensor, errors: th.Tensor | None = None, skip: th.Tensor | None = None) -> None:
        pieces = gradients_of(losses, self._variables)
        self.stack.descend(joined(pieces), lambda: self.moving, skip, self.max_grad_norm)

    def begin_update(self, learning_rates: list[float]) -> None:
        self.stack.begin_update(learning_rates)

    def is_finite(self) -> bool:
        return self.stack.is_finite()

    def release(self) -> None:
        self.stack.release()


def gradients_of(losses: th.Tensor, variables: list[th.Tensor]) -> tuple[th.Tensor, ...]:
    """Of each network's mean over its tasks' losses."""
    shares = th.tensor(1 / losses.shape[1], dtype=losses.dtype, device=losses.device).expand_as(losses)
    return th.autograd.grad(losses, variables, shares, materialize_grads=True)


def joined(pieces: Sequence[th.Tensor]) -> th.Tensor:
    return th.cat(list(pieces), dim=1) if len(pieces) > 1 else pieces[0].contiguous()


class StackTargets:
    def __init__(self, stack: WeightStack, critics: StackNetwork) -> None:
        self.stack = stack
        self._critics = critics
        self.forward = critics.forward

    def __call__(self, observations: Inputs, actions: th.Tensor) -> th.Tensor:
        return self.forward(self.stack.weights, observations, actions)

    def follow(self, tau: float) -> None:
        critics = self._critics.stack
        if critics.graph_adam is None:
            on_host(self._follow_on_host, tau)
        else:
            self.stack.weights.lerp_(critics.weights, tau * critics.graph_adam.planned()[0])

    def _follow_on_host(self, tau: float) -> None:
        weights = self.stack.weights
        moving = self._critics.moving
        weights.lerp_(self._critics.stack.weights, tau if all(moving) else weights.new_tensor(tau * moving[:, None]))

    def release(self) -> None:
        self.stack.release()


def shape_of(weights: Sequence[th.Tensor], activation: type[nn.Module], **options: Any) -> MlpShape:
    """:param weights: Each layer's, (..., in). Leading axes count as outputs."""
    sizes = (weights[0].shape[-1], *(each.numel() // each.shape[-1] for each in weights))
    return MlpShape(sizes, activation, **options)


def sac_stacks(
    models: list[Any],
    actors: list[list[nn.Parameter]],
    act: Callable[..., th.Tensor],
    judge: Callable[..., th.Tensor],
    shapes: tuple[MlpShape, MlpShape],
) -> SacParts:
    """
    :param actors: Each model's parameters, in the order that ``act`` needs
    :param act: From the actors' weights and the observations, to the means and log(std)s
    :param judge: From the critics' weights, the observations and the actions, to the values
    :param shapes: Of the actor and of the critics
    """
    actor = TrainedStack(actors, [each.actor.optimizer for each in models])
    critics = TrainedStack(
        [list(each.critic.parameters()) for each in models], [each.critic.optimizer for each in models]
    )
    targets = WeightStack([list(each.critic_target.parameters()) for each in models])
    log_temperatures = None
    if models[0].ent_coef_optimizer is not None:
        stack = TrainedStack([[each.log_ent_coef] for each in models], [each.ent_coef_optimizer for each in models])
        log_temperatures = StackNetwork(stack, lambda weights: weights)
    critic_network = StackNetwork(critics, judge, ("critic",), shapes[1:])
    actor_network = StackNetwork(actor, act, ("actor",), shapes[:1])
    return SacParts(actor_network, critic_network, StackTargets(targets, critic_network), log_temperatures)


def critic_shape(model: SAC, layer_norm: bool) -> MlpShape:
    weights = list(model.critic.q_networks[0].parameters())[::2]
    return shape_of(weights, model.policy.activation_fn, layer_norm=layer_norm, n_copies=model.critic.n_critics)


def own_sac_networks(models: list[Any], options: SacOptions) -> SacParts:
    """Of models with SB3's ``SACPolicy``. The actor's two heads lie side by side, and run as one layer."""
    actors = [
        [*actor.latent_pi.parameters(), actor.mu.weight, actor.log_std.weight, actor.mu.bias, actor.log_std.bias]
        for actor in (each.actor for each in models)
    ]
    heads = th.stack(actors[0][-4:-2])
    actor = shape_of([*actors[0][:-4:2], heads], models[0].policy.activation_fn)
    critics = replace(critic_shape(models[0], options.critic_layer_norm), residual=options.critic_residual)
    return sac_stacks(models, actors, partial(_one_copy, actor), partial(_values, critics), (actor, critics))


def own_actor_critic(models: list[Any]) -> StackNetwork:
    """Of models with SB3's ``ActorCriticPolicy``."""
    rows = [actor_parameters(each) + critic_parameters(each) for each in models]
    policy = models[0].policy
    actor, critic = (
        shape_of([*list(trunk.parameters())[::2], head.weight], policy.activation_fn)
        for trunk, head in (
            (policy.mlp_extractor.policy_net, policy.action_net),
            (policy.mlp_extractor.value_net, policy.value_net),
        )
    )

    def forward(
        of_actor: th.Tensor,
        log_std: th.Tensor,
        of_critic: th.Tensor,
        observations: th.Tensor,
        corrections: th.Tensor | None = None,
    ) -> th.Tensor:
        sizes = [actor.n_corrections, critic.n_corrections]
        own = (None, None) if corrections is None else corrections.split(sizes, dim=1)
        return side_by_side(
            _one_copy(actor, of_actor, observations, corrections=own[0]),
            log_std[:, None].expand(-1, observations.shape[1], -1),
            _one_copy(critic, of_critic, observations, corrections=own[1]),
        )

    return actor_critic_stack(TrainedStack(rows, [each.policy.optimizer for each in models]), forward, actor, critic)


def actor_critic_stack(
    stack: TrainedStack, forward: Callable[..., th.Tensor], actor: MlpShape, critic: MlpShape
) -> StackNetwork:
    """A row has the actor, its log(std)s if it has any, and the critic."""
    n_log_stds = stack.weights.shape[1] - actor.n_parameters - critic.n_parameters
    return StackNetwork(stack, forward, ("actor", "critic"), [actor, n_log_stds, critic])


def side_by_side(*outputs: th.Tensor) -> th.Tensor:
    """Joined along the last axis, and stored by feature, which makes operations on so few features quicker."""
    return th.cat([each.mT for each in outputs if each.shape[-1]], dim=-2).mT


def _one_copy(shape: MlpShape, *tensors: th.Tensor, corrections: th.Tensor | None = None) -> th.Tensor:
    return mlp(shape, *tensors, corrections=corrections).squeeze(1)


def _values(
    shape: MlpShape,
    weights: th.Tensor,
    observations: th.Tensor,
    actions: th.Tensor,
    corrections: th.Tensor | None = None,
) -> th.Tensor:
    """Of critics. The entries that the actions lack, beside those of the widest task, are 0."""
    if n_lacking := shape.sizes[0] - observations.shape[-1] - actions.shape[-1]:
        actions = nn.functional.pad(actions, (0, n_lacking))
    return mlp(shape, weights, observations, actions, corrections=corrections).squeeze(3)
