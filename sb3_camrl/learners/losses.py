"""A2C's and PPO's losses per row, under their names in SB3's log: the policy's, the critic's, then diagnostics."""

from typing import Any

import torch as th


def a2c_terms(
    advantages: th.Tensor, log_probs: th.Tensor, values: th.Tensor, returns: th.Tensor
) -> dict[str, th.Tensor]:
    return {"policy_loss": -advantages * log_probs, "value_loss": (returns - values).square()}


def clip_ranges(model: Any) -> tuple[float, float | None]:
    """A PPO's at present: of the probability ratio, and of the value's change."""
    progress = model._current_progress_remaining
    return model.clip_range(progress), model.clip_range_vf and model.clip_range_vf(progress)


def ppo_terms(
    clips: tuple[Any, Any],
    advantages: th.Tensor,
    log_ratios: th.Tensor,
    values: th.Tensor,
    old_values: th.Tensor,
    returns: th.Tensor,
) -> dict[str, th.Tensor]:
    """:param clips: As from ``clip_ranges``, or tensors of those that broadcast against the rows"""
    ratios, (clip, value_clip) = log_ratios.exp(), clips
    if value_clip is not None:
        values = old_values + (values - old_values).clamp(-value_clip, value_clip)
    excess = ratios.detach() - 1
    return {
        "policy_gradient_loss": -th.min(advantages * ratios, advantages * ratios.clamp(1 - clip, 1 + clip)),
        "value_loss": (returns - values).square(),
        "approx_kl": excess - log_ratios.detach(),
        "clip_fraction": (excess.abs() > clip).float(),
    }
