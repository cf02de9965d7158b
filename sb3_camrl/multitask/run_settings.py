"""The settings of a run as a whole, which no task can have its own of."""

from dataclasses import dataclass

from sb3_camrl.multitask.checks import check_choice, check_count, check_flag, check_positive
from sb3_camrl.multitask.success import SUCCESS_RULES


@dataclass(frozen=True)
class RunSettings:
    """``help(Independent)`` explains each one."""

    envs_per_task: int = 1
    max_episode_steps: int | None = None
    simulator: str = "official"
    n_timesteps: int | None = None
    epoch_steps: int = 200
    normalize_obs: bool = False
    terminal_on_life_loss: bool = False
    stats_window_size: int = 20
    on_fault: str = "raise"
    success: str = "any"
    env_processes: int = 0

    def __post_init__(self) -> None:
        for name in ("envs_per_task", "epoch_steps", "stats_window_size"):
            check_count(name, getattr(self, name))
        if self.max_episode_steps is not None:
            check_count("max_episode_steps", self.max_episode_steps)
        if self.n_timesteps is not None:
            check_positive("n_timesteps", self.n_timesteps)
        check_flag("normalize_obs", self.normalize_obs)
        check_flag("terminal_on_life_loss", self.terminal_on_life_loss)
        check_choice("on_fault", self.on_fault, ["raise", "set_aside"])
        check_choice("success", self.success, SUCCESS_RULES)
        check_choice("simulator", self.simulator, ["official", "envpool"])
        check_count("env_processes", self.env_processes, minimum=0)
        if self.env_processes and self.simulator == "envpool":
            raise ValueError("simulator='envpool' has threads of its own. Leave out env_processes.")
