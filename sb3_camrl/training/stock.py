"""The ``sb3`` engine: each model's own ``train()``, with the pull added through the loss hook."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch as th

from sb3_camrl.learners.hook import loss_hook, pull_penalty
from sb3_camrl.learners.learner import Decision, Learner
from sb3_camrl.learners.parameters import parameters_of
from sb3_camrl.learners.sac_options import actor_steps
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.training.engine import Engine, EngineContext, in_slots, joined_decision
from sb3_camrl.training.stand_ins import as_vec_normalize, joined, own_rollouts


class StockEngine(Engine):
    """Takes any policy and any setting, at SB3's speed. It can act for any learner, member or not."""

    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        self._learners: list[Any] = context.learners
        self._anchors: dict[tuple[int, str], th.Tensor] = {}

    def act(self, inputs: Observation, players: np.ndarray, extras: np.ndarray | None = None) -> Decision:
        rows_of = _rows_by_learner(players)
        decisions = [
            self._learners[index].act(select(inputs, rows), _rows_of_extras(extras, rows), deterministic=False)
            for index, rows in rows_of.items()
        ]
        return joined_decision(decisions, list(rows_of.values()), len(players))

    def values(self, inputs: Observation, owners: np.ndarray, memory: np.ndarray | None = None) -> np.ndarray:
        rows_of = _rows_by_learner(owners)
        values = [
            self._learners[index].values(select(inputs, rows), _rows_of_extras(memory, rows))
            for index, rows in rows_of.items()
        ]
        return in_slots(values, list(rows_of.values()), len(owners))

    def renew_anchors(self, due: list[int]) -> None:
        self._anchors = self._take_anchors(due)

    def _take_anchors(self, due: list[int]) -> dict[tuple[int, str], th.Tensor]:
        anchors = self.context.anchors
        by_layout = dict[tuple, list[int]]()
        for index in filter(anchors.strength, due):
            by_layout.setdefault(self._learners[index].layout, []).append(index)
        return {
            (target, part): anchor
            for targets in by_layout.values()
            for part in anchors.transfer.parts
            for target, anchor in zip(targets, anchors.toward(targets, part, by_row=True), strict=True)
        }

    def update(self, due: list[int]) -> None:
        for index in due:
            model = self._learners[index].model
            if not (feeders := self.context.feeders(index)):
                continue
            if self._learners[index].off_policy:
                if feeders := [each for each in feeders if each.can_sample]:
                    self._train_on_replay(index, feeders)
            elif rollouts := own_rollouts(feeders):
                is_normalized = len(rollouts) > 1 and model.normalize_advantage  # by task, as the batches are joined
                with (
                    patch.object(model, "rollout_buffer", joined(rollouts, feeders)),
                    patch.object(model, "normalize_advantage", model.normalize_advantage and not is_normalized),
                ):
                    self._train(index, self._learners[index].train)

    def _train_on_replay(self, index: int, feeders: list[Learner]) -> None:
        learner = self._learners[index]
        model = self._learners[index].model
        sizes = {"gradient_steps": learner.gradient_steps, "batch_size": model.batch_size * len(feeders)}
        with (
            patch.object(model, "_vec_normalize_env", as_vec_normalize(learner)),
            patch.object(model, "replay_buffer", joined([each.model.replay_buffer for each in feeders], feeders)),
            actor_steps(model, list(map(learner.actor_moves, range(learner.gradient_steps)))),
        ):
            self._train(index, partial(model.train, **sizes))

    def _train(self, index: int, train: Callable[[], None]) -> None:
        model = self._learners[index].model
        anchors = self.context.anchors
        guard = self.context.guard
        with ExitStack() as hooks:
            for part in anchors.transfer.parts if anchors.strength(index) else ():
                parameters = parameters_of(model, part)
                if any(each.requires_grad for each in parameters):
                    penalty = pull_penalty(parameters, self._anchors[index, part], anchors.strength(index))
                    hooks.enter_context(loss_hook(model, penalty, part))
            try:
                train()
            except (ValueError, RuntimeError) as error:  # how torch's distributions answer to NaN weights
                if guard.check_weights([index]):
                    error.add_note(f"Raised by the update of task {self._learners[index].name!r}.")
                    raise
        guard.check_weights([index])  # now, since the next task's anchor may hold these weights
        for key, value in model.logger.name_to_value.items():
            self.context.record(key.removeprefix("train/").removeprefix("rollout/"), index, value)


def _rows_by_learner(learners: np.ndarray) -> dict[int, np.ndarray]:
    return {index: learners == index for index in np.unique(learners).tolist()}


def _rows_of_extras(extras: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if extras is None else extras[rows]
