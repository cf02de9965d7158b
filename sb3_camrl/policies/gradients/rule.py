"""What a step asks of a gradient rule."""

import torch as th
from torch import nn

from sb3_camrl.policies.networks import shared_parameters


class GradientRule(nn.Module):
    """A module, so that what it learns is saved with the policy.

    :param n_tasks: The width of the one-hot, which frame stacking makes a multiple of the number of losses
    """

    def __init__(self, n_tasks: int) -> None:
        super().__init__()

    def watched(self, network: nn.Module) -> list[nn.Parameter]:
        """Those whose gradients it combines. The others get the mean."""
        return shared_parameters(network)

    def weighted(self, losses: th.Tensor) -> th.Tensor:
        """The losses, as they are to be differentiated."""
        return losses

    def combine(self, gram: th.Tensor, errors: th.Tensor | None) -> th.Tensor:
        """Each task's factor in the combined gradient.

        :param gram: The inner products of the tasks' gradients. A task with no say in this step has zeros.
        :param errors: Each task's critic loss, if the network holds a critic
        """
        raise NotImplementedError
