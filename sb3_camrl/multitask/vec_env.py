"""Vectorised task-set envs. In a training env, slot ``i`` always plays task ``i mod T``."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.env import TaskSetEnv
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.task_set import TaskSet

_TRANSPARENT_WRAPPERS = {
    "AssignTasks",
    "VecMonitor",
    "VecTransposeImage",
    "Monitor",
    "TimeLimit",
    "PatchedTimeLimit",  # RL Zoo's
    "OrderEnforcing",
    "PassiveEnvChecker",
}


def assign_tasks(env: VecEnv, backwards: bool = False) -> None:
    for slot in range(env.num_envs):
        env.env_method("assign_tasks", env.num_envs - 1 - slot if backwards else slot, env.num_envs, indices=slot)


class AssignTasks(VecEnvWrapper):
    """RL Zoo's ``vec_env_wrapper``: slot ``i`` of ``n`` plays tasks ``i``, ``i + n``, ... (mod T).

    With ``n`` a multiple of T each slot keeps one task, as training needs. A single slot walks through all of them.

    Training keeps your own wrappers of such a ``VecEnv`` in the loop, and they see zeros from an env that is idle.
    ``evaluate``, ``export`` and a loaded model's new envs cannot repeat them. They warn of that or, if the wrappers
    change the spaces, refuse. Use SB3's ``evaluate_policy`` behind the same wrappers, or wrap the tasks instead.

    :param venv: A ``VecEnv`` of envs from ``TaskSet.make_env``
    :param observation_space: As in SB3's ``VecEnvWrapper``
    :param action_space: As in SB3's ``VecEnvWrapper``
    """

    _backwards = False

    def count_slots_backwards(self) -> None:
        self._backwards = True

    def reset(self) -> VecEnvObs:
        assign_tasks(self.venv, self._backwards)
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()


def wrapped_task_set(env: VecEnv) -> TaskSet | None:
    return env.env_method("wrapped_task_set", indices=0)[0].var if env.has_attr("wrapped_task_set") else None


def share_episodes_equally(env: VecEnv, n_episodes: int) -> int:
    """The fewest episodes, from ``n_episodes`` up, of which SB3's ``evaluate_policy`` gives each task as many."""
    if (task_set := wrapped_task_set(env)) is None or len(task_set) == 1:
        return n_episodes
    if (assigning := unwrap_vec_wrapper(env, AssignTasks)) is None:
        multiple = len(task_set) * env.num_envs  # each slot goes through all tasks, from wherever it stands
    else:
        multiple = len(task_set)
        if env.num_envs % len(task_set):  # SB3 gives the spare episodes to the last slots, so those must lead
            assigning.count_slots_backwards()
    if (equal := multiple * math.ceil(n_episodes / multiple)) != n_episodes:
        print(f"Evaluating on {equal} episodes, not {n_episodes}, so that all {len(task_set)} tasks weigh equally.")
    return equal


class JudgeSuccess(VecEnvWrapper):
    """Writes ``info["is_success"]`` of a plain ``VecEnv`` as a task-set env does, once it has a rule."""

    success_rule: str | None = None

    def __init__(self, venv: VecEnv, *spaces: gym.Space) -> None:
        super().__init__(venv, *spaces)
        self._success: list[bool | None] = [None] * venv.num_envs

    def reset(self) -> VecEnvObs:
        self._success = [None] * self.num_envs
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observation, rewards, dones, infos = self.venv.step_wait()
        for slot, info in enumerate(infos):
            success = judge_success(self.success_rule, self._success[slot], info) if self.success_rule else None
            self._success[slot] = None if dones[slot] else success
            if success is not None:
                info["is_success"] = success
        return observation, rewards, dones, infos


class SingleTask(JudgeSuccess):
    """A plain ``VecEnv`` as a set of one task."""

    success_rule = "any"

    def __init__(self, venv: VecEnv, task_spaces: TaskSpaces, task_set: TaskSet | None) -> None:
        super().__init__(venv, task_spaces.env_observation_space(), task_spaces.action)
        self.task_spaces, self.task_set = task_spaces, task_set
        (self._name,) = task_spaces.names

    def _observe(self, observation: Any, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
        encoded = self.task_spaces.encode(self._name, observation)
        return self.task_spaces.with_task(encoded, np.ones((*batch, 1), np.float32))

    def reset(self) -> VecEnvObs:
        return self._observe(super().reset(), (self.num_envs,))

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self.task_spaces.decode(self._name, actions))

    def step_wait(self) -> VecEnvStepReturn:
        observation, rewards, dones, infos = super().step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = self._observe(info["terminal_observation"], ())
        return self._observe(observation, (self.num_envs,)), rewards, dones, infos


def make_training_env(
    task_set: TaskSet, envs_per_task: int, max_episode_steps: int | None, tasks: Sequence[int] | None = None
) -> VecEnv:
    """:param tasks: Those that get slots, by default all"""
    played = range(len(task_set)) if tasks is None else tasks
    n_slots = envs_per_task * len(played)

    def make_slot(slot: int) -> gym.Env:
        env = TaskSetEnv(task_set, use_given_envs=slot < len(played))
        env.assign_tasks(played[slot % len(played)], len(task_set))
        env.current_env()  # now, so that a broken factory fails in the constructor
        return Monitor(gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env)

    return DummyVecEnv([partial(make_slot, slot) for slot in range(n_slots)])


