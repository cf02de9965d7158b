"""A learner with a rollout buffer: A2C or PPO."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_camrl.learners.learner import Experience, Learner
from sb3_camrl.multitask.spaces import select


class OnPolicyLearner(Learner):
    """Probes' rows stay in the rollout, to keep it rectangular, and the update leaves them out."""

    off_policy = False
    _own: list[np.ndarray]

    @property
    def round_steps(self) -> int:
        return self.model.n_steps

    @property
    def own_rows(self) -> np.ndarray:
        """In the order of the flattened rollout; false where a probe played."""
        return np.stack(self._own, axis=1).ravel()

    def begin_round(self) -> None:
        self.model.rollout_buffer.buffer_size = self.model.n_steps
        self.model.rollout_buffer.reset()
        self._own, self._row_tasks = [], np.arange(self.model.n_envs) % self.n_tasks

    def choose(self, decision: Any, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        policy, actions = self.model.policy, decision.actions[rows]
        if not isinstance(policy.action_space, spaces.Box):
            return actions, actions
        if policy.squash_output:
            return actions, policy.unscale_action(actions)
        return actions, np.clip(actions, policy.action_space.low, policy.action_space.high)

    def store(self, experience: Experience, rows: Any) -> None:
        decision, rewards = experience.decision, self.reward_scaler(experience.rewards[rows], self._row_tasks)
        if experience.cut_off_values is not None:
            rewards += np.float32(self.model.gamma) * experience.cut_off_values[rows]
        if decision.bonuses is not None:
            rewards += decision.bonuses[rows]
        taken = select(experience.inputs, rows), experience.actions[rows], rewards
        self.model.rollout_buffer.add(*taken, experience.starts[rows], decision.values[rows], decision.log_probs[rows])
        self._own.append(experience.own[rows])

    def end_round(self, last_values: th.Tensor, ends: np.ndarray) -> None:
        self.model.rollout_buffer.compute_returns_and_advantage(last_values, ends)
