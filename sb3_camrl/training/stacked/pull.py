"""The pull on the rows of a stack."""

import numpy as np
import torch as th

from sb3_camrl.training.anchors import Anchors


class StackPull:
    """Members that follow each other are mixed in one product. ``Anchors`` gives the share of all other sources.

    :param weights: The columns of the stack that are pulled
    :param parts: What those columns hold
    :param columns: Where each lies in the parts' flat weights, end to end
    """

    def __init__(
        self, anchors: Anchors, members: list[int], weights: th.Tensor, parts: list[str], columns: th.Tensor
    ) -> None:
        assert anchors.pulls is not None
        self._anchors, self._members, self._weights, self._parts, self._columns = (
            anchors,
            members,
            weights,
            parts,
            columns,
        )
        self._followed = members if anchors.transfer.fresh else []
        self._mixing = th.as_tensor(
            anchors.pulls.mixing[np.ix_(members, members)].T, dtype=weights.dtype, device=weights.device
        )
        self._slope = weights.new_tensor(2 * anchors.pulls.strength[members, None])
        self._points, self._offsets = weights.new_zeros(weights.shape), weights.new_empty(weights.shape)
        others = anchors.sources(members, without=self._followed)
        self._outside = self._outside_share() if others or anchors.from_elsewhere else None
        self._outside_moves = self._outside is not None and anchors.moves(members, others)

    def _outside_share(self) -> th.Tensor:
        shares = [self._anchors.toward(self._members, part, without=self._followed) for part in self._parts]
        return th.cat(shares, dim=1)[:, self._columns]

    def renew(self) -> None:
        if self._outside_moves:
            self._outside = self._outside_share()
        if self._followed:
            th.mm(self._mixing, self._weights, out=self._points)
            if self._outside is not None:
                self._points += self._outside
        elif self._outside is not None:
            self._points = self._outside

    def add_gradient(self, gradients: th.Tensor) -> None:
        offsets = th.sub(self._weights, self._points, out=self._offsets)
        gradients[:, : offsets.shape[1]].addcmul_(offsets, self._slope)
