"""Soft Modularization's network (Yang et al. 2020, arXiv 2003.13661)."""

from collections.abc import Sequence

import torch as th
from torch import nn

from sb3_camrl.multitask.checks import check_choice, check_count
from sb3_camrl.policies.networks import ParallelLinear, Sizes, TaskNetwork

_SHAPES = {"shallow": (2, 2, 256), "deep": (4, 4, 128)}


def _module_shape(modules: object) -> tuple[int, int, int]:
    if not isinstance(modules, list | tuple) or len(modules) != 3:
        check_choice("modules, unless (layers, modules a layer, width),", modules, _SHAPES)
        return _SHAPES[str(modules)]
    for count in modules:
        check_count("Each number in modules", count)
    return modules[0], modules[1], modules[2]


class SoftModuleNetwork(TaskNetwork):
    """Layers of linear modules, mixed by weights that a routing network computes from the task and the state.

    :param modules: "shallow", "deep", or the number of layers, of modules a layer, and their width
    """

    def __init__(self, sizes: Sizes, modules: str | Sequence[int] = "shallow") -> None:
        super().__init__(sizes)
        n_layers, self.n_modules, width = _module_shape(modules)
        if not sizes.hidden:
            raise ValueError("net_arch must give SoftModulePolicy's state encoder at least one layer.")
        n_links = self.n_modules**2
        n_encoded = sizes.last_hidden
        self.activation = sizes.activation()
        self.encoder = sizes.trunk()[:-1]
        self.task_embedding = nn.Linear(sizes.n_tasks, n_encoded)
        self.routing_encoder = nn.Sequential(nn.Linear(n_encoded, width), sizes.activation(), nn.Linear(width, width))
        self.routers = nn.ModuleList(nn.Linear(width, n) for n in [n_links] * (n_layers - 1) + [self.n_modules])
        self.route_readers = nn.ModuleList(nn.Linear(n_links * layer, width) for layer in range(1, n_layers))
        self.layers = nn.ModuleList(
            ParallelLinear(self.n_modules, n_in, width) for n_in in [n_encoded] + [width] * (n_layers - 1)
        )
        self.head = nn.Linear(width, sizes.output)

    def routes(self, encoded: th.Tensor, one_hot: th.Tensor) -> list[th.Tensor]:
        """After each layer, (rows, to, from) with sums of 1 over ``from``. The last has one ``to``: the output."""
        context = self.routing_encoder(self.activation(encoded * self.task_embedding(one_hot)))
        routes: list[th.Tensor] = []
        for router, reader in zip(self.routers, [None, *self.route_readers], strict=True):
            seen = context if reader is None else reader(th.cat(routes, dim=1).flatten(1)) * context
            routes.append(router(self.activation(seen)).unflatten(1, (-1, self.n_modules)).softmax(dim=2))
        return routes

    def forward(self, features: th.Tensor) -> th.Tensor:
        one_hot, state = self.split(features)
        encoded = self.encoder(state)
        mixed = encoded[None]  # (modules, rows, width)
        for layer, route in zip(self.layers, self.routes(encoded, one_hot), strict=True):
            outputs = layer(self.activation(mixed).expand(self.n_modules, -1, -1))
            # Not a matrix product, which would be a tiny one for every row.
            mixed = (route.permute(1, 2, 0).contiguous()[..., None] * outputs).sum(dim=1)
        return self.head(self.activation(mixed[0]))
