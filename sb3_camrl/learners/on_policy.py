"""A round of A2C or PPO: one rollout into each model's buffer, then its update."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl.learners.collector import Collector, Step
from sb3_camrl.multitask.spaces import Observation, select
from sb3_camrl.training.engine import OnPolicyEngine


class OnPolicyCollector(Collector[OnPolicyEngine]):
    """Probes' rows stay in the rollout, to keep it rectangular, and the update is told to leave them out."""

    @property
    def steps_per_round(self) -> int:
        return self.models[0].n_steps

    def play_round(self, engine: OnPolicyEngine, callback: BaseCallback) -> bool:
        algorithm, normalizer, probes = self.algorithm, self.learners.normalizer, self.probes
        own_rows = np.empty((self.steps_per_round, len(probes.tasks)), bool)
        for model in self.models:
            model.rollout_buffer.reset()
        callback.on_rollout_start()
        for step in range(self.steps_per_round):
            self._resample_sde_noise(step)
            observations = normalizer(self._model_inputs(algorithm._last_obs))
            starts: Any = algorithm._last_episode_starts
            own_rows[step] = probes.players == probes.tasks
            actions, values, log_probs, bonuses = self._decide(engine, observations)
            assert values is not None and log_probs is not None
            outcome = self._step(self._bounded(actions), callback)
            if not outcome.keep_going:
                self.sync_clocks()
                return False
            rewards = self._learning_rewards(engine, outcome)
            if bonuses is not None:
                rewards += bonuses
            for model, slots in zip(self.models, self._slots, strict=True):
                taken = select(observations, slots), actions[slots], rewards[slots]
                model.rollout_buffer.add(*taken, starts[slots], values[slots], log_probs[slots])
        last_values = engine.values(normalizer(outcome.observations), probes.tasks)
        for model, slots in zip(self.models, self._slots, strict=True):
            model.rollout_buffer.compute_returns_and_advantage(last_values[slots], outcome.dones[slots])
        callback.on_rollout_end()
        self.sync_clocks()
        engine.update_from_rollout(np.stack([own_rows[:, slots].T.flatten() for slots in self._slots]))
        return True

    def _bounded(self, actions: np.ndarray) -> np.ndarray:
        policy = self.models[0].policy
        if not isinstance(policy.action_space, spaces.Box):
            return actions
        if policy.squash_output:
            return policy.unscale_action(actions)
        return np.clip(actions, policy.action_space.low, policy.action_space.high)

    def _learning_rewards(self, engine: OnPolicyEngine, step: Step) -> np.ndarray:
        """Scaled rewards, plus the value of what a time limit cut off."""
        tasks = self.probes.tasks
        rewards = self.learners.reward_scaler(step.rewards, tasks)
        if cut_off := [slot for slot in step.last_observations if step.infos[slot].get("TimeLimit.truncated")]:
            last = _stacked([step.last_observations[slot] for slot in cut_off])
            values = engine.values(self.learners.normalizer(last), tasks[cut_off]).numpy()
            gammas = [self.models[slot % len(self.models)].gamma for slot in cut_off]
            rewards[cut_off] += np.array(gammas, np.float32) * values
        return rewards


def _stacked(observations: list[Any]) -> Observation:
    if isinstance(observations[0], dict):
        return {key: np.stack([each[key] for each in observations]) for key in observations[0]}
    return np.stack(observations)
