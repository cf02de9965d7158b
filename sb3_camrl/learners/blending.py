"""A learner whose weights lie between those of others."""

from collections.abc import Sequence

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import tensors_of

_LEAST_COSINE = 0.9


def can_blend(first: Learner, second: Learner, are_mates: bool) -> bool:
    """Whether each hidden unit means the same in both. Weights that lie between unrelated networks' do nothing useful.

    :param are_mates: They have learned in one pool.
    """
    if first is second:
        return True
    if first.layout != second.layout or first.own_statistics or second.own_statistics:
        return False
    cosine = th.cosine_similarity(first.pooled_weights("actor"), second.pooled_weights("actor"), dim=0)
    return are_mates or cosine.item() >= _LEAST_COSINE


def blend_into(blend: Learner, learners: Sequence[Learner], shares: np.ndarray) -> None:
    """Give it the weighted mean of their weights and corrections, and all else of the one with the largest share."""
    order = [place for place in np.argsort(shares).tolist() if abs(shares[place]) > 1e-6]
    shares = shares / shares[order].sum()
    sums = {name: th.zeros_like(each) for name, each in tensors_of(blend.model).items() if each.is_floating_point()}
    for place in order:
        blend.adopt(learners[place])  # which puts the weights on the pooled statistics
        tensors = tensors_of(blend.model)
        for name, total in sums.items():
            total.add_(tensors[name], alpha=float(shares[place]))
    for name, total in sums.items():
        tensors[name].copy_(total)

    largest = learners[order[-1]]
    blend.reward_scaler.restore(largest.reward_scaler.state())
    states = {place: learners[place].corrections.state() for place in order}
    corrections = states[order[-1]]
    for network, arrays in corrections.items():
        parts = (float(shares[place]) * own[network]["values"] for place, own in states.items() if network in own)
        arrays["values"] = sum(parts)
    blend.corrections.restore(corrections)
