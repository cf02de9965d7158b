"""Between a pool's shared weights with its members' corrections, and the members' own weights.

A member's hidden layer is (1 + g) * (W x + b + c), which is a plain layer with the weight (1 + g) W and the bias
(1 + g) (b + c).
"""

from collections.abc import Iterator

import torch as th

from sb3_camrl.training.stacked.shape import MlpShape

_LEAST_GAIN = 1e-8  # in place of a gain of exactly 0, which could not be undone


def fold(shape: MlpShape, weights: th.Tensor, corrections: th.Tensor) -> None:
    """Make each row of shared weights its member's, in place.

    :param weights: (members, copies * parameters)
    :param corrections: (members, copies * corrections)
    """
    for weight, bias, gain, shift in _hidden_layers(shape, weights, corrections):
        weight.mul_(gain[..., None])
        bias.add_(shift).mul_(gain)


def folded(shape: MlpShape, shared: th.Tensor, corrections: th.Tensor) -> th.Tensor:
    """``fold`` for autograd: from one row of shared weights to a new row for each member."""
    weights = shared.expand(len(corrections), -1)
    tensors = list(weights.unflatten(1, (shape.n_copies, -1)).split(shape.tensor_sizes, dim=2))
    for layer, (g, c) in enumerate(shape.split_corrections(corrections)):
        weight, bias = tensors[2 * layer : 2 * layer + 2]
        gain = 1 + g
        tensors[2 * layer] = (weight.unflatten(2, (bias.shape[2], -1)) * gain[..., None]).flatten(2)
        tensors[2 * layer + 1] = (bias + c) * gain
    return th.cat(tensors, dim=2).flatten(1)


def unfold(shape: MlpShape, weights: th.Tensor, corrections: th.Tensor) -> None:
    """The inverse of ``fold``."""
    for weight, bias, gain, shift in _hidden_layers(shape, weights, corrections):
        weight.div_(gain[..., None])
        bias.div_(gain).sub_(shift)


def share_out(shape: MlpShape, weights: th.Tensor, corrections: th.Tensor, change: th.Tensor) -> None:
    """A change of one member's folded weights moves the shared ones, and its correction as far as that can follow.

    :param weights: The shared ones. Each argument has one row, and changes in place.
    """
    layers = _hidden_layers(shape, weights, corrections), _hidden_layers(shape, change, corrections)
    for (weight, _, gain, _), (of_weight, of_bias, _, _), (g, c) in zip(
        *layers, shape.split_corrections(corrections), strict=True
    ):
        g.add_((of_weight * weight).sum(dim=-1) / (weight * weight).sum(dim=-1).clamp(min=_LEAST_GAIN))
        of_weight.mul_(gain.sign()[..., None])
        c.add_(of_bias.mul_(gain.sign()))
    weights.add_(change)


def _hidden_layers(shape: MlpShape, weights: th.Tensor, corrections: th.Tensor) -> Iterator[tuple[th.Tensor, ...]]:
    """Views of W and b, with 1 + g and c. Each begins with the axes (members, copies)."""
    tensors = weights.unflatten(1, (shape.n_copies, -1)).split(shape.tensor_sizes, dim=2)
    for weight, bias, (g, c) in zip(tensors[::2], tensors[1::2], shape.split_corrections(corrections), strict=False):
        yield weight.unflatten(2, (bias.shape[2], -1)), bias, (1 + g).masked_fill_(g == -1, _LEAST_GAIN), c
