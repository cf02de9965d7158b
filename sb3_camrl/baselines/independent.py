"""The baseline that isolates transfer."""

from sb3_camrl.learners.remote.algorithm import DistributedAlgorithm


class Independent(DistributedAlgorithm):
    """CAMRL's per-task training with no transfer and no probes. It takes the same arguments, less the method's."""

    zoo_name = "independent"
