"""The engines of the learners that are awake, as one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Decision, Learner
from sb3_camrl.multitask.player import plays_greedily
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.training.engine import Engine, EngineContext
from sb3_camrl.training.pools import PoolWeights
from sb3_camrl.training.stock import StockEngine


@dataclass(frozen=True)
class EnginePlan:
    """
    :param name: "stacked" or "sb3", or empty where the user has no choice
    :param form: What the engine is built around. It is built anew if this changes.
    """

    make: Callable[[EngineContext, Sequence[int]], Engine] = field(compare=False)
    members: tuple[int, ...]
    name: str = ""
    reason: str = ""
    form: Hashable = None


Planner = Callable[[list[Learner], list[int]], list[EnginePlan]]
"""From all learners and those that are awake, to the engines for the latter."""


class Engines:
    def __init__(self, context: EngineContext, planner: Planner, pools: PoolWeights) -> None:
        self._context = context
        self._planner = planner
        self._pools = pools
        self._running: list[tuple[EnginePlan, Engine]] = []
        self._for_sleepers = StockEngine(context, [])
        self._engine_of = np.full(len(context.learners), -1)
        self.plans = planner(context.learners, list(range(len(context.learners))))
        """The latest, which outlast the engines."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy that a callback makes has no engines yet, since its models' weights are no views of their stacks."""
        return vars(self) | {"_running": [], "_engine_of": np.full_like(self._engine_of, -1)}

    @property
    def name(self) -> str:
        return "sb3" if any(plan.name == "sb3" for plan in self.plans) else self.plans[0].name

    def plan(self, awake: list[int]) -> None:
        """A pool's lead has an engine to itself, since its batches are larger."""
        learners, pools = self._context.learners, self._context.routing.pools
        pooled = {index for pool in pools.values() for index in pool}
        plans = self._planner(learners, [index for index in awake if index not in pooled])
        for lead in filter(pools.get, awake):
            plans += [replace(plan, form=(plan.form, *pools[lead])) for plan in self._planner(learners, [lead])]
        self.plans = plans or self.plans

    def arrange(self, awake: list[int]) -> None:
        """Engines that still fit are kept."""
        self.plan(awake)
        kept = {plan: engine for plan, engine in self._running if plan in self.plans}
        self._running = [pair for pair in self._running if pair[0] not in kept]
        self.close()
        for plan in self.plans:
            self._engine_of[list(plan.members)] = len(self._running)
            self._running.append((plan, kept.get(plan) or plan.make(self._context, plan.members)))
            self._running[-1][1].set_pulls()
        self._pools.find_tensors()

    def act(self, inputs: Observation, players: np.ndarray, rows: np.ndarray, cues: np.ndarray | None) -> Decision:
        """:param rows: By slot, whether an action is wanted. The others get zeros."""
        return Decision(*self._by_engine(lambda engine: engine.act, inputs, players, rows, cues))

    def act_on_trial(
        self, inputs: Observation, players: np.ndarray, rows: np.ndarray, cues: np.ndarray | None
    ) -> Decision:
        """As ``evaluate`` does."""
        act = partial(self._for_sleepers.act, deterministic=plays_greedily(self._context.learners[0].model.policy))
        return Decision(*self._by_engine(lambda _: act, inputs, players, rows, cues, by_lead=False))

    def values(self, inputs: Observation, owners: np.ndarray, rows: np.ndarray, memory: np.ndarray | None) -> th.Tensor:
        (values,) = self._by_engine(lambda engine: lambda *given: [engine.values(*given)], inputs, owners, rows, memory)
        return values

    def _by_engine(
        self,
        method: Callable,
        inputs: Observation,
        learners: np.ndarray,
        rows: np.ndarray,
        cues: np.ndarray | None,
        by_lead: bool = True,
    ) -> Any:
        more = [] if cues is None else [cues]
        learners = self._context.routing.network_of[learners] if by_lead else learners
        engines, places = [engine for _, engine in self._running] + [self._for_sleepers], self._engine_of[learners]
        if rows.all() and (places == places[0]).all():
            return method(engines[places[0]])(inputs, learners, *more)
        columns: list[Any] = []
        for place in np.unique(places[rows]):
            own = np.flatnonzero(rows & (places == place))
            parts = method(engines[place])(select(inputs, own), learners[own], *(each[own] for each in more))
            columns = columns or [_zeros(part, len(rows)) for part in parts]
            for column, part in zip(columns, parts, strict=True):
                if part is not None:
                    column[own] = part
        return columns

    def update(self, due: list[int]) -> None:
        shares = [(engine, [each for each in due if each in plan.members]) for plan, engine in self._running]
        shares = [(engine, own) for engine, own in shares if own]
        for engine, own in shares:
            engine.renew_anchors(own)
        for engine, own in shares:
            engine.update(own)
        self._pools.share_weights(due)

    def close(self) -> None:
        for _, engine in self._running:
            engine.close()
        self._running, self._engine_of[:] = [], -1


def _zeros(like: Any, n_rows: int) -> Any:
    if like is None:
        return None
    shape = (n_rows, *like.shape[1:])
    return like.new_zeros(shape) if isinstance(like, th.Tensor) else np.zeros(shape, like.dtype)
