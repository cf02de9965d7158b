"""The engines of the learners that are awake, as one."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch as th

from sb3_camrl.learners.centering import center_values
from sb3_camrl.learners.learner import Decision, Learner
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.learners.parameters import weights_of
from sb3_camrl.learners.plain_actors import PlainActor, plain_actor
from sb3_camrl.multitask.player import plays_greedily
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.training.engine import Engine, EngineContext, in_slots, joined_decision
from sb3_camrl.training.pools import PoolWeights
from sb3_camrl.training.stock import StockEngine
from sb3_camrl.type_aliases import State


@dataclass(frozen=True)
class EnginePlan:
    """
    :param name: "stacked" or "sb3", or empty where the user has no choice
    :param form: What the engine is built around. It is built anew if this changes.
    :param make_pool: Makes an engine in which the members share a network, with corrections, if they can
    """

    make: Callable[[EngineContext, Sequence[int]], Engine] = field(compare=False)
    members: tuple[int, ...]
    name: str = ""
    reason: str = ""
    form: Hashable = None
    make_pool: Callable[..., Engine] | None = field(default=None, compare=False)


Planner = Callable[[list[Learner], list[int]], list[EnginePlan]]
"""From all learners and those that are awake, to the engines for the latter."""


class _Share(NamedTuple):
    """The slots that go to one engine or player, or None for all, and the network of each."""

    place: int
    slots: np.ndarray | None
    networks: np.ndarray

    def arguments(
        self, inputs: Observation, extras: np.ndarray | None
    ) -> tuple[Observation, np.ndarray, np.ndarray | None]:
        """For the engine's ``act`` or ``values``."""
        slots = slice(None) if self.slots is None else self.slots
        return select(inputs, slots), self.networks, None if extras is None else extras[slots]


