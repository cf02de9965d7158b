"""Soft Modularization."""

import torch as th

from sb3_camrl.baselines.sac_update import SacUpdate
from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class SoftModuleSacUpdate(SacUpdate):
    def task_weights(self, temperatures: th.Tensor, critic_losses: th.Tensor) -> th.Tensor:
        """T softmax(-log alpha): a task whose temperature has risen is nearly solved, and counts less."""
        inverses = self.active / temperatures.clamp(min=1e-20)
        return self.n_tasks * inverses / inverses.sum()


class SoftModule(SharedAlgorithm):
    """Soft Modularization (Yang et al. 2020, arXiv 2003.13661). See docs/baselines/networks.md."""

    zoo_name = "softmodule"
    method = shared_method("SoftModule", network="SoftModulePolicy")
    _sac_update = SoftModuleSacUpdate
