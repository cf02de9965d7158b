"""A worker's engine, through which policies from other workers can play probes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.training.engine import Decision, OffPolicyEngine, OnPolicyEngine, PullMode
from sb3_camrl.training.ray.messages import Weights, write_weights
from sb3_camrl.training.stock import StockEngine


class HostingEngine(OffPolicyEngine, OnPolicyEngine):
    """:param spare: A model that takes each guest's weights in turn"""

    def __init__(self, engine: Any, spare: Any) -> None:
        super().__init__(engine.learners)
        self._engine, self._spare = engine, spare
        self._spare_engine = StockEngine(replace(engine.learners, models=[spare]), PullMode())
        self.guests: dict[int, Weights] = {}
        """By their numbers as players, which are above those of the worker's own tasks."""

    def act(self, observations: Observation, players: np.ndarray) -> Decision:
        visiting = players >= len(self.models)
        decision = self._engine.act(
            observations, np.where(visiting, np.arange(len(players)) % len(self.models), players)
        )
        for guest in np.unique(players[visiting]).tolist():
            slots = players == guest
            write_weights(self._spare, self.guests[guest], acting_only=True)
            played = self._spare_engine.act(select(observations, slots), np.zeros(slots.sum(), int))
            decision.actions[slots] = played.actions.reshape(decision.actions[slots].shape)
        return decision

    def values(self, observations: Observation, tasks: np.ndarray) -> th.Tensor:
        return self._engine.values(observations, tasks)

    def update_from_rollout(self, own_rows: np.ndarray) -> None:
        self._engine.update_from_rollout(own_rows)

    def update_from_replay(self, gradient_steps: int) -> None:
        """A replacement may start with empty buffers, and would overfit its trained models to the first few rows."""
        fullest = max((model.replay_buffer for model in self.models), key=lambda buffer: buffer.size())
        if fullest.full or fullest.size() * fullest.n_envs >= self.models[0].learning_starts:
            self._engine.update_from_replay(gradient_steps)
