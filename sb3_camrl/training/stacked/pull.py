"""The pull on the rows of a stack."""

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.learners.parameters import parameters_of
from sb3_camrl.training.anchors import Anchors
from sb3_camrl.training.stacked.storage import WeightStack


class StackPull:
    """Members that follow each other are mixed in one product. ``Anchors`` gives the share of all other sources.

    ``add_gradient`` reads tensors that stay in place from epoch to epoch, so that a recording can hold it.

    :param weights: The columns of the stack that are pulled
    :param parts: What those columns hold
    :param columns: Where each lies in the parts' flat weights, end to end
    """

    def __init__(
        self, anchors: Anchors, members: list[int], weights: th.Tensor, parts: list[str], columns: th.Tensor
    ) -> None:
        self._anchors = anchors
        self._members = members
        self._weights = weights
        self._parts = parts
        self._columns = columns
        self._followed = members if anchors.transfer.fresh else []
        self._slope = weights.new_zeros(len(weights), 1)
        self._points = weights.new_zeros(weights.shape)
        self._offsets = weights.new_empty(weights.shape)
        self.is_on = False

    def follow_directive(self) -> None:
        anchors = self._anchors
        members = self._members
        self.is_on = any(map(anchors.strength, members))
        self._slope.zero_()
        self._points.zero_()
        if anchors.pulls is None or not self.is_on:
            return
        self._mixing = th.from_numpy(anchors.pulls.mixing[np.ix_(members, members)].T).to(self._weights)
        self._slope.copy_(th.from_numpy(2 * anchors.pulls.strength[members, None]))
        others = anchors.sources(members, without=self._followed)
        self._outside = self._outside_share() if others or anchors.from_elsewhere else None
        self._outside_moves = self._outside is not None and anchors.moves(members, others)
        if self._outside is not None:
            self._points.copy_(self._outside)

    def _outside_share(self) -> th.Tensor:
        shares = [self._anchors.toward(self._members, part, without=self._followed) for part in self._parts]
        return th.cat(shares, dim=1)[:, self._columns]

    def renew(self) -> None:
        if not self.is_on:
            return
        if self._outside_moves:
            self._outside = self._outside_share()
            self._points.copy_(self._outside)
        if self._followed:
            th.mm(self._mixing, self._weights, out=self._points)
            if self._outside is not None:
                self._points += self._outside

    def add_gradient(self, gradients: th.Tensor) -> None:
        offsets = th.sub(self._weights, self._points, out=self._offsets)
        gradients[:, : offsets.shape[1]].addcmul_(offsets, self._slope)


def pull_on(
    stack: WeightStack, parts: tuple[str, ...], anchors: Anchors, members: list[int], first: BaseAlgorithm
) -> StackPull | None:
    """None if nothing in this stack is ever pulled.

    :param parts: Those that the stack's rows hold. The pulled ones come first.
    :param first: The first member's model
    """
    pulled = [part for part in parts if part in anchors.transfer.parts]
    if not pulled:
        return None
    parameters: list[th.Tensor] = [each for part in pulled for each in parameters_of(first, part)]
    sizes = [each.numel() for each in parameters]
    places = dict(zip(parameters, th.arange(sum(sizes), device=stack.weights.device).split(sizes), strict=True))
    columns = th.cat([places[each] for each in stack.parameters[0] if each in places])
    return StackPull(anchors, members, stack.weights[:, : len(columns)], pulled, columns)
