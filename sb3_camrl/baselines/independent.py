"""The baseline that isolates transfer."""

from sb3_camrl.algorithm.base import MultiTaskAlgorithm


class Independent(MultiTaskAlgorithm):
    """CAMRL's per-task training with no transfer and no probes. It takes the same arguments, less the method's."""

    zoo_name = "independent"
