"""Whether an episode has succeeded, from what its steps' infos say."""

import math

import numpy as np

from sb3_camrl.type_aliases import Info

SUCCESS_KEYS = ("success", "is_success")
SUCCESS_RULES = ("any", "last")
LAST_SUCCESS_KEY = "sb3_camrl.last_success"
"""The key under which a wrapper whose one step spans several gives the success of the last of them."""


def judge_success(rule: str, so_far: bool | None, info: Info) -> bool | None:
    """The verdict if the episode ended with this step; None while the task has given no success signal.

    :param rule: Whether "any" step counts, or only the "last". Under either, a step that says nothing is no success.
    """
    now = success_in(info) if info else None
    if now is None and so_far is None:
        return None
    return bool(so_far or now) if rule == "any" else bool(info.get(LAST_SUCCESS_KEY, now))


def judge_successes(rule: str, so_far: np.ndarray, now: np.ndarray | float) -> np.ndarray:
    """``judge_success`` for a batch, with 1 or 0 for a verdict and NaN for None."""
    succeeds = (np.abs(now) > 0) | ((so_far == 1) & (rule == "any"))
    return np.where(np.isnan(so_far) & np.isnan(now), np.nan, succeeds)


def success_in(info: Info) -> bool | None:
    for key in SUCCESS_KEYS:
        if (given := info.get(key)) is not None:
            if not isinstance(given, int | float):
                if (flag := np.asarray(given)).size != 1 or flag.dtype.kind not in "biuf":
                    raise ValueError(f"info[{key!r}] must be one bool or number, not {given!r}.")
                given = flag.item()
            if not math.isnan(given):  # which would count as true
                return bool(given)
    return None
