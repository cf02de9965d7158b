"""A round of SAC: steps into each model's replay buffer, then gradient steps."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import VectorizedActionNoise

from sb3_camrl.learners.collector import Collector
from sb3_camrl.learners.engine import OffPolicyEngine
from sb3_camrl.learners.models import allocate_replay
from sb3_camrl.multitask.spaces import Observation, map_arrays, select


class OffPolicyCollector(Collector[OffPolicyEngine]):
    """Probes' transitions go into the target's replay buffer like any others."""

    @property
    def steps_per_round(self) -> int:
        return self.models[0].train_freq.frequency

    def prepare(self) -> None:
        super().prepare()
        for model in self.models:
            allocate_replay(model)
            if model.action_noise is not None:
                if model.n_envs > 1 and not isinstance(model.action_noise, VectorizedActionNoise):
                    model.action_noise = VectorizedActionNoise(model.action_noise, model.n_envs)
                model.action_noise.reset()

    def start_episodes(self) -> None:
        super().start_episodes()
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
            observations = self._without_task(self.algorithm._last_obs)
            scaled_actions = self._sample_actions(engine, observations)
            results, rewards, dones, infos, keep_going = self._step(
                first.policy.unscale_action(scaled_actions), callback
            )
            results = self._with_terminal_observations(results, dones, infos)
            for model, slots in zip(self.models, self._slots, strict=True):
                transition = select(observations, slots), select(results, slots), scaled_actions[slots]
                model.replay_buffer.add(*transition, rewards[slots], dones[slots], infos[slots])
            self._reset_action_noise(dones)
            self._sync_clocks()
            if not keep_going:
                return False
        callback.on_rollout_end()
        gradient_steps = first.gradient_steps if first.gradient_steps >= 0 else self.steps_per_round * first.n_envs
        if first.num_timesteps > first.learning_starts and gradient_steps > 0:
            engine.update_from_replay(gradient_steps)
        return True

    def _sample_actions(self, engine: OffPolicyEngine, observations: Observation) -> np.ndarray:
        """Actions in [-1, 1], as the replay buffer stores them."""
        first = self.models[0]
        if first.num_timesteps < first.learning_starts and not (first.use_sde and first.use_sde_at_warmup):
            actions = np.array([self.models[task].action_space.sample() for task in self.probes.tasks])
        else:
            actions = engine.act(self.learners.normalizer(observations), self.probes.players).actions
        scaled = first.policy.scale_action(actions)
        for model, slots in zip(self.models, self._slots, strict=True):
            if model.action_noise is not None:
                scaled[slots] = np.clip(scaled[slots] + model.action_noise(), -1, 1)
        return scaled

    def _with_terminal_observations(self, observations: Observation, dones: np.ndarray, infos: list) -> Observation:
        """Where an episode ended, the env has already moved on to the next one's first observation."""
        if dones.any():
            observations = map_arrays(np.copy, observations)
        for slot in dones.nonzero()[0]:
            if (last := self._terminal_observation(infos[slot])) is None:
                continue
            if isinstance(observations, dict):
                for key, array in observations.items():
                    array[slot] = last[key]
            else:
                observations[slot] = last
        return observations

    def _reset_action_noise(self, dones: np.ndarray) -> None:
        for slot in dones.nonzero()[0]:
            env_index, task = divmod(int(slot), len(self.models))
            model = self.models[task]
            if model.action_noise is not None:
                model.action_noise.reset(**({"indices": [env_index]} if model.n_envs > 1 else {}))
