"""Meta-World v3.

envpool ported Meta-World 3.0.0. These tasks, without their "-v3", differ from 3.1:

- In one number of the observation, by 0.2 to 3.8: hammer (where things are placed), lever-pull (the lever's
  orientation) and window-close (the handle, at the first step).
- In the return of random moves, by 3% to 67%: button-press-topdown-wall, disassemble, door-close, door-lock,
  pick-place, push-back, soccer, sweep and sweep-into.
- In the return of Meta-World's expert, by 2% to 46%: bin-picking, box-close, dial-turn (its success too), faucet-close,
  handle-press, peg-unplug-side, pick-out-of-hole, plate-slide-back, plate-slide-side, shelf-place (its placing too),
  stick-pull and stick-push.

The gaps are medians over up to five pairs of episodes from the same start, at 150 and 500 steps. An expert's gap counts
only if it is twice what rounding alone causes on the official simulator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import check_choice, import_extra
from sb3_camrl.multitask.sources import TaskSource, make_env
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.training_tasks import with_spaces
from sb3_camrl.suites.batches import PooledTask
from sb3_camrl.suites.metaworld_quick import draw_goals, env_class, set_fresh_goal
from sb3_camrl.suites.suite import chosen_names, suite_env
from sb3_camrl.type_aliases import Info, Keywords, ResetResult, StepResult

# One set of 50 goals per task for every env: the benchmark trains and evaluates on the same goals.
GOAL_SEED = 0
_PORTS_THAT_DIFFER = {
    "bin-picking-v3",
    "box-close-v3",
    "button-press-topdown-wall-v3",
    "dial-turn-v3",
    "disassemble-v3",
    "door-close-v3",
    "door-lock-v3",
    "faucet-close-v3",
    "hammer-v3",
    "handle-press-v3",
    "lever-pull-v3",
    "peg-unplug-side-v3",
    "pick-out-of-hole-v3",
    "pick-place-v3",
    "plate-slide-back-v3",
    "plate-slide-side-v3",
    "push-back-v3",
    "shelf-place-v3",
    "soccer-v3",
    "stick-pull-v3",
    "stick-push-v3",
    "sweep-into-v3",
    "sweep-v3",
    "window-close-v3",
}


@cache
def _goals(name: str) -> list[tuple[str, bytes]]:
    return draw_goals(name, GOAL_SEED)


class MetaWorldTask(gym.Wrapper):
    """One task, with a goal drawn at each reset. Unlike Meta-World's own envs it obeys ``reset(seed=...)``."""

    def __init__(self, name: str, rewards: str = "v2", render_mode: str | None = None, goals: str = "fixed") -> None:
        camera = "corner" if render_mode == "rgb_array" else None  # from the default one, the arm hides its work
        self._simulator = env_class(name)(render_mode=render_mode, camera_name=camera, reward_function_version=rewards)
        super().__init__(self._simulator)
        self._name = name
        self._has_fresh_goals = goals == "fresh"
        # The declared bounds of the goal are [0, 0], which real observations leave.
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._simulator.observation_space.shape, np.float32)

    def use_fresh_goals(self) -> None:
        self._has_fresh_goals = True

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        if seed is not None:
            self._simulator.seed(seed)
        goals = _goals(self._name)
        self._simulator.set_task(goals[self.np_random.choice(len(goals))])
        if self._has_fresh_goals:
            set_fresh_goal(self._simulator)
        observation, info = self._simulator.reset()
        return observation.astype(np.float32), info

    def step(self, action: np.ndarray) -> StepResult:
        observation, reward, terminated, truncated, info = self._simulator.step(action)
        # A VecEnv deep-copies the info at every step, and NumPy scalars are slow to copy.
        info = {key: float(value) for key, value in info.items()}
        return observation.astype(np.float32), reward, terminated, truncated, info

    def render(self) -> Any:
        frame = self._simulator.render()
        return np.rot90(frame, 2).copy() if self.render_mode == "rgb_array" else frame  # that camera hangs upside down


