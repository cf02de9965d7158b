"""N multi-layer perceptrons at once, with a hand-written backward pass."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch as th
from torch import nn


class Activation(NamedTuple):
    """Both work in place; ``backward`` takes the gradient and the activation's output."""

    forward: Callable[[th.Tensor], Any]
    backward: Callable[[th.Tensor, th.Tensor], Any]


def _tanh_(values: th.Tensor) -> th.Tensor:
    """Through the sigmoid, whose CPU kernel is three times as fast as tanh's."""
    return values.mul_(2).sigmoid_().mul_(2).sub_(1)


_aten = th.ops.aten
_layer_norm_backward = _aten.native_layer_norm_backward.default
_LAYER_NORM_EPSILON = 1e-5  # torch's
ACTIVATIONS: dict[Any, Activation] = {
    nn.ReLU: Activation(th.relu_, lambda grad, out: _aten.threshold_backward.grad_input(grad, out, 0, grad_input=grad)),
    nn.Tanh: Activation(_tanh_, lambda grad, out: _aten.tanh_backward.grad_input(grad, out, grad_input=grad)),
}


def layer_sizes(*modules: nn.Module) -> list[int]:
    layers = [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)]
    return [layers[0].in_features, *(layer.out_features for layer in layers)]


def n_parameters(sizes: list[int]) -> int:
    return sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))


def _layer_views(rows: th.Tensor, sizes: list[int]) -> list[tuple[th.Tensor, th.Tensor]]:
    """Each layer's weight (N, out, in) and bias (N, 1, out), from rows laid out in that order."""
    views, start = [], 0
    for n_in, n_out in pairwise(sizes):
        end = start + n_out * n_in
        views.append((rows[:, start:end].unflatten(1, (n_out, n_in)), rows[:, None, end : end + n_out]))
        start = end + n_out
    return views


def _is_narrow(n_rows: int, n_columns: int) -> bool:
    """CPU matrix products are several times slower when the result's rows are short and no multiple of 16."""
    return n_columns % 16 != 0 and n_columns < n_rows


def _product_buffer(like: th.Tensor, n_rows: int, n_columns: int) -> th.Tensor:
    """(N, rows, columns), stored transposed if that is the faster way to write it."""
    if _is_narrow(n_rows, n_columns):
        return like.new_empty(len(like), n_columns, n_rows).mT
    return like.new_empty(len(like), n_rows, n_columns)


def _multiply(left: th.Tensor, right: th.Tensor, out: th.Tensor) -> th.Tensor:
    if out.stride(2) == 1 and out.shape[2] > 1:
        return th.bmm(left, right, out=out)
    th.bmm(right.mT, left.mT, out=out.mT)
    return out


class _Pass:
    """The buffers for one batch size."""

    def __init__(self, layers: list[tuple[th.Tensor, th.Tensor]], batch_size: int) -> None:
        self.outputs = [_product_buffer(bias, batch_size, bias.shape[2]) for _, bias in layers]
        self.gradients = [th.empty_like(output) for output in self.outputs[:-1]]


class StackedMlp:
    """Tensors are (N, batch, features). An output is only valid until the next pass with that batch size.

    :param weights: (N, P), one network a row
    :param gradients: Like ``weights``; ``backward`` writes into it.
    :param layer_norm: Before each activation, with no gain or bias
    """

    def __init__(
        self,
        weights: th.Tensor,
        gradients: th.Tensor | None,
        sizes: list[int],
        activation: Any,
        layer_norm: bool = False,
    ) -> None:
        self._layers = _layer_views(weights, sizes)
        self._gradients = [] if gradients is None else _layer_views(gradients, sizes)
        self._products = [_product_buffer(weights, *weight.shape[1:]) for weight, _ in self._gradients]
        self._activation = ACTIVATIONS[activation]
        self._passes: dict[int, _Pass] = {}
        self._inputs: list[th.Tensor] = []
        self._layer_norm = layer_norm
        self._normalized: list[tuple[th.Tensor, ...]] = []  # by hidden layer: what went in, its mean, and 1 / its std

    def __call__(self, inputs: th.Tensor) -> th.Tensor:
        batch_size = inputs.shape[1]
        if batch_size not in self._passes:
            self._passes[batch_size] = _Pass(self._layers, batch_size)
        outputs = self._passes[batch_size].outputs
        self._inputs, self._normalized = [inputs], []
        for (weight, bias), output in zip(self._layers, outputs, strict=True):
            hidden = _multiply(self._inputs[-1], weight.mT, output).add_(bias)
            if output is outputs[-1]:
                break
            if self._layer_norm:
                hidden, *moments = th.native_layer_norm(output, output.shape[2:], None, None, _LAYER_NORM_EPSILON)
                self._normalized.append((output, *moments))
            self._activation.forward(hidden)
            self._inputs.append(hidden)
        return outputs[-1]

    def _propagate(self, gradient: th.Tensor, layer: int) -> th.Tensor:
        """From the gradient at a layer's output to that at the layer before, ahead of its activation."""
        earlier, weight = self._passes[gradient.shape[1]].gradients[layer - 1], self._layers[layer][0]
        if weight.shape[1] == 1:
            th.mul(gradient, weight, out=earlier)
        else:
            _multiply(gradient, weight, earlier)
        self._activation.backward(earlier, self._inputs[layer])
        if not self._layer_norm:
            return earlier
        raw, *moments = self._normalized[layer - 1]
        return _layer_norm_backward(earlier, raw, raw.shape[2:], *moments, None, None, (True, False, False))[0]

    def backward(self, gradient: th.Tensor) -> None:
        """Write the weights' gradients, given that of the last pass's output."""
        for layer in reversed(range(len(self._layers))):
            weight_gradient, bias_gradient = self._gradients[layer]
            weight_gradient.copy_(_multiply(gradient.mT, self._inputs[layer], self._products[layer]))
            th.sum(gradient, dim=1, keepdim=True, out=bias_gradient)
            if layer:
                gradient = self._propagate(gradient, layer)

    def input_gradient(self, gradient: th.Tensor, n_columns: int) -> th.Tensor:
        """The gradient at the last few columns of that pass's input. The weights' gradients are left alone."""
        for layer in range(len(self._layers) - 1, 0, -1):
            gradient = self._propagate(gradient, layer)
        return th.bmm(self._layers[0][0][:, :, -n_columns:].mT, gradient.mT).mT
