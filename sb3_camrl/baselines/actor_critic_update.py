"""PPO and A2C on one network for all tasks. Each baseline overrides the step in which it differs."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.type_aliases import DictRolloutBufferSamples
from stable_baselines3.common.utils import obs_as_tensor

from sb3_camrl.baselines.update import SharedUpdate, task_losses
from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.losses import a2c_terms, clip_ranges, ppo_terms
from sb3_camrl.multitask.spaces import TASK_KEY


def normalize_per_task(advantages: th.Tensor, membership: th.Tensor) -> th.Tensor:
    """As SB3 does over a whole minibatch. A task's only row stays as it is."""
    counts = membership.sum(dim=1)
    centred = advantages - (membership @ advantages / counts.clamp(min=1)) @ membership
    stds = (membership @ centred.square() / (counts - 1).clamp(min=1)).sqrt()
    return th.where(counts @ membership > 1, centred / (stds @ membership + 1e-8), advantages)


class ActorCriticUpdate(SharedUpdate):
    @th.no_grad()
    def act(self, inputs: Any, players: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        self.policy.set_training_mode(False)
        tensors = obs_as_tensor(inputs, self.model.device)
        actions, values, log_probs = self.policy(tensors)
        bonuses = self.reward_bonuses(tensors, actions, log_probs)
        return Decision(actions.cpu().numpy(), values.flatten().cpu(), log_probs.cpu(), bonuses)

    def reward_bonuses(self, observations: Any, actions: th.Tensor, log_probs: th.Tensor) -> np.ndarray | None:
        return None

    @th.no_grad()
    def values(self, inputs: Any, owners: np.ndarray) -> th.Tensor:
        return self.policy.predict_values(obs_as_tensor(inputs, self.model.device)).flatten().cpu()

    def update(self, due: list[int]) -> None:
        model, logged = self.model, []
        self.policy.set_training_mode(True)
        model._update_learning_rate(self.policy.optimizer)
        n_epochs, batch_size = (
            (model.n_epochs, model.batch_size * self.n_tasks) if isinstance(model, PPO) else (1, None)
        )
        for epoch in range(1, n_epochs + 1):
            for batch in model.rollout_buffer.get(batch_size):
                if not (terms := self.gradient_step(batch)):
                    return self.finish(epoch, [])
                logged.append(terms)
                if self._strayed(terms):
                    return self.finish(epoch, logged)
        return self.finish(n_epochs, logged)

    def gradient_step(self, batch: DictRolloutBufferSamples) -> dict[str, th.Tensor]:
        model, step = self.model, self.policy.begin_step()
        tasks = batch.observations[TASK_KEY][:, -self.n_tasks :].argmax(dim=1)
        membership = self.membership(tasks) * batch.observations[TASK_KEY].any(dim=1)  # blank rows are nobody's
        outputs, values = step.forward(self.policy.outputs, tasks, self.n_tasks, batch.observations)
        if not outputs.isfinite().all() and not self.context.guard.check_weights([0]):
            return {}  # a task has broken the network, and this rollout is of no more use
        distribution = self.policy.distribution(outputs)
        actions = batch.actions.long().flatten() if isinstance(model.action_space, spaces.Discrete) else batch.actions
        advantages = normalize_per_task(batch.advantages, membership) if model.normalize_advantage else batch.advantages
        rows = self._loss_terms(batch, advantages, distribution.log_prob(actions), values)
        rows |= {"entropy_loss": -distribution.entropy()} | self.further_losses(batch.observations, actions)
        terms = {name: task_losses(membership, row_losses) for name, row_losses in rows.items()}
        if not self._strayed(terms):
            factors = {"value_loss": model.vf_coef, "entropy_loss": model.ent_coef}
            losses = [factors.get(name, 1) * term for name, term in terms.items() if name.endswith("_loss")]
            step.take(th.stack(losses).sum(dim=0), model.max_grad_norm, errors=terms["value_loss"])
        return {name: term.detach() for name, term in terms.items()}

    def further_losses(self, observations: Any, actions: th.Tensor) -> dict[str, th.Tensor]:
        """Per row, under names that end in "_loss"."""
        return {}

    def _strayed(self, terms: dict[str, th.Tensor]) -> bool:
        target_kl = getattr(self.model, "target_kl", None)
        return target_kl is not None and float(terms["approx_kl"].mean()) > 1.5 * target_kl

    def _loss_terms(
        self, batch: DictRolloutBufferSamples, advantages: th.Tensor, log_probs: th.Tensor, values: th.Tensor
    ) -> dict[str, th.Tensor]:
        if isinstance(self.model, PPO):
            log_ratios = log_probs - batch.old_log_prob
            return ppo_terms(clip_ranges(self.model), advantages, log_ratios, values, batch.old_values, batch.returns)
        return a2c_terms(advantages, log_probs, values, batch.returns)
