"""A round of an off-policy learner: steps into each model's replay buffer, then gradient steps."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import VectorizedActionNoise

from sb3_camrl.learners.collector import Collector, Step
from sb3_camrl.learners.spec import allocate_replay
from sb3_camrl.multitask.spaces import Observation, map_arrays, select
from sb3_camrl.training.engine import OffPolicyEngine


class OffPolicyCollector(Collector[OffPolicyEngine]):
    """Probes' transitions go into the target's replay buffer like any others."""

    @property
    def steps_per_round(self) -> int:
        return self.models[0].train_freq.frequency

    @property
    def _continuous(self) -> bool:
        return isinstance(self.models[0].action_space, spaces.Box)

    def prepare(self) -> None:
        super().prepare()
        for model in self.models:
            allocate_replay(model)

    def _action_noises(self) -> list[Any]:
        """One per slot, or none."""
        for model in self.models:
            if model.action_noise and model.n_envs > 1 and not isinstance(model.action_noise, VectorizedActionNoise):
                model.action_noise = VectorizedActionNoise(model.action_noise, model.n_envs)
        noises = [model.action_noise for model in self.models if model.action_noise]
        return [each for noise in noises for each in getattr(noise, "noises", [noise])]

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "warm_up_rngs": [model.action_space.np_random.bit_generator.state for model in self.models],
            "action_noise": [getattr(noise, "noise_prev", None) for noise in self._action_noises()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for model, generator in zip(self.models, state["warm_up_rngs"], strict=True):
            model.action_space.np_random.bit_generator.state = generator
        for noise, previous in zip(self._action_noises(), state["action_noise"], strict=True):
            noise.noise_prev = previous

    def start_episodes(self) -> None:
        super().start_episodes()
        for noise in self._action_noises():
            noise.reset()
        for buffer in (model.replay_buffer for model in self.models):
            if buffer is not None and buffer.size() and buffer.handle_timeout_termination:
                # Mark the abandoned episodes as cut off, or n-step returns would run on into the next ones.
                running = buffer.dones[buffer.pos - 1] == 0
                buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1

    def play_round(self, engine: OffPolicyEngine, callback: BaseCallback) -> bool:
        first = self.models[0]
        callback.on_rollout_start()
        for step in range(self.steps_per_round):
            self._resample_sde_noise(step)
            observations = self._model_inputs(self.algorithm._last_obs)
            scaled_actions = self._sample_actions(engine, observations)
            _, rewards, dones, infos, _, keep_going = outcome = self._step(
                first.policy.unscale_action(scaled_actions) if self._continuous else scaled_actions, callback
            )
            results = _next_observations(outcome)
            for index in [0] if self.learners.shared else self.learners.guard.active.nonzero()[0]:
                slots = self._slots[index]
                transition = select(observations, slots), select(results, slots), scaled_actions[slots]
                self.models[index].replay_buffer.add(*transition, rewards[slots], dones[slots], infos[slots])
            self._reset_action_noise(dones)
            self.sync_clocks()
            if not keep_going:
                return False
        callback.on_rollout_end()
        steps_per_task = self.steps_per_round * self.algorithm._run.envs_per_task
        gradient_steps = first.gradient_steps if first.gradient_steps >= 0 else steps_per_task
        if first.num_timesteps > first.learning_starts and gradient_steps > 0:
            engine.update_from_replay(gradient_steps)
        return True

    def _sample_actions(self, engine: OffPolicyEngine, observations: Observation) -> np.ndarray:
        """Continuous ones in [-1, 1], as the replay buffer stores them."""
        first = self.models[0]
        if first.num_timesteps < first.learning_starts and not (first.use_sde and first.use_sde_at_warmup):
            actions = np.array([model.action_space.sample() for model in self.models * first.n_envs])
        else:
            actions = self._decide(engine, self.learners.normalizer(observations)).actions
        if not self._continuous:
            return actions
        scaled = first.policy.scale_action(actions)
        for model, slots in zip(self.models, self._slots, strict=True):
            if model.action_noise is not None:
                scaled[slots] = np.clip(scaled[slots] + model.action_noise(), -1, 1)
        return scaled

    def _reset_action_noise(self, dones: np.ndarray) -> None:
        for slot in dones.nonzero()[0]:
            env_index, task = divmod(int(slot), len(self.models))
            model = self.models[task]
            if model.action_noise is not None:
                model.action_noise.reset(**({"indices": [env_index]} if model.n_envs > 1 else {}))


def _next_observations(step: Step) -> Observation:
    """Where each slot's action led, which at the end of an episode is not what the env now shows."""
    observations = map_arrays(np.copy, step.observations) if step.last_observations else step.observations
    for slot, last in step.last_observations.items():
        if isinstance(observations, dict):
            for key, array in observations.items():
                array[slot] = last[key]
        else:
            observations[slot] = last
    return observations
