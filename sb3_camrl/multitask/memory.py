"""Whether buffers fit. NumPy allocates lazily, so buffers that do not would only fail hours later."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim

SPARE_FRAMES = 0.02  # room in a pool of frames for each episode's first one, per step
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def memory_limit() -> float:
    """Bytes: the machine's memory, or a container's limit if that is lower. Infinite where neither is known."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.is_file() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers in ("", "memory"):  # cgroup v2 and v1
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            files = [_CGROUP_ROOT / controllers / folder / name for folder in (group, *group.parents)]
            texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
            limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def observation_bytes(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(observation_bytes, space.values()))
    assert space.shape is not None and space.dtype is not None
    return math.prod(space.shape) * space.dtype.itemsize


def row_bytes(observations: spaces.Space, n_copies: float, actions: spaces.Space, n_scalars: int) -> int:
    """The bytes of one step in a buffer: ``n_copies`` of the observation, the action, and ``n_scalars`` floats."""
    return int(n_copies * observation_bytes(observations)) + 4 * (get_action_dim(actions) + n_scalars)


class BufferNeed(NamedTuple):
    """The memory that one task's buffer needs, and the setting that sizes it."""

    setting: str
    value: int
    bytes_per_unit: int


def check_fits(needs: list[BufferNeed]) -> None:
    needed = sum(each.value * each.bytes_per_unit for each in needs)
    limit = memory_limit()
    if needed > limit:
        setting, value, _ = max(needs)
        raise ValueError(
            f"With {setting}={value:,}, the buffers of {len(needs)} tasks need {needed / 1e9:,.1f} GB, and there are "
            f"{limit / 1e9:,.1f} GB. Lower {setting} to well below {int(value * limit / needed):,}."
        )
