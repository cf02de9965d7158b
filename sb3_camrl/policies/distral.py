"""Distral's networks (Teh et al. 2017, arXiv 1707.04175): a column per task, and the distilled policy's."""

from dataclasses import replace

import torch as th
from torch import nn

from sb3_camrl.policies.networks import ConditionedMlp, ParallelLinear, Sizes, TaskNetwork, parallel_layers
from sb3_camrl.policies.task_rows import TaskRows


class TaskColumns(TaskNetwork):
    """One MLP per task, with no weight in common."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.trunk = parallel_layers(sizes.n_tasks, [sizes.state, *sizes.hidden], sizes.activation)
        self.head = ParallelLinear(sizes.n_tasks, sizes.last_hidden, sizes.output)

    def forward(self, features: th.Tensor) -> th.Tensor:
        one_hot, state = self.split(features)
        rows = TaskRows(one_hot.argmax(dim=1), self.n_tasks)
        return rows.collect(self.head(self.trunk(rows.deal(state))))


class DistralActor(nn.Module):
    """A task's outputs are its own column's, plus ``distilled_share`` times the distilled policy's.

    :param n_distilled_outputs: More than the columns' where those leave log(std) to the policy
    """

    def __init__(self, sizes: Sizes, n_distilled_outputs: int, distilled_share: float = 0.0) -> None:
        super().__init__()
        self.columns = TaskColumns(sizes)
        self.distilled_share = distilled_share
        self.distilled_column = ConditionedMlp(replace(sizes, n_tasks=0, output=n_distilled_outputs))

    def distilled(self, features: th.Tensor) -> th.Tensor:
        return self.distilled_column(self.columns.split(features)[1])

    def forward(self, features: th.Tensor) -> th.Tensor:
        own = self.columns(features)
        return own + self.distilled_share * self.distilled(features) if self.distilled_share else own
