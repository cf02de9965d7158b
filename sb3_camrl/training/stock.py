"""The ``sb3`` engine: each model's own ``train()``, with the pull added through the loss hook."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor

from sb3_camrl.curriculum.pulls import Pulls
from sb3_camrl.learners.hook import loss_hook, pull_penalty
from sb3_camrl.learners.parameters import flat_shares, parameters_of, weight_matrix
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.training.engine import (
    Decision,
    Learners,
    OffPolicyEngine,
    OnPolicyEngine,
    PerTaskEngine,
    PullMode,
    enough_rows,
    minibatches,
)


class StockEngine(PerTaskEngine, OffPolicyEngine, OnPolicyEngine):
    """Takes any policy and any setting, at SB3's speed."""

    def __init__(self, learners: Learners, pull_mode: PullMode) -> None:
        super().__init__(learners, pull_mode)
        self._parameters = {part: [parameters_of(model, part) for model in self.models] for part in pull_mode.parts}
        self._pulls: Pulls | None = None
        self._epoch_weights: dict[str, th.Tensor] = {}

    def act(self, observations: Observation, players: np.ndarray) -> Decision:
        outputs = []
        for player in np.unique(players):
            model, inputs = self.models[player], select(observations, players == player)
            if self.learners.off_policy:
                outputs.append((th.as_tensor(model.predict(inputs, deterministic=False)[0]),))
            else:
                model.policy.set_training_mode(False)
                with th.no_grad():
                    outputs.append(model.policy(obs_as_tensor(inputs, model.device)))
        actions, *critique = (_in_slot_order(column, players) for column in zip(*outputs, strict=True))
        return Decision(actions.numpy(), *(column.flatten() for column in critique))  # type: ignore[arg-type]

    def values(self, observations: Observation, tasks: np.ndarray) -> th.Tensor:
        values = []
        for task in np.unique(tasks):
            model = self.models[task]
            model.policy.set_training_mode(False)  # during a probe it has not acted since its update
            with th.no_grad():
                values.append(
                    model.policy.predict_values(obs_as_tensor(select(observations, tasks == task), model.device))
                )
        return _in_slot_order(values, tasks).flatten()

    def set_pulls(self, pulls: Pulls | None) -> None:
        self._pulls = pulls
        if pulls is not None and not self.pull_mode.sequential:
            self._epoch_weights = {part: weight_matrix(rows) for part, rows in self._parameters.items()}

    def update_from_replay(self, gradient_steps: int) -> None:
        for task in self._begin_update():
            model = self.models[task]
            with _replaced(model, "_vec_normalize_env", _ReplayNormalizer(self.learners, task)):
                self._train(task, partial(model.train, gradient_steps=gradient_steps, batch_size=model.batch_size))

    def update_from_rollout(self, own_rows: np.ndarray) -> None:
        for task in self._begin_update():
            model, own = self.models[task], own_rows[task]
            if own.all():
                self._train(task, model.train)
                continue
            buffer = _OwnRows(
                model.rollout_buffer, own, getattr(model, "batch_size", len(own)), getattr(model, "n_epochs", 1)
            )
            if buffer.has_work:
                with _replaced(model, "rollout_buffer", buffer):
                    self._train(task, model.train)

    def anchors(self) -> list[th.Tensor]:
        return [] if self._pulls is None else list(self._epoch_weights.values())

    def _begin_update(self) -> list[int]:
        """The tasks to update in this round, in order."""
        if self.pull_mode.fresh and self._pulls is not None and self._pulls.strength.any():
            self.set_pulls(self._pulls)
        order = self._pulls.order if self._pulls and self.pull_mode.sequential else range(len(self.models))
        return [task for task in order if self.learners.guard.active[task]]

    def _train(self, task: int, train: Callable[[], None]) -> None:
        model, pulls = self.models[task], self._pulls
        with ExitStack() as hooks:
            if pulls is not None and pulls.strength[task] > 0:
                for part, rows in self._parameters.items():
                    weights = weight_matrix(rows) if self.pull_mode.sequential else self._epoch_weights[part]
                    anchor = th.as_tensor(pulls.mixing[:, task]).to(weights) @ weights
                    if self.outside:
                        anchor += flat_shares(self.outside, rows[task])
                    penalty = pull_penalty(rows[task], anchor, float(pulls.strength[task]))
                    hooks.enter_context(loss_hook(model, penalty, part))
            try:
                train()
            except (ValueError, RuntimeError):  # how torch's distributions answer to NaN weights
                if self.learners.guard.check_weights([task]):
                    raise
        self.learners.guard.check_weights([task])  # now, since the next task's anchor may hold these weights
        for key, value in model.logger.name_to_value.items():
            self.record(key.removeprefix("train/"), task, value)

    def close(self) -> None:
        self.set_pulls(None)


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


class _ReplayNormalizer:
    """Stands where SB3 expects a ``VecNormalize``: replay stays raw, and is normalised when sampled."""

    def __init__(self, learners: Learners, task: int) -> None:
        self.normalize_obs = learners.normalizer
        self.normalize_reward = partial(learners.reward_scaler, tasks=task)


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
