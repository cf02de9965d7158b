"""What the shared SAC and actor-critic updates have in common: one loss per task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.training.engine import Engine, EngineContext


class SharedUpdate(Engine):
    """:param settings: The algorithm's own, beside the learner's"""

    def __init__(self, context: EngineContext, members: Sequence[int], settings: Mapping[str, Any]) -> None:
        super().__init__(context, members)
        self.learner: Any = context.learners[0]
        self.model, self.policy = self.learner.model, self.learner.model.policy
        self.settings, self.n_tasks = settings, self.learner.n_tasks

    @property
    def active(self) -> th.Tensor:
        """False for a task that is set aside."""
        return th.as_tensor(self.context.guard.active, device=self.model.device)

    def membership(self, tasks: th.Tensor) -> th.Tensor:
        """(T, rows): 1 where the row is that task's. A task that is set aside has none."""
        return ((tasks == th.arange(self.n_tasks, device=tasks.device)[:, None]) & self.active[:, None]).float()

    def finish(self, n_updates: int, logged: list[dict[str, th.Tensor]]) -> None:
        """:param logged: Each gradient step's figures per task"""
        self.context.guard.check_weights([0])
        self.model._n_updates += n_updates
        record = self.context.record
        record("n_updates", slice(None), self.model._n_updates)
        record("learning_rate", slice(None), self.model.lr_schedule(self.model._current_progress_remaining))
        for name in dict.fromkeys(name for step in logged for name in step):
            figures = [step[name].detach().cpu().numpy() for step in logged if name in step]
            record(name, slice(None), np.mean(figures, axis=0))


def task_losses(membership: th.Tensor, row_losses: th.Tensor) -> th.Tensor:
    """Each task's mean, weighted by its share of the rows. With equal shares that is the plain mean."""
    return membership @ row_losses * (len(membership) / membership.shape[1])
