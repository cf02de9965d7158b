"""The method's settings and its two presets."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real

_CHOICES: dict[str, tuple[str, ...]] = {
    "schedule": ("lockstep", "sequential"),
    "anchor": ("mean", "sum"),
    "feasible_set": ("box", "simplex"),
    "difficulty": ("performance", "policy_loss"),
}
_POSITIVE = ("switch_decay", "radius", "variance_floor", "frank_wolfe_steps")
_MAY_BE_INFINITE = ("switch_decay", "switch_loss_scale")


@dataclass(frozen=True)
class TransferSettings:
    """The defaults are ``preset="default"``. ``help(CAMRL)`` explains each one."""

    schedule: str = "lockstep"
    pull_strength: float | str = 0.03
    anchor: str = "mean"
    fresh_anchors: bool = True
    pull_critic: bool | str = True
    solo_epochs: int = 1

    mode_switch: bool = True
    hold_plan: bool = True
    switch_decay: float = 1000.0  # a
    switch_loss_scale: float = 1 / 40  # b
    switch_outlier_stds: float = 2.0  # c

    use_planner: bool = True
    teach_all: bool = True
    feasible_set: str = "box"
    radius: float = 1.0
    evidence_caps: bool = True
    frank_wolfe_steps: int = 10

    difficulty: str = "performance"
    scale_terms: bool = True
    giving_cost: float = 0.01  # mu1
    receiving_gain: float = 0.01  # mu2
    rank_sharpness: float = 10.0  # d
    evaluation_weight: float = 1.0  # multiplies l2
    difficulty_weight: float = 1.0  # multiplies l3
    similarity_weight: float = 1.0  # multiplies l4
    variance_floor: float = 0.01  # eps

    probe_share: float = 0.05

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if expected := _unmet_expectation(field.name, field.type, value):
                raise ValueError(f"{field.name} must be {expected}, not {value!r}.")


def _unmet_expectation(name: str, kind: object, value: object) -> str | None:
    if name in _CHOICES:
        return None if value in _CHOICES[name] else f"one of {list(_CHOICES[name])}"
    if name in ("pull_strength", "pull_critic") and value == "auto":
        return None
    if kind is bool or name == "pull_critic":
        return None if isinstance(value, bool) else "True or False"
    if kind is int and not isinstance(value, Integral):
        return "a whole number"
    if not isinstance(value, Real) or math.isnan(value) or (math.isinf(value) and name not in _MAY_BE_INFINITE):
        return "a finite number"
    if name == "probe_share":
        return None if 0 <= float(value) < 1 else "at least 0 and below 1"
    if name in _POSITIVE:
        return None if float(value) > 0 else "above 0"
    return None if float(value) >= 0 else "at least 0"


PRESETS = {
    "default": TransferSettings(),
    "paper": TransferSettings(
        schedule="sequential",
        pull_strength="auto",
        anchor="sum",
        fresh_anchors=False,
        pull_critic=False,
        solo_epochs=10,
        hold_plan=False,
        teach_all=False,
        radius=0.05,
        evidence_caps=False,
        difficulty="policy_loss",
        scale_terms=False,
        rank_sharpness=200.0,
        probe_share=0.1,
    ),
}
