"""The points toward which the learners' weights are pulled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_camrl.curriculum.pulls import Pulls
from sb3_camrl.learners.learner import Learner


@dataclass(frozen=True)
class Transfer:
    """How a group carries out what directives say of transfer. The default does none of it.

    :param parts: What is pulled, of "actor" and "critic"
    :param sequential: Take each anchor just before its task's update, in the directive's order.
    :param fresh: Take all anchors anew before each round's update, not once an epoch.
    :param measures_weights: Reports have the weights' inner products.
    """

    parts: tuple[str, ...] = ()
    strength: float = 0.0
    anchor: str = "mean"
    sequential: bool = False
    fresh: bool = False
    probe_share: float = 0.0
    measures_weights: bool = False


class Anchors:
    """A weight means something only with the statistics that it reads, so sources are mixed on the pooled ones."""

    def __init__(self, learners: list[Learner], transfer: Transfer) -> None:
        self._learners = learners
        self.transfer = transfer
        self.pulls: Pulls | None = None
        self.order: Sequence[int] = range(len(learners))
        self.held: dict[tuple[int, str], th.Tensor] = {}
        """By source and part, the weights that count until the epoch ends. Other sources are followed as they learn."""
        self.from_elsewhere: dict[tuple[int, str], np.ndarray] = {}
        """By target and part, what the sources in other processes add to an anchor."""

    def set_pulls(self, pulls: Pulls | None, awake: Sequence[int]) -> None:
        """:param awake: The learners, in the directive's order"""
        self.pulls = pulls if pulls is not None and pulls.strength.any() else None
        self.order = awake if self.pulls is not None and self.transfer.sequential else sorted(awake)
        followed = awake if self.transfer.fresh or self.transfer.sequential else ()
        sources = [] if self.pulls is None else np.flatnonzero(self.pulls.mixing.any(axis=1)).tolist()
        held = [(source, part) for source in sources if source not in followed for part in self.transfer.parts]
        self.held = {key: self._weights(*key) for key in held}

    def strength(self, target: int) -> float:
        return 0.0 if self.pulls is None else float(self.pulls.strength[target])

    def _weights(self, source: int, part: str) -> th.Tensor:
        held = self.held.get((source, part))
        return self._learners[source].pooled_weights(part) if held is None else held

    def sources(self, targets: Sequence[int], without: Iterable[int] = ()) -> list[int]:
        assert self.pulls is not None
        return sorted(set(np.flatnonzero(self.pulls.mixing[:, targets].any(axis=1)).tolist()) - set(without))

    def moves(self, targets: Sequence[int], sources: list[int]) -> bool:
        """Whether these sources' share in the targets' anchors can change within the epoch."""
        followed = any((source, "actor") not in self.held for source in sources)
        return followed or any(self._learners[target].pinned is not None for target in targets)

    def mix(self, targets: Sequence[int], part: str, sources: list[int], by_row: bool = False) -> th.Tensor:
        """(targets, weights): these sources' share in the anchors, on the pooled statistics.

        :param by_row: One product for each target, so that its rounding does not depend on who else is pulled
        """
        assert self.pulls is not None
        if not sources:
            return th.zeros_like(self._learners[targets[0]].pooled_weights(part)).repeat(len(targets), 1)
        weights = th.stack([self._weights(source, part) for source in sources])
        mixing = th.as_tensor(self.pulls.mixing[np.ix_(sources, targets)].T, dtype=weights.dtype, device=weights.device)
        return th.stack([row.contiguous() @ weights for row in mixing]) if by_row else mixing @ weights

    def toward(self, targets: Sequence[int], part: str, without: Iterable[int] = (), by_row: bool = False) -> th.Tensor:
        """(targets, weights): their anchors, each on its target's own statistics. The targets have one layout."""
        anchors = self.mix(targets, part, self.sources(targets, without), by_row)
        for target, anchor in zip(targets, anchors, strict=True):
            if (share := self.from_elsewhere.get((target, part))) is not None:
                anchor += th.as_tensor(share, device=anchor.device)
            if (learner := self._learners[target]).pinned is not None:
                learner.rebased(anchor, part, learner.pooled.current, learner.pinned)
        return anchors

    def state(self) -> list[tuple[int, str, np.ndarray]]:
        return [(source, part, weights.cpu().numpy()) for (source, part), weights in self.held.items()]

    def restore(self, state: list[tuple[int, str, np.ndarray]]) -> None:
        device = self._learners[0].model.device
        self.held = {(source, part): th.as_tensor(weights, device=device) for source, part, weights in state}
