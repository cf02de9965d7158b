"""A learner with a replay buffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy.special import ndtr
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_camrl.learners import hindsight
from sb3_camrl.learners.backlog import Backlog
from sb3_camrl.learners.learner import Actions, Decision, Experience, Learner
from sb3_camrl.learners.parameters import set_eval_mode
from sb3_camrl.learners.sac_options import next_noise, noisy_actions
from sb3_camrl.learners.spec import allocate_replay
from sb3_camrl.multitask.env_batch import TRUNCATED_KEY
from sb3_camrl.multitask.spaces import Nested, Observation, select
from sb3_camrl.type_aliases import Info, State

_HELD_UPDATES = 500
_READ_ONLY_TIMEOUTS = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)  # of a step's infos


class OffPolicyLearner(Learner):
    """Probes' transitions go into its buffer like any others."""

    off_policy = True
    least_rows = 0
    """No update is made on a buffer that holds fewer steps than this, unless it is full."""
    noise: np.ndarray | None = None
    """By slot, the standard normal draw behind its latest action, where noise lasts."""
    _backlog: Backlog | None = None

    @property
    def round_steps(self) -> int:
        return self.model.train_freq.frequency

    @property
    def gradient_steps(self) -> int:
        model = self.model
        return model.gradient_steps if model.gradient_steps >= 0 else self.round_steps * model.n_envs // self.n_tasks

    @property
    def explores_at_random(self) -> bool:
        """Whether its actions are random now. A learner that has started from a teacher warms up with that policy."""
        model = self.model
        warming_up = self.clock < model.learning_starts and model._n_updates >= self.actor_held_until
        return warming_up and not (model.use_sde and model.use_sde_at_warmup)

    @property
    def chooses_alone(self) -> bool:
        return self.explores_at_random or self.model.action_noise is not None

    @property
    def ready(self) -> bool:
        buffer = self.model.replay_buffer
        filled = buffer.full or buffer.pos * buffer.n_envs >= self.least_rows
        return self.clock > self.model.learning_starts and self.gradient_steps > 0 and filled and buffer.size() > 0

    @property
    def can_sample(self) -> bool:
        """Hindsight replay draws only from episodes that have ended."""
        buffer = self.model.replay_buffer
        return bool(buffer.ep_length.any() if isinstance(buffer, HerReplayBuffer) else buffer.size())

    def actor_moves(self, step: int) -> bool:
        """Whether the actor is updated at this one of the coming gradient steps."""
        update = self.model._n_updates + step
        return update >= self.actor_held_until and (update + 1) % self.settings.spec.options.policy_delay == 0

    def start_again(self, teacher: Learner | None) -> None:
        """A teacher's critics first learn the new task's values, or they would lead its actor astray."""
        super().start_again(teacher)
        if teacher is not None:
            self.hold_actor()

    def hold_actor(self, n_updates: int = _HELD_UPDATES) -> None:
        """Warm up with the policy that it has, which stays as it is for at least so many updates."""
        self.actor_held_until = max(self.actor_held_until, self.model._n_updates + n_updates)

    def drop_experience(self) -> None:
        self._backlog = None
        if self.model.replay_buffer is not None:
            self.model.replay_buffer.reset()
        if isinstance(self.model.replay_buffer, HerReplayBuffer):
            hindsight.forget_episodes(self.model.replay_buffer)
        super().drop_experience()

    def prepare(self) -> None:
        allocate_replay(self.model)

    def use_rewards(self, rewards: hindsight.GoalRewards) -> None:
        if isinstance(buffer := self.model.replay_buffer, HerReplayBuffer):
            buffer.env = rewards  # type: ignore[assignment]

    def act(self, inputs: Observation, extras: np.ndarray | None, deterministic: bool) -> Decision:
        if extras is not None and not self.model.use_sde:
            set_eval_mode(self.model.policy)
            return Decision(noisy_actions(self.model.policy, inputs, extras))
        return Decision(self.model.predict(inputs, deterministic=deterministic)[0])

    def draw_noise(self) -> np.ndarray:
        if self.noise is None:
            shape = self.model.n_envs, spaces.flatdim(self.model.action_space)
            self.noise = next_noise(np.zeros(shape, "f"), 0.0)
        self.noise = next_noise(self.noise, self.settings.spec.options.noise_correlation)
        return self.noise

    def choose(self, decision: Decision, rows: slice) -> Actions:
        model = self.model
        if self.explores_at_random and self.settings.spec.options.noise_correlation:  # as uniform as SB3's warm-up
            uniform = 2 * ndtr(self.noise) - 1
            actions = model.policy.unscale_action(uniform.reshape(-1, *model.action_space.shape))
        elif self.explores_at_random:
            actions = self.random_actions()
        else:
            actions = decision.actions[rows]
        if not isinstance(model.action_space, spaces.Box):
            return Actions(actions, actions)
        scaled = model.policy.scale_action(actions)
        if model.action_noise is not None:
            scaled[:] = np.clip(scaled + model.action_noise(), -1, 1)
        return Actions(scaled, model.policy.unscale_action(scaled))

    def random_actions(self) -> np.ndarray:
        """For all its slots, as the action space's ``sample`` would draw them one by one."""
        space = self.model.action_space
        if isinstance(space, spaces.Discrete):
            return space.start + space.np_random.integers(space.n, size=self.model.n_envs)
        return space.np_random.uniform(space.low, space.high, (self.model.n_envs, *space.shape)).astype(space.dtype)

    def as_decided(self, decision: Decision) -> Actions:
        actions = decision.actions
        is_box = isinstance(self.model.action_space, spaces.Box)
        return Actions(self.model.policy.scale_action(actions) if is_box else actions, actions)

    def store(self, experience: Experience, rows: slice) -> None:
        model = self.model
        self._add_to_replay(experience, rows)
        if model.action_noise is not None:
            for env in experience.ends[rows].nonzero()[0].tolist():
                model.action_noise.reset(**({"indices": [env]} if model.n_envs > 1 else {}))

    def _add_to_replay(self, experience: Experience, rows: slice) -> None:
        step = experience.step
        columns: tuple[Nested, ...] = (
            select(experience.observations, rows),
            select(experience.results, rows),
            experience.actions[rows],
            step.rewards[rows],
            {} if type(self.model.replay_buffer) in _READ_ONLY_TIMEOUTS else np.array(step.infos(rows)),
            experience.ends[rows],
            step.truncated[rows],
        )
        if self._backlog is None and (experience.filled is None or step.playing[rows].all()):
            self._add(*columns)
        else:
            filled = step.playing if experience.filled is None else experience.filled
            self._add_through_backlog(columns, step.playing[rows], filled[rows])

    def _add_through_backlog(self, columns: tuple[Nested, ...], stepped: np.ndarray, filled: np.ndarray) -> None:
        self._backlog = self._backlog or Backlog(columns, filled, self.model.replay_buffer.buffer_size)
        self._backlog.follow(filled)  # which set_env may have changed
        self._backlog.add(columns, stepped)
        for whole in self._backlog.whole_steps():
            self._add(*whole)

    def _add(
        self,
        observations: Observation,
        results: Observation,
        actions: np.ndarray,
        rewards: np.ndarray,
        infos: Sequence[Info],
        ends: np.ndarray,
        timeouts: np.ndarray,
    ) -> None:
        buffer = self.model.replay_buffer
        if type(buffer) not in _READ_ONLY_TIMEOUTS:
            pairs = zip(infos, timeouts.tolist(), strict=True)
            buffer.add(
                observations, results, actions, rewards, ends, [info | {TRUNCATED_KEY: cut} for info, cut in pairs]
            )
            return
        buffer.add(observations, results, actions, rewards, ends, [{}])
        if buffer.handle_timeout_termination:
            buffer.timeouts[buffer.pos - 1] = timeouts

    def _noises(self) -> list[Any]:
        """Each slot's action noise, or an empty list."""
        noise = self.model.action_noise
        return getattr(noise, "noises", [noise]) if noise else []

    def start_episodes(self) -> None:
        super().start_episodes()
        self.noise = None
        for noise in self._noises():
            noise.reset()
        if self.model.replay_buffer is not None:
            self._cut_off_replay(np.ones(self.model.n_envs, bool))

    def abandon_episodes(self, rows: np.ndarray) -> None:
        super().abandon_episodes(rows)
        self._cut_off_replay(rows)

    def _cut_off_replay(self, rows: np.ndarray) -> None:
        """Mark these slots' episodes as cut off, or n-step returns would run on into the next ones."""
        buffer = self.model.replay_buffer
        if self._backlog is not None:
            rows = self._backlog.cut_off(rows)
        if isinstance(buffer, HerReplayBuffer):
            hindsight.cut_off_episodes(buffer)
        elif buffer.size() and buffer.handle_timeout_termination:
            running = rows & (buffer.dones[buffer.pos - 1] == 0)
            buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1
        elif buffer.size() and buffer.optimize_memory_usage:
            buffer.dones[buffer.pos - 1, rows] = 1  # as in SB3, since the reset will overwrite where that step led

    def episode_state(self) -> State:
        return super().episode_state() | {
            "warm_up_rng": self.model.action_space.np_random.bit_generator.state,
            "action_noise": [getattr(noise, "noise_prev", None) for noise in self._noises()],
            "noise": self.noise,
            "backlog": self._backlog_state(),
        }

    def _backlog_state(self) -> State | None:
        """A file cannot hold infos, which other buffers may need."""
        if self._backlog is None or type(self.model.replay_buffer) not in _READ_ONLY_TIMEOUTS:
            return None
        return self._backlog.state() if self._backlog.lengths.any() else None

    def restore_episodes(self, state: State) -> None:
        super().restore_episodes(state)
        self.noise = state.get("noise")
        backlog = state.get("backlog")
        self._backlog = backlog and Backlog.from_state(backlog, self.model.buffer_size // self.model.n_envs)
        self.model.action_space.np_random.bit_generator.state = state["warm_up_rng"]
        for noise, previous in zip(self._noises(), state["action_noise"], strict=True):
            noise.noise_prev = previous
