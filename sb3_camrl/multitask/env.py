"""The Gymnasium env of a task set."""

import os
import signal
import traceback
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.core import RenderFrame
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env.base_vec_env import CloudpickleWrapper

from sb3_camrl.multitask.masks import common_mask, mask_of
from sb3_camrl.multitask.sources import TaskSource, count_reset, get_env, reset_count
from sb3_camrl.multitask.spaces import TASK_KEY, TaskSpaces, by_key, map_arrays
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.wrapper_state import Statistics, left_unchanged, read_statistics, write_statistics
from sb3_camrl.type_aliases import Info, Keywords, ResetResult, State, StepResult

FAULT_KEY = "sb3_camrl.fault"
LIFE_LOST_KEY = "life_lost"
ODDS_OPTION = "member_odds"
# Longer episodes are not recorded, and start again when a run resumes.
MAX_RECORDED_STEPS = 10_000


def as_number(reward: SupportsFloat) -> float:
    """An env may give an array of one entry."""
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def monitored_return(info: Info, summed: float) -> float:
    """The return that a ``Monitor`` saw, or else ``summed``. An env may have its own use for the key "episode"."""
    episode = info.get("episode")
    return as_number(episode["r"] if isinstance(episode, Mapping) and "r" in episode else summed)


def _generator(state: State) -> np.random.Generator:
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    return np.random.Generator(bits)


class PlayableTasks(Protocol):
    """What the env needs of a ``TaskSet``."""

    sources: dict[str, TaskSource]
    suite_tasks: tuple[str, ...]

    @property
    def spaces(self) -> TaskSpaces: ...


class _SharedByCopies(partial):
    def __deepcopy__(self, memo: object) -> Self:
        return self


