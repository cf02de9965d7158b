"""A learner with a rollout buffer, such as A2C or PPO."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.utils import obs_as_tensor

from sb3_camrl.learners.defaults import SHORTEST_ROLLOUT
from sb3_camrl.learners.learner import Actions, Decision, Experience, Learner
from sb3_camrl.learners.parameters import set_eval_mode
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.type_aliases import Keywords

_ROWS_OF_A_MINIBATCH = 32  # the fewest of each task in a pool. Advantages are normalised poorly by a smaller rest.


class OnPolicyLearner(Learner):
    """Probes' rows stay in the rollout, to keep it rectangular, and the update leaves them out."""

    off_policy = False
    _own: list[np.ndarray]

    @property
    def round_steps(self) -> int:
        model = self.model
        unit = max(math.ceil(_ROWS_OF_A_MINIBATCH / model.n_envs), SHORTEST_ROLLOUT)
        return min(max(math.ceil(round(model.n_steps * self.rollout_share) / unit), 1) * unit, model.n_steps)

    @property
    def own_rows(self) -> np.ndarray:
        """By row of the flattened rollout: whether its own policy played, and not a probe."""
        return np.stack(self._own, axis=1).ravel()

    def passes(self, batch_size: int) -> list[int]:
        """The size of the minibatches, for each time that an update goes through the rollout."""
        return [batch_size] * getattr(self.model, "n_epochs", 1)

    @property
    def least_own_rows(self) -> int:
        """What probes must leave of a rollout for an update, beside what each minibatch needs."""
        return 0

    def act(self, inputs: Observation, extras: np.ndarray | None, deterministic: bool) -> Decision:
        return self._decision(*self._call(self.model.policy, inputs, deterministic=deterministic))

    def values(self, inputs: Observation, memory: np.ndarray | None) -> np.ndarray:
        return self._call(self.model.policy.predict_values, inputs).flatten().numpy(force=True)

    @th.no_grad()
    def _call(self, method: Callable[..., Any], inputs: Observation, *more: Any, **keywords: Any) -> Any:
        set_eval_mode(self.model.policy)
        return method(obs_as_tensor(inputs, self.model.device), *more, **keywords)

    @staticmethod
    def _decision(actions: th.Tensor, values: th.Tensor, log_probs: th.Tensor) -> Decision:
        return Decision(*(each.numpy(force=True) for each in (actions, values.flatten(), log_probs.flatten())))

    def train(self) -> None:
        self.model.train()

    def begin_round(self) -> None:
        self.model.rollout_buffer.buffer_size = self.round_steps
        self.model.rollout_buffer.reset()
        self._own = []
        self._row_tasks = np.arange(self.model.n_envs) % self.n_tasks

    def choose(self, decision: Decision, rows: slice) -> Actions:
        policy = self.model.policy
        actions = decision.actions[rows]
        if not isinstance(policy.action_space, spaces.Box):
            return Actions(actions, actions)
        if policy.squash_output:
            return Actions(actions, policy.unscale_action(actions))
        return Actions(actions, actions.clip(policy.action_space.low, policy.action_space.high))

    def store(self, experience: Experience, rows: slice) -> None:
        decision = experience.decision
        rewards = self.reward_scaler(experience.step.rewards[rows], self._row_tasks)
        if experience.cut_off_values is not None:
            rewards += np.float32(self.model.gamma) * experience.cut_off_values[rows]
        if decision.bonuses is not None:
            rewards += decision.bonuses[rows]
        buffer = self.model.rollout_buffer
        if type(buffer) is RolloutBuffer:
            _add(buffer, experience, rows, rewards)
        else:
            buffer.add(
                select(experience.inputs, rows),
                experience.actions[rows],
                rewards,
                experience.starts[rows],
                th.from_numpy(decision.values[rows]),
                th.from_numpy(decision.log_probs[rows]),
                **self._stored_extras(experience.extras, rows),
            )
        self._own.append(experience.own[rows])

    def _stored_extras(self, extras: np.ndarray | None, rows: slice) -> Keywords:
        """These rows' extras, as keywords of the buffer's ``add``."""
        return {}

    def end_round(self, last_values: np.ndarray, ends: np.ndarray) -> None:
        self.model.rollout_buffer.compute_returns_and_advantage(th.from_numpy(last_values), ends)


def _add(buffer: RolloutBuffer, experience: Experience, rows: slice, rewards: np.ndarray) -> None:
    """``RolloutBuffer.add`` without its copies, which take several times as long as the rest."""
    step = buffer.pos
    buffer.observations[step] = experience.inputs[rows].reshape(buffer.observations.shape[1:])
    buffer.actions[step] = experience.actions[rows].reshape(buffer.actions.shape[1:])
    buffer.rewards[step] = rewards
    buffer.episode_starts[step] = experience.starts[rows]
    buffer.values[step] = experience.decision.values[rows]
    buffer.log_probs[step] = experience.decision.log_probs[rows]
    buffer.pos += 1
    buffer.full = buffer.pos == buffer.buffer_size
