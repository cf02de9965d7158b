"""Soft Modularization."""

import torch as th

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method
from sb3_camrl.updates.sac import SacLosses, Transitions


class SoftModuleSacLosses(SacLosses):
    def task_weights(self, batch: Transitions, temperatures: th.Tensor, critic_losses: th.Tensor) -> th.Tensor:
        """T softmax(-log alpha): a task whose temperature has risen is nearly solved, and counts less."""
        inverses = batch.learning / temperatures.clamp(min=1e-20)
        return inverses * (batch.learning.sum(dim=1, keepdim=True) / inverses.sum(dim=1, keepdim=True))


class SoftModule(SharedAlgorithm):
    """Soft Modularization (Yang et al. 2020, arXiv 2003.13661): layers of linear modules M, routed by the task.

        f = MLP(state), with the action in a critic      e = MLP(relu(f * task embedding))
        P1 = rowsoftmax(W1 relu(e))                      Pl+1 = rowsoftmax(Wl+1 relu(Ul [P1 .. Pl] * e))
        g1_j = M1_j relu(f)                              gl+1_i = Ml+1_i relu(sum_j Pl_ij gl_j)

    The last P is a single row, and the output is Linear(relu(sum_j PL_j gL_j)). With SAC, task t's losses are weighted
    by T softmax(-log alpha)_t. ``help(MultiTaskSAC)`` lists the other settings.

    :param policy_kwargs: ``net_arch`` gives f. ``modules`` is "shallow" (the default: 2 layers of 2 modules of 256
        units), "deep" (4, 4, 128), or three such numbers. The routing network is as wide as the modules.
    """

    zoo_name = "softmodule"
    method = shared_method("SoftModule", network="SoftModulePolicy")
    _sac_losses = SoftModuleSacLosses
