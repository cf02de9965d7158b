"""What a user's ``VecEnv`` consists of: its tasks, its wrappers and its time limit."""

import inspect
import re
import warnings
from itertools import takewhile
from numbers import Real

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    unwrap_vec_wrapper,
)

from sb3_camrl.multitask.batched.env import BatchedEnv
from sb3_camrl.multitask.normalization import refuse_vec_normalize
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.thresholds import TIME_LIMITS, keeps_returns
from sb3_camrl.multitask.vec_env import is_in_subprocesses, local_envs, pooled_tasks, wrapped_task_set
from sb3_camrl.multitask.vec_wrappers import SingleTask, assign_tasks
from sb3_camrl.multitask.wrapper_state import (
    layers,
    note_initial_values,
)
from sb3_camrl.type_aliases import Keywords

_TRANSPARENT_WRAPPERS = {
    "AssignTasks",
    "VecMonitor",
    "VecTransposeImage",
    "Monitor",
    *TIME_LIMITS,
    "OrderEnforcing",
    "PassiveEnvChecker",
}
_PER_COPY = {"seed", "rank", "index", "env_id", "worker_id", "port", "render_mode"}
_ADVICE = "A plain VecEnv is one task. For several, pass {name: function that makes its env}."


def inspect_env(env: VecEnv) -> tuple[VecEnv, TaskSet | None, TaskSpaces]:
    """A user's ``VecEnv`` as a task-set env, with its tasks (if they can be made again) and their spaces."""
    refuse_vec_normalize(env)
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


def added_wrappers(env: VecEnv) -> tuple[str, ...]:
    """The wrappers around a task-set env that a new env of its tasks would lack."""
    return tuple(name for name in _wrapper_names(env) if name not in _TRANSPARENT_WRAPPERS)


def batched_tasks_behind(env: VecEnv) -> TaskSet | None:
    """The tasks of a task-set env, if some are batched simulators, and those alone would play the same episodes."""
    if is_in_subprocesses(env) or added_wrappers(env):
        return None
    task_set = pooled_tasks(env) or wrapped_task_set(env)
    return task_set if task_set is not None and task_set.batched else None


def time_limit(env: VecEnv) -> int | None:
    """The steps of the ``TimeLimit`` around a task-set env, or of that in a plain env."""
    if isinstance(env, BatchedEnv):
        return env.slots.time_limit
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


def _registered_id(env: VecEnv) -> str | None:
    if is_in_subprocesses(env):  # whose worker would die of sending a spec that holds a lambda
        printed = re.search(r"<([^<> ]+)>+$", env.env_method("__str__", indices=0)[0])  # <Outer<Env<id>>>
        return printed[1] if printed else None
    spec = env.get_attr("spec", indices=0)[0] if env.has_attr("spec") else None
    return spec.id if spec else None


def _as_env_objects(name: str, env: VecEnv) -> TaskSet | None:
    """A plain ``VecEnv``'s own envs as a task, if they are here and alone give the same observations and scores."""
    if any(not isinstance(wrapper, VecMonitor) for wrapper in layers(env)[:-1]):
        return None
    envs = tuple(each.env if isinstance(each, Monitor) else each for each in local_envs(env))
    return TaskSet({name: envs}) if envs and all(map(_scores_as_its_monitor, envs)) else None


def _scores_as_its_monitor(env: gym.Env) -> bool:
    """A ``Monitor``'s score leaves out what the wrappers around it do to rewards and episodes."""
    around = list(takewhile(lambda layer: not isinstance(layer, Monitor), layers(env)))
    return len(around) == len(layers(env)) or all(map(keeps_returns, around))


def check_one_task(env: VecEnv) -> None:
    """Envs that ``gym.make`` made with other arguments are refused. Of others, a guess gives a warning."""
    if unwrap_vec_wrapper(env, SingleTask) is None:
        return
    envs = [each.unwrapped for each in local_envs(env)]
    specs = [each.spec for each in envs]
    if difference := _difference([{"id": spec.id} | spec.kwargs for spec in specs if spec]):
        raise ValueError(f"The VecEnv's envs differ in {difference}. {_ADVICE}")
    if difference := _difference([_built_with(each) for each in envs]):
        warnings.warn(f"The VecEnv's envs differ in {difference}, and will share a model. {_ADVICE}", stacklevel=4)


def _built_with(env: object) -> Keywords:
    """The env's class, and those of its attributes that are named as its constructor's parameters."""
    names = inspect.signature(type(env).__init__).parameters
    return {"class": type(env).__name__} | {name: value for name, value in vars(env).items() if name in names}


def _difference(by_env: list[Keywords]) -> str | None:
    for name in dict.fromkeys(name for each in by_env for name in each if name not in _PER_COPY):
        values = [each.get(name) for each in by_env]
        if all(value is None or isinstance(value, Real | str) for value in values) and len(set(values)) > 1:
            return f"{name}: {list(dict.fromkeys(values))}"
    return None