class TaskSetEnv(gym.Env):
    """Plays one task per episode, in the set's common spaces, and shows which as a one-hot under ``"task"``.

    :param object_index: Which env to play of a task that was given as several env objects
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 30}  # noqa: RUF012 (Gymnasium's own form)

    def __init__(self, task_set: PlayableTasks, render_mode: str | None = None, object_index: int = 0) -> None:
        self.task_set: Any = task_set
        self.render_mode = render_mode
        self._spec: EnvSpec | None = None
        self._spaces = task_set.spaces
        self._names = task_set.spaces.names
        self.observation_space = self._spaces.env_observation_space()
        self.action_space = self._spaces.action
        self._object_index = object_index
        self._envs: dict[int, gym.Env] = {}
        self._new_envs: list[gym.Env] = []  # those that are this env's to close
        self._reset_count = 0  # of the current task's env, after this episode's reset
        self._statistics: dict[str, Statistics] = {}  # by task, for the envs that have yet to be made
        self._observation: dict[str, np.ndarray] = {}  # the latest
        self._plan: deque[int] = deque()
        self._evaluation: ExitStack | None = None
        self._attributes: dict[str, object] = {}  # for the envs that have yet to be made
        self._pending_seeds: dict[int, int] = {}
        self._success: bool | None = None
        self._record: State | None = None
        self._odds: dict[int | None, np.ndarray | None] = {}
        self._own_handlers: dict[int, Any] = {}
        self._masks_failed = False
        self._added_tasks_limit: int | None = None
        self._episode_steps = 0
        self.contain_faults(False)
        self.judge_success_by("any")
        self.assign_tasks(first=0, stride=1)

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        """Each wrapper copies the spec, and through an entry point such as ``tasks.make_env`` would copy all tasks."""
        if spec is not None and callable(spec.entry_point):
            spec = replace(spec, entry_point=_SharedByCopies(spec.entry_point))
        self._spec = spec

    @property
    def n_tasks(self) -> int:
        return len(self._names)

    @property
    def task_name(self) -> str:
        """The name of the task that is being played."""
        return self._names[self._task]

    def assign_tasks(self, first: int, stride: int) -> None:
        """From the next reset on, play tasks ``first``, ``first + stride``, ... (mod the number of tasks)."""
        self._first = first
        self._stride = stride
        self._task = self._next_task = first % len(self._names)

    def begin_evaluation(self, is_training: bool) -> None:
        """Until ``end_evaluation``, episodes leave no trace in this env's turns, or in the envs that train."""
        self._evaluation = ExitStack()
        kept = {name: getattr(self, name) for name in ("_next_task", "_odds", "_containing", "_fault")}
        kept |= {"_pending_seeds": dict(self._pending_seeds)} if is_training else {}
        self._evaluation.callback(vars(self).update, kept | {"_plan": deque(), "_record": None})
        may_train = [env for env in self._envs.values() if is_training or env not in self._new_envs]
        self._evaluation.enter_context(left_unchanged(may_train))
        self.clear_odds()

    def follow_plan(self, tasks: list[int]) -> None:
        """From the next reset to the end of the evaluation, play these tasks in turn."""
        self._plan = deque(tasks)

    def end_evaluation(self) -> None:
        if self._evaluation is not None:
            self._evaluation.close()
            self._evaluation = None

    def is_interrupted(self) -> bool:
        """Whether someone else has reset the current task's env, which is an env object, during this episode."""
        env = self._envs.get(self._task)
        if env is None or not self._reset_count:
            return False
        inner_is_interrupted = getattr(env.unwrapped, "is_interrupted", bool)  # a family has members
        return reset_count(env) != self._reset_count or inner_is_interrupted()

    def replay_episode(self) -> bool:
        """Bring an interrupted env back to where its episode stood, by the same steps. False if it gets elsewhere."""
        record = self._record
        expected = self._observation
        if record is None:
            return False
        try:
            with left_unchanged([self.current_env()]):
                observation, total_reward = self._repeat(record)
        except Exception:  # the reset that follows reports a task that is broken
            return False
        is_same = all(np.array_equal(part, expected[key]) for key, part in self._observe(observation).items())
        return is_same and total_reward == record["return"]

    def _repeat(self, record: State) -> tuple[object, float]:
        """Play a record's actions. Returns the last observation, and the return or NaN if the episode ends."""
        env = self.current_env()
        odds = record.get("draw", {}).get("member_odds")
        keywords: Keywords = {} if odds is None else {"options": {ODDS_OPTION: odds}}
        env.np_random = _generator(record["generator"])
        self._reset_count = count_reset(env)
        observation, _ = env.reset(seed=record["seed"], **keywords)
        total_reward = 0.0
        for action in record["actions"]:
            own_action = self._spaces.decode(self.task_name, action.copy()[()])
            observation, reward, terminated, truncated, _ = env.step(own_action)
            if terminated or truncated:
                return observation, np.nan
            total_reward += as_number(reward)
        return observation, total_reward

    def task_statistics(self) -> dict[str, Statistics]:
        """The statistics that each task's wrappers have learned. A suite's wrappers learn none."""
        envs = {self._names[task]: env for task, env in self._envs.items()}
        found = {name: read_statistics(env) for name, env in envs.items() if name not in self.task_set.suite_tasks}
        return self._statistics | {name: statistics for name, statistics in found.items() if statistics}

    def set_task_statistics(self, by_task: Mapping[str, Statistics]) -> None:
        if self.n_tasks == 1:  # a model may know a lone task by another name
            by_task = dict(zip(self._names, by_task.values(), strict=False))
        self._statistics |= by_task
        for task, env in self._envs.items():
            if self._names[task] in by_task:
                write_statistics(env, by_task[self._names[task]])

    def judge_success_by(self, rule: str) -> None:
        """Set whether ``info["is_success"]`` tells of "any" step so far, or of the "last"."""
        self._success_rule = rule

    def limit_added_tasks(self, max_episode_steps: int | None) -> None:
        """Set a time limit for the tasks that are no suite's."""
        self._added_tasks_limit = max_episode_steps

    def set_odds(self, odds: np.ndarray, family: int | None) -> None:
        """From the next reset on, draw the task by these odds or, given a family's index, that task's member."""
        self._odds[family] = odds

    def clear_odds(self) -> None:
        self._odds = {}

    def wrapped_task_set(self) -> CloudpickleWrapper:
        """The task set, in a form that can leave a ``SubprocVecEnv`` worker even if it holds lambdas."""
        return CloudpickleWrapper(self.task_set)

    def current_env(self) -> gym.Env:
        """The current task's env. It is made on first use, since a training slot only ever needs one."""
        if self._task not in self._envs:
            name = self._names[self._task]
            env, is_new = get_env(name, self.task_set.sources[name], self.render_mode, self._object_index)
            self._envs[self._task] = env
            if is_new:
                self._new_envs.append(env)
            elif self._evaluation is not None:
                self._evaluation.enter_context(left_unchanged([env]))
            if name in self._statistics:
                write_statistics(env, self._statistics[name])
            for attribute, value in self._attributes.items():
                env.set_wrapper_attr(attribute, value, force=False)
        return self._envs[self._task]

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        super().reset(seed=seed)
        if seed is not None:
            self.assign_tasks(self._first, self._stride)
            self._pending_seeds = dict.fromkeys(range(len(self._names)), seed)
        self._task = self._next_task
        self._next_task = (self._task + self._stride) % len(self._names)
        self._success = None
        self._episode_steps = 0
        if self._plan:
            self._task = self._plan[0]
            self._plan.rotate(-1)
        if (odds := self._odds.get(None)) is not None:
            self._task = int(self.np_random.choice(len(odds), p=odds))
            # With a seed from this env's generator, a checkpoint needs none of the waiting tasks'.
            self._pending_seeds[self._task] = int(self.np_random.integers(2**31))
        try:
            return self._reset_task(options)
        except Exception as error:
            self._on_error(error)
        return self._blank(), {}

    def _reset_task(self, options: Keywords | None) -> ResetResult:
        env = self.current_env()
        seed = self._pending_seeds.pop(self._task, None)
        member_odds = self._odds.get(self._task)
        self._record = None
        self._reset_count = count_reset(env)
        if isinstance(env.np_random, np.random.Generator) and not options:
            self._record = {"seed": seed, "generator": env.np_random.bit_generator.state, "actions": [], "return": 0.0}
            if self._odds:
                own_generator = self.np_random.bit_generator.state
                self._record["draw"] = {"task": self._task, "generator": own_generator, "member_odds": member_odds}
        if member_odds is not None:
            options = (options or {}) | {ODDS_OPTION: member_odds}
        observation, info = env.reset(
            seed=seed, **{"options": options} if options else {}
        )  # SB3 asks no more of an env
        return self._observe(observation), info

    def step(self, action: np.ndarray) -> StepResult:
        masks_failed = self._masks_failed  # which only a step can report
        self._masks_failed = False
        try:
            if not masks_failed:
                return self._step_task(action)
        except Exception as error:
            self._on_error(error)
        return self._blank(), np.nan, False, False, {FAULT_KEY: True}

    def _step_task(self, action: np.ndarray) -> StepResult:
        recorded_action = np.array(action)  # a copy, since some envs clip the action in place
        own_action = self._spaces.decode(self._names[self._task], action)
        env = self.current_env()
        if reset_count(env) != self._reset_count:
            raise ValueError("Two episodes are being played on one env object. Pass a function that makes a new env.")
        observation, reward, terminated, truncated, info = env.step(own_action)
        reward = as_number(reward)
        self._episode_steps += 1
        if self._episode_steps == self._added_tasks_limit and self.task_name not in self.task_set.suite_tasks:
            truncated = True
        if self._record is not None:
            self._record["actions"].append(recorded_action)
            self._record["return"] += reward
            if len(self._record["actions"]) > MAX_RECORDED_STEPS:
                self._record = None
        self._success = judge_success(self._success_rule, self._success, info)
        if self._success is not None:  # on every step, since an outer TimeLimit may make any step the last
            info = {**info, "is_success": self._success}
        return self._observe(observation), reward, bool(terminated), bool(truncated), info

    def action_masks(self) -> np.ndarray:
        """The common actions that are allowed now: the task's own, less those that its ``action_masks`` rules out."""
        name = self._names[self._task]
        try:
            return mask_of(self.current_env(), self._spaces, name)
        except Exception as error:
            self._on_error(error)
        self._masks_failed = True
        return common_mask(self._spaces, name)

    def contain_faults(self, contain: bool) -> None:
        """Set whether an exception of the task gives a blank step, and leaves its traceback in ``fault()``."""
        self._containing = contain
        self._fault = ""
        self._masks_failed = False

    def leave_signals_to(self, process_id: int | None) -> None:
        """In a ``SubprocVecEnv`` worker, outlive Ctrl-C and SIGTERM while that process saves. None undoes it."""
        for number, handler in self._own_handlers.items():
            signal.signal(number, handler)
        ignored = [] if process_id in (None, os.getpid()) else [signal.SIGINT, signal.SIGTERM]
        self._own_handlers = {number: signal.signal(number, signal.SIG_IGN) for number in ignored}

    def fault(self) -> str:
        return self._fault

    def _on_error(self, error: Exception) -> None:
        if not self._containing:
            error.add_note(f"Raised by task {self._names[self._task]!r}.")
            raise error
        self._fault = "".join(traceback.format_exception(error))

    def _blank(self) -> dict[str, np.ndarray]:
        """NaN where possible and for the one-hot's 1, since from a reset a VecEnv passes on only the observation."""
        parts = by_key(self.observation_space)
        blank = {
            key: np.full(part.shape, np.nan if part.dtype.kind == "f" else 0, part.dtype) for key, part in parts.items()
        }
        blank[TASK_KEY][np.arange(len(self._names)) != self._task] = 0
        return blank

    def episode_record(self) -> State | None:
        """What it takes to play the current episode again: its random state at the start, and the actions."""
        return self._record and self._record | {"actions": np.array(self._record["actions"])}

    def rewind(self, record: State) -> None:
        """Make the next reset start the recorded episode."""
        if draw := record.get("draw"):  # the samplers send their odds again before the episode after
            self._task = self._next_task = draw["task"]
            self.np_random = _generator(draw["generator"])
            self._odds = {self._task: draw["member_odds"]}
        self.current_env().np_random = _generator(record["generator"])
        self._pending_seeds = {} if record["seed"] is None else {self._task: record["seed"]}

    def _observe(self, observation: object) -> dict[str, np.ndarray]:
        one_hot = np.zeros(len(self._names), np.float32)
        one_hot[self._task] = 1
        # A copy, since an env may write its next reset's observation into the array of its last one.
        encoded = map_arrays(np.array, self._spaces.encode(self._names[self._task], observation))
        self._observation = self._spaces.with_task(encoded, one_hot)
        return self._observation

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or self.current_env().has_wrapper_attr(name)

    def get_wrapper_attr(self, name: str) -> Any:
        """This env's attribute, or else that of the current task's env."""
        return getattr(self, name) if hasattr(self, name) else self.current_env().get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: object, *, force: bool = True) -> bool:
        """Set this env's attribute, or else that of every task that has one, also in envs that are made later."""
        if hasattr(self, name):
            return super().set_wrapper_attr(name, value, force=force)
        self.current_env()
        self._attributes[name] = value
        found = [env.set_wrapper_attr(name, value, force=force) for env in self._envs.values()]
        return any(found)

    def render(self) -> RenderFrame | list[RenderFrame] | None:
        return self.current_env().render()

    def close(self) -> None:
        """An env object that was given as a task stays open, since others may play it too."""
        for env in self._new_envs:
            env.close()
        self._new_envs.clear()
        self._envs.clear()