class Engines:
    def __init__(self, context: EngineContext, planner: Planner, pools: PoolWeights) -> None:
        self._context = context
        self._planner = planner
        self._pools = pools
        self._awake: list[int] = []
        self._running: list[tuple[EnginePlan, Engine]] = []
        self._for_sleepers = StockEngine(context, [])
        self._engine_of = np.full(len(context.learners), -1)
        self._dealt: dict[tuple[bytes, bytes, bool], list[_Share]] = {}
        self._plain_actors: dict[int, PlainActor | None] = {}
        self._addresses: list[tuple[th.Tensor, int]] = []
        self.plans = planner(context.learners, list(range(len(context.learners))))
        """The latest, which outlast the engines."""
        self.on_stock: set[int] = set()
        """The learners whose latest plan was for the ``sb3`` engine."""
        self._note_plans()

    def __getstate__(self) -> State:
        """A copy that a callback makes has no engines yet, since its models' weights are no views of their stacks."""
        return vars(self) | {
            "_running": [],
            "_dealt": {},
            "_plain_actors": {},
            "_addresses": [],
            "_engine_of": np.full_like(self._engine_of, -1),
        }

    @property
    def name(self) -> str:
        return "sb3" if any(plan.name == "sb3" for plan in self.plans) else self.plans[0].name

    def plan(self, awake: list[int]) -> None:
        """A network that serves several tasks has an engine to itself, whose batches are laid out for just those."""
        learners = self._context.learners
        pools = self._context.routing.pools
        pooled = {index for pool in pools.values() for index in pool}
        plans = self._planner(learners, [index for index in awake if index not in pooled])
        for lead in filter(pools.get, awake):
            is_corrected = lead in self._context.routing.corrected
            if is_corrected and (plan := self.plan_for_pool(pools[lead])):
                plans.append(plan)
            else:
                plans += [replace(plan, form=(plan.form, *pools[lead])) for plan in self._planner(learners, [lead])]
        if learners[0].shared:
            plans = [replace(plan, form=(plan.form, self._context.routing.awake.tobytes())) for plan in plans]
        self.plans = plans or self.plans
        self._note_plans()

    def _note_plans(self) -> None:
        for plan in self.plans:
            self.on_stock = self.on_stock | {*plan.members} if plan.name == "sb3" else self.on_stock - {*plan.members}

    def plan_for_pool(self, pool: list[int]) -> EnginePlan | None:
        """That of an engine in which these learners share a network, with corrections, or None if they cannot."""
        plan, *others = self._planner(self._context.learners, pool)
        if others or plan.make_pool is None:
            return None
        return replace(plan, make=partial(plan.make_pool, followers=self._pools.followers), form=(plan.form, "pool"))

    def arrange(self, awake: list[int]) -> None:
        """Engines that still fit are kept."""
        self._awake = awake
        if self.have_lost_weights():
            self.close()
        self.plan(awake)
        kept = {plan: engine for plan, engine in self._running if plan in self.plans}
        self._running = [pair for pair in self._running if pair[0] not in kept]
        self.close()
        for plan in self.plans:
            self._engine_of[list(plan.members)] = len(self._running)
            self._running.append((plan, kept.get(plan) or plan.make(self._context, plan.members)))
            self._running[-1][1].set_pulls()
        self._pools.find_tensors()
        models = [self._context.learners[index].model for plan in self.plans for index in plan.members]
        self._addresses = [(each, each.data_ptr()) for model in models for each in weights_of(model)]

    def have_lost_weights(self) -> bool:
        """Whether a parameter has got other memory, as by ``data = ...``, which no stack or recording would follow."""
        return any(tensor.data_ptr() != address for tensor, address in self._addresses)

    def act(self, inputs: Observation, players: np.ndarray, rows: np.ndarray, extras: np.ndarray | None) -> Decision:
        """
        :param players: By slot, the learner whose policy plays there
        :param rows: By slot, whether an action is wanted. The others get zeros.
        """
        shares = self._deal(self._context.routing.actor_of[players], rows)
        decisions = [self._engine_at(share.place).act(*share.arguments(inputs, extras)) for share in shares]
        return joined_decision(decisions, [share.slots for share in shares], len(rows))

    def begin_trials(self, players: Mapping[int, Learner], only_actions: bool) -> None:
        """
        :param players: By task that is about to play, the learner that has its policy
        :param only_actions: Whether nobody will look at the values, or change a model, until the trials end
        """
        self._plain_actors = {task: plain_actor(learner) for task, learner in players.items()} if only_actions else {}

    def act_on_trial(
        self,
        learners: Mapping[int, Learner],
        inputs: Observation,
        players: np.ndarray,
        rows: np.ndarray,
        extras: np.ndarray | None,
    ) -> Decision:
        """Act as ``evaluate`` does: each task with its own model, even in a pool.

        :param players: By slot, the task whose learner plays there
        """
        shares = self._deal(players, rows, by_engine=False)
        decisions = []
        for share in shares:
            own_inputs, _, own_extras = share.arguments(inputs, extras)
            learner = learners[share.place]
            if actor := self._plain_actors.get(share.place):
                decisions.append(Decision(actor.act(np.asarray(own_inputs))))
            else:
                greedy = plays_greedily(learner.model.policy)
                decisions.append(learner.act(own_inputs, own_extras, greedy))
        return joined_decision(decisions, [share.slots for share in shares], len(rows))

    def values(
        self, inputs: Observation, owners: np.ndarray, rows: np.ndarray, memory: np.ndarray | None
    ) -> np.ndarray:
        shares = self._deal(self._context.routing.actor_of[owners], rows)
        values = [self._engine_at(share.place).values(*share.arguments(inputs, memory)) for share in shares]
        return in_slots(values, [share.slots for share in shares], len(rows))

    def _deal(self, networks: np.ndarray, rows: np.ndarray, by_engine: bool = True) -> list[_Share]:
        """Split the rows by engine, or by network. The latest answer is kept, since the same slots play for long."""
        if (key := (networks.tobytes(), rows.tobytes(), by_engine)) not in self._dealt:
            places = self._engine_of[networks] if by_engine else networks
            shares = []
            for place in np.unique(places[rows]).tolist():
                own = (rows & (places == place)).nonzero()[0]
                shares.append(_Share(place, None if len(own) == len(rows) else own, networks[own]))
            self._dealt = {key: shares}
        return self._dealt[key]

    def _engine_at(self, place: int) -> Engine:
        return self._for_sleepers if place < 0 else self._running[place][1]

    def update(self, due: list[int]) -> None:
        """Update these learners: all toward the same anchors, or one by one toward those that have just been."""
        if self._pools.release_given():
            self.arrange(self._awake)
        self._center_values(due)
        anchors = self._context.anchors
        for turn in [[each] for each in anchors.order if each in due] if anchors.transfer.sequential else [due]:
            self._update(turn)

    def _update(self, due: list[int]) -> None:
        shares = [(engine, [each for each in due if each in plan.members]) for plan, engine in self._running]
        shares = [(engine, own) for engine, own in shares if own]
        for engine, own in shares:
            engine.renew_anchors(own)
        for engine, own in shares:
            engine.update(own)
        self._pools.share_weights(due)

    def _center_values(self, due: list[int]) -> None:
        learners = cast(list[OnPolicyLearner], self._context.learners)
        routing = self._context.routing
        for index in due:
            if learners[index].settings.spec.center_values and routing.network_of[index] == index:
                center_values(learners[index], [learners[mate] for mate in routing.mates(index) if mate in due])

    def move_actor(self, learner: int, changes: list[th.Tensor]) -> None:
        """As ``Engine.move_actor``, for a learner that is awake and for its pool."""
        lead = self._context.routing.network_of[learner]
        self._engine_at(self._engine_of[lead]).move_actor(learner, changes)
        self._pools.share_weights([lead])

    def close(self) -> None:
        for _, engine in self._running:
            engine.close()
        self._running = []
        self._engine_of[:] = -1
        self._dealt = {}
        self._plain_actors = {}
        self._addresses = []
