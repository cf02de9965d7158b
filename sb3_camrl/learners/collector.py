"""Stepping all tasks together: what off-policy and on-policy rounds share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.multitask.env import LIFE_LOST_KEY
from sb3_camrl.multitask.spaces import Observation, map_arrays, select, task_indices
from sb3_camrl.training.advice import LONG_EPISODE, Advice
from sb3_camrl.training.engine import ActingEngine, Decision, Learners
from sb3_camrl.training.episodes import Episode
from sb3_camrl.training.probes import ProbeSchedule

EngineKind = TypeVar("EngineKind", bound=ActingEngine)
_DECAYED_SHARE = 0.1


class Step(NamedTuple):
    """One step of all slots, with raw observations and rewards."""

    observations: Observation  # where an episode has ended, already the next one's first
    rewards: np.ndarray
    dones: np.ndarray  # as the learners should see them, so perhaps also where a life was lost
    infos: list[dict[str, Any]]
    last_observations: dict[int, Observation]  # of the episodes that ended, by slot
    keep_going: bool


class Collector(ABC, Generic[EngineKind]):
    """Plays one round at a time for an algorithm, as SB3's ``collect_rollouts`` does for one model."""

    def __init__(
        self,
        algorithm: MultiTaskAlgorithm,
        learners: Learners,
        probes: ProbeSchedule,
        on_episode: Callable[[Episode], None],
    ) -> None:
        self.algorithm, self.learners, self.models, self.probes = algorithm, learners, learners.models, probes
        self._on_episode = on_episode
        self._model_inputs: Any = dict if learners.shared else algorithm._bench.spaces.without_task
        self._slots = [slice(first, None, len(self.models)) for first in range(len(self.models))]  # of each model
        self._returns = np.zeros(len(probes.tasks))
        self._lengths = np.zeros(len(probes.tasks), int)
        vetted = getattr(algorithm._bench.known_tasks, "suite_tasks", ())
        self.advice = Advice(algorithm.task_names, vetted, algorithm._run)

    @property
    @abstractmethod
    def steps_per_round(self) -> int:
        """Steps of each slot."""

    def start_episodes(self) -> None:
        """Forget the episodes in progress, since the env is about to be reset."""
        self._returns[:], self._lengths[:] = 0, 0
        self.probes.abandon_episodes()
        self.learners.reward_scaler.start_episodes()

    def prepare(self) -> None:
        """Called at the start of each ``learn``, before the engine is made."""
        for name in ("train_freq", "gradient_steps", "learning_starts", "n_envs"):
            if any(getattr(model, name, None) != getattr(self.models[0], name, None) for model in self.models):
                raise ValueError(f"{name} must be the same in every task's model, since they step together.")
        first, n_slots = self.algorithm._last_obs, len(self._returns)
        self.probes.move_to(tasks := self._tasks_in(first))
        self.learners.guard.screen(self._model_inputs(first), np.zeros(n_slots), [{}] * n_slots, {}, (tasks, tasks))
        self.sync_clocks()

    def _tasks_in(self, observations: Any) -> np.ndarray:
        """Each slot's task. Only a sampler changes it."""
        if None not in self.algorithm._curricula.samplings:
            return self.probes.tasks
        return task_indices(observations, self.learners.n_tasks)

    @abstractmethod
    def play_round(self, engine: EngineKind, callback: BaseCallback) -> bool:
        """Collect a round and update on it. False if the callback stopped training."""

    def sync_clocks(self) -> None:
        algorithm = self.algorithm
        # The last round can overshoot the budget, which must not turn a linear schedule negative.
        progress = max(1 - algorithm.num_timesteps / max(algorithm._total_timesteps, 1), 0.0)
        algorithm._current_progress_remaining = progress
        for model in self.models:
            model.num_timesteps = algorithm.num_timesteps // self.learners.n_tasks
            model._current_progress_remaining = progress
            if decay_steps := algorithm._run.decay_steps:  # unlike a schedule, this spans several calls of learn
                share = 1 - (1 - _DECAYED_SHARE) * min(model.num_timesteps / decay_steps, 1)
                model.lr_schedule = ConstantSchedule(share * FloatSchedule(model.learning_rate)(progress))

    def _resample_sde_noise(self, step: int) -> None:
        for model in self.models:
            if model.use_sde and step == 0:
                model.policy.reset_noise(model.n_envs)
            if model.use_sde and model.sde_sample_freq > 0 and step % model.sde_sample_freq == 0:  # as SB3, even at 0
                model.policy.reset_noise(model.n_envs)

    def _decide(self, engine: EngineKind, observations: Observation) -> Decision:
        """Act, without letting weights that broke since the last update, in a callback say, reach any env."""
        every_model = range(len(self.models))
        try:
            decision = engine.act(observations, self.probes.players)
        except (ValueError, RuntimeError):  # how torch's distributions answer to NaN weights
            if self.learners.guard.check_weights(every_model):
                raise
        else:
            finite = all(np.isfinite(np.asarray(column)).all() for column in decision if column is not None)
            if finite or self.learners.guard.check_weights(every_model):
                return decision
        return engine.act(observations, self.probes.players)

    def _step(self, actions: np.ndarray, callback: BaseCallback) -> Step:
        """Step the env, screen what it gave, and tell the callback."""
        algorithm, guard = self.algorithm, self.learners.guard
        env: Any = algorithm.env
        new_obs, rewards, dones, infos = env.step(actions)
        algorithm.num_timesteps += env.num_envs
        self.probes.count_step()
        observations, next_tasks = self._model_inputs(new_obs), self._tasks_in(new_obs)
        last = {
            slot: map_arrays(np.asarray, self._model_inputs(infos[slot]["terminal_observation"]))
            for slot in dones.nonzero()[0].tolist()
            if infos[slot].get("terminal_observation") is not None
        }
        guard.screen(observations, rewards, infos, last, (self.probes.tasks, next_tasks))
        in_play, probing = guard.active[self.probes.tasks], self.probes.players != self.probes.tasks
        callback.update_locals(locals() | {"self": algorithm})
        keep_going = bool(callback.on_step())
        ends = dones
        if algorithm._run.terminal_on_life_loss:
            ends = dones | np.array([info.get(LIFE_LOST_KEY, False) for info in infos], bool)
        algorithm._last_obs, algorithm._last_episode_starts = new_obs, ends
        self.learners.normalizer.update(select(observations, in_play) if guard.reasons else observations)
        self.learners.reward_scaler.update(rewards, dones)
        self._returns += rewards
        self._lengths += 1
        for slot in (dones & in_play).nonzero()[0]:
            if not probing[slot]:
                algorithm._update_info_buffer([infos[slot]], dones[[slot]])
            self._finish_episode(slot, infos[slot])
        for slot in ((self._lengths == LONG_EPISODE) & in_play).nonzero()[0]:
            self.advice.on_long_episode(self.probes.tasks[slot])
            self.probes.players[slot] = self.probes.tasks[slot]  # or a probe could keep the slot for ever
        self.probes.move_to(next_tasks)
        last = {slot: observation for slot, observation in last.items() if in_play[slot]}
        return Step(observations, rewards, ends, infos, last, keep_going)

    def _finish_episode(self, slot: int, info: dict[str, Any]) -> None:
        total_reward = info["episode"]["r"] if "episode" in info else self._returns[slot]  # Monitor's is unshaped
        task, player, length = int(self.probes.tasks[slot]), int(self.probes.players[slot]), int(self._lengths[slot])
        self._on_episode(Episode(task, player, float(total_reward), length, info.get("is_success")))
        self._returns[slot], self._lengths[slot] = 0, 0
        self.probes.next_episode(slot, length)

    def state(self) -> dict[str, Any]:
        """The episodes in progress, for a checkpoint."""
        discounted = self.learners.reward_scaler.returns
        return {
            "returns": self._returns,
            "lengths": self._lengths,
            "discounted": discounted,
            "probes": self.probes.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._returns, self._lengths = state["returns"], state["lengths"]
        self.learners.reward_scaler.returns = state["discounted"]
        self.probes.restore(state["probes"])
