"""``center_values``: the bias of an on-policy critic takes the mean of its error at once, before each update.

Returns are seldom near 0, where a new critic starts. Its hidden units would saturate to make up that constant, and
would rate every state that is far from the usual ones as worth about 0. Under a cost, that lures the policy away.
"""

from collections.abc import Sequence

import numpy as np

from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.learners.parameters import value_bias


def center_values(learner: OnPolicyLearner, feeders: Sequence[OnPolicyLearner]) -> None:
    """Add the rollouts' mean advantage to the values of this learner's network.

    Tasks with a constant reward are left out. That same lure is all that makes them explore, or keeps them safe.

    :param feeders: The learners on whose rollouts that network is about to be updated
    """
    bias = value_bias(learner.model)
    buffers = [(each.model.rollout_buffer, each.own_rows) for each in feeders if each.sparseness.often_changes]
    errors = [buffer.advantages.T.ravel()[own_rows] for buffer, own_rows in buffers if own_rows.any()]
    if not errors or bias is None or not bias.requires_grad:
        return
    shift = float(np.mean([each.mean() for each in errors]))
    bias.detach().add_(shift)
    for each in feeders:  # or clip_range_vf would count the shift as the update's, and stop the critic
        each.model.rollout_buffer.values += shift
