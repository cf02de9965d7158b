"""What a gradient step asks of its networks, and how it tells the tasks' rows apart."""

from typing import Protocol, TypeAlias

import torch as th

Inputs: TypeAlias = th.Tensor | dict[str, th.Tensor]
"""Standardised observations or actions, (K, rows, ...)."""


class Network(Protocol):
    """The same network of K models, with its optimizers. Inputs and outputs begin with the axis K."""

    def __call__(self, *inputs: Inputs) -> th.Tensor:
        """A pass that this network does not learn from."""

    def learning(self, *inputs: Inputs) -> th.Tensor:
        """The pass from which the losses of the next ``descend`` are computed."""

    def descend(self, losses: th.Tensor, errors: th.Tensor | None = None, skip: th.Tensor | None = None) -> None:
        """Take one optimizer step on each network's mean loss.

        :param losses: (K, T)
        :param errors: The critic's losses, (K, T), by which GradNorm judges the tasks' progress
        :param skip: (K,), true for a network that is to stay as it is
        """


class RowTasks:
    """Which of its network's tasks each row of a batch belongs to.

    :param tasks: (K, rows), from 0 to T - 1, and -1 for a row that counts for nobody
    :param n_tasks: T
    """

    def __init__(self, tasks: th.Tensor, n_tasks: int) -> None:
        numbers = th.tensor(range(n_tasks), device=tasks.device)  # which a recording keeps as a constant
        self._membership = (tasks[:, None] == numbers[:, None]).float()
        self.counts = self._membership.sum(dim=2)
        """Each task's number of rows, (K, T)."""
        self.counted = tasks >= 0
        """Whether a row is anybody's, (K, rows)."""
        self._shares = self._membership / self.counts.mean(dim=1).clamp(min=1 / n_tasks)[:, None, None]

    def sums(self, values: th.Tensor) -> th.Tensor:
        """From (K, rows) to each task's sum, (K, T)."""
        return th.bmm(self._membership, values.unsqueeze(2)).squeeze(2)

    def losses(self, values: th.Tensor) -> th.Tensor:
        """From (K, rows) to (K, T), or from (K, n, rows) to (K, n, T).

        It is each task's mean, weighted by its share of the rows, so that the mean over tasks is that over rows.
        """
        if values.ndim == 2:
            return self.losses(values.unsqueeze(1)).squeeze(1)
        return th.bmm(values, self._shares.mT)

    def by_row(self, values: th.Tensor) -> th.Tensor:
        """From (K, T) to the value of each row's task, (K, rows). Nobody's rows get 0."""
        return th.bmm(values[:, None], self._membership).squeeze(1)
