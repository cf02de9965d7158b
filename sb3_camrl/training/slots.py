"""The training env and its episodes in progress. Only the slots that play are stepped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import repeat
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from sb3_camrl.curriculum.messages import NOBODY, Episode
from sb3_camrl.multitask.batched.env import BatchedEnv
from sb3_camrl.multitask.env_batch import EnvBatch, Observations, SingleEnvs, Step, copy_of
from sb3_camrl.multitask.interruptions import episode_records, replay_episodes
from sb3_camrl.multitask.masks import MASKS_METHOD, common_mask
from sb3_camrl.multitask.pausing import VecEnvBatch
from sb3_camrl.multitask.processes import ProcessEnv
from sb3_camrl.multitask.samplers import Critic
from sb3_camrl.multitask.sampling import Samplers
from sb3_camrl.multitask.spaces import Observation, TaskSpaces, arrays_of, assign, task_indices
from sb3_camrl.multitask.vec_env import tell_envs
from sb3_camrl.multitask.vec_wrappers import AssignTasks
from sb3_camrl.suites.pooled import PooledBatch, PooledEnv
from sb3_camrl.training.advice import LONG_EPISODE, Advice
from sb3_camrl.training.faults import FaultGuard, sound_rows
from sb3_camrl.training.probes import Probes
from sb3_camrl.training.routing import Routing
from sb3_camrl.type_aliases import State

_WILD = 1e6
_VERDICTS = np.array([False, True, None])
_LARGEST_SQUARE = float(np.finfo(np.float32).max)


def as_batch(env: VecEnv) -> EnvBatch:
    """The quickest adapter that leaves out nothing of what this env does in a step."""
    if isinstance(env, BatchedEnv | ProcessEnv):
        return env.slots
    inner = env.venv if type(env) is AssignTasks else env
    if type(inner) is DummyVecEnv:
        return SingleEnvs(inner)
    if type(env) is VecMonitor and isinstance(env.venv, PooledEnv) and not env.info_keywords:
        return PooledBatch(env, env.venv)
    return VecEnvBatch(env)


class Slots:
    """
    :param for_models: From the env's observations to those of the models
    :param memory_size: The most numbers that any policy carries from step to step
    """

    env: VecEnv
    _batch: EnvBatch
    _env_has_masks: bool

    def __init__(
        self,
        routing: Routing,
        probes: Probes,
        guard: FaultGuard,
        advice: Advice,
        samplers: Samplers,
        for_models: Callable[[Observations], Observation],
        critic: Critic,
        task_spaces: TaskSpaces,
        memory_size: int,
    ) -> None:
        self.routing = routing
        self.tasks = routing.tasks
        self.probes = probes
        self.samplers = samplers
        self.for_models = for_models
        self.advice = advice
        self._guard = guard
        self._critic = critic
        self.observations: Any = None
        """What the env shows, or None if the next call of ``learn`` has to start new episodes."""
        self.episode_starts = np.ones(len(self.tasks), bool)
        self.memory = np.zeros((len(self.tasks), memory_size), np.float32) if memory_size else None
        """By slot, what the recurrent policy that plays there remembers of the episode."""
        self._task_masks = np.stack([common_mask(task_spaces, name) for name in task_spaces.names])
        self._returns = np.zeros(len(self.tasks))
        self.lengths = np.zeros(len(self.tasks), int)
        """By slot: the steps of its episode so far."""
        self._handed_back = np.zeros(len(self.tasks), bool)
        self.filled: np.ndarray | None = None
        self.lockstep: np.ndarray | None = None
        """These two as on ``EnvBatch``."""
        self.on_trial = np.zeros(len(self.tasks), bool)
        self.interrupted = False
        """An evaluation has played these very envs, so their episodes cannot go on."""
        self.recovering = False
        """A slot that plays has not finished an episode since an evaluation cut one off."""
        self._unfinished: np.ndarray | None = None  # by slot, since the last such cut

    @property
    def borrowed(self) -> np.ndarray:
        """By slot: whether another task's policy plays its episode, or has played a part."""
        return self.routing.lent | self._handed_back

    @contextmanager
    def using(self, env: VecEnv) -> Iterator[None]:
        """While this lasts, a task's env reports its exception, so that the other slots' step is not lost."""
        self.env = env
        self._batch = as_batch(env)
        self.filled = self._batch.filled
        self.lockstep = self._batch.lockstep
        self._env_has_masks = env.has_attr(MASKS_METHOD)
        tell_envs(env, "contain_faults", True)
        tell_envs(env, "clear_odds")  # of a run on the same env that was killed
        try:
            with env.slots.leaving_them_cores() if isinstance(env, ProcessEnv) else nullcontext():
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
        self.routing.hand_back(slice(None))
        self.interrupted = self.recovering = False
        self._unfinished = None
        self.send_odds(always=True)  # so that the first episodes are sampled too
        self.observations = self.env.reset()
        self.episode_starts = np.ones(len(self.tasks), bool)
        for sampling in self.samplers:
            sampling.returns = None
            sampling.note_starts(self.observations, range(len(self.tasks)))

    def restart(self) -> None:
        """Between two rounds, replace the episodes that an evaluation has interrupted."""
        self._reseed()
        self.reset()
        self._unfinished = np.ones(len(self.tasks), bool)
        self.begin()

    def cut_off(self, step: Step) -> None:
        """End the episodes that an evaluation has interrupted, as a time limit would have. They count for nobody."""
        running = step.playing & ~step.dones
        self._handed_back |= running
        self._forget_episodes(~step.playing)
        self.routing.hand_back(~step.playing)
        self.episode_starts = self.episode_starts | ~step.playing
        self.interrupted = False
        self._unfinished = np.ones(len(self.tasks), bool)
        self._reseed()
        step.truncate(running, self.env.reset())
        self.screen(step)

    def restart_lockstep(self, slots: np.ndarray) -> np.ndarray:
        """Start new episodes in the simulators that these slots belong to, if those cannot pause. Returns where."""
        self.observations = copy_of(self.observations)
        restarted = self._batch.restart(slots, self.observations)
        self._forget_episodes(restarted)
        self.routing.hand_back(restarted)
        self.episode_starts = self.episode_starts | restarted
        self._screen_first_observations()
        return restarted

    def _reseed(self) -> None:
        """An env with a generator of its own would go on from the evaluation's seed, each time alike."""
        self.env.seed(int(np.random.randint(2**31)))

    def _forget_episodes(self, slots: slice | np.ndarray) -> None:
        self._returns[slots] = self.lengths[slots] = 0
        self._handed_back[slots] = self.on_trial[slots] = False
        self._clear_memory(slots)

    def _clear_memory(self, slots: int | slice | np.ndarray) -> None:
        if self.memory is not None:
            self.memory[slots] = 0

    def action_masks(self, rows: np.ndarray) -> np.ndarray:
        """By slot. Only these rows' envs are asked."""
        masks = self._task_masks[self.tasks]
        if isinstance(self.env, BatchedEnv):
            masks[rows] = self.env.action_masks()[rows]
        elif rows.any() and self._env_has_masks:
            given = self.env.env_method(MASKS_METHOD, indices=np.flatnonzero(rows).tolist())
            masks[rows] = np.reshape(given, (len(given), -1))
        return masks

    def freshest(self, task: int) -> np.ndarray:
        """The task's slots, those whose episodes are the shortest so far first."""
        own = np.flatnonzero((self.tasks == task) & (True if self.filled is None else self.filled))
        return own[np.argsort(self.lengths[own], kind="stable")]

    def lend(self, slot: int, player: int) -> bool:
        """For a trial. Whether the episode counts for it, as it does if it has not begun."""
        self.routing.players[slot] = player
        self.on_trial[slot] = not self.lengths[slot]
        self._handed_back[slot] = not self.on_trial[slot]
        return bool(self.on_trial[slot])

    def hand_over(self, slots: np.ndarray) -> None:
        """A teacher from outside plays these slots' episodes, which so count for no task's policy."""
        self._handed_back[slots] = True

    def end_trials(self, slots: np.ndarray) -> None:
        self.disown(slots)
        self.routing.hand_back(slots)
        self.on_trial[slots] = False

    def disown(self, slots: np.ndarray) -> None:
        """Their episodes in progress go on under another policy, and so count for neither."""
        self._handed_back[slots] = self.lengths[slots] > 0
        self._clear_memory(slots)  # which means nothing to other weights

    def begin(self) -> None:
        """Before the first step of a call of ``learn``."""
        self.send_odds(always=True)
        self._follow_sampler(self._tasks_in(self.observations))
        self._screen_first_observations()

    def _screen_first_observations(self) -> None:
        self._blame(~sound_rows(self.for_models(self.observations)), self.tasks)
        assign(self.observations, ~self._guard.active[self.tasks], dict.fromkeys(self.observations, 0))

    def send_odds(self, always: bool = False) -> None:
        for sampling in self.samplers:
            if always or sampling.outdated:
                sampling.send_odds(self.env, self._critic)

    def will_play(self, playing: np.ndarray) -> np.ndarray:
        return self._batch.will_play(playing)

    @property
    def step_meanwhile(self) -> bool:
        return self._batch.steps_meanwhile

    def step(self, actions: np.ndarray, playing: np.ndarray, meanwhile: Callable[[], None] | None = None) -> Step:
        """:param meanwhile: What this process does while the envs step in others"""
        self._batch.start(actions, playing)
        if meanwhile is not None:
            meanwhile()
        step = self._batch.step(actions, playing, self.observations)
        if self._unfinished is not None:
            self._unfinished &= ~step.dones
            self.recovering = bool((self._unfinished & step.playing).any())
        return step

    def screen(self, step: Step) -> None:
        """Report what is faulty, and take the tasks that are set aside out of the step."""
        shown = self.for_models(step.observations)
        has_ends = step.final_observations is not step.observations
        results = self.for_models(step.final_observations) if has_ends else step.rewards
        if np.count_nonzero(step.faults) or not _all_sound(step.rewards, shown, results):
            faulty = step.faults | ~sound_rows(step.rewards) | (step.dones & ~sound_rows(results))
            blamed = np.where(faulty, self.tasks, self._tasks_in(step.observations))
            self._blame(faulty | ~sound_rows(shown), blamed)
        if self._guard.reasons:
            aside = ~self._guard.active[self.tasks]
            step.playing = step.playing & ~aside
            step.rewards[aside] = 0
            for observations in (step.observations, step.final_observations):
                assign(observations, aside, dict.fromkeys(observations, 0))

    def _blame(self, faulty: np.ndarray, tasks: np.ndarray) -> None:
        for slot in (faulty & self._guard.active[tasks]).nonzero()[0].tolist():
            if traceback := "".join(tell_envs(self.env, "fault", slots=[slot])):
                self._guard.report(tasks[slot], "raised an exception", traceback)
            else:
                self._guard.report(tasks[slot], "gave a non-finite or enormous observation or reward", diverged=True)

    def advance(self, step: Step, ends: np.ndarray, memory: np.ndarray | None) -> tuple[np.ndarray, list[Episode]]:
        """Make the step the past. Returns the slots whose episodes it ended, and those episodes."""
        playing = step.playing
        if memory is not None and self.memory is not None:
            self.memory = np.where(playing[:, None], memory, self.memory)
            self._clear_memory(ends & playing)
        ended = (step.dones & playing).nonzero()[0]
        for sampling in self.samplers:
            own = {slot: int(self.tasks[slot]) for slot in ended.tolist() if not self.borrowed[slot]}
            sampling.on_step(step.observations, step.rewards, step.dones, {slot: step.info(slot) for slot in own}, own)
        self.observations = step.observations
        self.episode_starts = np.where(playing, ends, self.episode_starts)
        self._returns += step.rewards
        self.lengths += playing
        episodes = self._finish_episodes(step, ended) if len(ended) else []
        if step.dragged_ends is not None:
            self._follow_dragged(step.moved & ~playing, step.dragged_ends)
        for slot in (self.lengths == LONG_EPISODE).nonzero()[0].tolist():
            if playing[slot] and not self.on_trial[slot]:
                self.advice.on_long_episode(self.tasks[slot])
                self._handed_back[slot] = self.borrowed[slot]
                self.routing.hand_back(slot)  # or a probe could keep the slot for ever
        self._follow_sampler(self._tasks_in(step.observations))
        return ended, episodes

    def _finish_episodes(self, step: Step, slots: np.ndarray) -> list[Episode]:
        """Thousands may end at once, so no Python runs for each."""
        tasks = self.tasks[slots]
        players = np.where(self._handed_back[slots], NOBODY, self.routing.players[slots])
        monitored = step.monitored_returns[slots]
        returns = np.where(np.isnan(monitored), self._returns[slots], monitored)
        lengths = self.lengths[slots]
        successes = _VERDICTS[np.nan_to_num(step.success[slots], nan=2).astype(int)]
        columns = tasks, players, returns, lengths, successes, self.on_trial[slots]
        self.advice.on_episodes(tasks, returns)
        self._forget_episodes(slots)
        self.probes.next_episodes(slots, lengths)
        return list(map(tuple.__new__, repeat(Episode), zip(*(column.tolist() for column in columns), strict=True)))

    def _follow_dragged(self, dragged: np.ndarray, ends: np.ndarray) -> None:
        """These envs have stepped although nobody played them, so their episodes count for nobody."""
        self.lengths += dragged
        self._handed_back |= dragged
        self._clear_memory(dragged)
        self.episode_starts = np.where(dragged, ends, self.episode_starts)
        self._forget_episodes(ends)
        self.routing.hand_back(ends)

    def wildest_task(self) -> int | None:
        """The one whose observation or return is so large that it may have broken a shared network."""
        arrays = [*arrays_of(self.observations), self._returns] if self.observations is not None else [self._returns]
        sizes = np.max([np.abs(array.reshape(len(array), -1), dtype=float).max(axis=1) for array in arrays], axis=0)
        return int(self.tasks[sizes.argmax()]) if sizes.max() > _WILD else None

    def _tasks_in(self, observations: Observations) -> np.ndarray:
        return task_indices(observations, len(self._guard.active)) if None in self.samplers.by_family else self.tasks

    def _follow_sampler(self, tasks: np.ndarray) -> None:
        if tasks is not self.tasks:
            self.tasks[:] = self.routing.players[:] = tasks

    def state(self) -> State:
        return {
            "records": episode_records(self.env),
            "observations": self.observations,
            "episode_starts": self.episode_starts,
            "memory": self.memory,
            "returns": self._returns,
            "lengths": self.lengths,
            "handed_back": self._handed_back,
            "probes": self.probes.state(),
        }

    def restore(self, state: State) -> bool:
        """Whether the envs could be put back too. If not, they need a reset."""
        self._returns = state["returns"]
        self.lengths = state["lengths"]
        self._handed_back = state["handed_back"]
        self.observations = state["observations"]
        self.episode_starts = state["episode_starts"]
        self.memory = state.get("memory")
        self.probes.restore(state["probes"])
        self.env.reset()
        in_play = np.flatnonzero(self._guard.active[self.tasks]).tolist()
        return replay_episodes(self.env, state["records"], self.observations, in_play)


def _all_sound(*batches: Observation) -> bool:
    """True only if ``sound_rows`` would be for every row. One sum for a whole array is much quicker."""
    floats = (array for batch in batches for array in arrays_of(batch) if array.dtype.kind == "f")
    return all(float(np.vdot(array, array)) < _LARGEST_SQUARE for array in floats)
