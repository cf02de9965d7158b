"""Whether a checkpoint is of the run that is about to take it over."""

from sb3_camrl.algorithm.settings import same_value
from sb3_camrl.saving.checkpoints import Checkpoint
from sb3_camrl.saving.model_file import SavedModel

# These do not change what a checkpoint means.
_FREE = {"verbose", "tensorboard_log", "n_timesteps", "engine", "n_workers", "on_fault", "stats_window_size"}
_ALWAYS_CHOSEN = {"tasks", "seed", "rewards", "director", "task_kwargs"}


def changed_defaults(checkpoint: Checkpoint, current: SavedModel, started_at: int) -> dict[str, object]:
    """The stored settings that differ because an upgrade changed their defaults. Another run's is refused."""
    path, saved, _ = checkpoint
    if "resume" not in saved.state:
        raise ValueError(f"{path} is a saved model, not a checkpoint.")
    if saved.state["run"]["started_at"] != started_at:
        raise ValueError(f"{path} is from a call of learn that began at another step. Give each its own folder.")
    stored, given = (
        {"tasks": each.tasks.spaces.names, "rewards": each.rewards, "director": None, "success": "any"} | each.settings
        for each in (saved, current)
    )
    if None in (stored["seed"], given["seed"]):
        del stored["seed"]
    changed = [
        name for name in sorted(stored.keys() & given.keys() - _FREE) if not same_value(stored[name], given[name])
    ]
    for name in changed:
        if name in saved.chosen | current.chosen | _ALWAYS_CHOSEN:
            raise ValueError(
                f"{path} is from a run with {name}={stored[name]!r}, not {given[name]!r}. Give each run its own folder."
            )
    tasks = current.tasks.in_spaces(saved.tasks.spaces)
    if (saved.tasks.spaces, saved.tasks.observation_space) != (tasks.spaces, tasks.observation_space):
        raise ValueError(f"{path} is from a run whose tasks had other spaces. Give each run its own folder.")
    return {name: stored[name] for name in changed}
