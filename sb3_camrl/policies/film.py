"""FiLM (Perez et al. 2018, arXiv 1709.07871): one MLP, whose every hidden unit each task scales and shifts."""

from itertools import pairwise

import torch as th
from torch import nn

from sb3_camrl.policies.actor_critic import MultiTaskActorCriticPolicy
from sb3_camrl.policies.networks import Sizes, TaskNetwork
from sb3_camrl.policies.sac import MultiTaskPolicy


class Modulation(nn.Module):
    """activation((1 + g_task) x + b_task), where g and b start at 0."""

    per_task = ("gains", "shifts")
    is_activation = True  # so critic_layer_norm comes before it. After it, LayerNorm would undo part of it.

    def __init__(self, sizes: Sizes, width: int) -> None:
        super().__init__()
        self.gains, self.shifts = (nn.Parameter(th.zeros(sizes.n_tasks, width)) for _ in range(2))
        self.activation = sizes.activation()

    def forward(self, inputs: th.Tensor, one_hot: th.Tensor) -> th.Tensor:
        return self.activation((one_hot @ self.shifts).addcmul(one_hot @ (1 + self.gains), inputs))


class FilmNetwork(TaskNetwork):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        if not sizes.hidden:
            raise ValueError("net_arch must give FiLMPolicy at least one layer, or the task would change nothing.")
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([sizes.state, *sizes.hidden]))
        self.modulations = nn.ModuleList(Modulation(sizes, width) for width in sizes.hidden)
        self.head = nn.Linear(sizes.last_hidden, sizes.output)

    def forward(self, features: th.Tensor) -> th.Tensor:
        one_hot, hidden = self.split(features)
        for layer, modulation in zip(self.layers, self.modulations, strict=True):
            hidden = modulation(layer(hidden), one_hot)
        return self.head(hidden)


class FiLMPolicy(MultiTaskPolicy):
    """One MLP of the sizes ``net_arch``, with a gain and a shift for each task and hidden unit."""

    network_class = FilmNetwork


class FiLMActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``FiLMPolicy`` for PPO and A2C."""

    network_class = FilmNetwork
