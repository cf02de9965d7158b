"""The filled part of replay buffers, as arrays for a file or a worker."""

from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.learners import hindsight
from sb3_camrl.learners.spec import allocate_replay
from sb3_camrl.type_aliases import State

FIELDS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def buffer_arrays(buffer: ReplayBuffer) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for field in (*FIELDS, "tasks", "priorities", "ep_start", "ep_length"):  # no buffer has all of them
        stored = getattr(buffer, field, {})
        arrays |= (
            {f"{field}.{key}": part for key, part in stored.items()} if isinstance(stored, dict) else {field: stored}
        )
    return arrays


def replay_state(models: dict[str, Any]) -> list[State]:
    """Views of each buffer's filled rows, and of one more, which optimize_memory_usage has already written."""
    return [
        {"task": name, "position": buffer.pos, "full": buffer.full}
        | {"arrays": {field: array[: buffer.size() + 1] for field, array in buffer_arrays(buffer).items()}}
        | ({"extra": buffer.extra_state()} if hasattr(buffer, "extra_state") else {})
        | ({"hindsight": hindsight.episode_state(buffer)} if isinstance(buffer, HerReplayBuffer) else {})
        for name, model in models.items()
        if (buffer := getattr(model, "replay_buffer", None)) is not None
    ]


def restore_replay(source: object, stored: list[State] | None, models: dict[str, Any]) -> None:
    """:param source: What to call the data in an error"""
    if stored == []:  # saved before learning, or by A2C or PPO
        return
    off_policy = all(isinstance(model, OffPolicyAlgorithm) for model in models.values())
    if stored is None or not off_policy or [entry["task"] for entry in stored] != list(models):
        raise ValueError(f"{source} holds no replay buffers for this model's tasks, {list(models)}.")
    for entry, model in zip(stored, models.values(), strict=True):
        allocate_replay(model)
        size = model.replay_buffer.buffer_size  # a ring of frames depends on it even before the buffer is full
        stored_size = entry.get("extra", {}).get("buffer_size", size)
        if stored_size != size or not _fits(entry, buffer_arrays(model.replay_buffer)):
            raise ValueError(
                f"{source}: task {entry['task']!r} had another buffer_size, buffer class, envs_per_task or space."
            )
    for entry, model in zip(stored, models.values(), strict=True):
        buffer = model.replay_buffer
        for field, array in buffer_arrays(buffer).items():
            saved = entry["arrays"].pop(field)  # so that memory holds only one copy at a time
            array[: len(saved)] = saved
        buffer.pos = entry["position"]
        buffer.full = entry["full"]
        if "extra" in entry:
            buffer.restore_extra(entry.pop("extra"))
        if "hindsight" in entry:
            hindsight.restore_episodes(buffer, entry.pop("hindsight"))


def _fits(entry: State, arrays: dict[str, np.ndarray]) -> bool:
    saved = entry["arrays"]
    return saved.keys() == arrays.keys() and all(
        saved[field].shape == (array if entry["full"] else array[: entry["position"] + 1]).shape
        for field, array in arrays.items()
    )
