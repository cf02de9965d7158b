"""One optimizer step on one loss per task: along their mean gradient, or after PCGrad's projection."""

from collections.abc import Callable
from typing import Any

import torch as th
from torch import nn
from torch.func import functional_call, vmap

from sb3_camrl.policies.task_rows import TaskRows


class MeanStep:
    def __init__(self, network: nn.Module, optimizer: th.optim.Optimizer) -> None:
        self._network, self._optimizer = network, optimizer
        self._parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]

    def forward(self, function: Callable[..., Any], tasks: th.Tensor, n_tasks: int, *inputs: Any) -> Any:
        """``function(*inputs)``: the one pass through the network that the losses will be computed from."""
        return function(*inputs)

    def take(self, losses: th.Tensor, max_grad_norm: float | None = None) -> None:
        self._optimizer.zero_grad()
        self._write_gradients(losses)
        if max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self._parameters, max_grad_norm)
        self._optimizer.step()

    def _write_gradients(self, losses: th.Tensor) -> None:
        losses.mean().backward(inputs=self._parameters)


def pcgrad_weights(gram: th.Tensor, orders: th.Tensor) -> th.Tensor:
    """PCGrad (Yu et al. 2020) on the gradients' inner products: the mean projected gradient is ``weights @ g``.

    :param orders: Row i is the order in which task i meets the tasks, itself included
    """
    tasks = th.arange(len(gram), device=gram.device)
    mixing = th.eye(len(gram), dtype=gram.dtype, device=gram.device)  # task i's projection is mixing[i] @ g
    squared_norms = gram.diagonal().clamp(min=th.finfo(gram.dtype).tiny)
    for others in orders.T:  # each projection needs the one before, but all tasks take theirs together
        conflicts = (mixing * gram[others]).sum(dim=1).clamp(max=0) * (others != tasks)
        mixing[tasks, others] -= conflicts / squared_norms[others]
    return mixing.mean(dim=0)


class ProjectedStep(MeanStep):
    """After ``forward``, one backward pass gives every task's gradient. Without it, that takes T passes' work."""

    _copies: list[th.Tensor] | None = None

    def forward(self, function: Callable[..., Any], tasks: th.Tensor, n_tasks: int, *inputs: Any) -> Any:
        """Each task's rows meet a view of the parameters of their own, which then collects their gradient."""
        caller, rows = _Caller(self._network, function), TaskRows(tasks, n_tasks)
        self._copies = [each.detach().expand(n_tasks, *each.shape).requires_grad_() for each in self._parameters]
        copy_of = dict(zip(self._parameters, self._copies, strict=True))
        # Each module once: SB3 has three names for a shared extractor, and tie_weights would not put it back.
        copies = {
            name: copy_of[parameter]
            for path, module in caller.named_modules()
            for name, parameter in module.named_parameters(path, recurse=False)
            if parameter in copy_of
        }
        run = vmap(lambda own, *blocks: functional_call(caller, own, blocks, tie_weights=False), randomness="different")
        return _map_tensors(rows.collect, run(copies, *_map_tensors(rows.deal, inputs)))

    def _write_gradients(self, losses: th.Tensor) -> None:
        n_tasks = len(losses)
        if self._copies is None:
            one_each = th.eye(n_tasks, dtype=losses.dtype, device=losses.device)
            parts = th.autograd.grad(losses, self._parameters, one_each, is_grads_batched=True, allow_unused=True)
        else:
            parts = th.autograd.grad(losses.sum(), self._copies, allow_unused=True)
        used = [(each, part) for each, part in zip(self._parameters, parts, strict=True) if part is not None]
        gradients = th.cat([part.reshape(n_tasks, -1) for _, part in used], dim=1)
        orders = th.rand(n_tasks, n_tasks, device="cpu").argsort(dim=1)
        combined = pcgrad_weights((gradients @ gradients.T).cpu().double(), orders).to(gradients) @ gradients
        for (parameter, _), piece in zip(used, combined.split([each.numel() for each, _ in used]), strict=True):
            parameter.grad = piece.view_as(parameter) + (0 if parameter.grad is None else parameter.grad)


class _Caller(nn.Module):
    """``functional_call`` runs only a module's ``forward``."""

    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._functions = network, [function]  # a bare module would become a second child

    def forward(self, *inputs: Any) -> Any:
        return self._functions[0](*inputs)


def _map_tensors(function: Callable[[th.Tensor], th.Tensor], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_tensors(function, item) for key, item in value.items()}
    return tuple(_map_tensors(function, item) for item in value) if isinstance(value, tuple) else function(value)
