"""MiniGrid, seen as a flat one-hot of each visible cell's object type and state."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.suites.pooled import PooledTask
from sb3_camrl.suites.suite import suite_env

N_ACTIONS = 7
VIEW_CELLS = 7 * 7
N_OBJECT_TYPES = 11
N_STATES = 3
# Row (type * N_STATES + state) is that cell's code.
_CELL_CODES = np.hstack(
    [np.repeat(np.eye(N_OBJECT_TYPES), N_STATES, axis=0), np.tile(np.eye(N_STATES), (N_OBJECT_TYPES, 1))]
).astype(np.float32)


def one_hot(images: np.ndarray) -> np.ndarray:
    """(..., 7, 7, 3) to (..., 686). Left as an image, SB3 would divide it by 255."""
    codes = _CELL_CODES.take(images[..., 0] * N_STATES + images[..., 2], axis=0)
    return codes.reshape(*images.shape[:-3], -1)


@dataclass(frozen=True)
class Level(PooledTask):
    """A MiniGrid level and what a suite changes in it, for the official env and for envpool alike.

    :param action_shift: Action ``a`` is executed as ``(a + action_shift) mod 7``.
    :param decoy: The reward is negated, and there is no success signal.
    """

    name: str
    action_shift: int = 0
    decoy: bool = False

    @property
    def gym_id(self) -> str:
        return f"MiniGrid-{self.name}-v0"

    def pool_arguments(self) -> tuple[str, dict[str, Any]]:
        return self.gym_id, {}

    def observe(self, observations: Any) -> np.ndarray:
        return one_hot(observations["image"])

    def act(self, actions: Any) -> Any:
        return (actions + self.action_shift) % N_ACTIONS

    def score(self, rewards: Any, info: dict[str, Any]) -> tuple[Any, Any]:
        return (-rewards, None) if self.decoy else (rewards, rewards > 0)


class MiniGridTask(gym.Wrapper):
    def __init__(self, level: Level, render_mode: str | None = None) -> None:
        import_extra("minigrid", "minigrid")
        super().__init__(gym.make(level.gym_id, render_mode=render_mode, disable_env_checker=True))
        self._level = level
        self.observation_space = gym.spaces.Box(0, 1, (VIEW_CELLS * _CELL_CODES.shape[1],), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._level.observe(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._level.act(action))
        reward, success = self._level.score(reward, info)
        if success is not None:
            info["success"] = success
        return self._level.observe(observation), reward, terminated, truncated, info


def _levels(*names: str) -> dict[str, Level]:
    return {name: Level(name) for name in names}


def _suite(suite: str, levels: dict[str, Level], render_mode: str | None) -> gym.Env:
    tasks = {name: partial(MiniGridTask, level) for name, level in levels.items()}
    return suite_env(suite, tasks, render_mode, list(levels.values()))


def _with_twins(suffix: str, **change: Any) -> dict[str, Level]:
    levels = _levels("DoorKey-5x5", "DoorKey-8x8", "LavaGapS5", "LavaGapS7")
    return levels | {f"{name}-{suffix}": replace(level, **change) for name, level in levels.items()}


def ladder(render_mode: str | None = None) -> gym.Env:
    doors = _levels("DoorKey-5x5", "DoorKey-6x6", "DoorKey-8x8", "DoorKey-16x16")
    lava = _levels("LavaGapS5", "LavaGapS7", "LavaCrossingS9N1", "LavaCrossingS9N3")
    return _suite("MiniGridLadder-v0", doors | lava, render_mode)


def remapped(render_mode: str | None = None) -> gym.Env:
    return _suite("MiniGridRemapped-v0", _with_twins("remapped", action_shift=3), render_mode)


def decoy(render_mode: str | None = None) -> gym.Env:
    return _suite("MiniGridDecoy-v0", _with_twins("decoy", decoy=True), render_mode)
