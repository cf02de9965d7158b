"""Several tasks that one policy learns as one, under a sampler."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.core import RenderFrame

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.env import ODDS_OPTION, TaskSetEnv
from sb3_camrl.multitask.samplers import Sampler, make_sampler
from sb3_camrl.multitask.task_set import Tasks, TaskSet
from sb3_camrl.multitask.wrapper_state import Statistics, under_prefix, with_prefix
from sb3_camrl.type_aliases import Keywords, ResetResult, StepResult

MEMBER_KEY = "family_member"


class TaskFamily:
    """One task made of several. In training a sampler picks each episode's member; elsewhere they take turns.

    All of a family's envs share one sampler, which ignores probes and is saved with the model.

    :param tasks: The members, in any form that ``TaskSet`` takes. The policy is not told which one it plays.
    :param sampler: The rule that picks the members: "mastering_rate" or "staged"
    :param settings: The sampler's settings, which ``help(SampleTasks)`` lists
    """

    __module__ = "sb3_camrl"  # saved models name this class, and only the package's own exports are stable

    def __init__(self, tasks: Tasks, sampler: str = "mastering_rate", **settings: Any) -> None:
        check_choice("A family's sampler", sampler, ["mastering_rate", "staged"])
        self._members = TaskSet(tasks)
        self._sampler = sampler
        self._settings = settings
        self.new_sampler()

    def new_sampler(self) -> Sampler:
        """Make a sampler over the members, which has seen no episode yet."""
        return make_sampler(self._sampler, self._members.names, self._settings)

    def portable_copy(self) -> "TaskFamily":
        """Give the same family in a form that another process can make."""
        members = self._members
        return self if members.suite else TaskFamily(members.part(members.names), self._sampler, **self._settings)

    def isolated_copy(self, timeout: float | None) -> "TaskFamily":
        """Give the same family with each member's env in a process of its own.

        :param timeout: The seconds that an env may take to answer, as in ``TaskSet``
        """
        return TaskFamily(TaskSet(self._members, isolate=True, timeout=timeout), self._sampler, **self._settings)

    @property
    def timeout(self) -> float | None:
        """The longest of the members' timeouts in seconds, or None unless all members are isolated."""
        return self._members.timeout

    def check_enough_envs(self, n_envs: int) -> None:
        """Raise ``ValueError`` if a member cannot be played in several envs at once.

        :param n_envs: The number of envs
        """
        self._members.check_enough_envs(n_envs)

    def __call__(self, render_mode: str | None = None) -> gym.Env:
        env = TaskSetEnv(self._members, render_mode)
        for name in self._members.batched:
            raise ValueError(f"Task {name!r} is a batch of envs, which cannot be a member of a family.")
        return _FamilyEnv(env)

    def __reduce__(self) -> tuple:
        members = self._members
        if members.suite is None:
            return partial(TaskFamily, **self._settings), (members.sources, self._sampler)
        return partial(TaskFamily, **self._settings), (_SuiteByName(members), self._sampler)


class _SuiteByName:
    """Unpickles as the suite's env, so that the file names none of its classes."""

    def __init__(self, suite: TaskSet) -> None:
        self._suite = suite

    def __reduce__(self) -> tuple:
        return partial(gym.make, **self._suite.suite_arguments), (self._suite.suite,)


class _FamilyEnv(gym.Env):
    metadata = TaskSetEnv.metadata

    def __init__(self, members: TaskSetEnv) -> None:
        self._members = members
        self._spaces = members.task_set.spaces
        self.render_mode = members.render_mode
        self.observation_space = self._spaces.observation
        self.action_space = self._spaces.action
        self._member = -1

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        super().reset(seed=seed)
        n_members = len(self._spaces.names)
        odds = (options or {}).get(ODDS_OPTION)
        in_turn = (self._member + 1) % n_members if seed is None else 0
        self._member = in_turn if odds is None else int(self.np_random.choice(n_members, p=odds))
        self._members.assign_tasks(self._member, n_members)
        # With a seed from this env's generator, a checkpoint needs no member's.
        observation, info = self._members.reset(seed=int(self.np_random.integers(2**31)))
        return self._spaces.without_task(observation), info

    def step(self, action: np.ndarray) -> StepResult:
        observation, reward, terminated, truncated, info = self._members.step(action)
        return self._spaces.without_task(observation), reward, terminated, truncated, info | {MEMBER_KEY: self._member}

    def is_interrupted(self) -> bool:
        return self._members.is_interrupted()

    def read_statistics(self) -> Statistics:
        found: dict[str, np.ndarray] = {}
        for name, statistics in self._members.task_statistics().items():
            found |= with_prefix(f"{self._spaces.index(name)}.", statistics)
        return found

    def write_statistics(self, statistics: Statistics) -> None:
        names = self._spaces.names
        self._members.set_task_statistics({name: under_prefix(f"{at}.", statistics) for at, name in enumerate(names)})

    def action_masks(self) -> np.ndarray:
        return self._members.action_masks()

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or self._members.current_env().has_wrapper_attr(name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name) if hasattr(self, name) else self._members.current_env().get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: object, *, force: bool = True) -> bool:
        return self._members.set_wrapper_attr(name, value, force=force)

    def render(self) -> RenderFrame | list[RenderFrame] | None:
        return self._members.render()

    def close(self) -> None:
        self._members.close()
