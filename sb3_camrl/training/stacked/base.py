"""What the stacked SAC and actor-critic engines share."""

import math

import numpy as np
import torch as th

from sb3_camrl.training.engine import Learners, PerTaskEngine, PullMode
from sb3_camrl.training.stacked.row_groups import RowGroups
from sb3_camrl.training.stacked.storage import TrainedStack, WeightStack


class StackedEngine(PerTaskEngine):
    def __init__(self, learners: Learners, pull_mode: PullMode) -> None:
        super().__init__(learners, pull_mode)
        self.device: th.device = self.models[0].device
        self.stacks: list[WeightStack] = []
        self._groups = RowGroups(np.arange(len(self.models)), len(self.models), self.device)

    def groups(self, owners: np.ndarray) -> RowGroups:
        """Who plays where only changes when a probe starts or ends."""
        if not np.array_equal(owners, self._groups.owners):
            self._groups = RowGroups(owners, len(self.models), self.device)
        return self._groups

    def _trained_stacks(self) -> list[TrainedStack]:
        return [stack for stack in self.stacks if isinstance(stack, TrainedStack)]

    def begin_update(self) -> None:
        first = self.models[0]
        learning_rate = first.lr_schedule(first._current_progress_remaining)
        self.record("learning_rate", slice(None), learning_rate)
        for stack in self._trained_stacks():
            stack.begin_update(learning_rate)
            if self.pull_mode.fresh:
                stack.renew_anchors()

    def anchors(self) -> list[th.Tensor]:
        return [anchors for stack in self._trained_stacks() for anchors in stack.anchors()]

    def end_update(self, per_task: np.ndarray) -> None:
        """:param per_task: What each model adds to its count of updates"""
        flat_weights = [stack.weights.view(-1) for stack in self._trained_stacks()]
        if not math.isfinite(sum(float(flat.dot(flat)) for flat in flat_weights)):
            self.learners.guard.check_weights(range(len(self.models)))
        for model, updates in zip(self.models, per_task.tolist(), strict=True):
            model._n_updates += updates
        self.record("n_updates", slice(None), [model._n_updates for model in self.models])

    def close(self) -> None:
        for stack in self.stacks:
            stack.release()
