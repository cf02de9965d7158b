"""Networks that serve several tasks. Each maps rows of ``[one-hot, state]`` to outputs."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn


@dataclass(frozen=True)
class Sizes:
    n_tasks: int
    state: int  # with the action, in a Q-network
    hidden: list[int]
    output: int
    activation: type[nn.Module]
    action: int = 0  # the last columns of that state

    @property
    def last_hidden(self) -> int:
        return [self.state, *self.hidden][-1]

    def trunk(self, n_more_inputs: int = 0) -> nn.Sequential:
        return nn.Sequential(*create_mlp(self.state + n_more_inputs, -1, self.hidden, self.activation))


class ParallelLinear(nn.Module):
    """n linear layers side by side, from (n, rows, in) to (n, rows, out). Each starts as an ``nn.Linear`` does."""

    def __init__(self, n_layers: int, n_in: int, n_out: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(n_in)
        self.weight = nn.Parameter(th.empty(n_layers, n_out, n_in).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.empty(n_layers, 1, n_out).uniform_(-bound, bound))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return th.baddbmm(self.bias, inputs, self.weight.mT)

    def blend(self, shares: th.Tensor, inputs: th.Tensor) -> th.Tensor:
        """From (rows, n) and (rows, in), each row's weighted sum of all layers' outputs. A one-hot picks one."""
        outputs = nn.functional.linear(inputs, self.weight.flatten(0, 1), self.bias.flatten())
        return (outputs.unflatten(1, self.weight.shape[:2]) * shares[:, :, None]).sum(dim=1)


def parallel_layers(n_networks: int, widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    """MLPs side by side, with an activation after every layer."""
    pairs = ((ParallelLinear(n_networks, n_in, n_out), activation()) for n_in, n_out in pairwise(widths))
    return nn.Sequential(*(module for pair in pairs for module in pair))


class TaskNetwork(nn.Module):
    """A keyword of its constructor is also one of the policy that has it as its ``network_class``."""

    head: nn.Linear | ParallelLinear
    per_task: ClassVar[tuple[str, ...]] = ()
    """The parameters and children of which each task has a part to itself. Any module may have this attribute."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.n_tasks = sizes.n_tasks

    def split(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The one-hot and the state."""
        return features[:, : self.n_tasks], features[:, self.n_tasks :]


def shared_parameters(network: nn.Module) -> list[nn.Parameter]:
    parts = [getattr(module, name) for module in network.modules() for name in getattr(module, "per_task", ())]
    own = {each for part in parts for each in (part.parameters() if isinstance(part, nn.Module) else [part])}
    return [each for each in network.parameters() if each not in own]


def last_shared_weights(network: nn.Module) -> list[nn.Parameter]:
    """Of each ``TaskNetwork`` inside or, if those share nothing, of the feature extractor."""

    def last(module: nn.Module) -> list[nn.Parameter]:
        shared = set(shared_parameters(module))
        return [each for name, each in module.named_parameters() if each in shared and name.endswith("weight")][-1:]

    inside = [each for module in network.modules() if isinstance(module, TaskNetwork) for each in last(module)]
    return inside or last(network)


def init_orthogonal(network: nn.Module, head_gain: float) -> None:
    """SB3's initialisation for PPO and A2C."""
    heads = [module.head for module in network.modules() if isinstance(module, TaskNetwork)]
    for layer in network.modules():
        if isinstance(layer, nn.Linear | ParallelLinear):
            for matrix in layer.weight.detach().view(-1, *layer.weight.shape[-2:]):
                nn.init.orthogonal_(matrix, head_gain if layer in heads else math.sqrt(2))
            nn.init.zeros_(layer.bias)


class ConditionedMlp(TaskNetwork):
    """One MLP that sees the one-hot beside the state."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.trunk = sizes.trunk(sizes.n_tasks)
        self.head = nn.Linear(sizes.last_hidden + (0 if sizes.hidden else sizes.n_tasks), sizes.output)

    def forward(self, features: th.Tensor) -> th.Tensor:
        return self.head(self.trunk(features))


class MultiHeadMlp(TaskNetwork):
    """The same, with one output layer per task."""

    per_task = ("head",)

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.trunk = sizes.trunk(sizes.n_tasks)
        n_in = sizes.last_hidden + (0 if sizes.hidden else sizes.n_tasks)
        self.head: ParallelLinear = ParallelLinear(sizes.n_tasks, n_in, sizes.output)

    def forward(self, features: th.Tensor) -> th.Tensor:
        # Output layers are narrow, so one product for all of them costs less than sorting the rows by task.
        return self.head.blend(self.split(features)[0], self.trunk(features))


class YolorMlp(TaskNetwork):
    """y = m_t * head(x + a_t), where x is a shared trunk's output and the vectors a and m are learned per task.

    The head begins with the last hidden layer. Through a linear one, a_t could only add a constant.
    """

    per_task = ("shifts", "scales")

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        layers = sizes.trunk()
        n_shifted = [sizes.state, *sizes.hidden[:-1]][-1]
        self.trunk = layers[:-2]
        self.neck = layers[-2:]
        self.head = nn.Linear(sizes.last_hidden, sizes.output)
        self.shifts = nn.Parameter(th.normal(0, 0.02, (sizes.n_tasks, n_shifted)))
        self.scales = nn.Parameter(th.normal(1, 0.02, (sizes.n_tasks, sizes.output)))

    def forward(self, features: th.Tensor) -> th.Tensor:
        one_hot, state = self.split(features)
        return (one_hot @ self.scales) * self.head(self.neck(self.trunk(state) + one_hot @ self.shifts))
