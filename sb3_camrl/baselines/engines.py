"""The engines of SAC and PPO for one network that serves all tasks."""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_camrl.baselines.modules import actor_critic_module, sac_modules
from sb3_camrl.baselines.replay import SharedReplay
from sb3_camrl.baselines.stacks import actor_critic_stack_of, can_stack, sac_stack
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.multitask.spaces import TASK_KEY, Observation, arrays_of
from sb3_camrl.policies.features import TaskFeatures
from sb3_camrl.training.engine import EngineContext, minibatches
from sb3_camrl.training.engines import EnginePlan
from sb3_camrl.training.selection import form_of, objects_of, own_code_in_update
from sb3_camrl.training.stacked.actor_critic import StackedActorCritic
from sb3_camrl.training.stacked.base import Result, StackedEngine
from sb3_camrl.training.stacked.networks import SacParts, TrainedNetwork
from sb3_camrl.training.stacked.replay import Replay
from sb3_camrl.training.stacked.sac import StackedSac
from sb3_camrl.type_aliases import KeywordMap
from sb3_camrl.updates.networks import Inputs
from sb3_camrl.updates.ppo import PpoLosses
from sb3_camrl.updates.sac import SacLosses, SacNetworks

_KNOWN_PACKAGES = ("torch", "stable_baselines3", "sb3_camrl")
_WEIGHTED_BY_ROWS = ("_loss", "approx_kl", "clip_fraction")  # so that a task's grows as others stop


class Route(Enum):
    """How a shared network runs, from the quickest way to the one that takes anything."""

    STACKED = auto()
    RECORDED = auto()
    EAGER = auto()


def route_of(learner: Learner) -> Route:
    policy = learner.model.policy
    modules = list(policy.modules())
    extractors = [each.extractor for each in modules if isinstance(each, TaskFeatures)]
    is_known = (
        all(type(each).__module__.partition(".")[0] in _KNOWN_PACKAGES for each in modules)
        and all(type(each) in (FlattenExtractor, CombinedExtractor) and not [*each.parameters()] for each in extractors)
        and not any(isinstance(each, th.nn.Dropout | th.nn.RReLU | th.nn.BatchNorm1d) for each in modules)
        and isinstance(policy.action_space, spaces.Box | spaces.Discrete)
    )
    if not is_known or policy.gradient_rules or own_code_in_update(learner):
        return Route.EAGER
    return Route.STACKED if can_stack(policy) else Route.RECORDED


def plan_shared(
    losses: type[SacLosses | PpoLosses], settings: KeywordMap, learners: list[Learner], awake: list[int]
) -> list[EnginePlan]:
    route = route_of(learners[0])
    engine = SharedSac if issubclass(losses, SacLosses) else SharedActorCritic
    layers = tuple(map(id, learners[0].model.policy.modules()))
    trained = tuple(each.requires_grad for each in learners[0].model.policy.parameters())
    form = route, form_of(learners[0]), objects_of(learners, [0]), layers, trained
    return [EnginePlan(partial(engine, route=route, losses=losses, settings=settings), (0,), form=form)]


class SharedEngine(StackedEngine):
    """
    :param losses: The class of the baseline's equations
    :param settings: The algorithm's own, beside the learner's
    """

    def __init__(
        self, context: EngineContext, members: Sequence[int], route: Route, losses: type, settings: KeywordMap
    ) -> None:
        self.route = route
        self.losses_class = losses
        self.settings = settings
        self.n_tasks = context.learners[0].n_tasks
        self.awake = context.routing.awake.copy()
        """By task. Other tasks get another engine."""
        self._share_awake = float(self.awake.mean())
        super().__init__(context, members)

    def fast(self, function: Callable[..., Result]) -> Callable[..., Result]:
        return function if self.route is Route.EAGER else super().fast(function)

    def arguments(self, inputs: Observation) -> tuple[Hashable, list[np.ndarray]]:
        return tuple(inputs), arrays_of(inputs)

    def observations(self, names: Any, tensors: Sequence[th.Tensor]) -> Inputs:
        return dict(zip(names, tensors, strict=False))

    def by_player(
        self, function: Callable[..., th.Tensor], inputs: Observation, players: np.ndarray, *more: np.ndarray
    ) -> np.ndarray:
        self._set_training_mode(False)
        return super().by_player(function, inputs, players, *more)

    def begin_update(self, due: list[int]) -> np.ndarray:
        self._set_training_mode(True)
        return super().begin_update(due)

    def _set_training_mode(self, training: bool) -> None:
        if self.route is Route.EAGER:  # the other routes have no layer that it changes
            self.models[0].policy.set_training_mode(training)

    def record(self, names: tuple[str, ...], values: np.ndarray, counted: np.ndarray) -> None:
        for name, by_task in zip(names, values[:, 0], strict=True):
            own = by_task[self.awake] if len(by_task) > 1 else by_task
            self.context.record(name, self.awake, own * self._share_awake if name.endswith(_WEIGHTED_BY_ROWS) else own)


class SharedSac(SharedEngine, StackedSac):
    def make_parts(self) -> SacParts:
        if self.route is Route.STACKED:
            parts = sac_stack(self.models[0], self.options.critic_layer_norm)
        else:
            parts = sac_modules(self.models[0], self.n_tasks)
        parts.actor.max_grad_norm = parts.critics.max_grad_norm = self.settings["max_grad_norm"]
        return parts

    def make_losses(self, networks: SacNetworks) -> SacLosses:
        return self.losses_class(networks, self.models[0], vars(self.options) | dict(self.settings))

    def make_replay(self) -> Replay:
        return SharedReplay(self.learners[0], self.awake, self.context.guard.active)


class SharedActorCritic(SharedEngine, StackedActorCritic):
    def make_network(self) -> TrainedNetwork:
        policy = self.models[0].policy
        return (
            actor_critic_stack_of(policy) if self.route is Route.STACKED else actor_critic_module(policy, self.n_tasks)
        )

    def make_losses(self) -> PpoLosses:
        return self.losses_class(self.network, self.models[0], self.settings)

    def row_tasks(self, feeders: list[OnPolicyLearner]) -> tuple[np.ndarray, int]:
        """A row without a one-hot is nobody's, and so are those of a task that is set aside."""
        one_hots = self.models[0].rollout_buffer.observations[TASK_KEY].swapaxes(0, 1)[..., -self.n_tasks :]
        tasks = one_hots.argmax(axis=-1)
        counted = one_hots.any(axis=-1) & self.context.guard.active[tasks] & feeders[0].own_rows.reshape(tasks.shape)
        return np.where(counted, tasks, -1).reshape(1, -1), self.n_tasks

    @property
    def tasks_per_buffer(self) -> int:
        return int(self.awake.sum())

    def split(self, tasks: np.ndarray, batch_size: int) -> list[np.ndarray]:
        """Leave out the rows of the slots that are paused."""
        slots_play = self.awake[self.context.routing.tasks]
        (rows,) = slots_play.repeat(len(tasks) // len(slots_play)).nonzero()
        return [rows[places] for places in minibatches(rows, batch_size)]

    def update(self, due: list[int]) -> None:
        try:
            super().update(due)
        except ValueError:  # how torch's distributions answer to NaN weights
            if self.context.guard.check_weights(self.members):
                raise
