"""Meta-World v3, with v2 rewards."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.suites.pooled import PooledTask
from sb3_camrl.suites.suite import suite_env

# One set of 50 goals per task for every env: the benchmark trains and evaluates on the same goals.
GOAL_SEED = 0


@cache
def _goals(name: str) -> list[Any]:
    return import_extra("metaworld", "metaworld").MT1(name, seed=GOAL_SEED).train_tasks


class MetaWorldTask(gym.Wrapper):
    """One task, with a goal drawn at each reset. Unlike Meta-World's own envs it obeys ``reset(seed=...)``."""

    def __init__(self, name: str, render_mode: str | None = None) -> None:
        env_class = import_extra("metaworld.env_dict", "metaworld").ALL_V3_ENVIRONMENTS[name]
        self._simulator = env_class(render_mode=render_mode)
        super().__init__(self._simulator)
        self._name = name
        # The declared bounds of the goal are [0, 0], which real observations leave.
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._simulator.observation_space.shape, np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._simulator.seed(seed)
        goals = _goals(self._name)
        self._simulator.set_task(goals[self.np_random.choice(len(goals))])
        observation, info = self._simulator.reset()
        return observation.astype(np.float32), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._simulator.step(action)
        # A VecEnv deep-copies the info at every step, and NumPy scalars are slow to copy.
        info = {key: float(value) for key, value in info.items()}
        return observation.astype(np.float32), reward, terminated, truncated, info


@dataclass(frozen=True)
class _PooledMetaWorldTask(PooledTask):
    name: str

    def pool_arguments(self) -> tuple[str, dict[str, Any]]:
        camel_case = self.name.removesuffix("-v3").title().replace("-", "")
        return f"MetaWorld/{camel_case}-v3", {"partially_observable": False}  # or envpool hides the goal

    def observe(self, observations: Any) -> np.ndarray:
        return observations

    def score(self, rewards: np.ndarray, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        return rewards, info["success"] > 0


def mt10(render_mode: str | None = None) -> gym.Env:
    names = list(import_extra("metaworld.env_dict", "metaworld").MT10_V3)
    tasks = {name: partial(MetaWorldTask, name) for name in names}
    return suite_env("MT10-v0", tasks, render_mode, [_PooledMetaWorldTask(name) for name in names])
