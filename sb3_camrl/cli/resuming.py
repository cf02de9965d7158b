"""Checkpoints under RL Zoo, which has no flag that adds a callback."""

from contextlib import suppress
from typing import Any

from sb3_camrl import ResumeCallback
from sb3_camrl.saving import model_file as saving
from sb3_camrl.saving.archive import DamagedFile


def resuming(algorithm: Any, resume: ResumeCallback, chosen: list[str] | None) -> Any:
    """The class with our callback added.

    :param chosen: The settings that are the user's, where the others are our YAML's and so only defaults
    """

    def learn(model: Any, total_timesteps: int, callback: list[Any] | None = None, **kwargs: Any) -> Any:
        if chosen is not None:
            model._given_settings = chosen
        return algorithm.learn(model, total_timesteps, [resume, *(callback or [])], **kwargs)

    return type(algorithm.__name__, (algorithm,), {"learn": learn})


def with_stored_envs(entry: dict[str, Any], resume: ResumeCallback, algo: str) -> dict[str, Any]:
    """The zoo makes the envs before a model exists, so they have to follow a checkpoint's defaults from here."""
    for path in resume._checkpoints() if resume.folder.is_dir() else ():
        with suppress(DamagedFile):
            saved = saving.read(path, algo)
            entry = entry | {"n_envs": saved.settings["envs_per_task"] * len(saved.bench.spaces.names)}
            if "max_episode_steps" in entry.get("env_kwargs", {}):
                entry["env_kwargs"] = entry["env_kwargs"] | {"max_episode_steps": saved.settings["max_episode_steps"]}
            break
    return entry
