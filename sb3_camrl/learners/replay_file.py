"""All tasks' replay buffers in one archive, without their empty rows."""

from typing import Any

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.learners.models import allocate_replay
from sb3_camrl.multitask.archive import Archive, File, read_archive, write_archive

# RL Zoo and CheckpointCallback name the file; it holds no pickle.
_SUFFIX = ".pkl"
FIELDS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def _arrays(buffer: Any) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for field in FIELDS:
        stored = getattr(buffer, field, {})  # optimize_memory_usage has no next_observations
        arrays |= (
            {f"{field}.{key}": part for key, part in stored.items()} if isinstance(stored, dict) else {field: stored}
        )
    return arrays


def write(file: File, buffers: dict[str, Any]) -> None:
    stored = [
        {"task": name, "position": buffer.pos, "full": buffer.full}
        | {"arrays": {field: array[: buffer.size() + 1] for field, array in _arrays(buffer).items()}}
        for name, buffer in buffers.items()
    ]
    write_archive(file, Archive({"replay": stored}, {}), _SUFFIX)


def read(file: File, models: dict[str, Any]) -> None:
    stored = read_archive(file, _SUFFIX).state.get("replay")
    if stored == []:  # saved before learning, or by A2C or PPO
        return
    off_policy = all(isinstance(model, OffPolicyAlgorithm) for model in models.values())
    if stored is None or not off_policy or [entry["task"] for entry in stored] != list(models):
        raise ValueError(f"{file} holds no replay buffers for this model's tasks, {list(models)}.")
    for entry, model in zip(stored, models.values(), strict=True):
        allocate_replay(model)
        if not _fits(entry, _arrays(model.replay_buffer)):
            raise ValueError(
                f"{file}: task {entry['task']!r} was saved with another buffer_size, envs_per_task or space."
            )
    for entry, model in zip(stored, models.values(), strict=True):
        buffer = model.replay_buffer
        for field, array in _arrays(buffer).items():
            array[: len(entry["arrays"][field])] = entry["arrays"][field]
        buffer.pos, buffer.full = entry["position"], entry["full"]


def _fits(entry: dict[str, Any], arrays: dict[str, np.ndarray]) -> bool:
    saved = entry["arrays"]
    return saved.keys() == arrays.keys() and all(
        saved[field].shape == (array if entry["full"] else array[: entry["position"] + 1]).shape
        for field, array in arrays.items()
    )
