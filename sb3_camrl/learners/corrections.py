"""What a member of a pool keeps for itself: a gain and a bias for each hidden unit of the pool's networks."""

import torch as th
from torch import nn

from sb3_camrl.type_aliases import State


class Corrections:
    """One flat tensor for each of a model's networks, made at no effect when a pool first asks for it.

    The model's own weights have them folded in, so nothing but a pool's update reads them.
    """

    def __init__(self, device: th.device) -> None:
        self._device = device
        self._optimizers: dict[str, th.optim.Adam] = {}

    def optimizer(self, network: str, size: int) -> th.optim.Adam:
        """The one of that network's corrections, which are its only parameter."""
        if network not in self._optimizers or len(parameter_of(self._optimizers[network])) != size:
            self._optimizers[network] = th.optim.Adam([nn.Parameter(th.zeros(size, device=self._device))])
        return self._optimizers[network]

    def state(self) -> dict[str, State]:
        """By network: the values and Adam's state, as arrays."""
        return {
            network: {
                name: tensor.numpy(force=True).copy()
                for name, tensor in ({"values": parameter_of(each)} | each.state.get(parameter_of(each), {})).items()
            }
            for network, each in self._optimizers.items()
        }

    def restore(self, state: dict[str, State]) -> None:
        self._optimizers = {}
        for network, arrays in state.items():
            tensors = {name: th.tensor(array, device=self._device) for name, array in arrays.items()}
            parameter = nn.Parameter(tensors.pop("values"))
            self._optimizers[network] = th.optim.Adam([parameter])
            self._optimizers[network].state[parameter] = tensors


def parameter_of(optimizer: th.optim.Optimizer) -> nn.Parameter:
    return optimizer.param_groups[0]["params"][0]
