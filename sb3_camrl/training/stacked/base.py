"""What the stacked SAC and actor-critic engines share."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.learners.parameters import parameters_of
from sb3_camrl.policies.task_rows import TaskRows
from sb3_camrl.training.engine import Engine, EngineContext
from sb3_camrl.training.stacked.pull import StackPull
from sb3_camrl.training.stacked.storage import TrainedStack, WeightStack


@lru_cache(maxsize=64)  # who plays where only changes when a probe starts or ends
def _rows_of(places: tuple[int, ...], n_members: int, device: th.device) -> TaskRows:
    with th.inference_mode(False):
        return TaskRows(th.tensor(places, device=device), n_members)


class StackedEngine(Engine):
    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        self.learners: list[Any] = [context.learners[index] for index in members]
        self.models = [learner.model for learner in self.learners]
        self.device: th.device = self.models[0].device
        self.places = np.full(len(context.learners), -1)
        """Each learner's row in the stacks."""
        self.places[self.members] = range(len(members))
        self.stacks: list[WeightStack] = []

    def deal(self, inputs: np.ndarray, owners: np.ndarray) -> tuple[TaskRows, th.Tensor]:
        """The rows as one block for each member, and the way back."""
        rows = _rows_of(tuple(self.places[owners].tolist()), len(self.members), self.device)
        flat = th.from_numpy(inputs.reshape(len(inputs), -1).astype(np.float32, copy=False))
        return rows, rows.deal(flat.to(self.device))

    def _trained_stacks(self) -> list[TrainedStack]:
        return [stack for stack in self.stacks if isinstance(stack, TrainedStack)]

    def pull(self, stack: TrainedStack, layout: Sequence[th.Tensor], parts: list[str]) -> None:
        """:param layout: The first member's parameters of these parts, as the stack's rows begin"""
        stack.pull = None
        if parts and any(map(self.context.anchors.strength, self.members)):
            parameters: list[th.Tensor] = [each for part in parts for each in parameters_of(self.models[0], part)]
            sizes = [each.numel() for each in parameters]
            places = dict(zip(parameters, th.arange(sum(sizes), device=self.device).split(sizes), strict=True))
            columns = th.cat([places[each] for each in layout])
            stack.pull = StackPull(self.context.anchors, self.members, stack.weights[:, : len(columns)], parts, columns)

    def renew_anchors(self, due: list[int]) -> None:
        for stack in self._trained_stacks():
            if stack.pull is not None:
                stack.pull.renew()

    def record(self, name: str, rows: np.ndarray, values: Any) -> None:
        """:param rows: By member, whether its value counts"""
        self.context.record(name, np.array(self.members)[rows], np.asarray(values)[rows])

    def begin_update(self, due: list[int]) -> np.ndarray:
        """Returns, by member, whether it is due."""
        active = np.zeros(len(self.members), bool)
        active[self.places[due]] = True
        learning_rates = [model.lr_schedule(model._current_progress_remaining) for model in self.models]
        self.record("learning_rate", active, learning_rates)
        for stack in self._trained_stacks():
            stack.begin_update(learning_rates)
        return active

    def end_update(self, per_task: np.ndarray) -> None:
        """:param per_task: What each model adds to its count of updates"""
        flat_weights = [stack.weights.view(-1) for stack in self._trained_stacks()]
        if not math.isfinite(sum(float(flat.dot(flat)) for flat in flat_weights)):
            self.context.guard.check_weights(self.members)
        for model, updates in zip(self.models, per_task.tolist(), strict=True):
            model._n_updates += updates
        self.context.record("n_updates", self.members, [model._n_updates for model in self.models])

    def close(self) -> None:
        for stack in self.stacks:
            stack.release()
