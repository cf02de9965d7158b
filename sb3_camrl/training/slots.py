"""The training env and its episodes in progress. Only the slots that play are stepped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.curriculum.messages import NOBODY, Episode
from sb3_camrl.multitask import resuming
from sb3_camrl.multitask.env import FAULT_KEY, monitored_return
from sb3_camrl.multitask.masks import MASKS_METHOD, common_mask
from sb3_camrl.multitask.pausing import step_some
from sb3_camrl.multitask.samplers import Critic
from sb3_camrl.multitask.sampling import Samplers
from sb3_camrl.multitask.spaces import Observation, TaskSpaces, arrays_of, assign, map_arrays, select, task_indices
from sb3_camrl.multitask.vec_env import tell_envs
from sb3_camrl.training.advice import LONG_EPISODE, Advice
from sb3_camrl.training.faults import FaultGuard, sound_rows
from sb3_camrl.training.probes import Probes
from sb3_camrl.training.routing import Routing

_WILD = 1e6


class EnvStep(NamedTuple):
    """One step, with a row for every slot. Rewards are raw."""

    new_obs: Any  # the env's own observations; where an episode has ended, already the next one's first
    rewards: np.ndarray
    dones: np.ndarray
    infos: Any
    last_observations: dict[int, Observation]  # of the episodes that ended, by slot, as the models see them
    in_play: np.ndarray  # the slots that stepped, less those of a task that this step has set aside


class Slots:
    """
    :param for_models: From the env's observations to those of the models
    :param memory_size: The most numbers that any policy carries from step to step
    """

    env: VecEnv
    _env_has_masks: bool

    def __init__(
        self,
        routing: Routing,
        probes: Probes,
        guard: FaultGuard,
        advice: Advice,
        samplers: Samplers,
        for_models: Callable[[Any], Observation],
        critic: Critic,
        task_spaces: TaskSpaces,
        memory_size: int,
    ) -> None:
        self.probes, self.tasks, self.samplers, self.for_models = probes, routing.tasks, samplers, for_models
        self.routing = routing
        self.advice, self._guard, self._critic = advice, guard, critic
        self.observations: Any = None
        """What the env shows, or None if the next call of ``learn`` has to start new episodes."""
        self.episode_starts = np.ones(len(self.tasks), bool)
        self.memory = np.zeros((len(self.tasks), memory_size), np.float32) if memory_size else None
        """By slot, what the recurrent policy that plays there remembers of the episode."""
        self._task_masks = np.stack([common_mask(task_spaces, name) for name in task_spaces.names])
        self._returns, self._lengths = np.zeros(len(self.tasks)), np.zeros(len(self.tasks), int)
        self._handed_back, self.on_trial = np.zeros(len(self.tasks), bool), np.zeros(len(self.tasks), bool)

    @property
    def borrowed(self) -> np.ndarray:
        """By slot: whether another task's policy plays its episode, or has played a part."""
        return self.routing.lent | self._handed_back

    @contextmanager
    def using(self, env: VecEnv) -> Iterator[None]:
        """While this lasts, a task's env reports its exception, so that the other slots' step is not lost."""
        self.env, self._env_has_masks = env, env.has_attr(MASKS_METHOD)
        tell_envs(env, "contain_faults", True)
        tell_envs(env, "clear_odds")  # of a run on the same env that was killed
        try:
            yield
        except BaseException:
            self.observations = None  # a step may be half done
            raise
        finally:
            with suppress(OSError, EOFError):  # Ctrl-C can end a SubprocVecEnv's workers too
                tell_envs(env, "contain_faults", False)
                tell_envs(env, "clear_odds")

    def reset(self) -> None:
        """Abandon the episodes in progress."""
        self._forget_episodes(slice(None))
        self.routing.players[:] = self.tasks
        self.send_odds(always=True)  # so that the first episodes are sampled too
        self.observations, self.episode_starts = self.env.reset(), np.ones(len(self.tasks), bool)
        for sampling in self.samplers:
            sampling.returns = None
            sampling.note_starts(self.observations, range(len(self.tasks)))

    def _forget_episodes(self, slots: int | slice) -> None:
        self._returns[slots] = self._lengths[slots] = 0
        self._handed_back[slots] = self.on_trial[slots] = False
        self._clear_memory(slots)

    def _clear_memory(self, slots: Any) -> None:
        if self.memory is not None:
            self.memory[slots] = 0

    def action_masks(self, rows: np.ndarray) -> np.ndarray:
        """By slot. Only these rows' envs are asked."""
        masks = self._task_masks[self.tasks]
        if rows.any() and self._env_has_masks:
            given = self.env.env_method(MASKS_METHOD, indices=np.flatnonzero(rows).tolist())
            masks[rows] = np.reshape(given, (len(given), -1))
        return masks

    def freshest(self, task: int) -> np.ndarray:
        """The task's slots, those whose episodes are the shortest so far first."""
        own = np.flatnonzero(self.tasks == task)
        return own[np.argsort(self._lengths[own], kind="stable")]

    def lend(self, slot: int, player: int) -> bool:
        """For a trial. Whether the episode counts for it, as it does if it has not begun."""
        self.routing.players[slot], self.on_trial[slot] = player, not self._lengths[slot]
        self._handed_back[slot] = not self.on_trial[slot]
        return bool(self.on_trial[slot])

    def end_trials(self, slots: np.ndarray) -> None:
        self.disown(slots)
        self.routing.players[slots], self.on_trial[slots] = self.tasks[slots], False

    def disown(self, slots: np.ndarray) -> None:
        """Their episodes in progress go on under another policy, and so count for neither."""
        self._handed_back[slots] = self._lengths[slots] > 0
        self._clear_memory(slots)  # which means nothing to other weights

    def begin(self) -> None:
        """Before the first step of a call of ``learn``."""
        self.send_odds(always=True)
        self._follow_sampler(self._tasks_in(self.observations))
        self._blame(~sound_rows(self.for_models(self.observations)), self.tasks)
        assign(self.observations, ~self._guard.active[self.tasks], dict.fromkeys(self.observations, 0))

    def send_odds(self, always: bool = False) -> None:
        for sampling in self.samplers:
            if always or sampling.outdated:
                sampling.send_odds(self.env, self._critic)

    def step(self, actions: np.ndarray, playing: np.ndarray) -> EnvStep:
        new_obs: Any
        if playing.all():
            new_obs, rewards, dones, infos = self.env.step(actions)
        else:
            new_obs, rewards, dones, infos = step_some(self.env, actions, playing)
            assign(new_obs, ~playing, select(self.observations, ~playing))
            rewards[~playing] = 0
        last = {
            slot: map_arrays(np.asarray, self.for_models(infos[slot]["terminal_observation"]))
            for slot in dones.nonzero()[0].tolist()
            if infos[slot].get("terminal_observation") is not None
        }
        return EnvStep(new_obs, rewards, dones, infos, last, playing)

    def screen(self, step: EnvStep) -> EnvStep:
        """Report what is faulty, and blank the rows of the tasks that are set aside."""
        faulty = ~sound_rows(step.rewards) | [FAULT_KEY in info for info in step.infos]
        for slot, observation in step.last_observations.items():
            faulty[slot] |= not sound_rows(select(observation, None))[0]
        blamed = np.where(faulty, self.tasks, self._tasks_in(step.new_obs))
        self._blame(faulty | ~sound_rows(self.for_models(step.new_obs)), blamed)
        if not self._guard.reasons:
            return step
        aside = ~self._guard.active[self.tasks]
        step.rewards[aside] = 0
        assign(step.new_obs, aside, dict.fromkeys(step.new_obs, 0))
        last = {slot: observation for slot, observation in step.last_observations.items() if not aside[slot]}
        return step._replace(last_observations=last, in_play=step.in_play & ~aside)

    def _blame(self, faulty: np.ndarray, tasks: np.ndarray) -> None:
        for slot in (faulty & self._guard.active[tasks]).nonzero()[0].tolist():
            if traceback := "".join(tell_envs(self.env, "fault", slots=[slot])):
                self._guard.report(tasks[slot], "raised an exception", traceback)
            else:
                self._guard.report(tasks[slot], "gave a non-finite or enormous observation or reward", diverged=True)

    def advance(self, step: EnvStep, ends: np.ndarray, memory: np.ndarray | None) -> list[tuple[int, Episode]]:
        """Make the step the past, and return the episodes that it ended, with their slots."""
        if memory is not None and self.memory is not None:
            self.memory = np.where(step.in_play[:, None], memory, self.memory)
            self._clear_memory(ends & step.in_play)
        ended = (step.dones & step.in_play).nonzero()[0].tolist()
        for sampling in self.samplers:
            own = {slot: int(self.tasks[slot]) for slot in ended if not self.borrowed[slot]}
            sampling.on_step(step.new_obs, step.rewards, step.dones, step.infos, own)
        self.observations, self.episode_starts = step.new_obs, np.where(step.in_play, ends, self.episode_starts)
        self._returns += step.rewards
        self._lengths += step.in_play
        episodes = [(slot, self._finish_episode(slot, step.infos[slot])) for slot in ended]
        for slot in ((self._lengths == LONG_EPISODE) & step.in_play & ~self.on_trial).nonzero()[0]:
            self.advice.on_long_episode(self.tasks[slot])
            self._handed_back[slot] = self.borrowed[slot]
            self.routing.players[slot] = self.tasks[slot]  # or a probe could keep the slot for ever
        self._follow_sampler(self._tasks_in(step.new_obs))
        return episodes

    def _finish_episode(self, slot: int, info: dict[str, Any]) -> Episode:
        total_reward = monitored_return(info, self._returns[slot])
        player, length = (
            NOBODY if self._handed_back[slot] else int(self.routing.players[slot]),
            int(self._lengths[slot]),
        )
        episode = Episode(
            int(self.tasks[slot]), player, total_reward, length, info.get("is_success"), bool(self.on_trial[slot])
        )
        self.advice.on_episode(episode)
        self._forget_episodes(slot)
        self.probes.next_episode(slot, length)
        return episode

    def wildest_task(self) -> int | None:
        """The one whose observation or return is so large that it may have broken a shared network."""
        arrays = [*arrays_of(self.observations), self._returns] if self.observations is not None else [self._returns]
        sizes = np.max([np.abs(array.reshape(len(array), -1), dtype=float).max(axis=1) for array in arrays], axis=0)
        return int(self.tasks[sizes.argmax()]) if sizes.max() > _WILD else None

    def _tasks_in(self, observations: Any) -> np.ndarray:
        return task_indices(observations, len(self._guard.active)) if None in self.samplers.by_family else self.tasks

    def _follow_sampler(self, tasks: np.ndarray) -> None:
        if tasks is not self.tasks:
            self.tasks[:] = self.routing.players[:] = tasks

    def state(self) -> dict[str, Any]:
        return {
            "records": resuming.episode_records(self.env),
            "observations": self.observations,
            "episode_starts": self.episode_starts,
            "memory": self.memory,
            "returns": self._returns,
            "lengths": self._lengths,
            "handed_back": self._handed_back,
            "probes": self.probes.state(),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Whether the envs could be put back too. If not, they need a reset."""
        self._returns, self._lengths, self._handed_back = state["returns"], state["lengths"], state["handed_back"]
        self.observations, self.episode_starts = state["observations"], state["episode_starts"]
        self.memory = state.get("memory")
        self.probes.restore(state["probes"])
        self.env.reset()
        in_play = np.flatnonzero(self._guard.active[self.tasks]).tolist()
        return resuming.replay_episodes(self.env, state["records"], self.observations, in_play)
