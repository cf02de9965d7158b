"""What a network of several tasks computes for one of them, as the layers of a plain MLP."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch as th
from torch import nn

from sb3_camrl.policies.distral import DistralActor, TaskColumns
from sb3_camrl.policies.film import FilmNetwork
from sb3_camrl.policies.networks import ConditionedMlp, MultiHeadMlp, ParallelLinear, YolorMlp
from sb3_camrl.policies.paco import PacoNetwork, mixed_layer


class Layer(NamedTuple):
    weight: th.Tensor
    bias: th.Tensor

    def scaled(self, gains: th.Tensor, shifts: th.Tensor | float = 0.0) -> "Layer":
        return Layer(gains[:, None] * self.weight, gains * self.bias + shifts)


def can_fold(network: nn.Module) -> bool:
    """By the exact class, since a subclass may compute anything."""
    return type(network) in _FOLDS


def fold(network: nn.Module, task: int) -> list[Layer]:
    """The layers read the state alone, and the network's activation stands between them."""
    with th.no_grad():
        return _FOLDS[type(network)](network, task)


def _layers(task: int, *parts: nn.Module) -> list[Layer]:
    """Of those that lie side by side, the task's own."""
    linear = [each for part in parts for each in part.modules() if isinstance(each, nn.Linear | ParallelLinear)]
    return [
        Layer(each.weight[task], each.bias[task, 0])
        if isinstance(each, ParallelLinear)
        else Layer(each.weight, each.bias)
        for each in linear
    ]


def _conditioned(network: ConditionedMlp | MultiHeadMlp, task: int) -> list[Layer]:
    """The one-hot picks one column of the first layer, which is then part of its bias."""
    first, *others = _layers(task, network.trunk, network.head)
    return [Layer(first.weight[:, network.n_tasks :], first.bias + first.weight[:, task]), *others]


def _yolor(network: YolorMlp, task: int) -> list[Layer]:
    shifted, *others = _layers(task, network.neck, network.head)
    shifted = Layer(shifted.weight, shifted.bias + shifted.weight @ network.shifts[task])
    layers = [*_layers(task, network.trunk), shifted, *others]
    return [*layers[:-1], layers[-1].scaled(network.scales[task])]


def _film(network: Any, task: int) -> list[Layer]:
    pairs = zip(_layers(task, network.layers), network.modulations, strict=True)
    return [layer.scaled(1 + each.gains[task], each.shifts[task]) for layer, each in pairs] + _layers(
        task, network.head
    )


def _paco(network: Any, task: int) -> list[Layer]:
    mixed = (mixed_layer(sets, network.mixtures[task]) for sets in (*network.layers, network.head))
    return [Layer(weight, bias[0]) for weight, bias in mixed]


def _columns(network: TaskColumns, task: int) -> list[Layer]:
    return _layers(task, network.trunk, network.head)


def _distral_actor(network: DistralActor, task: int) -> list[Layer]:
    """Two columns are one MLP of twice the width, with no weight from one half to the other."""
    own = _columns(network.columns, task)
    if not network.distilled_share:
        return own
    *distilled, head = _layers(task, network.distilled_column)
    distilled.append(head.scaled(th.full_like(head.bias, network.distilled_share)))
    layers = [
        Layer(th.block_diag(left.weight, right.weight), th.cat([left.bias, right.bias]))
        for left, right in zip(own, distilled, strict=True)
    ]
    layers[0] = layers[0]._replace(weight=th.add(*layers[0].weight.chunk(2, dim=1)))  # both read the same state
    layers[-1] = Layer(*(th.add(*each.chunk(2)) for each in layers[-1]))  # and their outputs add up
    return layers


_FOLDS: dict[type, Callable[..., list[Layer]]] = {
    ConditionedMlp: _conditioned,
    MultiHeadMlp: _conditioned,
    YolorMlp: _yolor,
    FilmNetwork: _film,
    PacoNetwork: _paco,
    TaskColumns: _columns,
    DistralActor: _distral_actor,
}


def write_layers(layers: list[Layer], *parts: nn.Module) -> None:
    """Into the ``nn.Linear`` of these modules, in their order."""
    linear = [each for part in parts for each in part.modules() if isinstance(each, nn.Linear)]
    for module, layer in zip(linear, layers, strict=True):
        module.load_state_dict(layer._asdict())
