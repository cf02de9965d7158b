"""MOORE (Hendawy et al. 2024, arXiv 2311.11385): a mixture of experts whose outputs are made orthonormal."""

from functools import reduce

import torch as th
from torch import nn

from sb3_camrl.multitask.checks import check_count
from sb3_camrl.policies.actor_critic import MultiTaskActorCriticPolicy
from sb3_camrl.policies.networks import ParallelLinear, Sizes, TaskNetwork, parallel_layers
from sb3_camrl.policies.sac import MultiTaskPolicy


def gram_schmidt(vectors: th.Tensor) -> list[th.Tensor]:
    """From (experts, rows, width), one (rows, width) per expert, orthonormal within each row."""
    basis: list[th.Tensor] = []
    for rest in vectors.unbind():
        for earlier in basis:
            rest = rest.addcmul(th.linalg.vecdot(earlier, rest)[:, None], earlier, value=-1)
        basis.append(rest * (th.linalg.vector_norm(rest, dim=1, keepdim=True) + 1e-8).reciprocal())
    return basis


class MooreNetwork(TaskNetwork):
    """head_task(tanh(sum_j w_task,j v_j)), where v are the experts' outputs after Gram-Schmidt."""

    per_task = ("mixtures", "head")

    def __init__(self, sizes: Sizes, n_experts: int = 4) -> None:
        super().__init__(sizes)
        check_count("n_experts", n_experts)
        if not sizes.hidden or sizes.last_hidden < n_experts:
            raise ValueError(f"MOOREPolicy's net_arch must end in at least n_experts={n_experts} units.")
        self.n_experts = n_experts
        self.experts = parallel_layers(n_experts, [sizes.state, *sizes.hidden], sizes.activation)[:-1]
        self.mixtures = nn.Parameter(th.randn(sizes.n_tasks, n_experts))
        self.head: ParallelLinear = ParallelLinear(sizes.n_tasks, sizes.last_hidden, sizes.output)

    def forward(self, features: th.Tensor) -> th.Tensor:
        one_hot, state = self.split(features)
        basis = gram_schmidt(self.experts(state.expand(self.n_experts, -1, -1)))
        shares = (one_hot @ self.mixtures).split(1, dim=1)
        mixed = reduce(th.add, map(th.mul, shares, basis))
        return self.head.blend(one_hot, mixed.tanh())


class MOOREPolicy(MultiTaskPolicy):
    """Experts of the sizes ``net_arch``. Each task mixes their orthonormal outputs, and has its own output layer.

    :param n_experts: The number of experts
    """

    network_class = MooreNetwork


class MOOREActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``MOOREPolicy`` for PPO and A2C, with the same parameters."""

    network_class = MooreNetwork
