"""The networks of a pool whose members share their weights, and each keep a correction of them."""

from collections.abc import Iterator

import numpy as np
import torch as th

from sb3_camrl.learners.corrections import parameter_of
from sb3_camrl.learners.learner import Learner
from sb3_camrl.training.stacked.folding import fold, share_out, unfold
from sb3_camrl.training.stacked.mirror import Uploaded
from sb3_camrl.training.stacked.networks import StackNetwork, StackTargets, TrainedNetwork, gradients_of, joined
from sb3_camrl.training.stacked.shape import Layout, MlpShape, split_rows
from sb3_camrl.training.stacked.storage import TrainedStack, WeightStack
from sb3_camrl.updates.networks import Inputs
from sb3_camrl.updates.recording import on_host


class Folded:
    """A stack of the members' weights, whose first row can be turned into the shared ones.

    :param name: Under which the members keep the corrections
    """

    def __init__(self, stack: WeightStack, layout: Layout, learners: list[Learner], name: str) -> None:
        self.stack = stack
        self._layout = layout
        self._sizes = [each.n_corrections if isinstance(each, MlpShape) else 0 for each in layout]
        optimizers = [each.corrections.optimizer(name, sum(self._sizes)) for each in learners]
        self.corrections = TrainedStack([[parameter_of(each)] for each in optimizers], optimizers)

    def unfold(self) -> None:
        for arguments in self._perceptrons(self.stack.weights[:1], self.corrections.weights[:1]):
            unfold(*arguments)

    def fold(self, writable: np.ndarray) -> None:
        """:param writable: By member"""
        rows = th.from_numpy(writable.nonzero()[0]).to(self.stack.weights.device)
        corrections = self.corrections.weights[rows]
        weights = self.stack.weights[:1].repeat(len(rows), 1)
        for arguments in self._perceptrons(weights, corrections):
            fold(*arguments)
        self.stack.weights[rows] = weights

    def move(self, place: int, changes: dict[th.Tensor, th.Tensor]) -> None:
        """While it is unfolded.

        :param changes: Flat, by parameter of the member at this place
        """
        parameters = self.stack.parameters[place]
        change = th.cat([changes[each] if each in changes else each.new_zeros(each.numel()) for each in parameters])
        corrections = self.corrections.weights[place : place + 1]
        shared = self._perceptrons(self.stack.weights[:1], corrections)
        for arguments, (_, piece, _) in zip(shared, self._perceptrons(change[None], corrections), strict=True):
            share_out(*arguments, piece)

    def _perceptrons(
        self, weights: th.Tensor, corrections: th.Tensor
    ) -> Iterator[tuple[MlpShape, th.Tensor, th.Tensor]]:
        pieces = split_rows(weights, self._layout)
        for shape, *tensors in zip(self._layout, pieces, corrections.split(self._sizes, dim=1), strict=True):
            if isinstance(shape, MlpShape):
                yield shape, *tensors  # type: ignore[misc]


class PoolNetwork(TrainedNetwork):
    """The shared network, while it is unfolded. A batch has an equal block of rows for each member, in their order.

    :param own: The members' networks
    """

    def __init__(self, own: StackNetwork, learners: list[Learner]) -> None:
        self.own = own
        self.folded = Folded(own.stack, own.layout, learners, " ".join(own.parts))
        self.pull = Uploaded(np.zeros((len(learners), len(learners)), np.float32), own.stack.weights.device)
        self._everyone = np.ones(len(learners), bool)
        """(members, members): its product with the corrections is the pull's gradient."""
        self._constants = [piece[:1] for piece in own.pieces]
        self._variables = [
            each.detach().requires_grad_() for each in (*self._constants, self.folded.corrections.weights)
        ]
        self._learning_rate = 0.0

    def __call__(self, *inputs: Inputs) -> th.Tensor:
        return self.own.forward(*self._constants, *inputs, corrections=self.folded.corrections.weights)

    def learning(self, *inputs: Inputs) -> th.Tensor:
        return self.own.forward(*self._variables[:-1], *inputs, corrections=self._variables[-1])

    def descend(self, losses: th.Tensor, errors: th.Tensor | None = None, skip: th.Tensor | None = None) -> None:
        *pieces, of_corrections = gradients_of(losses, self._variables)
        corrections = self.folded.corrections
        self.own.stack.descend(joined(pieces), lambda: self._everyone[:1], skip, self.max_grad_norm)
        of_corrections.nan_to_num_(0, 0, 0)  # if the shared weights break, the guard puts back only those
        corrections.descend(of_corrections, lambda: self._everyone, skip, None)
        # Apart from Adam, so that the pull's effect does not depend on the scale of the losses.
        pulled = self.pull.tensor @ corrections.weights
        if corrections.graph_adam is None:
            on_host(self._pull_on_host, pulled, skip)
        else:
            corrections.weights.addcmul_(pulled, corrections.graph_adam.planned(skip)[1], value=-1)

    def _pull_on_host(self, pulled: th.Tensor, skip: th.Tensor | None) -> None:
        if skip is None or not skip.item():
            self.folded.corrections.weights.sub_(pulled, alpha=self._learning_rate)

    def begin_update(self, learning_rates: list[float]) -> None:
        self._learning_rate = learning_rates[0]
        for stack in (self.own.stack, self.folded.corrections):
            stack.begin_update([self._learning_rate] * len(stack.weights))

    def is_finite(self) -> bool:
        return True  # the pool's engine looks, once the weights are folded again

    def release(self) -> None:
        self.folded.corrections.release()


class PoolTargets:
    def __init__(self, own: StackTargets, critics: PoolNetwork, learners: list[Learner]) -> None:
        self._own = own
        self._critics = critics.folded
        self.folded = Folded(own.stack, critics.own.layout, learners, "target")

    def __call__(self, observations: Inputs, actions: th.Tensor) -> th.Tensor:
        weights = self.folded.stack.weights[:1]
        corrections = self.folded.corrections.weights
        return self._own.forward(weights, observations, actions, corrections=corrections)

    def follow(self, tau: float) -> None:
        self.folded.stack.weights[0].lerp_(self._critics.stack.weights[0], tau)
        self.folded.corrections.weights.lerp_(self._critics.corrections.weights, tau)

    def release(self) -> None:
        self.folded.corrections.release()


class PoolTemperatures(StackNetwork):
    """Each member's own, as those of one network with several tasks."""

    def __init__(self, stack: TrainedStack, writable: np.ndarray) -> None:
        super().__init__(stack, lambda weights: weights.T)
        self._writable = writable

    def begin_update(self, learning_rates: list[float]) -> None:
        super().begin_update(learning_rates * len(self._writable))

    def descend(self, losses: th.Tensor, errors: th.Tensor | None = None, skip: th.Tensor | None = None) -> None:
        gradients = joined(gradients_of(losses, self._variables)).nan_to_num_(0, 0, 0)  # as for the corrections
        self.stack.descend(gradients, lambda: self._writable, skip, None)

    def release(self) -> None:
        """The stack is that of the members' engine."""
