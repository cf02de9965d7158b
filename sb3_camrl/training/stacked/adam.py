"""Adam in a form that a CUDA graph can hold."""

import numpy as np
import torch as th

from sb3_camrl.training.stacked.mirror import Uploaded
from sb3_camrl.type_aliases import KeywordMap, State


class GraphAdam:
    """Adam for the rows of a matrix. Every step runs the same kernels, and tensors say which rows move at which rate.

    With torch's own, rows that sit out or have rates of their own need other kernels, and so another graph.

    :param options: Those of ``torch.optim.Adam``
    """

    def __init__(self, weights: th.Tensor, options: KeywordMap) -> None:
        self._weights = weights
        self._options = options
        self._betas = weights.new_tensor(options["betas"]).view(2, 1, 1)
        self._forgetting = weights.new_tensor([1 - beta for beta in options["betas"]]).view(2, 1, 1)
        self._moments = weights.new_zeros(2, *weights.shape)
        self._steps = weights.new_zeros(len(weights), 1)
        self._plan = Uploaded(np.zeros((2, len(weights), 1), np.float32), weights.device)

    def adopt(self, row: int, state: State) -> State:
        """Take over a row's state, which may be empty. Returns it as views."""
        own = {"step": self._steps[row, 0], "exp_avg": self._moments[0, row], "exp_avg_sq": self._moments[1, row]}
        for key, tensor in own.items():
            tensor[...] = state.get(key, 0)
        return own

    def plan(self, moving: np.ndarray, rates: list[float]) -> None:
        """Before a step. Both arguments are by row, and ``moving`` may leave out the last rows."""
        planned = np.zeros_like(self._plan.array)
        planned[0, : len(moving), 0] = moving
        planned[1, :, 0] = rates
        if not np.array_equal(planned, self._plan.array):
            self._plan.array[:] = planned
            self._plan.renew()

    def planned(self, skip: th.Tensor | None = None) -> th.Tensor:
        """(2, rows, 1): 1 for each row that moves, and its rate. Both are 0 for the others."""
        moves = self._plan.tensor[0] if skip is None else self._plan.tensor[0].masked_fill(skip[:, None], 0)
        return self._plan.tensor * moves

    def step(self, gradients: th.Tensor, skip: th.Tensor | None) -> None:
        """:param gradients: Of the first rows. They are overwritten."""
        rows = slice(len(gradients))
        weights = self._weights[rows]
        means, squares = self._moments[:, rows]
        moves, rates = self.planned(skip)[:, rows]
        if decay := self._options["weight_decay"]:
            gradients.add_(weights, alpha=decay)
        gradients.masked_fill_(moves == 0, 0)  # which may be NaN in a row that sits out

        forgetting = self._forgetting * moves
        means.lerp_(gradients, forgetting[0])
        squares.mul_(1 - forgetting[1]).addcmul_(gradients.mul_(gradients), forgetting[1])
        unbiasing = 1 - self._betas ** self._steps[rows].add_(moves).clamp(min=1)
        scales = th.div(squares, unbiasing[1], out=gradients).sqrt_().add_(self._options["eps"])
        weights.addcmul_(th.div(means, scales, out=scales), rates / unbiasing[0], value=-1)
