"""The MiniGrid suites.

- MiniGridLadder has DoorKey-5x5, -6x6, -8x8 and -16x16, LavaGapS5 and S7, and LavaCrossingS9N1 and S9N3.
- MiniGridRemapped has DoorKey-5x5 and -8x8 and LavaGapS5 and S7, and the same with action a executed as (a + 3) mod 7.
- MiniGridDecoy has those four, and four copies with the reward negated and no success signal.
- MiniGrid9 has the paper's DistShift1, DoorKey-16x16, Dynamic-Obstacles-16x16, Empty-16x16, Fetch-8x8-N3,
  KeyCorridorS3R3, LavaCrossingS9N3, LavaGapS7 and MemoryS17Random. The paper does not say which DistShift, Fetch and
  KeyCorridor levels it used.
- MiniGrid9Families makes each of those a family with easier levels of our choice, sampled by mastering rate.

The observation is a flat one-hot of each visible cell's object type and state. The two MiniGrid9 suites add each cell's
colour, and which colours and objects the mission names, as Fetch needs. Dynamic-Obstacles has three actions, which the
seven are mapped onto. Success is a final reward above 0. No policy has memory, so on Memory half the episodes is the
most to expect.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.family import TaskFamily
from sb3_camrl.suites.batches import PooledTask
from sb3_camrl.suites.minigrid_view import speed_up_view
from sb3_camrl.suites.suite import suite_env
from sb3_camrl.type_aliases import Info, Keywords, ResetResult, StepResult

VIEW_CELLS = 7 * 7
N_OBJECT_TYPES = 11
N_STATES = 3
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")  # in MiniGrid's order
MISSION_WORDS = (*COLOURS, "key", "ball", "box")
# Row (type * N_STATES + state) is that cell's code.
_CELL_CODES = np.hstack(
    [np.repeat(np.eye(N_OBJECT_TYPES), N_STATES, axis=0), np.tile(np.eye(N_STATES), (N_OBJECT_TYPES, 1))]
).astype(np.float32)


def one_hot(images: np.ndarray) -> np.ndarray:
    """(..., 7, 7, 3) to (..., 686). Left as an image, SB3 would divide it by 255."""
    codes = _CELL_CODES.take(images[..., 0] * N_STATES + images[..., 2], axis=0)
    return codes.reshape(*images.shape[:-3], -1)


@cache
def _mission_code(mission: str | bytes) -> np.ndarray:
    words = (mission if isinstance(mission, str) else mission.rstrip(b"\0").decode()).split()
    return np.array([word in words for word in MISSION_WORDS], np.float32)


def colours_and_mission(observations: Mapping[str, Any]) -> np.ndarray:
    """(..., 303): each cell's colour, then which colours and objects the mission names."""
    images = observations["image"]
    missions = observations["mission"]
    colours = np.eye(len(COLOURS), dtype=np.float32).take(images[..., 1], axis=0).reshape(*images.shape[:-3], -1)
    named = _mission_code(missions) if isinstance(missions, str) else [_mission_code(row.tobytes()) for row in missions]
    return np.concatenate([colours, named], axis=-1)


@dataclass(frozen=True)
class Level(PooledTask):
    """A MiniGrid level and what a suite changes in it, for the official env and for envpool alike.

    :param action_shift: Action ``a`` is executed as ``(a + action_shift) mod 7``.
    :param decoy: The reward is negated, and there is no success signal.
    :param mission: The observation also holds the colours and the mission.
    """

    name: str
    action_shift: int = 0
    decoy: bool = False
    mission: bool = False
    n_actions: int = 7

    @property
    def gym_id(self) -> str:
        return f"MiniGrid-{self.name}-v0"

    def pool_arguments(self) -> tuple[str, Keywords]:
        return self.gym_id, {}

    def observe(self, observations: Mapping[str, np.ndarray]) -> np.ndarray:
        cells = one_hot(observations["image"])
        return np.concatenate([cells, colours_and_mission(observations)], axis=-1) if self.mission else cells

    def act(self, actions: np.ndarray) -> np.ndarray:
        return (actions + self.action_shift) % self.n_actions

    def score(self, rewards: Any, info: Info) -> tuple[Any, Any]:
        return (-rewards, None) if self.decoy else (rewards, rewards > 0)


class MiniGridTask(gym.Wrapper):
    def __init__(self, level: Level, render_mode: str | None = None) -> None:
        import_extra("minigrid", "minigrid")
        super().__init__(gym.make(level.gym_id, render_mode=render_mode, disable_env_checker=True))
        speed_up_view(self.unwrapped)
        self._level = level
        size = VIEW_CELLS * _CELL_CODES.shape[1] + level.mission * (VIEW_CELLS * len(COLOURS) + len(MISSION_WORDS))
        self.observation_space = gym.spaces.Box(0, 1, (size,), np.float32)

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._level.observe(observation), info

    def step(self, action: np.ndarray) -> StepResult:
        own_action = self._level.act(np.asarray(action).item())  # a NumPy number is slow to compare with an enum
        observation, reward, terminated, truncated, info = self.env.step(own_action)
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


# The paper's nine, each last in its family of easier levels.
_FAMILIES = {
    "DistShift": ("1",),
    "DoorKey-": ("5x5", "6x6", "8x8", "16x16"),
    "Dynamic-Obstacles-": ("5x5", "6x6", "8x8", "16x16"),
    "Empty-": ("5x5", "6x6", "8x8", "16x16"),
    "Fetch-": ("5x5-N2", "6x6-N2", "8x8-N3"),
    "KeyCorridor": ("S3R1", "S3R2", "S3R3"),
    "LavaCrossing": ("S9N1", "S9N2", "S9N3"),
    "LavaGap": ("S5", "S6", "S7"),
    "Memory": ("S7", "S11", "S13Random", "S17Random"),
}


def _family(stem: str) -> list[Level]:
    n_actions = 3 if stem == "Dynamic-Obstacles-" else 7  # it only turns and moves
    return [Level(stem + size, mission=True, n_actions=n_actions) for size in _FAMILIES[stem]]


def nine(render_mode: str | None = None) -> gym.Env:
    hardest = [_family(stem)[-1] for stem in _FAMILIES]
    return _suite("MiniGrid9-v0", {level.name: level for level in hardest}, render_mode)


def nine_families(render_mode: str | None = None) -> gym.Env:
    families = {
        stem.rstrip("-"): TaskFamily({level.name: partial(MiniGridTask, level) for level in _family(stem)})
        for stem in _FAMILIES
    }
    return suite_env("MiniGrid9Families-v0", families, render_mode)
