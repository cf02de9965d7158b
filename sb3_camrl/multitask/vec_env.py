"""Vectorised task-set envs. In a training env, slot ``i`` always plays task ``i mod T``."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.batched.env import BatchedEnv
from sb3_camrl.multitask.env import TaskSetEnv
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.thresholds import TIME_LIMITS, keeps_returns
from sb3_camrl.multitask.wrapper_state import (
    Statistics,
    layers,
    left_unchanged,
    muted,
    note_initial_values,
    read_statistics,
    running_mean_statistics,
    with_running_mean_statistics,
    write_statistics,
)

_TRANSPARENT_WRAPPERS = {
    "AssignTasks",
    "VecMonitor",
    "VecTransposeImage",
    "Monitor",
    *TIME_LIMITS,
    "OrderEnforcing",
    "PassiveEnvChecker",
}


def assign_tasks(env: VecEnv) -> None:
    """SB3's ``evaluate_policy`` gives spare episodes to the last slots, so those lead unless each keeps one task."""
    keep_their_tasks = env.num_envs % env.get_attr("n_tasks", indices=0)[0] == 0
    for slot in range(env.num_envs):
        first = slot if keep_their_tasks else env.num_envs - 1 - slot
        env.env_method("assign_tasks", first, env.num_envs, indices=slot)


class AssignTasks(VecEnvWrapper):
    """RL Zoo's ``vec_env_wrapper``, which deals the tasks to the slots.

    With a multiple of T slots, slot ``i`` keeps task ``i mod T``, as training needs. Otherwise the slots walk through
    the tasks so that SB3's ``evaluate_policy`` gives each as many episodes, if it is asked for a multiple of T.

    Training keeps your own wrappers of such a ``VecEnv`` in the loop, and they see zeros from an env that is idle.
    ``evaluate`` plays behind them, on the env that trains. A file cannot hold them, so give ``load`` such an env.

    :param venv: A ``VecEnv`` of envs from ``TaskSet.make_env``
    :param observation_space: As in SB3's ``VecEnvWrapper``
    :param action_space: As in SB3's ``VecEnvWrapper``
    """

    def reset(self) -> VecEnvObs:
        assign_tasks(self.venv)
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()


def wrapped_task_set(env: VecEnv) -> TaskSet | None:
    return env.env_method("wrapped_task_set", indices=0)[0].var if env.has_attr("wrapped_task_set") else None


def share_episodes_equally(env: VecEnv, n_episodes: int) -> int:
    """The fewest episodes, from ``n_episodes`` up, of which SB3's ``evaluate_policy`` gives each task as many."""
    task_set = wrapped_task_set(env)
    if task_set is None or len(task_set) == 1:
        return n_episodes
    is_assigned = unwrap_vec_wrapper(env, AssignTasks) is not None
    # Without AssignTasks, each slot goes through all tasks, from wherever it stands.
    return round_up_episodes(n_episodes, len(task_set) * (1 if is_assigned else env.num_envs))


def round_up_episodes(n_episodes: int, multiple: int) -> int:
    rounded = multiple * math.ceil(n_episodes / multiple)
    if rounded != n_episodes:
        print(f"Evaluating on {rounded} episodes, not {n_episodes}, so that all tasks weigh equally.")
    return rounded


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
        self.task_spaces = task_spaces
        self.task_set = task_set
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
    """A ``DummyVecEnv`` in which each slot keeps one task.

    :param tasks: Those that get slots, by default all
    """
    played = range(len(task_set)) if tasks is None else tasks
    n_slots = envs_per_task * len(played)
    task_set.check_enough_envs(envs_per_task)
    env = DummyVecEnv([partial(make_slot, task_set, played, max_episode_steps, slot) for slot in range(n_slots)])
    check_own_envs(env)
    return env


