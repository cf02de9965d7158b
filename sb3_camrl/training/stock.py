"""The ``sb3`` engine: each model's own ``train()``, with the pull added through the loss hook."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor

from sb3_camrl.learners.hook import loss_hook, pull_penalty
from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.parameters import parameters_of
from sb3_camrl.learners.sac_options import actor_steps, noisy_actions
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.training.engine import Engine, EngineContext, enough_rows, minibatches


class StockEngine(Engine):
    """Takes any policy and any setting, at SB3's speed. It can act for any learner, member or not."""

    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        self._learners: list[Any] = context.learners
        self._anchors: dict[tuple[int, str], th.Tensor] = {}

    def act(self, inputs: Observation, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        outputs = []
        for player in np.unique(players):
            model, own = self._learners[player].model, select(inputs, players == player)
            if noise is not None and not model.use_sde:
                outputs.append((th.from_numpy(noisy_actions(model.policy, own, noise[players == player])),))
            elif self._learners[player].off_policy:
                outputs.append((th.from_numpy(model.predict(own, deterministic=False)[0]),))
            else:
                model.policy.set_training_mode(False)
                with th.no_grad():
                    outputs.append(model.policy(obs_as_tensor(own, model.device)))
        actions, *critique = (_in_slot_order(column, players) for column in zip(*outputs, strict=True))
        return Decision(actions.numpy(), *(column.flatten() for column in critique))  # type: ignore[arg-type]

    def values(self, inputs: Observation, owners: np.ndarray) -> th.Tensor:
        values = []
        for owner in np.unique(owners):
            model = self._learners[owner].model
            model.policy.set_training_mode(False)  # during a probe it has not acted since its update
            with th.no_grad():
                values.append(model.policy.predict_values(obs_as_tensor(select(inputs, owners == owner), model.device)))
        return _in_slot_order(values, owners).flatten()

    def renew_anchors(self, due: list[int]) -> None:
        self._anchors = {} if self.context.anchors.transfer.sequential else self._take_anchors(due)

    def _take_anchors(self, due: list[int]) -> dict[tuple[int, str], th.Tensor]:
        anchors, by_layout = self.context.anchors, dict[tuple, list[int]]()
        for index in filter(anchors.strength, due):
            by_layout.setdefault(self._learners[index].layout, []).append(index)
        return {
            (target, part): anchor
            for targets in by_layout.values()
            for part in anchors.transfer.parts
            for target, anchor in zip(targets, anchors.toward(targets, part, by_row=True), strict=True)
        }

    def update(self, due: list[int]) -> None:
        for index in [each for each in self.context.anchors.order if each in due]:
            learner, model = self._learners[index], self._learners[index].model
            if learner.off_policy:  # replay stays raw, and SB3 normalises what it samples as it would for VecNormalize
                stand_in = SimpleNamespace(normalize_obs=learner.standardizer, normalize_reward=learner.reward_scaler)
                sizes = {"gradient_steps": learner.gradient_steps, "batch_size": model.batch_size}
                taken = list(map(learner.actor_moves, range(learner.gradient_steps)))
                with _replaced(model, "_vec_normalize_env", stand_in), actor_steps(model, taken):
                    self._train(index, partial(model.train, **sizes))
            elif (own := learner.own_rows).all():
                self._train(index, model.train)
            else:
                batches = getattr(model, "batch_size", len(own)), getattr(model, "n_epochs", 1)
                if (buffer := _OwnRows(model.rollout_buffer, own, *batches)).has_work:
                    with _replaced(model, "rollout_buffer", buffer):
                        self._train(index, model.train)

    def _train(self, index: int, train: Callable[[], None]) -> None:
        model, anchors, guard = self._learners[index].model, self.context.anchors, self.context.guard
        taken = self._take_anchors([index]) if anchors.transfer.sequential else self._anchors
        with ExitStack() as hooks:
            for part in anchors.transfer.parts if anchors.strength(index) else ():
                parameters = parameters_of(model, part)
                if any(each.requires_grad for each in parameters):
                    penalty = pull_penalty(parameters, taken[index, part], anchors.strength(index))
                    hooks.enter_context(loss_hook(model, penalty, part))
            try:
                train()
            except (ValueError, RuntimeError) as error:  # how torch's distributions answer to NaN weights
                if guard.check_weights([index]):
                    error.add_note(f"Raised by the update of task {self._learners[index].name!r}.")
                    raise
        guard.check_weights([index])  # now, since the next task's anchor may hold these weights
        for key, value in model.logger.name_to_value.items():
            self.context.record(key.removeprefix("train/"), index, value)


def _in_slot_order(per_task: Any, tasks: np.ndarray) -> th.Tensor:
    """Undo a grouping of rows by task."""
    return th.cat(list(per_task)).cpu()[np.argsort(np.argsort(tasks, kind="stable"))]


@contextmanager
def _replaced(model: Any, attribute: str, stand_in: Any) -> Iterator[None]:
    original = getattr(model, attribute)
    setattr(model, attribute, stand_in)
    try:
        yield
    finally:
        setattr(model, attribute, original)


class _OwnRows:
    """Stands for a rollout buffer, and leaves out of each minibatch the rows that another task's policy played."""

    def __init__(self, buffer: Any, own_rows: np.ndarray, batch_size: int, n_epochs: int) -> None:
        self._buffer = buffer
        self._epochs = [
            [
                rows[own_rows[rows]]
                for rows in minibatches(own_rows, batch_size)
                if enough_rows(own_rows[rows].sum(), len(rows))
            ]
            for _ in range(n_epochs)
        ]
        self.has_work = any(self._epochs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def get(self, batch_size: int | None = None) -> Iterator[Any]:
        if not self._buffer.generator_ready:  # the stock get() flattens the arrays; its shuffle is not wanted
            random_state = np.random.get_state()
            next(self._buffer.get(1))
            np.random.set_state(random_state)
        return map(self._buffer._get_samples, self._epochs.pop(0))
