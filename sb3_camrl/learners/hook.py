"""Add a penalty to a stock SB3 model's loss without rewriting its ``train()``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.learners.parameters import optimizer_of
from sb3_camrl.multitask.checks import check_choice


@contextmanager
def loss_hook(model: BaseAlgorithm, penalty: Callable[[], th.Tensor], part: str = "actor") -> Iterator[None]:
    """Inside the block, each update of ``model`` follows the gradient of ``loss + penalty()``.

    SB3 calls ``zero_grad``, ``backward``, clips and steps. The hook back-propagates the penalty right after
    ``zero_grad``, so it is clipped with the loss, which an optimizer's step hook would come too late for.
    Hooks nest, and nothing stays on the model afterwards.

    :param penalty: Returns a scalar computed from the model's parameters. It is called for every gradient step.
    :param part: Whose loss: "actor" or "critic". In A2C and PPO they are the same.
    """
    check_choice("part", part, ["actor", "critic"])
    optimizer = optimizer_of(model, part)
    outer_hook = vars(optimizer).get("zero_grad")
    zero_grad = optimizer.zero_grad

    def zero_grad_and_penalise(*args: Any, **kwargs: Any) -> None:
        zero_grad(*args, **kwargs)
        penalty().backward()

    vars(optimizer)["zero_grad"] = zero_grad_and_penalise
    try:
        yield
    finally:
        del vars(optimizer)["zero_grad"]
        if outer_hook is not None:
            vars(optimizer)["zero_grad"] = outer_hook


def has_hook(model: BaseAlgorithm) -> bool:
    return any("zero_grad" in vars(optimizer_of(model, part)) for part in ("actor", "critic"))


def pull_penalty(parameters: list[th.nn.Parameter], anchor: th.Tensor, strength: float) -> Callable[[], th.Tensor]:
    """``strength * |w - anchor|^2``, with the anchor held constant."""
    return lambda: strength * (th.nn.utils.parameters_to_vector(parameters) - anchor).square().sum()
