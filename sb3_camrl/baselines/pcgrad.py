"""Gradient surgery."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class PCGrad(SharedAlgorithm):
    """PCGrad (Yu et al. 2020, arXiv 2001.06782), on any shared ``policy``. See docs/baselines/gradients.md."""

    zoo_name = "pcgrad"
    method = shared_method("PCGrad", policy="PCGradPolicy", gradients="pcgrad")
