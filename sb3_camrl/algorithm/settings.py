"""The settings that every multi-task algorithm takes."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from sb3_camrl.multitask.checks import check_choice, check_count, check_flag, check_positive

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class RunSettings:
    """docs/reference.md explains each one."""

    envs_per_task: int = 1
    max_episode_steps: int | None = None
    simulator: str = "official"
    n_timesteps: int | None = None
    epoch_steps: int = 200
    decay_steps: int | None = None
    normalize_obs: bool = False
    reward_scale: float | str = 1.0
    terminal_on_life_loss: bool = False
    stats_window_size: int = 20
    on_fault: str = "raise"

    def __post_init__(self) -> None:
        for name in ("envs_per_task", "epoch_steps", "stats_window_size"):
            check_count(name, getattr(self, name))
        for name in ("max_episode_steps", "decay_steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.n_timesteps is not None:
            check_positive("n_timesteps", self.n_timesteps)
        if self.reward_scale not in ("auto", "sign"):
            check_positive("reward_scale, unless 'auto' or 'sign',", self.reward_scale)
        check_flag("normalize_obs", self.normalize_obs)
        check_flag("terminal_on_life_loss", self.terminal_on_life_loss)
        check_choice("on_fault", self.on_fault, ["raise", "set_aside"])
        check_choice("simulator", self.simulator, ["official", "envpool"])


def field_names(settings_class: Any) -> list[str]:
    return [field.name for field in fields(settings_class)]


def take_fields(settings_class: type[Settings], settings: dict[str, Any]) -> Settings:
    return settings_class(**{name: settings[name] for name in field_names(settings_class) if name in settings})


def flatten_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Lift ``algo_kwargs`` to the top level, where RL Zoo puts the learner's keywords."""
    flat = dict(settings)
    nested = flat.pop("algo_kwargs", None) or {}
    if not isinstance(nested, dict):
        raise TypeError(f"algo_kwargs must be a dict, not {nested!r}.")
    if misplaced := sorted(nested.keys() & {"seed", "device", "verbose", "tensorboard_log", "env"}):
        raise ValueError(f"{misplaced} are settings of the whole model. Move them out of algo_kwargs.")
    if twice := sorted(flat.keys() & nested.keys()):
        raise ValueError(f"{twice} given both as keywords and in algo_kwargs. Give each once.")
    return flat | nested
