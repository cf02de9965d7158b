"""Our wrappers of a ``VecEnv``: they deal the tasks to its slots, and judge success."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_wrapper,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.vec_env import (
    pooled_tasks,
    tell_envs,
    wrapped_task_set,
)


def assign_tasks(env: VecEnv) -> None:
    """SB3's ``evaluate_policy`` gives spare episodes to the last slots, so those lead unless each keeps one task."""
    keep_their_tasks = env.num_envs % env.get_attr("n_tasks", indices=0)[0] == 0
    for slot in range(env.num_envs):
        first = slot if keep_their_tasks else env.num_envs - 1 - slot
        env.env_method("assign_tasks", first, env.num_envs, indices=slot)


class AssignTasks(VecEnvWrapper):
    """A ``VecEnvWrapper`` that deals a set's T tasks to its slots, the parallel envs. RL Zoo's entries use it.

    With a multiple of T slots, slot ``i`` keeps task ``i mod T``, as training needs. Otherwise the slots walk through
    the tasks so that SB3's ``evaluate_policy`` gives each as many episodes, if it is asked for a multiple of T.

    Training keeps your own wrappers of such a ``VecEnv`` in the loop, and they see zeros from an env that is idle.
    ``evaluate`` plays behind them, on the env that trains. A file cannot hold them, so give ``load`` such an env.

    :param venv: A ``VecEnv`` of envs from ``TaskSet.make_env``
    :param observation_space: The wrapper's observation space, by default that of ``venv``
    :param action_space: The wrapper's action space, by default that of ``venv``
    """

    def reset(self) -> VecEnvObs:
        assign_tasks(self.venv)
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()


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

    def _observe(self, observation: object, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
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


def judge_success_by(env: VecEnv, rule: str) -> None:
    """Set the rule of whichever part of this env writes ``info["is_success"]``."""
    judge: Any = env.unwrapped if pooled_tasks(env) else unwrap_vec_wrapper(env, JudgeSuccess)
    if judge is None:
        tell_envs(env, "judge_success_by", rule)
    else:
        judge.success_rule = rule
