"""How a multi-layer perceptron lies in a row of weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch as th
from torch import nn

ACTIVATIONS = (nn.ReLU, nn.Tanh)


@dataclass(frozen=True)
class MlpShape:
    """A row has one copy after another. A copy has, by layer, the weight (out, in) and then the bias.

    A row of a pool's corrections has one copy after another too, each with g and then c of every hidden layer.

    :param sizes: Of the input, the hidden layers and the output
    :param layer_norm: Before each activation, with no gain or bias
    :param n_copies: Networks that read the same inputs, as SAC's critics do
    :param residual: Each hidden layer but the first adds its input to its activation.
    """

    sizes: tuple[int, ...]
    activation: type[nn.Module]
    layer_norm: bool = False
    n_copies: int = 1
    residual: bool = False

    @cached_property
    def tensor_sizes(self) -> list[int]:
        """The numbers in each of a copy's weights and biases."""
        return [size for n_in, n_out in pairwise(self.sizes) for size in (n_in * n_out, n_out)]

    @cached_property
    def n_parameters(self) -> int:
        """Of one copy."""
        return sum(self.tensor_sizes)

    @property
    def n_corrections(self) -> int:
        """Of all copies."""
        return 2 * sum(self.sizes[1:-1]) * self.n_copies

    def split_corrections(self, corrections: th.Tensor) -> list[tuple[th.Tensor, th.Tensor]]:
        """From (members, corrections) to each hidden layer's g and c, both (members, copies, units)."""
        sizes = [size for size in self.sizes[1:-1] for _ in "gc"]
        tensors = corrections.view(len(corrections), self.n_copies, sum(sizes)).split(sizes, dim=2)
        return list(zip(tensors[::2], tensors[1::2], strict=True))


Layout = Sequence[MlpShape | int]
"""What lies in a row of weights, in order: perceptrons, and numbers of other weights."""


def split_rows(weights: th.Tensor, layout: Layout) -> tuple[th.Tensor, ...]:
    sizes = [each.n_copies * each.n_parameters if isinstance(each, MlpShape) else each for each in layout]
    return weights.split(sizes, dim=1)
