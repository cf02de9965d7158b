"""A shared policy's own modules, in the form that the gradient steps take. They are one network, so K is 1."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.utils import polyak_update, update_learning_rate

from sb3_camrl.multitask.spaces import TASK_KEY
from sb3_camrl.policies.actor_critic import MultiTaskActorCriticPolicy
from sb3_camrl.policies.base import TaskPolicy
from sb3_camrl.policies.steps import MeanStep
from sb3_camrl.training.stacked.networks import SacParts, TrainedNetwork
from sb3_camrl.updates.networks import Inputs
from sb3_camrl.updates.recording import on_host


def of_the_one(inputs: Inputs) -> Any:
    """The inputs of the only network, without the axis K."""
    return {key: part.squeeze(0) for key, part in inputs.items()} if isinstance(inputs, dict) else inputs.squeeze(0)


class ModuleNetwork(TrainedNetwork):
    """
    :param forward: From inputs without the axis K, to outputs that have the rows first
    :param step: Takes the optimizer's steps, as the policy's gradient rule says
    :param n_tasks: T
    :param finish: From those outputs to the ones that the gradient step takes
    """

    def __init__(
        self,
        forward: Callable[..., th.Tensor],
        step: MeanStep,
        n_tasks: int,
        finish: Callable[[th.Tensor], th.Tensor] = lambda outputs: outputs[None],
    ) -> None:
        self._forward = forward
        self._step = step
        self._n_tasks = n_tasks
        self._finish = finish

    def __call__(self, *inputs: Inputs) -> th.Tensor:
        return self._finish(self._forward(*map(of_the_one, inputs)))

    def learning(self, *inputs: Inputs) -> th.Tensor:
        if type(self._step) is MeanStep:
            return self(*inputs)
        own = list(map(of_the_one, inputs))
        tasks = own[0][TASK_KEY][:, -self._n_tasks :].argmax(dim=1)  # frame stacking has the newest last
        return self._finish(self._step.forward(self._forward, tasks, self._n_tasks, *own))

    def descend(self, losses: th.Tensor, errors: th.Tensor | None = None, skip: th.Tensor | None = None) -> None:
        if skip is None or not skip.item():
            self._step.differentiate(losses.squeeze(0), None if errors is None else errors[0])
            on_host(self._apply, [each.grad for each in self._step.parameters])

    def _apply(self, gradients: list[th.Tensor | None]) -> None:
        for parameter, gradient in zip(self._step.parameters, gradients, strict=True):
            parameter.grad = gradient  # each recording has tensors of its own
        self._step.apply(self.max_grad_norm)

    def begin_update(self, learning_rates: list[float]) -> None:
        update_learning_rate(self._step.optimizer, learning_rates[0])

    def is_finite(self) -> bool:
        return not self._step.parameters or math.isfinite(th.nn.utils.get_total_norm(self._step.parameters) ** 2)


class ModuleTargets:
    def __init__(self, model: SAC) -> None:
        self._model = model

    def __call__(self, observations: Inputs, actions: th.Tensor) -> th.Tensor:
        return _by_critic(th.cat(self._model.critic_target(of_the_one(observations), of_the_one(actions)), dim=1))

    def follow(self, tau: float) -> None:
        model = self._model
        polyak_update(model.critic.parameters(), model.critic_target.parameters(), tau)
        polyak_update(model.batch_norm_stats, model.batch_norm_stats_target, 1.0)

    def release(self) -> None:
        pass


def _by_critic(values: th.Tensor) -> th.Tensor:
    return values.T[None]


def sac_modules(model: SAC, n_tasks: int) -> SacParts:
    def act(observations: Inputs) -> th.Tensor:
        return th.cat(model.actor.get_action_dist_params(observations)[:2], dim=1)

    def judge(observations: Inputs, actions: th.Tensor) -> th.Tensor:
        return th.cat(model.critic(observations, actions), dim=1)

    policy = cast(TaskPolicy, model.policy)
    log_temperatures = None
    if model.ent_coef_optimizer is not None:
        log_temperatures = ModuleNetwork(
            lambda: cast(th.Tensor, model.log_ent_coef), MeanStep(model.ent_coef_optimizer), n_tasks
        )
    return SacParts(
        ModuleNetwork(act, policy.begin_step("actor"), n_tasks),
        ModuleNetwork(judge, policy.begin_step("critic"), n_tasks, _by_critic),
        ModuleTargets(model),
        log_temperatures,
    )


def actor_critic_module(policy: MultiTaskActorCriticPolicy, n_tasks: int) -> ModuleNetwork:
    def forward(observations: Inputs) -> th.Tensor:
        parameters, values = policy.outputs(observations)
        return th.cat([parameters, values[:, None]], dim=1)

    return ModuleNetwork(forward, policy.begin_step(), n_tasks)
