"""From B to each task's penalty, ``strength * |w_t - anchor|^2``."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Pulls:
    """Task t's anchor is ``sum_s mixing[s, t] * w_s``."""

    mixing: np.ndarray
    strength: np.ndarray


def make_pulls(transfer: np.ndarray, strength: np.ndarray, anchor: str) -> Pulls:
    """:param anchor: "sum" for the paper's form, or "mean" """
    if anchor == "sum":
        return Pulls(transfer, strength)
    # sum_s B[s, t] |w_t - w_s|^2 has the gradient of one pull toward the sources' weighted mean.
    received = transfer.sum(axis=0)
    return Pulls(transfer / np.where(received > 0, received, 1), strength * np.minimum(received, 1))