def make_slot(
    task_set: TaskSet, played: Sequence[int], max_episode_steps: int | None, slot: int, monitor_file: str | None = None
) -> gym.Env:
    env = TaskSetEnv(task_set, object_index=slot // len(played))
    env.assign_tasks(played[slot % len(played)], len(task_set))
    env.current_env()  # now, so that a broken factory fails in the constructor
    limited = gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env
    return Monitor(limited, monitor_file and f"{monitor_file}{slot}")


def check_own_envs(env: VecEnv) -> None:
    """Refuse slots that play one and the same env, as from ``lambda: env``."""
    seen = set()
    for slot in _task_set_envs(env):
        if id(slot.current_env().unwrapped) in seen:
            raise ValueError(
                f"Task {slot.task_name!r} has an env object that another slot plays too. "
                "Pass a function that makes a new env at every call."
            )
        seen.add(id(slot.current_env().unwrapped))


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
            f"simulator='envpool' needs a Meta-World, DeepMind Control or MiniGrid suite, without v1 rewards, "
            f"families or added tasks, not {task_set}."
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
    """The tasks of an env that runs on envpool or on batched simulators, or None for any other env."""
    return getattr(env.unwrapped, "task_set", None)


def added_wrappers(env: VecEnv) -> tuple[str, ...]:
    """The wrappers around a task-set env that a new env of its tasks would lack."""
    return tuple(name for name in _wrapper_names(env) if name not in _TRANSPARENT_WRAPPERS)


def time_limit(env: VecEnv) -> int | None:
    """The steps of the ``TimeLimit`` around a task-set env, or of that in a plain env."""
    is_plain = unwrap_vec_wrapper(env, SingleTask) is not None
    if is_plain or TIME_LIMITS.keys() & _wrapper_names(env):
        return max(env.get_attr("_max_episode_steps")) if env.has_attr("_max_episode_steps") else None
    return None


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
    if isinstance(env.unwrapped, BatchedEnv) and env is not env.unwrapped:
        raise ValueError("An env of batched tasks cannot be wrapped as a whole. Wrap each task's simulator.")
    if pooled := pooled_tasks(env):
        return env, pooled, pooled.spaces
    if task_set := wrapped_task_set(env):
        assign_tasks(env)
        return env, task_set, task_set.spaces
    name = _registered_id(env) or "task"
    task_spaces = TaskSpaces.unify({name: env.observation_space}, {name: env.action_space})
    for each in local_envs(env):
        note_initial_values(each)
    task_set = _as_env_objects(name, env)
    return SingleTask(env, task_spaces, task_set), task_set, task_spaces


def _registered_id(env: VecEnv) -> str | None:
    if _is_in_subprocesses(env):  # whose worker would die of sending a spec that holds a lambda
        printed = re.search(r"<([^<> ]+)>+$", env.env_method("__str__", indices=0)[0])  # <Outer<Env<id>>>
        return printed[1] if printed else None
    spec = env.get_attr("spec", indices=0)[0] if env.has_attr("spec") else None
    return spec.id if spec else None


def _as_env_objects(name: str, env: VecEnv) -> TaskSet | None:
    """A plain ``VecEnv``'s own envs as a task, if they are here and alone give the same observations and scores."""
    if any(not isinstance(wrapper, VecMonitor) for wrapper in _vec_wrappers(env)):
        return None
    envs = tuple(each.env if isinstance(each, Monitor) else each for each in local_envs(env))
    return TaskSet({name: envs}) if envs and all(map(_scores_as_its_monitor, envs)) else None


def _scores_as_its_monitor(env: gym.Env) -> bool:
    """A ``Monitor``'s score leaves out what the wrappers around it do to rewards and episodes."""
    around = list(takewhile(lambda layer: not isinstance(layer, Monitor), layers(env)))
    return len(around) == len(layers(env)) or all(map(keeps_returns, around))


def _vec_wrappers(env: VecEnv) -> list[VecEnvWrapper]:
    return [env, *_vec_wrappers(env.venv)] if isinstance(env, VecEnvWrapper) else []


def local_envs(env: VecEnv) -> list[gym.Env]:
    """The slots' envs, if they are in this process."""
    return env.unwrapped.envs if isinstance(env.unwrapped, DummyVecEnv) else []


def tell_envs(env: VecEnv, method: str, *arguments: object, slots: list[int] | None = None) -> list[Any]:
    """Call a method of ``TaskSetEnv``, and do nothing on envs that are of another kind."""
    return env.env_method(method, *arguments, indices=slots) if env.has_attr(method) else []


def judge_success_by(env: VecEnv, rule: str) -> None:
    """Set the rule of whichever part of this env writes ``info["is_success"]``."""
    judge: Any = env.unwrapped if pooled_tasks(env) else unwrap_vec_wrapper(env, JudgeSuccess)
    if judge is None:
        tell_envs(env, "judge_success_by", rule)
    else:
        judge.success_rule = rule


def steps_training(env: VecEnv, training: VecEnv) -> bool:
    """Whether stepping this env steps one that trains, as when one object is given as a task and for evaluation."""
    trained = _innermost(training) + [slot.current_env().unwrapped for slot in _task_set_envs(training)]
    return not {*map(id, _innermost(env))}.isdisjoint(map(id, trained))


def _innermost(env: VecEnv) -> list[object]:
    return [env.unwrapped, *(each.unwrapped for each in local_envs(env))]


def _task_set_envs(env: VecEnv) -> list[TaskSetEnv]:
    return [each for each in _innermost(env) if isinstance(each, TaskSetEnv)]


def replay_interrupted_episodes(env: VecEnv) -> bool:
    """Put back the env objects that someone else has played during their episodes. False if one cannot be."""
    if isinstance(env, BatchedEnv):
        return not env.is_interrupted()
    return all(slot.replay_episode() for slot in _task_set_envs(env) if slot.is_interrupted())


@contextmanager
def evaluating_on(env: VecEnv, is_training: bool) -> Iterator[None]:
    """Spans an evaluation, which leaves no trace in the seeds, statistics or monitors of an env that trains."""
    with ExitStack() as undo:
        tell_envs(env, "begin_evaluation", is_training)
        undo.callback(tell_envs, env, "end_evaluation")
        if is_training:
            undo.enter_context(left_unchanged(local_envs(env)))
            undo.callback(setattr, env.unwrapped, "_seeds", list(env.unwrapped._seeds))  # noqa: SLF001 (SB3's)
            for slot, generator in enumerate(env.get_attr("np_random") if _is_in_subprocesses(env) else ()):
                undo.callback(env.env_method, "set_wrapper_attr", "np_random", generator, indices=slot)
            for monitor in (wrapper for wrapper in _vec_wrappers(env) if isinstance(wrapper, VecMonitor)):
                undo.enter_context(muted(monitor))
        yield


def _is_in_subprocesses(env: VecEnv) -> bool:
    return isinstance(env.unwrapped, SubprocVecEnv)


def read_task_statistics(env: VecEnv, names: list[str]) -> dict[str, Statistics]:
    """The statistics that the wrappers in each task's first env have learned."""
    if env.has_attr("task_statistics"):
        found = {name: each for by_task in env.env_method("task_statistics")[::-1] for name, each in by_task.items()}
    elif _is_in_subprocesses(env) and env.has_attr("obs_rms"):  # the one kind that is within reach there
        found = {names[0]: running_mean_statistics(env.get_attr("obs_rms", 0)[0])}
    else:
        found = dict(zip(names, map(read_statistics, local_envs(env)), strict=False))
    return {name if len(names) > 1 else names[0]: statistics for name, statistics in found.items() if statistics}


def write_task_statistics(env: VecEnv, by_task: Mapping[str, Statistics]) -> None:
    if not by_task:
        return
    if env.has_attr("set_task_statistics"):
        env.env_method("set_task_statistics", by_task)
    elif _is_in_subprocesses(env) and env.has_attr("obs_rms"):
        running_mean = with_running_mean_statistics(env.get_attr("obs_rms", 0)[0], *by_task.values())
        env.env_method("set_wrapper_attr", "obs_rms", running_mean)
    else:
        for each in local_envs(env):
            write_statistics(each, *by_task.values())
