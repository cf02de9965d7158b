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
    hidden = th.cat(inputs, dim=-1) if len(inputs) > 1 else inputs[0]
    hidden = hidden[:, None].expand(-1, shape.n_copies, -1, -1).flatten(0, 1)
    for layer, (weight, bias) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        if layer:
            hidden = _activate(shape, hidden)
        hidden = th.bmm(hidden, weight.unflatten(1, (bias.shape[1], -1)).mT).add_(bias[:, None])
    return hidden.unflatten(0, (len(weights), shape.n_copies))


def _activate(shape: MlpShape, hidden: th.Tensor) -> th.Tensor:
    if shape.layer_norm:
        hidden = th.layer_norm(hidden, hidden.shape[-1:])
    if shape.activation is nn.ReLU:
        return hidden.relu_()
    return hidden.mul_(2).sigmoid_().mul(2).sub_(1)  # tanh, whose own CPU kernel takes three times as long
