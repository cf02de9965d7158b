"""Multi-task SAC or PPO with another way to combine the tasks' gradients."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class CAGrad(SharedAlgorithm):
    """CAGrad (Liu et al. 2021, arXiv 2110.14048), on any shared ``policy``. See docs/baselines/gradients.md.

    :param gradients_kwargs: ``c``
    """

    zoo_name = "cagrad"
    method = shared_method("CAGrad", gradients="cagrad")


class GradNorm(SharedAlgorithm):
    """GradNorm (Chen et al. 2018, arXiv 1711.02257), on any shared ``policy``. See docs/baselines/gradients.md.

    :param gradients_kwargs: ``alpha`` and ``learning_rate``
    """

    zoo_name = "gradnorm"
    method = shared_method("GradNorm", gradients="gradnorm")
