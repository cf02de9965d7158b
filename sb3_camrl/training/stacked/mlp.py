"""K models' multi-layer perceptrons at once, as a function of their weights."""

import torch as th
from torch import nn

from sb3_camrl.training.stacked.kernel import FusedMlp, kernel_for
from sb3_camrl.training.stacked.shape import MlpShape


def mlp(shape: MlpShape, weights: th.Tensor, *inputs: th.Tensor) -> th.Tensor:
    """The outputs, (K, copies, rows, outputs), by the compiled kernel if there is one.

    :param weights: (K, copies * parameters)
    :param inputs: Each (K, rows, features). They are joined, and only the last may require a gradient.
    """
    if (kernel := kernel_for(shape, weights)) is None:
        return plain_mlp(shape, weights, *inputs)
    has_backward = th.is_grad_enabled() and (weights.requires_grad or inputs[-1].requires_grad)
    return FusedMlp.apply(kernel, shape, has_backward, weights, *inputs)


def plain_mlp(shape: MlpShape, weights: th.Tensor, *inputs: th.Tensor) -> th.Tensor:
    tensors = weights.reshape(-1, shape.n_parameters).split(shape.tensor_sizes, dim=1)
    *layers, (head, head_bias) = zip(tensors[::2], tensors[1::2], strict=True)
    hidden = th.cat(inputs, dim=-1) if len(inputs) > 1 else inputs[0]
    hidden = hidden[:, None].expand(-1, shape.n_copies, -1, -1).flatten(0, 1)
    for weight, bias in layers:
        hidden = th.bmm(hidden, weight.unflatten(1, (bias.shape[1], -1)).mT).add_(bias[:, None])
        if shape.layer_norm:
            hidden = th.layer_norm(hidden, hidden.shape[-1:])
        hidden = hidden.relu() if shape.activation is nn.ReLU else _tanh(hidden)
    # Transposed, since a CPU's matrix product is several times slower when the result's rows are short.
    outputs = th.bmm(head.unflatten(1, (head_bias.shape[1], -1)), hidden.mT).add_(head_bias[:, :, None]).mT
    return outputs.unflatten(0, (len(weights), shape.n_copies))


def _tanh(values: th.Tensor) -> th.Tensor:
    """Through the sigmoid, whose CPU kernel is three times as fast as tanh's."""
    return (2 * values).sigmoid_().mul(2).sub_(1)
