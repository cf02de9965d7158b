"""N multi-layer perceptrons at once, with a hand-written backward pass that allocates nothing."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn


class Activation(NamedTuple):
    """Both work in place; ``backward`` takes the gradient and the activation's output."""

    forward: Callable[[th.Tensor], Any]
    backward: Callable[[th.Tensor, th.Tensor], Any]


_aten = th.ops.aten
ACTIVATIONS: dict[Any, Activation] = {
    nn.ReLU: Activation(th.relu_, lambda grad, out: _aten.threshold_backward.grad_input(grad, out, 0, grad_input=grad)),
    nn.Tanh: Activation(th.tanh_, lambda grad, out: _aten.tanh_backward.grad_input(grad, out, grad_input=grad)),
}


def layer_sizes(*modules: nn.Module) -> list[int]:
    layers = [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)]
    return [layers[0].in_features, *(layer.out_features for layer in layers)]


def _layer_views(rows: th.Tensor, sizes: list[int]) -> list[tuple[th.Tensor, th.Tensor]]:
    """Each layer's weight (N, out, in) and bias (N, 1, out), from rows laid out in that order."""
    views, start = [], 0
    for n_in, n_out in pairwise(sizes):
        end = start + n_out * n_in
        views.append((rows[:, start:end].unflatten(1, (n_out, n_in)), rows[:, None, end : end + n_out]))
        start = end + n_out
    return views


class StackedMlp:
    """Tensors are (N, batch, features). An output is only valid until the next pass with that batch size.

    :param weights: (N, P), one network a row
    :param gradients: Like ``weights``; ``backward`` writes into it.
    """

    def __init__(self, weights: th.Tensor, gradients: th.Tensor | None, sizes: list[int], activation: Any) -> None:
        self.n_parameters = sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))
        self._layers = _layer_views(weights, sizes)
        self._transposed = [weight.mT for weight, _ in self._layers]
        self._gradients = [] if gradients is None else _layer_views(gradients, sizes)
        self._activation = ACTIVATIONS[activation]
        self._workspaces: dict[tuple[str, int], list[th.Tensor]] = {}
        self._inputs: list[th.Tensor] = []

    def _workspace(self, purpose: str, batch_size: int) -> list[th.Tensor]:
        if (purpose, batch_size) not in self._workspaces:
            buffers = [bias.new_empty(len(bias), batch_size, bias.shape[2]) for _, bias in self._layers]
            self._workspaces[purpose, batch_size] = buffers
        return self._workspaces[purpose, batch_size]

    def __call__(self, inputs: th.Tensor) -> th.Tensor:
        outputs = self._workspace("forward", inputs.shape[1])
        self._inputs = [inputs, *outputs[:-1]]
        for (_, bias), weight, source, output in zip(
            self._layers, self._transposed, self._inputs, outputs, strict=True
        ):
            th.baddbmm(bias, source, weight, out=output)
            if output is not outputs[-1]:
                self._activation.forward(output)
        return outputs[-1]

    def _propagate(self, gradient: th.Tensor, layer: int) -> th.Tensor:
        """From the gradient at a layer's output to that at the layer before, ahead of its activation."""
        earlier = self._workspace("backward", gradient.shape[1])[layer - 1]
        th.bmm(gradient, self._layers[layer][0], out=earlier)
        self._activation.backward(earlier, self._inputs[layer])
        return earlier

    def backward(self, gradient: th.Tensor) -> None:
        """Write the weights' gradients, given that of the last pass's output."""
        for layer in reversed(range(len(self._layers))):
            weight_gradient, bias_gradient = self._gradients[layer]
            th.bmm(gradient.mT, self._inputs[layer], out=weight_gradient)
            th.sum(gradient, dim=1, keepdim=True, out=bias_gradient)
            if layer:
                gradient = self._propagate(gradient, layer)

    def input_gradient(self, gradient: th.Tensor, columns: slice) -> th.Tensor:
        """The gradient at some columns of the last pass's input. The weights' gradients are left alone."""
        for layer in range(len(self._layers) - 1, 0, -1):
            gradient = self._propagate(gradient, layer)
        return th.bmm(gradient, self._layers[0][0][:, :, columns])


class RowGroups:
    """Deals rows to the networks that should see them, as a zero-padded batch, and collects the results."""

    def __init__(self, owners: np.ndarray, n_networks: int, device: th.device) -> None:
        self.owners = owners.copy()
        by_owner = np.argsort(owners, kind="stable")
        counts = np.bincount(owners, minlength=n_networks)
        place = np.empty_like(owners)
        place[by_owner] = np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)
        self._shape = (n_networks, int(counts.max()))
        self._index = owners * self._shape[1] + place
        self._device = device
        self._tensor_index = th.as_tensor(self._index, device=device)

    def deal(self, rows: np.ndarray) -> th.Tensor:
        batch = np.zeros((self._shape[0] * self._shape[1], rows[0].size), np.float32)
        batch[self._index] = rows.reshape(len(rows), -1)
        return th.as_tensor(batch.reshape(*self._shape, -1), device=self._device)

    def collect(self, batch: th.Tensor) -> th.Tensor:
        return batch.flatten(0, 1).index_select(0, self._tensor_index)
