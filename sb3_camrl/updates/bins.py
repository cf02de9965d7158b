"""A critic that gives logits over bins of value, and learns by cross-entropy.

The target is a Gaussian around the TD target (HL-Gauss, Farebrother et al. 2024). The bins lie evenly in
asinh(Q / 2), which is linear near 0 and like log(Q) far from it, so that no range has to be chosen for a task.
"""

import torch as th

_LIMIT = 10.0  # of asinh(Q / 2), so values reach 22,000 either way
_SPREAD = 0.75  # the Gaussian's std, in widths of a bin
_LEAST_LOGIT = -30.0  # far smaller odds would be denormal numbers, which a CPU is slow at
FEWEST_BINS = 16


def bin_centres(n_bins: int, device: th.device) -> th.Tensor:
    """(bins, 1). The functions here put the bins before the rows, which is how the kernel stores them."""
    return th.linspace(-_LIMIT, _LIMIT, n_bins, device=device)[:, None]


def value_of(logits: th.Tensor, centres: th.Tensor) -> th.Tensor:
    """From (..., rows, bins) to Q, (..., rows)."""
    return 2 * (logits.mT.softmax(dim=-2) * centres).sum(dim=-2).sinh()


def cross_entropy(logits: th.Tensor, targets: th.Tensor, centres: th.Tensor) -> th.Tensor:
    """From (..., rows, bins) and values that broadcast to (..., rows), to a loss for each row."""
    std = _SPREAD * 2 * _LIMIT / (len(centres) - 1)
    distances = (centres - (targets / 2).asinh().clamp(-_LIMIT, _LIMIT).unsqueeze(-2)) / std
    wanted = (distances * distances / -2).clamp(min=_LEAST_LOGIT).softmax(dim=-2)
    return -(wanted * logits.mT.log_softmax(dim=-2)).sum(dim=-2)