def make_pooled_env(
    task_set: TaskSet, envs_per_task: int, max_episode_steps: int | None, seed: int | None, replaces: VecEnv | None
) -> VecEnv:
    """The training env on envpool.

    :param replaces: The env that RL Zoo made. This env's episodes go beside its monitor files.
    """
    if task_set.timeout is not None:
        raise ValueError("simulator='envpool' runs all tasks in this process, so it cannot go with isolate=True.")
    if task_set.make_pooled_env is None:
        raise ValueError(
            f"simulator='envpool' needs a Meta-World or MiniGrid suite, without v1 rewards, families or added tasks, "
            f"not {task_set}."
        )
    monitor_file = monitor_beside(replaces, "envpool", "simulator='envpool'")
    seed = int(np.random.randint(2**31)) if seed is None else seed
    return VecMonitor(task_set.make_pooled_env(task_set, envs_per_task, seed, max_episode_steps), monitor_file)


def monitor_beside(replaced: VecEnv | None, name: str, setting: str) -> str | None:
    """Check that a setting may replace this env, and name a monitor file beside the env's own, if it has any."""
    if replaced is None:
        return None
    if not isinstance(replaced.unwrapped, DummyVecEnv) or added_wrappers(replaced):
        raise ValueError(f"{setting} replaces the env, so it cannot keep its wrappers or subprocesses.")
    if replaced.has_attr("results_writer") and (writer := replaced.get_attr("results_writer", 0)[0]):
        return str(Path(writer.file_handler.name).with_name(name))
    return None


def pooled_tasks(env: VecEnv) -> TaskSet | None:
    """The tasks of an env that runs on envpool, or None for any other env."""
    return getattr(env.unwrapped, "task_set", None)


def added_wrappers(env: VecEnv) -> tuple[str, ...]:
    """The wrappers around a task-set env that a new env of its tasks would lack."""
    return tuple(name for name in _wrapper_names(env) if name not in _TRANSPARENT_WRAPPERS)


def has_outer_time_limit(env: VecEnv) -> bool:
    return any(name.endswith("TimeLimit") for name in _wrapper_names(env))


def _wrapper_names(env: VecEnv) -> list[str]:
    names = []
    while isinstance(env, VecEnvWrapper) and not isinstance(env, SingleTask):
        names.append(type(env).__name__)
        env = env.venv
    if env.has_attr("wrapped_task_set"):  # a Gymnasium env prints as <Outer<Inner<Env>>>, from a subprocess too
        names += re.findall(r"<(\w+)", env.env_method("__str__", indices=0)[0].split("<TaskSetEnv")[0])
    return names


def inspect_env(env: VecEnv) -> tuple[VecEnv, TaskSet | None, TaskSpaces]:
    """A user's ``VecEnv`` as a task-set env, with its tasks (if they can be made again) and their spaces."""
    if unwrap_vec_normalize(env) is not None:
        raise ValueError(
            "VecNormalize (`normalize` in RL Zoo) is not supported, since the algorithm pools statistics over tasks "
            "and saves them itself. Use normalize_obs=True and reward_scale='auto' instead."
        )
    if single := unwrap_vec_wrapper(env, SingleTask):
        return env, single.task_set, single.task_spaces
    if pooled := pooled_tasks(env):
        return env, pooled, pooled.spaces
    if task_set := wrapped_task_set(env):
        assign_tasks(env)
        return env, task_set, task_set.spaces
    spec = first_spec(env)
    name = spec.id if spec else "task"
    task_spaces = TaskSpaces.unify({name: env.observation_space}, {name: env.action_space})
    factory = _factory_from_spec(spec) if spec and env is env.unwrapped else None  # a spec omits VecEnv wrappers
    task_set = TaskSet({name: factory}) if factory else None
    return SingleTask(env, task_spaces, task_set), task_set, task_spaces


def _factory_from_spec(spec: Any) -> Callable[[], gym.Env] | None:
    wrappers = tuple(wrapper for wrapper in spec.additional_wrappers if wrapper.name != Monitor.__name__)
    if spec.entry_point is None or any(wrapper.kwargs is None for wrapper in wrappers):
        return None
    return partial(gym.make, replace(spec, additional_wrappers=wrappers))


def tell_envs(env: Any, method: str, *arguments: Any, slots: list[int] | None = None) -> list[Any]:
    """Call a method of ``TaskSetEnv``, and do nothing on envs that are of another kind."""
    return env.env_method(method, *arguments, indices=slots) if env.has_attr(method) else []


def judge_success_by(env: VecEnv, rule: str) -> None:
    """Set the rule of whichever part of this env writes ``info["is_success"]``."""
    judge: Any = env.unwrapped if pooled_tasks(env) else unwrap_vec_wrapper(env, JudgeSuccess)
    if judge is None:
        tell_envs(env, "judge_success_by", rule)
    else:
        judge.success_rule = rule


def moves_training(env: VecEnv, training: VecEnv) -> bool:
    """Whether the two share an env, as when one object is given as a task and for evaluation."""
    theirs, ours = (
        [each.unwrapped, *(slot.unwrapped for slot in getattr(each.unwrapped, "envs", ()))] for each in (env, training)
    )
    ours += [slot.current_env().unwrapped for slot in ours if isinstance(slot, TaskSetEnv)]
    return not {*map(id, theirs)}.isdisjoint(map(id, ours))


def first_spec(env: VecEnv) -> Any:
    return env.get_attr("spec", indices=0)[0] if env.has_attr("spec") else None
