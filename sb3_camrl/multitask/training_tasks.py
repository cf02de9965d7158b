"""What a model trains on, however it was given: tasks, a ready ``VecEnv``, or only the spaces in a saved file."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_wrapper

from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.task_set import Tasks, TaskSet
from sb3_camrl.multitask.vec_env import (
    SingleTask,
    added_wrappers,
    first_spec,
    inspect_env,
    make_pooled_env,
    make_training_env,
    pooled_tasks,
)


@dataclass(frozen=True)
class TrainingTasks:
    """
    :param observation_space: The training env's, after any wrappers, with images channels first.
    :param known_tasks: None if new envs of the tasks cannot be made.
    :param given_env: The user's or RL Zoo's env, if training is to use that one.
    :param wrappers: What that env, or the one that a loaded model trained on, adds to the tasks.
    :param grown: A task has just been added to a model's.
    """

    spaces: TaskSpaces
    observation_space: gym.spaces.Dict
    action_space: gym.Space
    known_tasks: TaskSet | None = None
    given_env: VecEnv | None = None
    wrappers: tuple[str, ...] = ()
    grown: bool = False

    @classmethod
    def from_arguments(cls, tasks: Any, env: Tasks | VecEnv | None = None) -> "TrainingTasks":
        if tasks is not None and env is not None:
            raise ValueError("Pass tasks or env, not both.")
        given = env if tasks is None else tasks
        if isinstance(given, VecEnv):
            vec_env, task_set, task_spaces = inspect_env(given)
            return cls(
                task_spaces,
                _channels_first(vec_env.observation_space),
                vec_env.action_space,
                task_set,
                vec_env,
                added_wrappers(vec_env),
            )
        task_set = TaskSet([] if given is None else given)
        task_spaces = task_set.spaces
        return cls(task_spaces, _channels_first(task_spaces.env_observation_space()), task_spaces.action, task_set)

    def with_tasks(self, tasks: Tasks | VecEnv) -> "TrainingTasks":
        """The same tasks from other sources, checked against what the networks were built for."""
        other = TrainingTasks.from_arguments(tasks)
        names = self.spaces.names
        if len(names) == len(other.spaces.names) == 1:  # a lone env has no name of its own
            other = _renamed(other, names[0])
        if other.spaces.names != names:
            raise ValueError(f"The model's tasks are {names}, in this order, not {other.spaces.names}.")
        for name in names:
            ours = self.spaces.own_observations[name], self.spaces.own_actions[name]
            theirs = other.spaces.own_observations[name], other.spaces.own_actions[name]
            if ours != theirs:
                raise ValueError(f"Task {name!r} had the spaces {ours}, and now has {theirs}.")
        other = other.in_spaces(self.spaces)
        if (other.observation_space, other.action_space) != (self.observation_space, self.action_space):
            raise ValueError(
                f"The model was built for {self.observation_space} and {self.action_space}, not "
                f"{other.observation_space} and {other.action_space}. Pass a VecEnv with the same wrappers."
            )
        return other

    def in_spaces(self, stored: TaskSpaces) -> "TrainingTasks":
        """The same tasks in a saved model's common spaces, which format 1 did not always choose as we do now."""
        own = (self.spaces.own_observations, self.spaces.own_actions)
        if self.given_env is not None or self.spaces == stored or own != (stored.own_observations, stored.own_actions):
            return self
        return TrainingTasks.from_arguments(with_spaces(self.task_set, stored))

    def with_added_task(self, name: str, task: TaskSource) -> "TrainingTasks":
        if self.wrappers:
            raise ValueError(f"Task {name!r} cannot be added, since its env would lack the wrappers {self.wrappers}.")
        other = TrainingTasks.from_arguments(self.task_set.with_task(name, task))
        moved = any(not np.array_equal(own, other.spaces.entries[key]) for key, own in self.spaces.entries.items())
        if (
            other.action_space != self.action_space
            or _shapes(other.network_space) != _shapes(self.network_space)
            or moved
        ):
            raise ValueError(
                f"Task {name!r} has the spaces {other.spaces.own_observations[name]} and "
                f"{other.spaces.own_actions[name]}, which do not fit networks built for {self.spaces.observation} "
                f"and {self.action_space}. Wrap it to have those."
            )
        return replace(other, grown=True)

    def having(self, method: str) -> list[str]:
        """The tasks whose training envs have this method."""
        if self.given_env is not None and (self.wrappers or unwrap_vec_wrapper(self.given_env, SingleTask)):
            return self.spaces.names if self.given_env.has_attr(method) else []
        return self.task_set.having(method)

    @property
    def network_space(self) -> gym.Space:
        return self.spaces.without_task(self.observation_space)

    @property
    def suite(self) -> str | None:
        return None if self.known_tasks is None else self.known_tasks.suite

    @property
    def task_set(self) -> TaskSet:
        if self.known_tasks is None:
            raise ValueError(
                f"This model cannot make envs of its tasks {self.spaces.names}. "
                "Give them with load(path, tasks=...) or set_env(tasks)."
            )
        return self.known_tasks

    def check_unwrapped(self, action: str, advice: str) -> None:
        plain = _channels_first(self.spaces.env_observation_space()), self.spaces.action
        if (self.observation_space, self.action_space) != plain:
            raise ValueError(f"{action} cannot repeat the wrappers that changed the training env's spaces. {advice}")

    def warn_of_lost_wrappers(self, action: str) -> None:
        if self.wrappers:
            warnings.warn(f"{action} uses the plain tasks, without training's wrappers {self.wrappers}.", stacklevel=3)

    def check_trainable(self) -> None:
        n_tasks = len(self.spaces.names)
        if self.given_env is not None and self.given_env.num_envs % n_tasks:
            raise ValueError(
                f"Training {n_tasks} tasks needs n_envs to be a multiple of {n_tasks}, not {self.given_env.num_envs}."
            )

    def env_settings(self, asked: dict[str, Any], training: bool) -> dict[str, Any]:
        """The settings that a given env fixes. A new model refuses to be asked for others."""
        if self.given_env is None:
            return {}
        fixed = {"envs_per_task": max(self.given_env.num_envs // len(self.spaces.names), 1)}
        if spec := first_spec(self.given_env):
            fixed["max_episode_steps"] = spec.max_episode_steps
        if training:
            self.check_trainable()
            for name, value in fixed.items():
                if asked.get(name, value) != value:
                    raise ValueError(f"{name}={asked[name]} was asked for, but the given env has {value}.")
        return fixed

    def training_env(self, run: RunSettings, seed: int | None, part: Sequence[int] | None = None) -> VecEnv:
        """:param part: The tasks that get slots, by default all"""
        if run.simulator == "envpool" and not (self.given_env and pooled_tasks(self.given_env)):
            tasks = self.task_set if part is None else self.task_set.part([self.spaces.names[task] for task in part])
            env = make_pooled_env(tasks, run.envs_per_task, run.max_episode_steps, seed, self.given_env)
        elif self.given_env is not None:
            env = self.given_env
        else:
            self.check_unwrapped("This model", "Pass an env with the same wrappers to load or set_env.")
            self.warn_of_lost_wrappers("This model")
            env = make_training_env(self.task_set, run.envs_per_task, run.max_episode_steps, part)
        if seed is not None:
            env.seed(seed)
        return BaseAlgorithm._wrap_env(env)


def check_plays_plain_tasks(model: Any, action: str, advice: str) -> None:
    """``check_unwrapped``, from a model's public fields."""
    plain = TrainingTasks.from_arguments(model.task_set)
    trained = replace(plain, observation_space=model.observation_space, action_space=model.action_space)
    trained.check_unwrapped(action, advice)


def suits_networks(env: VecEnv, model: Any) -> bool:
    """Whether a task-set env, or a plain one, has the shapes that the model was built for."""
    observations, actions = env.observation_space, env.action_space
    if not env.has_attr("wrapped_task_set") and not pooled_tasks(env):
        plain = TaskSpaces.unify({"eval_env": observations}, {"eval_env": actions})
        observations, actions = plain.env_observation_space(), plain.action
    given, built = (_channels_first(observations), actions), (model.observation_space, model.action_space)
    return list(map(_shapes, given)) == list(map(_shapes, built))


def with_spaces(task_set: TaskSet, task_spaces: TaskSpaces) -> TaskSet:
    copy = TaskSet(task_set)
    copy.spaces = task_spaces
    return copy


def refuse_policy_first(tasks: Any, algorithm: str) -> None:
    """Catch SB3's ``Algorithm("MlpPolicy", env)``, typed from habit."""
    if (isinstance(tasks, str) and tasks.endswith("Policy")) or (
        isinstance(tasks, type) and issubclass(tasks, BasePolicy)
    ):
        raise TypeError(
            f"{algorithm} takes the tasks first, not the policy: {algorithm}(tasks, policy={tasks!r}), "
            "where tasks is a suite's name, an env, or a list or mapping of them."
        )


def _renamed(tasks: TrainingTasks, name: str) -> TrainingTasks:
    (old,) = tasks.spaces.names
    renamed = TaskSpaces.unify({name: tasks.spaces.own_observations[old]}, {name: tasks.spaces.own_actions[old]})
    task_set = tasks.known_tasks and TaskSet({name: tasks.known_tasks.sources[old]})
    return replace(tasks, spaces=renamed, known_tasks=task_set)


def _shapes(space: gym.Space) -> Any:
    """All that a network's first layer depends on."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _shapes(part) for key, part in space.items()}
    return (space.shape, space.dtype) if isinstance(space, gym.spaces.Box) else space


def _channels_first(space: Any) -> gym.spaces.Dict:
    """The space as SB3's ``VecTransposeImage`` leaves it."""
    return gym.spaces.Dict(
        {
            key: VecTransposeImage.transpose_space(part, key)
            if is_image_space(part) and not is_image_space_channels_first(part)
            else part
            for key, part in space.items()
        }
    )
