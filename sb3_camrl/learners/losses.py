"""A2C's and PPO's losses per row, under their names in SB3's log: the policy's, the critic's, then diagnostics."""

from typing import Any

import torch as th


def a2c_terms(
    advantages: th.Tensor, log_probs: th.Tensor, values: th.Tensor, returns: th.Tensor
) -> dict[str, th.Tensor]:
    return {"policy_loss": -advantages * log_probs, "value_loss": (returns - values).square()}


def ppo_terms(
    model: Any,
    advantages: th.Tensor,
    log_ratios: th.Tensor,
    values: th.Tensor,
    old_values: th.Tensor,
    returns: th.Tensor,
) -> dict[str, th.Tensor]:
    """:param model: The PPO whose clip ranges apply"""
    ratios, clip = log_ratios.exp(), model.clip_range(model._current_progress_remaining)
    if model.clip_range_vf is not None:
        value_clip = model.clip_range_vf(model._current_progress_remaining)
        values = old_values + (values - old_values).clamp(-value_clip, value_clip)
    excess = ratios.detach() - 1
    return {
        "policy_gradient_loss": -th.min(advantages * ratios, advantages * ratios.clamp(1 - clip, 1 + clip)),
        "value_loss": (returns - values).square(),
        "approx_kl": excess - log_ratios.detach(),
        "clip_fraction": (excess.abs() > clip).float(),
    }
