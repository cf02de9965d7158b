"""Soft Modularization."""

import torch as th

from sb3_camrl.baselines.sac_update import SacUpdate
from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class SoftModuleSacUpdate(SacUpdate):
    def task_weights(self, temperatures: th.Tensor) -> th.Tensor:
        """T softmax(-log alpha): a task whose temperature has risen is nearly solved, and counts less."""
        active = th.as_tensor(self.context.guard.active, device=temperatures.device)
        inverses = active / temperatures.clamp(min=1e-20)
        return self.n_tasks * inverses / inverses.sum()


class SoftModule(SharedAlgorithm):
    """Soft Modularization (Yang et al. 2020, arXiv 2003.13661). See docs/baselines/soft-module.md."""

    zoo_name = "softmodule"
    method = shared_method("SoftModule", policy="SoftModulePolicy")
    _sac_update = SoftModuleSacUpdate

    def _check_settings(self) -> None:
        super()._check_settings()
        self._require_policy("SoftModule")
