"""A named, ordered set of tasks."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from types import MappingProxyType
from typing import Any, TypeAlias, Union

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.batched.source import Batch, BatchedTask
from sb3_camrl.multitask.checks import check_flag, check_positive
from sb3_camrl.multitask.env import TaskSetEnv
from sb3_camrl.multitask.isolation.source import MAX_TIMEOUT, isolated, timeout_of
from sb3_camrl.multitask.sources import (
    TaskSource,
    check_source,
    default_name,
    env_objects,
    is_batch,
    make_env,
    opened,
    portable,
    simulator_of,
)
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.thresholds import Threshold, spec_threshold
from sb3_camrl.type_aliases import KeywordMap, State

Tasks: TypeAlias = Union["TaskSet", TaskSource, Iterable[TaskSource], Mapping[str, TaskSource]]

# Planning grows with the cube of the number of tasks, and would outweigh learning beyond this.
MAX_TASKS = 512


class TaskSet:
    """Tasks with names, in a fixed order, and with one observation and action space for all.

    Spaces that all tasks share stay as they are, except that float observations become float32. Otherwise:

    - Observations are padded with zeros: grids axis by axis, a Dict key by key, and a Tuple or MultiDiscrete part by
      part. Other mixtures are flattened first.
    - Dict observations need the same keys in all tasks, and each image the same shape, as uint8. A Dict inside a Dict
      must be flattened first.
    - For Box actions the networks act in [-1, 1], as wide as the widest task. Each task gets its first entries,
      rescaled to its bounds, which must be finite. Whole-number actions are treated so too, and rounded.
    - For Discrete actions the networks have the largest number, and action ``a`` is ``a mod n`` in a task with ``n``.
    - MultiDiscrete and MultiBinary actions must be the same in all tasks, and need an on-policy learner.

    An env object is never copied. It serves one slot, so it needs ``envs_per_task=1``, and evaluation plays the object
    itself. ``save`` stores it only if a pickle holds all of it, so not if it is MuJoCo's, Box2D's or Atari's, or has a
    ``close`` of its own. A plain ``VecEnv`` is one task, and is refused if ``gym.make`` gave its envs different
    arguments. A task may also be a batched simulator, or a function that makes one, as docs/batched.md says.

    An isolated task is sent to its process by cloudpickle. That process gets your environment variables and registered
    Gymnasium ids, and a reset with a seed also seeds its global generators, which are unseeded while the env is made.
    An env that draws only from ``self.np_random`` trains to the same weights as without isolation. Tasks stay isolated
    in evaluation, on Ray workers and after ``load``, and so are added tasks and a family's members. A process ends,
    with any that its simulator started, when its env is closed or dropped or your program ends; on Linux even if that
    is killed. It outlasts Ctrl-C and SIGTERM, so that a run can save its checkpoint. A model keeps its envs until
    ``model.get_env().close()``. A built-in suite still makes each task once in your process to read its spaces, but
    Ravens and RLBench do not. In RL Zoo, ``isolate`` and ``timeout`` are ``env_kwargs``.

    :param tasks: A suite's name, one task, a list of tasks, or a mapping from names to tasks. A task is a Gymnasium id,
        a function that returns an env, or an env. A name is any text that is not empty.
    :param isolate: Run each env in a process of its own. Tasks that are isolated already stay so.
    :param timeout: The seconds that an isolated env may take to be made, to reset or to step; 60 by default
    """

    sources: dict[str, TaskSource]
    suite: str | None = None
    suite_arguments: KeywordMap = MappingProxyType({})
    suite_tasks: tuple[str, ...] = ()  # add_task puts others after these
    # (this set or a part of it, envs_per_task, seed, max_episode_steps) -> the same tasks on envpool
    make_pooled_env: Callable[["TaskSet", int, int, int | None], VecEnv] | None = None

    def __init__(self, tasks: Tasks, isolate: bool = False, timeout: float | None = None) -> None:
        _check_isolation(isolate, timeout)
        existing = tasks if isinstance(tasks, TaskSet) else _find_task_set(tasks)
        if existing is not None:
            vars(self).update(vars(existing))
        else:
            self._set_sources(_named(tasks))
        if isolate:
            self._isolate(None if timeout is None else float(timeout))

    @classmethod
    def from_batch(cls, make_env: Callable[[], object] | object, tasks: Sequence[str]) -> "TaskSet":
        """Make tasks from one batched simulator whose envs differ. All its envs step whenever one of them does.

        :param make_env: A function that returns the simulator, or the simulator
        :param tasks: The name of each env's task, with one entry for each env. The tasks are ordered by their first
            envs.
        :return: A set with a task for each distinct name
        """
        if isinstance(tasks, str | Mapping | set | frozenset) or not isinstance(tasks, Iterable):
            raise TypeError(f"tasks must be a list with a task's name for each env, not {tasks!r}.")
        if not is_batch(make_env) and not callable(make_env):
            raise TypeError(f"make_env must be a batched simulator or a function that returns one, not {make_env!r}.")
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(tasks):
            _check_name(name)
            rows.setdefault(str(name), []).append(row)
        batch = Batch(f"the tasks {list(rows)}", make_env)
        if (n_names := sum(map(len, rows.values()))) != batch.n_envs:
            raise ValueError(f"tasks must name a task for each of the simulator's {batch.n_envs} envs, not {n_names}.")
        return cls({name: BatchedTask(batch, np.array(own)) for name, own in rows.items()})

    def _set_sources(self, named: list[tuple[str, TaskSource]]) -> None:
        self.sources = {}
        if len(named) > MAX_TASKS:
            raise ValueError(f"A set holds at most {MAX_TASKS} tasks. Split these into several sets.")
        for name, source in named:
            _check_name(name)
            if name in self.sources:
                raise ValueError(f"Two tasks are named {name!r}. Pass a mapping with a different name for each.")
            source = BatchedTask.whole(name, source) if is_batch(source) else source
            check_source(name, source)
            for other_name, other in self.sources.items():
                if isinstance(source, gym.Env) and source is other:
                    raise ValueError(f"Tasks {other_name!r} and {name!r} are the same env object. Make one for each.")
            self.sources[name] = source
        if not self.sources:
            raise ValueError("No tasks were given. Pass a suite's name, a list of Gymnasium ids, or a mapping.")

    def _isolate(self, timeout: float | None) -> None:
        for name in self.batched:
            raise ValueError(f"Task {name!r} is a batched simulator, which cannot be isolated.")
        self.sources = {name: isolated(name, source, timeout) for name, source in self.sources.items()}
        self.make_pooled_env = None  # envpool would run the tasks in this process
        if self.suite is not None:  # a saved model makes its suite again from these
            self.suite_arguments = {**self.suite_arguments, "isolate": True, "timeout": self.timeout}

    def __setstate__(self, state: State) -> None:
        """In format 1's pickles these fields begin with an underscore."""
        vars(self).update({name.removeprefix("_"): value for name, value in state.items()})

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"TaskSet({self.suite if len(self) == len(self.suite_tasks) else self.names!r})"

    @property
    def names(self) -> list[str]:
        """The tasks' names, in their order."""
        return list(self.sources)

    @property
    def batched(self) -> dict[str, BatchedTask]:
        """The tasks that are batched simulators. A function is known to make one once ``spaces`` has been read."""
        return {name: source for name, source in self.sources.items() if isinstance(source, BatchedTask)}

    def _on_batch(self, name: str, simulator: object) -> gym.Env:
        source = self.sources[name]
        maker = partial(gym.make, source) if isinstance(source, str) else source
        self.sources[name] = task = BatchedTask.whole(name, maker, simulator)
        return task()

    @property
    def timeout(self) -> float | None:
        """The longest of the tasks' timeouts, or None unless all tasks are isolated."""
        timeouts = [timeout for source in self.sources.values() if (timeout := timeout_of(source))]
        return max(timeouts) if len(timeouts) == len(self) else None

    @property
    def observation_space(self) -> gym.Space:
        """The observation space that every task's network sees."""
        return self.spaces.observation

    @property
    def action_space(self) -> gym.Space:
        """The action space that every task's network acts in."""
        return self.spaces.action

    def make_task(self, name: str, render_mode: str | None = None) -> gym.Env:
        """Make a new env of one task, with that task's own spaces. The task must be an id or a function.

        :param name: The task's name
        :param render_mode: Gymnasium's, such as "rgb_array". The task must then be an id, or a function that takes it.
        """
        if name not in self.sources:
            self.spaces.index(name)
        return make_env(name, self.sources[name], render_mode, partial(self._on_batch, name))

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        """Make a new env that plays the tasks in turn, one per episode.

        It observes ``Dict(obs=..., task=<one-hot>)``, and a Dict task's own keys stand beside ``task``. Wrap a
        ``VecEnv`` of several in ``AssignTasks`` before evaluating on it, or all slots start on the first task.

        :param render_mode: Gymnasium's, such as "rgb_array"
        :return: An env in the common spaces. Its observation's ``task`` has the shape ``(T,)``, for T tasks.
        """
        return TaskSetEnv(self, render_mode)

    def with_task(self, name: str, task: TaskSource) -> "TaskSet":
        """Give a new set with one more task at its end. This set stays as it is.

        :param name: The new task's name
        :param task: A Gymnasium id, a function that returns an env, or an env
        """
        _check_name(name)
        if name in self.sources:
            raise ValueError(f"There is already a task named {name!r}.")
        if self.timeout is not None:
            check_source(name, task)
            task = isolated(name, task, timeout_of(task) or self.timeout)
        grown = TaskSet(self.sources | {name: task})
        grown.suite = self.suite
        grown.suite_tasks = self.suite_tasks
        grown.suite_arguments = dict(self.suite_arguments)
        return grown

    def part(self, names: list[str]) -> "TaskSet":
        """Give some of the tasks as a set that keeps the common spaces of all, and that another process can make.

        :param names: The names of those tasks
        """
        part = TaskSet(self)
        whole = self.spaces
        part.sources = {name: portable(name, self.sources[name]) for name in names}
        own = ({name: each[name] for name in names} for each in (whole.own_observations, whole.own_actions))
        part.spaces = replace(whole, own_observations=next(own), own_actions=next(own))
        vars(part.spaces)["entries"] = whole.entries  # which depend on all of the tasks
        part.suite_tasks = tuple(name for name in names if name in self.suite_tasks)
        return part

    @cached_property
    def spaces(self) -> TaskSpaces:
        """Each task's own spaces and the common ones. The first use makes an env of each task to read them."""
        observations = {}
        actions = {}
        thresholds = {}
        simulators = {}
        for name, env in self._envs(self.names):
            if isinstance(env.unwrapped, TaskSetEnv):
                raise ValueError(f"Task {name!r} is a whole suite. Pass it alone, not inside a list or mapping.")
            observations[name] = env.observation_space
            actions[name] = env.action_space
            thresholds[name] = self._threshold(name, env)
            simulators[name] = simulator_of(env)
        self.spec_thresholds = thresholds  # or each env would be made once more
        self.simulators = simulators
        return TaskSpaces.unify(observations, actions)

    @cached_property
    def spec_thresholds(self) -> dict[str, Threshold | None]:
        """``reward_thresholds``, each with the length of episode that it is meant for."""
        own = [name for name in self.names if name not in self.suite_tasks]
        return {name: self._threshold(name, env) for name, env in self._envs(own)}

    @cached_property
    def simulators(self) -> dict[str, str]:
        """The name of the class of each task's innermost env, by task name."""
        return {name: simulator_of(env) for name, env in self._envs(self.names)}

    @property
    def reward_thresholds(self) -> dict[str, float]:
        """By task, the ``reward_threshold`` of its Gymnasium spec, if it has one and its returns are the spec's."""
        return {name: threshold.reward for name, threshold in self.spec_thresholds.items() if threshold is not None}

    def _threshold(self, name: str, env: gym.Env) -> Threshold | None:
        if name in self.suite_tasks:  # which report success themselves
            return None
        found = {spec_threshold(each) for each in env_objects(self.sources[name]) or [env]}
        return found.pop() if len(found) == 1 else None

    def having(self, method: str) -> list[str]:
        """List the names of the tasks whose envs have a method.

        :param method: The method's name
        """
        return [name for name, env in self._envs(self.names) if env.has_wrapper_attr(method)]

    def check_enough_envs(self, n_envs: int, whole_batches: bool = True) -> None:
        """Raise ``ValueError`` if a task cannot be played in so many envs at once, or is a larger batch.

        :param n_envs: The number of envs of each task
        :param whole_batches: Whether all envs of a batched simulator have to be among them, as in training
        """
        for name, source in self.sources.items():
            if whole_batches and isinstance(source, BatchedTask) and len(source.rows) > n_envs:
                raise ValueError(
                    f"Task {name!r} has {len(source.rows)} envs, and the model was built for {n_envs} of each task. "
                    "Make its simulator with that many."
                )
            if hasattr(source, "check_enough_envs"):  # a family
                source.check_enough_envs(n_envs)
            elif 0 < len(env_objects(source)) < n_envs:
                raise ValueError(
                    f"Task {name!r} is needed in {n_envs} envs at once, but was given as an env object, and a copy of "
                    "that could behave otherwise. Pass a function that makes a new env."
                )

    def _envs(self, names: list[str]) -> Iterator[tuple[str, gym.Env]]:
        for name in names:
            with opened(name, self.sources[name], partial(self._on_batch, name)) as env:
                yield name, env