@dataclass(frozen=True)
class _PooledMetaWorldTask(PooledTask):
    name: str

    @property
    def port_differs(self) -> bool:
        return self.name in _PORTS_THAT_DIFFER

    def pool_arguments(self) -> tuple[str, Keywords]:
        camel_case = self.name.removesuffix("-v3").title().replace("-", "")
        return f"MetaWorld/{camel_case}-v3", {"partially_observable": False}  # or envpool hides the goal

    def observe(self, observations: np.ndarray) -> np.ndarray:
        return observations

    def score(self, rewards: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray | None]:
        return rewards, info["success"] > 0


def _suite(
    suite: str, names: list[str], rewards: str, goals: str, render_mode: str | None, **arguments: object
) -> gym.Env:
    check_choice("rewards", rewards, ["v1", "v2"])
    check_choice("goals", goals, ["fixed", "fresh"])
    tasks = {name: partial(MetaWorldTask, name, rewards, goals=goals) for name in names}
    pooled = [_PooledMetaWorldTask(name) for name in names] if rewards == "v2" else None  # envpool has only those
    if rewards != "v2":
        arguments["rewards"] = rewards
    if goals != "fixed":
        arguments["goals"] = goals
    return suite_env(suite, tasks, render_mode, pooled, arguments)


def _benchmark(benchmark: str, render_mode: str | None = None, rewards: str = "v2", goals: str = "fixed") -> gym.Env:
    names = list(getattr(import_extra("metaworld.env_dict", "metaworld"), f"{benchmark}_V3"))
    return _suite(f"{benchmark}-v0", names, rewards, goals, render_mode)


_BENCHMARKS = ("MT10", "MT25", "MT50")
mt10, mt25, mt50 = (partial(_benchmark, benchmark) for benchmark in _BENCHMARKS)


def subset(
    tasks: Sequence[str] = ("reach-v3", "push-v3"),
    rewards: str = "v2",
    render_mode: str | None = None,
    goals: str = "fixed",
) -> gym.Env:
    known = import_extra("metaworld.env_dict", "metaworld").ALL_V3_ENVIRONMENTS
    names = chosen_names("A Meta-World task", tasks, known)
    return _suite("MetaWorld-v0", names, rewards, goals, render_mode, tasks=names)


def metaworld_suite(tasks: str | Sequence[str], rewards: str = "v2", goals: str = "fixed") -> TaskSet:
    """Make a set of any of Meta-World's tasks, with float32 observations of shape ``(39,)`` and 4 actions.

    :param tasks: Names such as ``["reach-v3", "push-v3"]``, or "MT10", "MT25" or "MT50"
    :param rewards: The version of the rewards: "v2", or "v1" for those of the CAMRL paper, which envpool lacks
    :param goals: With "fixed", each episode has one of the 50 goals that Meta-World's seed 0 gives the task. With
        "fresh" it draws a new one from the same ranges, so that no exam or evaluation has a goal that training has
        seen. envpool always draws fresh ones.
    :return: A ``TaskSet``, which any of the models takes as ``tasks``
    """
    if not isinstance(tasks, str):
        return TaskSet(subset(tasks, rewards, goals=goals))
    check_choice("tasks, unless a list of names,", tasks, _BENCHMARKS)
    return TaskSet(_benchmark(tasks, rewards=rewards, goals=goals))


def with_fresh_goals(tasks: TaskSet) -> TaskSet:
    """The same set for the strict protocol. Of tasks that were added to the suite, only Meta-World's change."""
    if str(tasks.suite).removesuffix("-v0") not in (*_BENCHMARKS, "MetaWorld"):
        raise ValueError(f"strict is Meta-World's protocol, and {tasks} is no suite of it. Use success='last' alone.")
    fresh = TaskSet(gym.make(str(tasks.suite), **{**tasks.suite_arguments, "goals": "fresh"}))
    for name in tasks.names[len(fresh) :]:
        source = tasks.sources[name]
        if TaskSet({name: source}).having("use_fresh_goals"):
            source = partial(_on_fresh_goals, name, source)
        fresh = fresh.with_task(name, source)
    return with_spaces(fresh, tasks.spaces)


def _on_fresh_goals(name: str, source: TaskSource, render_mode: str | None = None) -> gym.Env:
    env = make_env(name, source, render_mode)
    env.get_wrapper_attr("use_fresh_goals")()
    return env
