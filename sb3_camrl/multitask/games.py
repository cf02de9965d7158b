"""Episodes outside training, and the two places where they are played: the tasks' own envs, and a ``VecEnv``."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor, is_vecenv_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.env import FAULT_KEY, as_number, monitored_return
from sb3_camrl.multitask.env_batch import TRUNCATED_KEY
from sb3_camrl.multitask.info_values import number_in
from sb3_camrl.multitask.masks import MASKS_METHOD, mask_of
from sb3_camrl.multitask.pausing import can_pause, step_some
from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.sources import count_reset, get_env, n_variants
from sb3_camrl.multitask.spaces import Observation, TaskSpaces, arrays_of, by_key
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.vec_env import tell_envs
from sb3_camrl.multitask.wrapper_state import Statistics, left_unchanged, write_statistics
from sb3_camrl.type_aliases import Info

# Longer than any benchmark's episode: past this, an env is taken never to end.
ENDLESS_STEPS = 200_000
_MAX_OPEN_ENVS = 64
NOT_FINITE = "It gave a non-finite observation or reward."


@dataclass(eq=False)
class Episodes:
    """The episodes to play of one task and, from ``returns`` on, their results.

    :param player: The task whose policy acts
    :param time_limit: Beside the task's own
    :param success_rule: "any" or "last"
    :param info_keywords: Keys of the steps' infos, whose last values in each episode go to ``info_values``
    :param info_keys: All keys of the episodes' last infos
    :param fault: Why they were given up, where faults are contained
    """

    task: str
    player: str
    n_episodes: int
    time_limit: int | None = None
    success_rule: str = "any"
    info_keywords: tuple[str, ...] = ()
    returns: list[float] = field(default_factory=list)
    successes: list[bool | None] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    info_values: list[dict[str, float]] = field(default_factory=list)
    info_keys: set[str] = field(default_factory=set)
    fault: str | None = None

    @property
    def steps(self) -> int:
        return sum(self.lengths)


def evaluation_episodes(
    names: Iterable[str], tasks: TaskSet | None, n_each: int, run: RunSettings, info_keywords: tuple[str, ...]
) -> list[Episodes]:
    """What an evaluation plays of these tasks. A suite's have their official length, whatever training's was."""
    official = tasks.suite_tasks if tasks else ()
    limits = {name: None if name in official else run.max_episode_steps for name in names}
    return [Episodes(name, name, n_each, limit, run.success, info_keywords) for name, limit in limits.items()]


@dataclass(frozen=True)
class Rules:
    """How episodes are played.

    :param masked: The policies need action masks.
    :param batched: One network acts for all tasks, so they gain from being played together.
    :param contain_faults: A task that raises, or gives numbers that are not finite, is given up and the others go on.
    """

    masked: bool = False
    batched: bool = False
    contain_faults: bool = False


class Game:
    """One env's episode in progress."""

    def __init__(self, episodes: Episodes, spaces: TaskSpaces) -> None:
        self.episodes = episodes
        self.spaces = spaces
        self.observation: Any = None
        self.action: Any = None
        self.masks: Any = None
        self.memory: Sequence[np.ndarray] = ()  # a recurrent policy's state, each part (layers, units)
        self.under_way = False

    def common_observation(self) -> Observation:
        """The observation in the set's common space."""
        return self.spaces.encode(self.episodes.task, self.observation)

    def with_task(self, one_hot: np.ndarray) -> dict[str, np.ndarray]:
        """The observation as a task-set env shows it."""
        return self.spaces.with_task(self.common_observation(), one_hot)

    def choose(self, common_action: np.ndarray) -> None:
        self.action = self.spaces.decode(self.episodes.task, common_action)

    def begin(self) -> None:
        self.under_way = True
        self.length = 0
        self.total_reward = 0.0
        self.success: bool | None = None
        self.info_values: dict[str, float] = {}

    def count_step(self, reward: float, info: Info, ended: bool) -> None:
        episodes = self.episodes
        self.reward = reward
        self.info = info
        self.length += 1
        self.total_reward += reward
        self.success = judge_success(episodes.success_rule, self.success, info)
        for keyword in episodes.info_keywords:
            if info.get(keyword) is not None:
                self.info_values[keyword] = number_in(info, keyword)
        self.under_way = not (ended or self.length == episodes.time_limit)
        if self.under_way and episodes.time_limit is None and self.length >= ENDLESS_STEPS:
            raise RuntimeError(
                f"An episode of task {episodes.task!r} has not ended in {ENDLESS_STEPS:,} steps. Set max_episode_steps."
            )

    def record(self, total_reward: float) -> None:
        self.episodes.returns.append(total_reward)
        self.episodes.lengths.append(self.length)
        self.episodes.successes.append(self.success)
        self.episodes.info_values.append(self.info_values)
        self.episodes.info_keys.update(self.info)


