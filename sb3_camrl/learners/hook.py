"""Add a penalty to a stock SB3 model's loss without rewriting its ``train()``."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import torch as th
from sb3_contrib import TRPO
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.learners.parameters import optimizer_of
from sb3_camrl.multitask.checks import check_choice


@contextmanager
def loss_hook(model: BaseAlgorithm, penalty: Callable[[], th.Tensor], part: str = "actor") -> Iterator[None]:
    """Inside the block, each update of ``model`` follows the gradient of ``loss + penalty()``.

    SB3 calls ``zero_grad``, ``backward``, clips and steps. The hook back-propagates the penalty right after
    ``zero_grad``, so it is clipped with the loss, which an optimizer's step hook would come too late for. A2C and PPO
    clip actor and critic together, so there a large penalty shrinks the value function's gradient. TRPO's actor has no
    loss, so there the penalty is taken off the surrogate objective. Hooks nest, and nothing stays on the model
    afterwards.

    :param model: A stock SB3 model. A hook on one of ``CAMRL.models`` moves that task to the "sb3" engine.
    :param penalty: A function that returns a scalar tensor, computed from the model's parameters. It is called for
        every gradient step.
    :param part: The loss that gets the penalty: "actor" or "critic". In A2C, PPO and DQN they are the same.
    """
    check_choice("part", part, ["actor", "critic"])
    if isinstance(model, TRPO) and part == "actor":
        hook: AbstractContextManager = _in_surrogate(model, penalty)
    else:
        hook = _in_loss(optimizer_of(model, part), penalty)
    with hook:
        yield


def _in_loss(optimizer: th.optim.Optimizer, penalty: Callable[[], th.Tensor]) -> AbstractContextManager:
    zero_grad = optimizer.zero_grad

    def zero_grad_and_penalise(*args: Any, **kwargs: Any) -> None:
        zero_grad(*args, **kwargs)
        penalty().backward()

    return patch.object(optimizer, "zero_grad", zero_grad_and_penalise)


@contextmanager
def _in_surrogate(model: TRPO, penalty: Callable[[], th.Tensor]) -> Iterator[None]:
    """TRPO's direction and its line search both go by ``L - penalty()``, where L is the surrogate objective.

    The search takes a step if L(new) exceeds the tensor that held L(old). So as it asks for each new distribution,
    that tensor is moved to L(old) - penalty(old) + penalty(new).
    """
    gradients = model._compute_actor_grad
    distribution = model.policy.get_distribution
    unsaved = [*model._excluded_save_params(), "_compute_actor_grad", "_excluded_save_params"]
    bars: list[tuple[th.Tensor, th.Tensor]] = []  # that tensor, and L(old) - penalty(old)

    def penalised_gradients(divergence: th.Tensor, objective: th.Tensor) -> tuple:
        bars.clear()
        bars.append((objective.sub_(penalty()), objective.detach().clone()))
        return gradients(divergence, objective)

    def move_bar_and_distribute(*args: Any, **kwargs: Any) -> object:
        if bars and not th.is_grad_enabled():
            bar, before = bars.pop()  # for now, since the penalty may ask for a distribution too
            bars.append((bar.copy_(before + penalty()), before))
        return distribution(*args, **kwargs)

    with (
        patch.multiple(model, _compute_actor_grad=penalised_gradients, _excluded_save_params=unsaved.copy),
        patch.object(model.policy, "get_distribution", move_bar_and_distribute),
    ):
        yield


def has_hook(model: BaseAlgorithm) -> bool:
    optimizers = (optimizer_of(model, part) for part in ("actor", "critic"))
    return "_compute_actor_grad" in vars(model) or any("zero_grad" in vars(each) for each in optimizers)


def pull_penalty(parameters: list[th.nn.Parameter], anchor: th.Tensor, strength: float) -> Callable[[], th.Tensor]:
    """``strength * |w - anchor|^2``, with the anchor held constant."""
    return lambda: strength * (th.nn.utils.parameters_to_vector(parameters) - anchor).square().sum()
