"""SB3's A2C and PPO updates for all tasks at once. Tensors are (T, rows, ...)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.losses import a2c_terms, clip_ranges, ppo_terms
from sb3_camrl.learners.parameters import actor_parameters, critic_parameters, parameters_of
from sb3_camrl.training.engine import EngineContext, enough_rows, minibatches, rows_of_each
from sb3_camrl.training.stacked.base import StackedEngine
from sb3_camrl.training.stacked.compiled import fastest_mlp
from sb3_camrl.training.stacked.mlp import layer_sizes, n_parameters
from sb3_camrl.training.stacked.storage import TrainedStack

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


class Rollout(NamedTuple):
    """The first six are a rollout buffer's fields."""

    observations: th.Tensor
    actions: th.Tensor
    values: th.Tensor
    log_probs: th.Tensor
    advantages: th.Tensor
    returns: th.Tensor
    own: th.Tensor  # 0 where a probe played


def log_prob_and_entropy(head: th.Tensor, log_std: th.Tensor | None, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """Of a categorical distribution with logits ``head`` or, given ``log_std``, of a Gaussian with that mean."""
    if log_std is None:
        log_probs = head.log_softmax(dim=-1)
        return log_probs.gather(-1, actions.long()).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)
    log_normaliser = (log_std + _LOG_SQRT_TWO_PI).sum(dim=-1)
    distance = ((actions - head) / log_std.exp()).square().sum(dim=-1)
    return -distance / 2 - log_normaliser, log_normaliser + head.shape[-1] / 2


def _shares(batch: Rollout) -> th.Tensor:
    """For means over each task's own rows."""
    return batch.own / batch.own.sum(dim=1, keepdim=True).clamp(min=1)


def _normalised(batch: Rollout, shares: th.Tensor) -> th.Tensor:
    advantages = batch.advantages - (shares * batch.advantages).sum(dim=1, keepdim=True)
    degrees_of_freedom = (batch.own.sum(dim=1, keepdim=True) - 1).clamp(min=1)
    std = ((batch.own * advantages.square()).sum(dim=1, keepdim=True) / degrees_of_freedom).sqrt()
    return batch.own * advantages / (std + 1e-8)


