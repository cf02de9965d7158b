"""The two ways in which ``learn`` starts its envs: on new episodes, or on those of a checkpoint."""

from typing import Any

from sb3_camrl.multitask.randomness import restore_random_state
from sb3_camrl.training.group import Group


def start_afresh(group: Group, count_from_zero: bool) -> None:
    if count_from_zero:
        group.set_steps(0)
        group.episodes.count = 0
    group.guard.set_reasons({})  # with its env reset, a task that was set aside gets another chance
    group.start_episodes()


def resume_episodes(group: Group, resume: dict[str, Any], seed: int | None) -> bool:
    """False if they had to restart."""
    if not (exact := group.restore_epoch(resume["epoch"])):
        group.slots.env.seed(None if seed is None else seed + group.budget.spent)  # not the first ones again
        group.start_episodes()
    restore_random_state(resume["random"])
    return exact
