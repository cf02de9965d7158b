"""The built-in task sets. Each module imports its simulator only when its suite is made."""

import gymnasium as gym

# RL Zoo samples actions in evaluation when the entry point contains "minigrid", which these suites need.
SUITES = {
    "MT10-v0": "metaworld:mt10",
    "MT25-v0": "metaworld:mt25",
    "MT50-v0": "metaworld:mt50",
    "MetaWorld-v0": "metaworld:subset",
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


def register_suites() -> None:
    for suite, entry_point in SUITES.items():
        gym.register(suite, f"{__name__}.{entry_point}", order_enforce=False, disable_env_checker=True)