def _check_isolation(isolate: object, timeout: float | None) -> None:
    check_flag("isolate", isolate)
    if timeout is None:
        return
    if not isolate:
        raise ValueError("timeout needs isolate=True, since only an env in its own process can be stopped.")
    check_positive("timeout", timeout)
    if isinstance(timeout, bool) or timeout > MAX_TIMEOUT:
        raise ValueError(f"timeout must be a number of seconds up to {MAX_TIMEOUT:,.0f}, not {timeout!r}.")


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"A task's name must be a non-empty string, not {name!r}.")


def _named(tasks: Any) -> list[tuple[str, TaskSource]]:
    if isinstance(tasks, Mapping):
        return list(tasks.items())
    if isinstance(tasks, set | frozenset):
        raise TypeError("Tasks need a fixed order. Pass a list, not a set.")
    listed = (
        list(islice(tasks, MAX_TASKS + 1)) if isinstance(tasks, Iterable) and not isinstance(tasks, str) else [tasks]
    )
    return [(default_name(source), source) for source in listed if source is not None]


def _closed(simulator: Any) -> gym.Env:
    """An empty env, in place of a batched simulator that was only looked at."""
    simulator.close()
    return gym.Env()


def may_make_task_set(spec: EnvSpec) -> bool:
    """False if the entry point is the class of a plain env."""
    maker: object = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return not inspect.isclass(maker) or issubclass(maker, TaskSetEnv | gym.Wrapper)


def _find_task_set(tasks: object) -> TaskSet | None:
    """The set behind a suite's name, a registered set's id or a task-set env."""
    if isinstance(tasks, str):
        module, _, name = tasks.rpartition(":")
        if module:
            importlib.import_module(module)
        spec = gym.registry.get(name) or gym.registry.get(f"{name}-v0")
        if spec is None or not may_make_task_set(spec):
            return None
        with make_env(tasks, spec.id, on_batch=_closed) as env:  # only its env tells what a function makes
            return _find_task_set(env)
    if not isinstance(tasks, gym.Env) or not isinstance(core := tasks.unwrapped, TaskSetEnv):
        return None
    while isinstance(tasks, gym.wrappers.OrderEnforcing | gym.wrappers.PassiveEnvChecker):  # gym.make's own checks
        tasks = tasks.env
    if tasks is not core:
        raise ValueError(
            f"One task-set env cannot train all tasks at once, and its wrappers cannot be copied: {tasks}. "
            "Wrap the tasks themselves, give a time limit as the setting max_episode_steps, or pass a VecEnv of "
            "such envs (see make_vec_env), with num_envs a multiple of the number of tasks."
        )
    return core.task_set
