"""PCGrad (Yu et al. 2020, arXiv 2001.06782)."""

import torch as th
from torch import nn

from sb3_camrl.policies.gradients.rule import GradientRule


def pcgrad_weights(gram: th.Tensor, orders: th.Tensor) -> th.Tensor:
    """From the gradients' inner products: the mean projected gradient is ``weights @ g``.

    :param orders: Row i is the order in which task i meets the tasks, itself included
    """
    tasks = th.arange(len(gram), device=gram.device)
    mixing = th.eye(len(gram), dtype=gram.dtype, device=gram.device)  # task i's projection is mixing[i] @ g
    squared_norms = gram.diagonal().clamp(min=th.finfo(gram.dtype).tiny)
    for others in orders.T:  # each projection needs the one before, but all tasks take theirs together
        conflicts = (mixing * gram[others]).sum(dim=1).clamp(max=0) * (others != tasks)
        mixing[tasks, others] -= conflicts / squared_norms[others]
    return mixing.mean(dim=0)


class PCGradRule(GradientRule):
    def watched(self, network: nn.Module) -> list[nn.Parameter]:
        return list(network.parameters())

    def combine(self, gram: th.Tensor, errors: th.Tensor | None) -> th.Tensor:
        return pcgrad_weights(gram, th.rand(gram.shape, device="cpu").argsort(dim=1))
