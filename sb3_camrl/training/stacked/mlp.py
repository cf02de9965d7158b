"""K models' multi-layer perceptrons at once, as a function of their weights."""

import torch as th
from torch import nn

from sb3_camrl.training.stacked.folding import folded
from sb3_camrl.training.stacked.kernel import FusedMlp, kernel_for
from sb3_camrl.training.stacked.shape import MlpShape

_ROWS_WORTH_FOLDING = 512  # of a member. From here on, correcting its weights is quicker than correcting each row.


def mlp(shape: MlpShape, weights: th.Tensor, *inputs: th.Tensor, corrections: th.Tensor | None = None) -> th.Tensor:
    """The outputs, (K, copies, rows, outputs), by the compiled kernel if there is one.

    :param weights: (K, copies * parameters)
    :param inputs: Each (K, rows, features). They are joined, and only the last may require a gradient.
    :param corrections: (members, corrections), of a pool's one network. Each member has an equal block of the rows, and
        its hidden layers give (1 + g) * (W x + b + c).
    """
    if corrections is not None and inputs[0].shape[1] >= _ROWS_WORTH_FOLDING * len(corrections):
        blocks = (each.reshape(len(corrections), -1, each.shape[-1]) for each in inputs)
        by_member = mlp(shape, folded(shape, weights, corrections), *blocks)
        return by_member.permute(1, 3, 0, 2).flatten(2).mT[None]
    if (kernel := kernel_for(shape, weights)) is None:
        return plain_mlp(shape, weights, *inputs, corrections=corrections)
    has_backward = th.is_grad_enabled() and (weights.requires_grad or inputs[-1].requires_grad)
    return FusedMlp.apply(kernel, shape, has_backward, weights, corrections, *inputs)


def plain_mlp(
    shape: MlpShape, weights: th.Tensor, *inputs: th.Tensor, corrections: th.Tensor | None = None
) -> th.Tensor:
    tensors = weights.reshape(-1, shape.n_parameters).split(shape.tensor_sizes, dim=1)
    hidden = th.cat(inputs, dim=-1) if len(inputs) > 1 else inputs[0]
    hidden = hidden[:, None].expand(-1, shape.n_copies, -1, -1).flatten(0, 1)
    by_layer = [] if corrections is None else shape.split_corrections(corrections)
    earlier = hidden  # the input of the layer before
    for layer, (weight, bias) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        if layer and corrections is not None:
            hidden = _correct(hidden, *by_layer[layer - 1])
        if layer:
            hidden = _activate(shape, hidden)
        if layer > 1 and shape.residual:
            hidden = hidden + earlier
        earlier = hidden
        hidden = th.bmm(hidden, weight.unflatten(1, (bias.shape[1], -1)).mT).add_(bias[:, None])
    return hidden.unflatten(0, (len(weights), shape.n_copies))


def _correct(hidden: th.Tensor, g: th.Tensor, c: th.Tensor) -> th.Tensor:
    gain, shift = (each.transpose(0, 1)[:, :, None] for each in (1 + g, c))
    return (gain * (hidden.unflatten(1, (len(g), -1)) + shift)).flatten(1, 2)


def _activate(shape: MlpShape, hidden: th.Tensor) -> th.Tensor:
    if shape.layer_norm:
        hidden = th.layer_norm(hidden, hidden.shape[-1:])
    if shape.activation is nn.ReLU:
        return hidden.relu_()
    return hidden.mul_(2).sigmoid_().mul(2).sub_(1)  # tanh, whose own CPU kernel takes three times as long
