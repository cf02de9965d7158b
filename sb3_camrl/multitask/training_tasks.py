"""What a model trains on, however it was given: tasks, a ready ``VecEnv``, or only the spaces in a saved file."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_wrapper

from sb3_camrl.multitask.batched.env import BatchedEnv
from sb3_camrl.multitask.batched.source import BatchedTask
from sb3_camrl.multitask.given_env import added_wrappers, inspect_env, time_limit
from sb3_camrl.multitask.masks import MASKS_METHOD, common_mask
from sb3_camrl.multitask.processes import ProcessEnv
from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.sources import TaskSource, env_objects, held_envs
from sb3_camrl.multitask.spaces import TaskSpaces, by_key
from sb3_camrl.multitask.task_set import Tasks, TaskSet
from sb3_camrl.multitask.training_env import (
    check_own_envs,
    check_replaceable,
    make_pooled_env,
    make_training_env,
    monitor_beside,
)
from sb3_camrl.multitask.vec_env import pooled_tasks
from sb3_camrl.multitask.vec_wrappers import SingleTask
from sb3_camrl.type_aliases import Keywords

# An exported policy acts rightly without these.
_PASSIVE_WRAPPERS = {
    "ActionMasker",
    "ClipReward",
    "NormalizeReward",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "TransformReward",
    "VecCheckNan",
    "VecVideoRecorder",
}


@dataclass(frozen=True)
class TrainingTasks:
    """A model's tasks, their spaces, and the env that they train on if one was given.

    :param observation_space: The training env's, after any wrappers, with images channels first.
    :param known_tasks: None if the tasks can be played only on the given env, or not at all.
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
    def from_arguments(cls, tasks: Tasks | VecEnv | None, env: Tasks | VecEnv | None = None) -> "TrainingTasks":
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
            other = other.renamed(names[0])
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

    def renamed(self, name: str) -> "TrainingTasks":
        """A lone task under another name."""
        (old,) = self.spaces.names
        renamed = TaskSpaces.unify({name: self.spaces.own_observations[old]}, {name: self.spaces.own_actions[old]})
        task_set = self.known_tasks and TaskSet({name: self.known_tasks.sources[old]})
        return replace(self, spaces=renamed, known_tasks=task_set)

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
        if self.given_env is None:
            return self.task_set.having(method)
        # A task-set env always has masks, if only of the surplus actions.
        asks_tasks = not self.wrappers or (method == MASKS_METHOD and "ActionMasker" not in self.wrappers)
        if asks_tasks and not self.is_plain_vec_env:
            return self.task_set.having(method)
        return self.spaces.names if self.given_env.has_attr(method) else []

    def masked_tasks(self, expected: Sequence[str] = ()) -> list[str]:
        """The tasks whose envs have action masks. It is an error if none has, or if an expected one has not."""
        names = self.spaces.names
        masked = self.having(MASKS_METHOD)
        if lost := [name for name in expected if name not in masked]:
            raise ValueError(
                f"The model was trained with the {MASKS_METHOD}() of the tasks {lost}, and these envs have none. "
                "Wrap them in sb3-contrib's ActionMasker, as in training."
            )
        if not masked and all(common_mask(self.spaces, name).all() for name in names):
            raise ValueError(
                f"MaskablePPO has nothing to mask, since none of the tasks {names} has {MASKS_METHOD}(). "
                "Wrap them in sb3-contrib's ActionMasker, or use 'PPO'."
            )
        return masked

    def reward_thresholds(self, max_episode_steps: int | None) -> dict[str, float]:
        """The thresholds of the tasks' Gymnasium specs, where nothing in training has changed the returns."""
        if self.known_tasks is None or self.wrappers:
            return {}
        specs = self.known_tasks.spec_thresholds
        limit = max_episode_steps or math.inf
        cut_short = {name for name, threshold in specs.items() if threshold and threshold.episode_steps > limit}
        return {name: reward for name, reward in self.known_tasks.reward_thresholds.items() if name not in cut_short}

    @property
    def batched(self) -> dict[str, BatchedTask]:
        """The tasks that train as batched simulators."""
        return {} if self.known_tasks is None else self.known_tasks.batched

    @property
    def share_a_simulator(self) -> bool:
        """Whether the envs of some tasks have to step whenever another's do."""
        batches = [task.batch for task in self.batched.values() if not task.batch.can_pause]
        return len(set(batches)) < len(batches)

    @property
    def is_plain_vec_env(self) -> bool:
        return self.given_env is not None and unwrap_vec_wrapper(self.given_env, SingleTask) is not None

    @property
    def evaluation_env(self) -> VecEnv | None:
        """The given env, if only that one plays the tasks as they train."""
        if self.given_env is None or self.wrappers or self.is_plain_vec_env:
            return self.given_env
        return self.given_env if any(map(held_envs, self.task_set.sources.values())) else None

    @property
    def can_make_env(self) -> bool:
        return self.given_env is not None or (self.known_tasks is not None and not self.wrappers)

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

    def check_unwrapped(self, action: str, advice: str, harmless: Container[str] = ()) -> None:
        """Refuse an action that would go without the wrappers of the env that the model trained on."""
        plain = _channels_first(self.spaces.env_observation_space()), self.spaces.action
        lost = [name for name in self.wrappers if name not in harmless]
        if lost or (self.observation_space, self.action_space) != plain:
            raise ValueError(f"{action} cannot repeat the wrappers {lost} of the training env. {advice}")

    def check_exportable(self, action: str = "export", advice: str = "") -> None:
        advice = advice or "Use save() and predict() behind the same wrappers, or put them inside the tasks' functions."
        self.check_unwrapped(action, advice, _PASSIVE_WRAPPERS)

    def fit_slots(self, envs_per_task: int) -> int:
        """A loaded model's ``envs_per_task``, lowered as in SB3 if it is given fewer env objects."""
        sources = self.known_tasks.sources.values() if self.known_tasks else ()
        return min([envs_per_task, *(len(env_objects(source)) for source in sources if env_objects(source))])

    def check_trainable(self) -> None:
        n_tasks = len(self.spaces.names)
        if self.given_env is not None and self.given_env.num_envs % n_tasks:
            raise ValueError(
                f"Training {n_tasks} tasks needs n_envs to be a multiple of {n_tasks}, not {self.given_env.num_envs}."
            )
        if self.given_env is not None:
            check_own_envs(self.given_env)

    def env_settings(self, asked: Keywords, training: bool) -> Keywords:
        """The settings that a given env or batched simulators fix. A new model refuses to be asked for others."""
        fixed: dict[str, int | None] = {}
        if self.given_env is not None:
            fixed["envs_per_task"] = max(self.given_env.num_envs // len(self.spaces.names), 1)
            if not pooled_tasks(self.given_env):
                fixed["max_episode_steps"] = time_limit(self.given_env)
        if self.batched and not self.grown and not isinstance(self.given_env, BatchedEnv):
            fixed["envs_per_task"] = max(len(task.rows) for task in self.batched.values())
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
        elif run.env_processes and not isinstance(self.given_env, ProcessEnv):
            env = self._in_processes(run)
        elif self.batched and not isinstance(self.given_env, BatchedEnv):
            check_replaceable(self.given_env, "A batched simulator")  # such an env plays only one env of each batch
            self.task_set.check_enough_envs(run.envs_per_task)
            env = BatchedEnv(
                self.task_set, run.envs_per_task, run.max_episode_steps, self.observation_space, self.given_env
            )
        elif self.given_env is not None:
            env = self.given_env
        else:
            self.check_unwrapped("This model", "Pass an env with the same wrappers to load or set_env.")
            env = make_training_env(self.task_set, run.envs_per_task, run.max_episode_steps, part)
        if seed is not None:
            env.seed(seed)
        return BaseAlgorithm._wrap_env(env)

    def _in_processes(self, run: RunSettings) -> VecEnv:
        for name in self.batched:
            raise ValueError(f"Task {name!r} is a batched simulator, which steps here. Leave out env_processes.")
        monitor_file = monitor_beside(self.given_env, "process", "env_processes")
        self.check_unwrapped("env_processes", "Put them inside the tasks' functions.")
        sizes = run.envs_per_task, run.max_episode_steps, run.env_processes
        return ProcessEnv(self.task_set, *sizes, self.observation_space, monitor_file)


def suits_networks(tasks: TrainingTasks, built_for: TrainingTasks) -> bool:
    """Whether the tasks' env has the shapes that the networks were built for."""
    given, built = ((each.observation_space, each.action_space) for each in (tasks, built_for))
    return list(map(_shapes, given)) == list(map(_shapes, built))


def with_spaces(task_set: TaskSet, task_spaces: TaskSpaces) -> TaskSet:
    copy = TaskSet(task_set)
    copy.spaces = task_spaces
    return copy


def refuse_policy_first(tasks: object, algorithm: str) -> None:
    """Catch SB3's ``Algorithm("MlpPolicy", env)``, typed from habit."""
    if (isinstance(tasks, str) and tasks.endswith("Policy")) or (
        isinstance(tasks, type) and issubclass(tasks, BasePolicy)
    ):
        raise TypeError(
            f"{algorithm} takes the tasks first, not the policy: {algorithm}(tasks, policy={tasks!r}), "
            "where tasks is a suite's name, an env, or a list or mapping of them."
        )


def _shapes(space: gym.Space) -> object:
    """The shapes and dtypes of a space, which are all that a network's first layer depends on."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _shapes(part) for key, part in space.items()}
    return (space.shape, space.dtype) if isinstance(space, gym.spaces.Box) else space


def _channels_first(space: gym.Space) -> gym.spaces.Dict:
    """The space as SB3's ``VecTransposeImage`` leaves it."""
    return gym.spaces.Dict(
        {
            key: VecTransposeImage.transpose_space(part, key)
            if is_image_space(part) and not is_image_space_channels_first(part)
            else part
            for key, part in by_key(space).items()
        }
    )
