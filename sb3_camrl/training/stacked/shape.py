"""How a multi-layer perceptron lies in a row of weights."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from torch import nn

ACTIVATIONS = (nn.ReLU, nn.Tanh)


@dataclass(frozen=True)
class MlpShape:
    """A row has one copy after another. A copy has, by layer, the weight (out, in) and then the bias.

    :param sizes: Of the input, the hidden layers and the output
    :param layer_norm: Before each activation, with no gain or bias
    :param n_copies: Networks that read the same inputs, as SAC's critics do
    """

    sizes: tuple[int, ...]
    activation: type[nn.Module]
    layer_norm: bool = False
    n_copies: int = 1

    @cached_property
    def tensor_sizes(self) -> list[int]:
        """The numbers in each of a copy's weights and biases."""
        return [size for n_in, n_out in pairwise(self.sizes) for size in (n_in * n_out, n_out)]

    @cached_property
    def n_parameters(self) -> int:
        """Of one copy."""
        return sum(self.tensor_sizes)
