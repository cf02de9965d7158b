"""From a plan to each task's penalty, ``strength * |w_t - anchor|^2``."""

from dataclasses import dataclass

import numpy as np

from sb3_camrl.curriculum.planner import Plan
from sb3_camrl.curriculum.settings import TransferSettings


@dataclass(frozen=True)
class Pulls:
    """All that the learners are told of a plan. Task t's anchor is ``sum_s mixing[s, t] * w_s``."""

    order: np.ndarray
    mixing: np.ndarray
    strength: np.ndarray


def plan_pulls(plan: Plan, settings: TransferSettings) -> Pulls:
    transfer = plan.transfer
    if not settings.teach_all:
        position = np.argsort(plan.order)
        transfer = transfer * (position[:, None] < position)
    if isinstance(settings.pull_strength, str):
        strength = plan.explaining_weights / 10
    else:
        strength = np.full(len(transfer), float(settings.pull_strength))
    if settings.anchor == "sum":
        return Pulls(plan.order, transfer, strength)
    # sum_s B[s, t] |w_t - w_s|^2 has the gradient of one pull toward the sources' weighted mean.
    received = transfer.sum(axis=0)
    return Pulls(plan.order, transfer / np.where(received > 0, received, 1), strength * np.minimum(received, 1))