class StackedActorCritic(StackedEngine):
    """The networks' backward pass is ``StackedMlp``'s; autograd differentiates only the loss on their outputs."""

    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        policy = self.models[0].policy
        self._stack = stack = TrainedStack(
            [actor_parameters(model) + critic_parameters(model) for model in self.models],
            [model.policy.optimizer for model in self.models],
        )
        self.stacks = [stack]
        end = sum(parameter.numel() for parameter in actor_parameters(self.models[0]))
        actor_sizes = layer_sizes(policy.mlp_extractor.policy_net, policy.action_net)
        critic_sizes = layer_sizes(policy.mlp_extractor.value_net, policy.value_net)
        self._actor = fastest_mlp(stack.weights, stack.gradients, actor_sizes, policy.activation_fn)
        self._critic = fastest_mlp(stack.weights[:, end:], stack.gradients[:, end:], critic_sizes, policy.activation_fn)
        self._log_std_columns = slice(n_parameters(actor_sizes), end)
        self._log_std = (
            stack.weights[:, None, self._log_std_columns] if isinstance(policy.action_space, spaces.Box) else None
        )
        self._ppo = isinstance(self.models[0], PPO)

    def act(self, inputs: Any, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        rows, dealt = self.deal(inputs, players)
        head = rows.collect(self._actor(dealt))
        if self._log_std is None:
            # The draw of th.multinomial, whose checks take longer than it does.
            actions = head.softmax(dim=-1).div_(th.empty_like(head).exponential_()).argmax(dim=-1, keepdim=True)
            log_probs = head.log_softmax(dim=-1).gather(-1, actions).squeeze(-1)
        else:
            log_std = self._log_std[self.places[players], 0]
            actions = head.addcmul(log_std.exp(), th.randn_like(head))
            log_probs, _ = log_prob_and_entropy(head, log_std, actions)
        values = rows.collect(self._critic(dealt)).flatten()
        return Decision(
            actions.cpu().numpy().reshape(-1, *self.models[0].action_space.shape), values.cpu(), log_probs.cpu()
        )

    def values(self, inputs: Any, owners: np.ndarray) -> th.Tensor:
        rows, dealt = self.deal(inputs, owners)
        return rows.collect(self._critic(dealt)).flatten().cpu()

    def set_pulls(self) -> None:
        parts = list(self.context.anchors.transfer.parts)
        self.pull(self._stack, [each for part in parts for each in parameters_of(self.models[0], part)], parts)

    def update(self, due: list[int]) -> None:
        first, n_tasks = self.models[0], len(self.models)
        learning = self.begin_update(due)  # until target_kl stops a task
        # A member that has stopped in mid-round has no rollout. It gets another's, and takes no step on it.
        sources = [
            each if learns else self.learners[learning.argmax()]
            for each, learns in zip(self.learners, learning, strict=True)
        ]
        if pooled := self.members[0] in self.context.routing.pools:
            sources = [each for each in self.context.feeders(self.members[0]) if each.model.rollout_buffer.full]
        own_rows = np.stack([each.own_rows for each in sources])
        rollout = self._read_buffers([each.model.rollout_buffer for each in sources], own_rows)
        n_epochs, batch_size = (first.n_epochs, first.batch_size) if self._ppo else (1, own_rows.shape[1])
        if pooled and self._ppo:
            batch_size = rows_of_each(batch_size, len(sources))
        splits = [[minibatches(own, batch_size) for _ in range(n_epochs)] for own in own_rows]
        self._clips: Any = self._ppo and tuple(map(self._by_task, zip(*map(clip_ranges, self.models), strict=True)))
        epochs_begun, steps = np.zeros(n_tasks, int), np.zeros(n_tasks)
        totals: dict[str, np.ndarray] = {}
        for epoch in range(n_epochs):
            epochs_begun += learning
            for per_task in zip(*(split[epoch] for split in splits), strict=True):
                rows = np.stack(per_task)
                n_own = np.take_along_axis(own_rows, rows, axis=1).reshape(n_tasks, -1).sum(axis=1)
                active = learning & enough_rows(n_own, rows.shape[1])
                if not active.any():
                    continue
                metrics = self._compute_gradients(self._minibatch(rollout, rows))
                steps += active
                totals = {name: totals.get(name, 0) + active * values for name, values in metrics.items()}
                if getattr(first, "target_kl", None) is not None:
                    learning &= ~active | (metrics["approx_kl"] <= 1.5 * first.target_kl)
                self._stack.step(active & learning, first.max_grad_norm)
        for name, total in totals.items():
            self.record(name, steps > 0, total / np.maximum(steps, 1))
        self.end_update(epochs_begun * (steps > 0))

    def _by_task(self, values: tuple) -> Any:
        """One value if all are the same, which is faster, and otherwise a column."""
        return values[0] if len(set(values)) == 1 else th.tensor(values, device=self.device)[:, None]

    def _read_buffers(self, buffers: list[Any], own_rows: np.ndarray) -> Rollout:
        """Every field as (T * rows, ...), each task's rows in the order of SB3's flattened buffer."""
        fields = []
        for name in Rollout._fields[:-1]:
            stacked = np.stack([getattr(buffer, name).swapaxes(0, 1) for buffer in buffers])
            fields.append(stacked.reshape(own_rows.size, *([-1] if stacked.ndim > 3 else [])))
        return Rollout(
            *(th.as_tensor(field, dtype=th.float32, device=self.device) for field in (*fields, own_rows.ravel()))
        )

    def _minibatch(self, rollout: Rollout, rows: np.ndarray) -> Rollout:
        first_rows = np.arange(0, len(rollout.own), len(rollout.own) // len(rows))
        index = th.as_tensor((rows + first_rows[:, None]).ravel(), device=self.device)
        batch = Rollout(*(field.index_select(0, index).unflatten(0, rows.shape) for field in rollout))
        if len(rows) == len(self.models):
            return batch
        if self.models[0].normalize_advantage:  # by task, or those that are seldom rewarded would count for nothing
            batch = batch._replace(advantages=_normalised(batch, _shares(batch)))
        return Rollout(*(field.flatten(0, 1)[None] for field in batch))

    def _compute_gradients(self, batch: Rollout) -> dict[str, np.ndarray]:
        """Fill the stack's gradients, and return each task's losses."""
        outputs = [self._actor(batch.observations), self._critic(batch.observations), self._log_std]
        head, values, *log_std = leaves = [output.detach().requires_grad_() for output in outputs if output is not None]
        log_probs, entropy = log_prob_and_entropy(head, log_std[0] if log_std else None, batch.actions)
        shares = _shares(batch)
        terms = {"entropy_loss": -entropy.expand_as(shares)} | self._loss_terms(
            batch, shares, log_probs, values[..., 0]
        )
        means = (th.stack(list(terms.values())) * shares).sum(dim=-1)
        entropy_loss, policy_loss, value_loss, *_ = means
        first = self.models[0]
        loss = (policy_loss + first.vf_coef * value_loss + first.ent_coef * entropy_loss).sum()
        at_head, at_values, *at_log_std = th.autograd.grad(loss, leaves)
        self._actor.backward(at_head)
        self._critic.backward(at_values)
        if at_log_std:
            self._stack.gradients[:, self._log_std_columns] = at_log_std[0][:, 0]
        return dict(zip(terms, means.detach().cpu().numpy(), strict=True))

    def _loss_terms(
        self, batch: Rollout, shares: th.Tensor, log_probs: th.Tensor, values: th.Tensor
    ) -> dict[str, th.Tensor]:
        """Per row: the policy loss, the value loss, and then what is only logged."""
        first, advantages = self.models[0], batch.advantages
        if first.normalize_advantage and advantages.shape[1] > 1:
            advantages = _normalised(batch, shares)
        if not self._ppo:
            return a2c_terms(advantages, log_probs, values, batch.returns)
        # A probe's action may be all but impossible for this policy; its ratio must not overflow.
        log_ratios = (log_probs - batch.log_probs) * batch.own
        return ppo_terms(self._clips, advantages, log_ratios, values, batch.values, batch.returns)
