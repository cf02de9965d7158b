"""The built-in task sets. Each module imports its simulator only when its suite is made."""

from dataclasses import dataclass
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from sb3_camrl.multitask.task_set import TaskSet

# RL Zoo samples actions in evaluation when the entry point contains "minigrid", which these suites need.
SUITES = {
    "MT10-v0": "metaworld:mt10",
    "MT25-v0": "metaworld:mt25",
    "MT50-v0": "metaworld:mt50",
    "MetaWorld-v0": "metaworld:subset",
    "DMC19-v0": "dmc:dmc19",
    "DMC-v0": "dmc:subset",
    "PendulumFamily-v0": "pendulum:family",
    "PendulumConflict-v0": "pendulum:conflict",
    "MiniGridLadder-v0": "minigrid:ladder",
    "MiniGridRemapped-v0": "minigrid:remapped",
    "MiniGridDecoy-v0": "minigrid:decoy",
    "MiniGrid9-v0": "minigrid:nine",
    "MiniGrid9Families-v0": "minigrid:nine_families",
    "Atari10-v0": "atari:atari10",
    "Atari-v0": "atari:games",
}
# In these, tasks with the same spaces have one body and rewards on one scale, and so start in a pool.
SUITES_OF_VARIANTS = ("DMC19-v0", "DMC-v0")
# These need a simulator that pip cannot install, and have no settings in the zoo.
EXTERNAL_SUITES = {"Ravens-v0": "ravens.suite:make_suite", "RLBench-v0": "rlbench:make_suite"}


@dataclass(frozen=True)
class _EntryPoint:
    """Gives every suite the keywords ``isolate`` and ``timeout``, for RL Zoo's ``env_kwargs`` and for saved models."""

    path: str

    def __str__(self) -> str:
        return self.path  # by which RL Zoo and TaskSet know a suite

    def __call__(self, isolate: bool = False, timeout: float | None = None, **arguments: Any) -> gym.Env:
        env = cast(gym.Env, load_env_creator(self.path)(**arguments))
        if isolate is False and timeout is None:
            return env
        return TaskSet(env, isolate, timeout).make_env(env.render_mode)


def register_suites() -> None:
    for suite, entry_point in (SUITES | EXTERNAL_SUITES).items():
        gym.register(suite, _EntryPoint(f"{__name__}.{entry_point}"), order_enforce=False, disable_env_checker=True)