class EnvGame(Game):
    """A game on one env of a task, in that task's own spaces."""

    def __init__(self, episodes: Episodes, spaces: TaskSpaces, env: gym.Env, n_episodes: int, seed: int) -> None:
        super().__init__(episodes, spaces)
        self.env = env
        self.episodes_left = n_episodes
        self._seed: int | None = seed

    def reset(self) -> None:
        count_reset(self.env)
        self.observation, _ = self.env.reset(seed=self._seed)
        self._seed = None  # a family starts again from its first member at every seed
        self.begin()

    def step(self) -> None:
        self.observation, reward, terminated, truncated, info = self.env.step(self.action)
        self.count_step(as_number(reward), info, terminated or truncated)
        if not self.under_way:
            self.record(self.total_reward)
            self.episodes_left -= 1


def as_fault(error: Exception, task: str, rules: Rules) -> str:
    """What to note of a task's error. Unless faults are contained, it is raised under the task's name."""
    if not rules.contain_faults:
        error.add_note(f"Raised by task {task!r}.")
        raise error
    return repr(error)


class TaskGames:
    """Games on new envs of the tasks, or on the env objects that were given as tasks.

    :param statistics: By task, those of training's wrappers
    """

    def __init__(
        self,
        task_set: TaskSet,
        asked: Sequence[Episodes],
        seed: int,
        rules: Rules,
        statistics: Mapping[str, Statistics] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.playing: list[EnvGame] = []
        self._task_set = task_set
        self._waiting = list(asked)
        self._seed = seed
        self._rules = rules
        self._statistics = statistics or {}
        self._render_mode = render_mode
        self._open_envs = ExitStack()
        self._all_under_way = False
        # With no batch to gain, one env at a time stays in the cache. A user's envs may share a random generator.
        self._one_at_a_time = not rules.batched and all(each.task in task_set.suite_tasks for each in asked)

    def start_episodes(self) -> Iterator[EnvGame]:
        """Reset the envs whose episodes have ended, and go on to other tasks once these are done."""
        while not self._all_under_way:
            self.playing = [game for game in self.playing if game.episodes_left and not game.episodes.fault]
            if not self.playing and self._waiting:
                self._open_next()
            self._all_under_way = bool(self.playing) or not self._waiting
            for game in self.playing:
                if not game.under_way and self._advance(game, game.reset):
                    yield game

    def step(self) -> Iterator[EnvGame]:
        for game in self.playing:
            if self._advance(game, game.step):
                yield game

    def _advance(self, game: EnvGame, move: Callable[[], None]) -> bool:
        """Reset or step a game. False if that has failed."""
        try:
            move()
            if self._rules.masked and game.under_way:
                game.masks = mask_of(game.env, game.spaces, game.episodes.task)
            if self._rules.contain_faults and not is_finite(game.common_observation(), game.total_reward):
                raise ValueError(NOT_FINITE)
        except Exception as error:
            game.episodes.fault = as_fault(error, game.episodes.task, self._rules)
            self._all_under_way = False
            return False
        self._all_under_way &= game.under_way
        return True

    def _open_next(self) -> None:
        """Episodes that need an env object which is already in play keep waiting."""
        self.close()
        for episodes in self._waiting[: 1 if self._one_at_a_time else _MAX_OPEN_ENVS]:
            try:
                envs = self._open(episodes.task)
            except Exception as error:
                episodes.fault = as_fault(error, episodes.task, self._rules)
                envs = []
            if any(game.env.unwrapped is env.unwrapped for game in self.playing for env in envs):
                continue
            self._waiting.remove(episodes)
            for index, env in enumerate(envs[: episodes.n_episodes]):
                share = len(range(index, episodes.n_episodes, len(envs)))
                self.playing.append(EnvGame(episodes, self._task_set.spaces, env, share, self._seed + index))

    def _open(self, task: str) -> list[gym.Env]:
        self._task_set.spaces.index(task)  # which names the tasks if this is none of them
        source = self._task_set.sources[task]
        envs = []
        for index in range(n_variants(source)):
            env, is_new = get_env(task, source, self._render_mode, index)
            if is_new:
                self._open_envs.callback(env.close)
            else:
                self._open_envs.enter_context(left_unchanged([env]))
            if task in self._statistics:
                write_statistics(env, self._statistics[task])
            envs.append(env)
        return envs

    def close(self) -> None:
        self._open_envs.close()


class SlotGame(Game):
    """A game in one slot of a task-set ``VecEnv``, which speaks the common spaces.

    :param plan: Whose episode the slot plays, one after another and over again
    """

    def __init__(self, slot: int, plan: list[Episodes], n_to_play: int, spaces: TaskSpaces) -> None:
        super().__init__(plan[0], spaces)
        self.slot = slot
        self.plan = plan
        self.n_played = 0
        self.n_to_play = n_to_play

    @property
    def counts(self) -> bool:
        """A slot that cannot be paused steps on after its plan is done, until all are."""
        return self.n_played < self.n_to_play

    @property
    def next_in_plan(self) -> Episodes:
        return self.plan[self.n_played % len(self.plan)]

    def common_observation(self) -> Observation:
        return self.spaces.without_task(self.observation)

    def with_task(self, one_hot: np.ndarray) -> dict[str, np.ndarray]:
        return self.observation

    def choose(self, common_action: np.ndarray) -> None:
        self.action = common_action


class VecEnvGames:
    """Games on a task-set ``VecEnv``, behind its wrappers, within ``evaluating_on``. Slots are told what to play.

    :param seed: None lets the env go on with its own random numbers.
    """

    def __init__(
        self,
        env: VecEnv,
        spaces: TaskSpaces,
        asked: Sequence[Episodes],
        seed: int | None,
        rules: Rules,
    ) -> None:
        self.playing: list[SlotGame] = []
        self._env = env
        self._spaces = spaces
        self._asked = asked
        self._seed = seed
        self._rules = rules
        self._is_monitored = is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]
        self._has_masks = rules.masked and env.has_attr(MASKS_METHOD)
        self._may_pause = can_pause(env) and isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv)
        self._must_start = True

    def start_episodes(self) -> Iterator[SlotGame]:
        while self._must_start:
            self._start()
        counting = [game for game in self.playing if game.counts]
        if self._may_pause or not counting:  # then the draws are those of the same episodes on the tasks' own envs
            self.playing = counting
        for game in self.playing:
            if not game.under_way:
                game.episodes = game.next_in_plan
                game.begin()
                yield game

    def _start(self) -> None:
        """Deal the episodes to the slots, and reset. After a fault, the other tasks start over."""
        self._must_start = False
        asked = [episodes for episodes in self._asked if not episodes.fault]
        for episodes in asked:
            episodes.returns = []
            episodes.successes = []
            episodes.lengths = []
            episodes.info_values = []
        self.playing = self._deal(asked) if asked else []
        if not self.playing:
            return
        tell_envs(self._env, "contain_faults", self._rules.contain_faults)
        for game in self.playing:
            tasks = [self._spaces.index(episodes.task) for episodes in game.plan]
            tell_envs(self._env, "follow_plan", tasks, slots=[game.slot])
        if self._seed is not None:
            self._env.seed(self._seed)
        self._observe(self._env.reset())

    def _deal(self, asked: list[Episodes]) -> list[SlotGame]:
        """Share the episodes out. If the tasks have equally many slots, each keeps its own, as in training."""
        slots = range(self._env.num_envs)
        n_tasks = len(self._spaces.names)
        if len(slots) % n_tasks:
            shares = [(slots, [episodes for _ in range(asked[0].n_episodes) for episodes in asked])]
        else:
            shares = [(slots[self._spaces.index(each.task) :: n_tasks], [each] * each.n_episodes) for each in asked]
        games = []
        for own_slots, turns in shares:
            for place, slot in enumerate(own_slots):
                plan = turns[place :: len(own_slots)]
                games.append(SlotGame(slot, plan or turns[:1], len(plan), self._spaces))
        return sorted(games, key=lambda game: game.slot)

    def step(self) -> Iterator[SlotGame]:
        observations, rewards, dones, infos = self._step_slots()
        for game in self.playing:
            reward = float(rewards[game.slot])
            info = infos[game.slot]
            if FAULT_KEY in info or (self._rules.contain_faults and not math.isfinite(reward)):
                self._give_up(game.episodes, game.slot)
                return
            # Behind a Monitor, an end without its summary is a lost life, unless an outer time limit has made it.
            is_whole = "episode" in info or info.get(TRUNCATED_KEY) or not self._is_monitored
            game.count_step(reward, info, bool(dones[game.slot] and is_whole))
            if game.counts:
                if not game.under_way:
                    game.record(monitored_return(info, game.total_reward))
                yield game
            game.n_played += not game.under_way
        self._observe(observations)

    def _step_slots(self) -> VecEnvStepReturn:
        slots = [game.slot for game in self.playing]
        chosen = np.stack([game.action for game in self.playing])
        if len(slots) == self._env.num_envs:
            return self._env.step(chosen)
        actions = np.zeros((self._env.num_envs, *chosen.shape[1:]), chosen.dtype)
        actions[slots] = chosen
        return step_some(self._env, actions, np.isin(np.arange(self._env.num_envs), slots))

    def _observe(self, observations: VecEnvObs) -> None:
        for game in self.playing:
            game.observation = {key: batch[game.slot] for key, batch in by_key(observations).items()}
            if self._rules.contain_faults and not is_finite(game.observation, 0.0):
                self._give_up(game.next_in_plan, game.slot)
                return
        if self._has_masks:
            slots = [game.slot for game in self.playing]
            for game, masks in zip(self.playing, self._env.env_method(MASKS_METHOD, indices=slots), strict=True):
                game.masks = np.ravel(masks)

    def _give_up(self, episodes: Episodes, slot: int) -> None:
        traceback = "".join(tell_envs(self._env, "fault", slots=[slot])).strip()
        episodes.fault = traceback.splitlines()[-1] if traceback else NOT_FINITE
        self._must_start = True

    def close(self) -> None:
        """The env is the caller's, and stays open."""


def is_finite(observation: Observation, reward: float) -> bool:
    return math.isfinite(reward) and all(np.isfinite(array).all() for array in arrays_of(observation))
