"""CARE (Sodhani et al. 2021, arXiv 2102.06177): several encoders of the state, mixed by attention to the task."""

from dataclasses import replace

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_camrl.multitask.checks import check_count, check_positive
from sb3_camrl.policies.actor_critic import MultiTaskActorCriticPolicy
from sb3_camrl.policies.networks import Sizes, TaskNetwork, parallel_layers
from sb3_camrl.policies.sac import MultiTaskPolicy


def _as_table(descriptions: ArrayLike, n_tasks: int) -> th.Tensor:
    wanted = f"descriptions must be a row of finite numbers for each of the {n_tasks} entries of the task's one-hot"
    try:
        table = th.tensor(np.asarray(descriptions), dtype=th.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}, all of one length. Turn texts into embeddings first.") from error
    if table.ndim != 2 or len(table) != n_tasks or not table.numel() or not table.isfinite().all():
        raise ValueError(f"{wanted}. These have the shape {tuple(table.shape)}.")
    return table


class CareNetwork(TaskNetwork):
    """An MLP on [sum_j p_j E_j(state), c], with c = Linear(relu(e)) and p = softmax(MLP(sg(c)) / temperature).

    e is the task's learned vector, or a linear map of its description. A hidden layer behind a learned e would add
    nothing, and once its units have died for two tasks, those can never be told apart again.
    """

    per_task = ("embeddings",)

    def __init__(
        self,
        sizes: Sizes,
        n_encoders: int = 6,
        encoder_width: int = 50,
        temperature: float = 1.0,
        descriptions: ArrayLike | None = None,
    ) -> None:
        super().__init__(sizes)
        check_count("n_encoders", n_encoders)
        check_count("encoder_width", width := encoder_width)
        check_positive("temperature", temperature)
        self.n_encoders = n_encoders
        self.temperature = temperature
        self.n_observed = sizes.state - sizes.action
        if descriptions is None:
            self.embeddings = nn.Parameter(th.randn(sizes.n_tasks, width))
        else:
            self.register_buffer("embeddings", _as_table(descriptions, sizes.n_tasks))
        projection = nn.Identity() if descriptions is None else nn.Linear(self.embeddings.shape[1], width)
        self.context = nn.Sequential(projection, nn.ReLU(), nn.Linear(width, width))
        self.attention = nn.Sequential(*create_mlp(width, n_encoders, [width], sizes.activation))
        self.encoders = parallel_layers(n_encoders, [self.n_observed, width, width, width], sizes.activation)[:-1]
        above = replace(sizes, state=2 * width + sizes.action)
        self.trunk = above.trunk()
        self.head = nn.Linear(above.last_hidden, sizes.output)

    def encode(self, one_hot: th.Tensor, observed: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Each row's mixture of the encoders, and its context."""
        contexts = self.context(self.embeddings)  # once a task, not once a row
        shares = (self.attention(contexts.detach()) / self.temperature).softmax(dim=1)
        encoded = self.encoders(observed.expand(self.n_encoders, -1, -1))
        return ((one_hot @ shares).T[:, :, None] * encoded).sum(dim=0), one_hot @ contexts

    def forward(self, features: th.Tensor) -> th.Tensor:
        one_hot, state = self.split(features)
        observed = state[:, : self.n_observed]
        action = state[:, self.n_observed :]
        return self.head(self.trunk(th.cat([*self.encode(one_hot, observed), action], dim=1)))


class CAREPolicy(MultiTaskPolicy):
    """An MLP of the sizes ``net_arch`` behind encoders of the state, which each task mixes in its own way.

    :param n_encoders: The number of encoders
    :param encoder_width: The units of an encoder's two hidden layers and its output, and of the task's context
    :param temperature: The temperature of the attention's softmax
    :param descriptions: A fixed row of numbers for each task, of shape ``(T, n)``. By default the rows are learned.
    """

    network_class = CareNetwork


class CAREActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``CAREPolicy`` for PPO and A2C, with the same parameters."""

    network_class = CareNetwork
