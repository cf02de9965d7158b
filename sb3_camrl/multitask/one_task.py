"""A plain ``VecEnv`` counts as one task, which is wrong if its envs differ."""

import inspect
import warnings
from numbers import Real

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from sb3_camrl.multitask.vec_env import local_envs
from sb3_camrl.multitask.vec_wrappers import SingleTask
from sb3_camrl.type_aliases import Keywords

_PER_COPY = {"seed", "rank", "index", "env_id", "worker_id", "port", "render_mode"}
_ADVICE = "A plain VecEnv is one task. For several, pass {name: function that makes its env}."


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
