"""Vectorised task-set envs. In a training env, slot ``i`` always plays task ``i mod T``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.env import TaskSetEnv, latch_success
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.task_set import TaskSet


def assign_tasks(env: VecEnv) -> None:
    for slot in range(env.num_envs):
        env.env_method("assign_tasks", slot, env.num_envs, indices=slot)


class AssignTasks(VecEnvWrapper):
    """RL Zoo's ``vec_env_wrapper``: slot ``i`` of ``n`` plays tasks ``i``, ``i + n``, ... (mod T).

    With ``n`` a multiple of T each slot keeps one task, and a single slot walks through all of them.
    """

    def reset(self) -> VecEnvObs:
        assign_tasks(self.venv)
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()


class SingleTask(VecEnvWrapper):
    """A plain ``VecEnv`` as a set of one task."""

    def __init__(self, venv: VecEnv, task_spaces: TaskSpaces) -> None:
        super().__init__(venv, task_spaces.env_observation_space(), task_spaces.action)
        self.task_spaces = task_spaces
        (self._name,) = task_spaces.names
        self._success: list[bool | None] = [None] * venv.num_envs

    def _observe(self, observation: Any, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
        encoded = self.task_spaces.encode(self._name, observation)
        return self.task_spaces.with_task(encoded, np.ones((*batch, 1), np.float32))

    def reset(self) -> VecEnvObs:
        self._success = [None] * self.num_envs
        return self._observe(self.venv.reset(), (self.num_envs,))

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self.task_spaces.decode(self._name, actions))

    def step_wait(self) -> VecEnvStepReturn:
        observation, rewards, dones, infos = self.venv.step_wait()
        for slot, info in enumerate(infos):
            success = latch_success(self._success[slot], info)
            self._success[slot] = None if dones[slot] else success
            if success is not None:
                info["is_success"] = success
            if "terminal_observation" in info:
                info["terminal_observation"] = self._observe(info["terminal_observation"], ())
        return self._observe(observation, (self.num_envs,)), rewards, dones, infos


def make_training_env(task_set: TaskSet, envs_per_task: int, max_episode_steps: int | None) -> VecEnv:
    n_slots = envs_per_task * len(task_set)

    def make_slot(slot: int) -> gym.Env:
        env = TaskSetEnv(task_set, use_given_envs=slot < len(task_set))
        env.assign_tasks(slot, n_slots)
        simulator = id(env.current_env().unwrapped)
        if simulator in simulators:
            name = task_set.names[slot % len(task_set)]
            raise ValueError(f"The factory of task {name!r} returned an env that is in use. Make a new one each call.")
        simulators.add(simulator)
        return Monitor(gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env)

    simulators: set[int] = set()
    return DummyVecEnv([partial(make_slot, slot) for slot in range(n_slots)])


def make_pooled_env(
    task_set: TaskSet, envs_per_task: int, max_episode_steps: int | None, seed: int | None, replaces: VecEnv | None
) -> VecEnv:
    """The training env on envpool.

    :param replaces: The env that RL Zoo made. Its monitor files' folder gets this env's episodes.
    """
    if task_set._make_pooled_env is None:
        raise ValueError(f"simulator='envpool' needs a Meta-World or MiniGrid suite, not {task_set}.")
    monitor_file = None
    if replaces is not None:
        monitor = _bare_monitor(replaces)
        if monitor.results_writer is not None:
            monitor_file = monitor.results_writer.file_handler.name
        replaces.close()
    seed = int(np.random.randint(2**31)) if seed is None else seed
    pooled = task_set._make_pooled_env(envs_per_task, seed, max_episode_steps)
    return VecMonitor(pooled, monitor_file)


def _bare_monitor(env: VecEnv) -> Monitor:
    inner = env.venv if isinstance(env, AssignTasks) else env
    slot = inner.envs[0] if isinstance(inner, DummyVecEnv) else None
    if isinstance(slot, Monitor):
        limited = slot.env.env if isinstance(slot.env, gym.wrappers.TimeLimit) else slot.env
        if isinstance(limited, TaskSetEnv):
            return slot
    raise ValueError("simulator='envpool' replaces the env, so it cannot keep wrappers, frame_stack or subprocesses.")


def inspect_env(env: VecEnv) -> tuple[VecEnv, TaskSet | None, TaskSpaces]:
    """A user's ``VecEnv`` as a task-set env, with its tasks (if they can be made again) and their spaces."""
    if unwrap_vec_normalize(env) is not None:
        raise ValueError(
            "VecNormalize (`normalize` in RL Zoo) is not supported, since the algorithm pools statistics over tasks "
            "and saves them itself. Use normalize_obs=True and reward_scale='auto' instead."
        )
    if isinstance(env, SingleTask):
        return env, None, env.task_spaces
    if env.has_attr("wrapped_task_set"):
        task_set = env.env_method("wrapped_task_set", indices=0)[0].var
        assign_tasks(env)
        return env, task_set, task_set._spaces
    spec = first_spec(env)
    name = spec.id if spec else "task"
    task_spaces = TaskSpaces.unify({name: env.observation_space}, {name: env.action_space})
    factory = _factory_from_spec(spec) if spec and env is env.unwrapped else None  # a spec omits VecEnv wrappers
    return SingleTask(env, task_spaces), TaskSet({name: factory}) if factory else None, task_spaces


def _factory_from_spec(spec: Any) -> Callable[[], gym.Env] | None:
    wrappers = tuple(wrapper for wrapper in spec.additional_wrappers if wrapper.name != Monitor.__name__)
    if spec.entry_point is None or any(wrapper.kwargs is None for wrapper in wrappers):
        return None
    return partial(gym.make, replace(spec, additional_wrappers=wrappers))


def first_spec(env: VecEnv) -> Any:
    return env.get_attr("spec", indices=0)[0] if env.has_attr("spec") else None
