"""Gradient surgery."""

from typing import Any

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class PCGrad(SharedAlgorithm):
    """PCGrad (Yu et al. 2020, arXiv 2001.06782), on any shared ``policy``. See docs/baselines/pcgrad.md."""

    zoo_name = "pcgrad"
    method = shared_method("PCGrad", policy="PCGradPolicy")

    def _policy_kwargs(self) -> dict[str, Any]:
        return super()._policy_kwargs() | {"project_gradients": True}
