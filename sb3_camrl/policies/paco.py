"""PaCo (Sun et al. 2022, arXiv 2210.11653): each task's parameters are a mixture of a few shared sets."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import torch as th
from torch import nn

from sb3_camrl.multitask.checks import check_count
from sb3_camrl.policies.actor_critic import MultiTaskActorCriticPolicy
from sb3_camrl.policies.networks import ParallelLinear, Sizes, TaskNetwork
from sb3_camrl.policies.sac import MultiTaskPolicy
from sb3_camrl.policies.task_rows import TaskRows, can_deal


def mixed_layer(sets: ParallelLinear, mixtures: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """theta = sum_k w_k Phi_k: a weight matrix and a bias for each row of ``mixtures``."""
    return th.tensordot(mixtures, sets.weight, 1), th.tensordot(mixtures, sets.bias, 1)


class PacoNetwork(TaskNetwork):
    per_task = ("mixtures",)

    def __init__(self, sizes: Sizes, n_sets: int = 5) -> None:
        super().__init__(sizes)
        check_count("n_sets", n_sets, minimum=2)
        # Of length 1, which keeps the sets' initial variance, and positive, so that the tasks start out alike.
        self.mixtures = nn.Parameter(nn.functional.normalize(th.rand(sizes.n_tasks, n_sets)))
        self.layers = nn.ModuleList(ParallelLinear(n_sets, *pair) for pair in pairwise([sizes.state, *sizes.hidden]))
        self.activations = nn.ModuleList(sizes.activation() for _ in sizes.hidden)
        self.head = ParallelLinear(n_sets, sizes.last_hidden, sizes.output)

    def forward(self, features: th.Tensor) -> th.Tensor:
        one_hot, state = self.split(features)
        if not can_deal(features):
            return self._through(lambda sets, rows: sets.blend(one_hot @ self.mixtures, rows), state)
        rows = TaskRows(one_hot.argmax(dim=1), self.n_tasks)
        return rows.collect(self._through(self._by_task, rows.deal(state)))

    def _by_task(self, sets: ParallelLinear, blocks: th.Tensor) -> th.Tensor:
        """Mixing the weights first costs one product for each row, and mixing the outputs one for each set too."""
        weight, bias = mixed_layer(sets, self.mixtures)
        return th.baddbmm(bias, blocks, weight.mT)

    def _through(self, apply: Callable[[Any, th.Tensor], th.Tensor], hidden: th.Tensor) -> th.Tensor:
        for sets, activation in zip(self.layers, self.activations, strict=True):
            hidden = activation(apply(sets, hidden))
        return apply(self.head, hidden)


class PaCoPolicy(MultiTaskPolicy):
    """Each task has an MLP of the sizes ``net_arch``, whose parameters are its own mixture of shared sets.

    :param n_sets: The number of shared sets of parameters
    """

    network_class = PacoNetwork
    largest_reward: th.Tensor
    """The largest absolute reward that the critics have learned from. ``PaCo`` sets its loss limit by it."""

    def __init__(self, *args: Any, project_gradients: bool | None = None, **kwargs: Any) -> None:
        super().__init__(*args, project_gradients=project_gradients, **kwargs)
        self.register_buffer("largest_reward", th.zeros(()))

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Stored weights may come without ``largest_reward``, which the next batches then find."""
        return super().load_state_dict({"largest_reward": self.largest_reward, **state_dict}, *args, **kwargs)


class PaCoActorCriticPolicy(MultiTaskActorCriticPolicy):
    """``PaCoPolicy`` for PPO and A2C, with the same parameters."""

    network_class = PacoNetwork
