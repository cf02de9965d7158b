"""Checkpoints under RL Zoo, which has no flag that adds a callback."""

from collections.abc import Sequence
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.saving.checkpoints import ResumeCallback
from sb3_camrl.saving.model_file import SavedModel
from sb3_camrl.type_aliases import Keywords


def resuming(algorithm: type[MultiTaskAlgorithm], resume: ResumeCallback) -> type[MultiTaskAlgorithm]:
    """The class with our callback added."""

    def learn(
        model: MultiTaskAlgorithm, total_timesteps: int, callback: Sequence[BaseCallback] = (), **kwargs: Any
    ) -> MultiTaskAlgorithm:
        return algorithm.learn(model, total_timesteps, [resume, *callback], **kwargs)

    return type(algorithm.__name__, (algorithm,), {"learn": learn})


def with_stored_envs(entry: Keywords, saved: SavedModel) -> Keywords:
    """The zoo makes the envs before a model exists, so they have to follow a checkpoint's defaults from here."""
    entry = entry | {"n_envs": saved.settings["envs_per_task"] * len(saved.tasks.spaces.names)}
    if "max_episode_steps" in entry.get("env_kwargs", {}):
        entry["env_kwargs"] = entry["env_kwargs"] | {"max_episode_steps": saved.settings["max_episode_steps"]}
    return entry
