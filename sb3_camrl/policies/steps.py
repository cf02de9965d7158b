"""One optimizer step on one loss per task: along their mean gradient, or as a gradient rule combines them."""

from collections.abc import Callable

import torch as th
from torch import nn
from torch.func import functional_call, vmap
from torch.utils._pytree import tree_map

from sb3_camrl.policies.gradients.rule import GradientRule
from sb3_camrl.policies.task_rows import TaskRows


class MeanStep:
    def __init__(self, optimizer: th.optim.Optimizer) -> None:
        self.optimizer = optimizer
        self.parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]

    def forward(self, function: Callable[..., th.Tensor], tasks: th.Tensor, n_tasks: int, *inputs: object) -> th.Tensor:
        """``function(*inputs)``: the one pass through the network that the losses will be computed from."""
        return function(*inputs)

    def take(self, losses: th.Tensor, max_grad_norm: float | None = None, errors: th.Tensor | None = None) -> None:
        """:param errors: Each task's critic loss, by which GradNorm judges its progress"""
        self.differentiate(losses, errors)
        self.apply(max_grad_norm)

    def differentiate(self, losses: th.Tensor, errors: th.Tensor | None) -> None:
        self.optimizer.zero_grad()
        self._write_gradients(losses, None if errors is None else errors.detach())

    def apply(self, max_grad_norm: float | None) -> None:
        if max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, max_grad_norm)
        self.optimizer.step()

    def _write_gradients(self, losses: th.Tensor, errors: th.Tensor | None) -> None:
        losses.mean().backward(inputs=self.parameters)


class RuleStep(MeanStep):
    """After ``forward``, one backward pass gives every task's gradient. Without it, that takes T passes' work."""

    def __init__(self, network: nn.Module, optimizer: th.optim.Optimizer, rule: GradientRule) -> None:
        super().__init__(optimizer)
        self._network = network
        self._rule = rule
        self._copies = dict[nn.Parameter, th.Tensor]()
        self._watched = set(rule.watched(network))

    def forward(self, function: Callable[..., th.Tensor], tasks: th.Tensor, n_tasks: int, *inputs: object) -> th.Tensor:
        """Each task's rows meet a view of the parameters of their own, which then collects their gradient."""
        caller = _Caller(self._network, function)
        rows = TaskRows(tasks, n_tasks)
        self._copies = copy_of = {
            each: each.detach().expand(n_tasks, *each.shape).requires_grad_()
            for each in self.parameters
            if each in self._watched
        }
        # Each module once: SB3 has three names for a shared extractor, and tie_weights would not put it back.
        copies = {
            name: copy_of[parameter]
            for path, module in caller.named_modules()
            for name, parameter in module.named_parameters(path, recurse=False)
            if parameter in copy_of
        }
        run = vmap(lambda own, *blocks: functional_call(caller, own, blocks, tie_weights=False), randomness="different")
        return tree_map(rows.collect, run(copies, *tree_map(rows.deal, inputs)))

    def _write_gradients(self, losses: th.Tensor, errors: th.Tensor | None) -> None:
        n_tasks = len(losses)
        gradients = self._gradients(self._rule.weighted(losses))
        if by_task := {each: part.reshape(n_tasks, -1) for each, part in gradients.items() if each in self._watched}:
            rows = th.cat(list(by_task.values()), dim=1)
            factors = self._rule.combine((rows @ rows.T).cpu().double(), errors).to(rows)
        for parameter, summed in gradients.items():
            gradient = (factors @ by_task[parameter]).view_as(parameter) if parameter in by_task else summed / n_tasks
            parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient  # a loss hook's

    def _gradients(self, losses: th.Tensor) -> dict[nn.Parameter, th.Tensor]:
        """Each task's for the parameters that the rule watches, and their sum for the others."""
        if self._copies:
            inputs = [self._copies.get(each, each) for each in self.parameters]
            parts = th.autograd.grad(losses.sum(), inputs, allow_unused=True)
        else:
            one_each = th.eye(len(losses), dtype=losses.dtype, device=losses.device)
            parts = th.autograd.grad(losses, self.parameters, one_each, is_grads_batched=True, allow_unused=True)
        used = ((each, part) for each, part in zip(self.parameters, parts, strict=True) if part is not None)
        return {each: part if self._copies or each in self._watched else part.sum(dim=0) for each, part in used}


class _Caller(nn.Module):
    """``functional_call`` runs only a module's ``forward``."""

    def __init__(self, network: nn.Module, function: Callable[..., th.Tensor]) -> None:
        super().__init__()
        self.network = network
        self._functions = [function]  # a bare module would become a second child

    def forward(self, *inputs: object) -> th.Tensor:
        return self._functions[0](*inputs)
