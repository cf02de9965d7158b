"""Checkpoints under RL Zoo, which has no flag that adds a callback."""

from typing import Any

from sb3_camrl.saving.checkpoints import ResumeCallback, newest_checkpoint


def resuming(algorithm: Any, resume: ResumeCallback) -> Any:
    """The class with our callback added."""

    def learn(model: Any, total_timesteps: int, callback: list[Any] | None = None, **kwargs: Any) -> Any:
        return algorithm.learn(model, total_timesteps, [resume, *(callback or [])], **kwargs)

    return type(algorithm.__name__, (algorithm,), {"learn": learn})


def with_stored_envs(entry: dict[str, Any], resume: ResumeCallback, algo: str) -> dict[str, Any]:
    """The zoo makes the envs before a model exists, so they have to follow a checkpoint's defaults from here."""
    if checkpoint := newest_checkpoint(resume.folder, algo):
        settings, n_tasks = checkpoint.saved.settings, len(checkpoint.saved.tasks.spaces.names)
        entry = entry | {"n_envs": settings["envs_per_task"] * n_tasks}
        if "max_episode_steps" in entry.get("env_kwargs", {}):
            entry["env_kwargs"] = entry["env_kwargs"] | {"max_episode_steps": settings["max_episode_steps"]}
    return entry
