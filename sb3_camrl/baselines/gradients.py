"""Multi-task SAC or PPO with another way to combine the tasks' gradients."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class PCGrad(SharedAlgorithm):
    """PCGrad (Yu et al. 2020, arXiv 2001.06782): a task's gradient loses what conflicts with the others'.

    Each gradient g meets the other tasks' original ones in random order: ``g -= min(0, g . g_j) / |g_j|^2 * g_j``. The
    authors sum the results. We average, so that learning rates carry over. ``help(MultiTaskSAC)`` lists the settings.
    """

    zoo_name = "pcgrad"
    method = shared_method("PCGrad", policy="PCGradPolicy", gradients="pcgrad")


class CAGrad(SharedAlgorithm):
    """CAGrad (Liu et al. 2021, arXiv 2110.14048): the step near the mean that helps the least helped task most.

    The step lies within ``c |g0|`` of the mean gradient g0, and is divided by 1 + c^2. SciPy solves for it, where the
    authors approximate it. Parameters that belong to one task get the mean. ``help(MultiTaskSAC)`` lists the other
    settings.

    :param gradients_kwargs: ``c`` is 0.5, and 0 gives the mean.
    """

    zoo_name = "cagrad"
    method = shared_method("CAGrad", gradients="cagrad")


class GradNorm(SharedAlgorithm):
    """GradNorm (Chen et al. 2018, arXiv 1711.02257): learned weights on the tasks' losses, which sum to T.

    They move until each task's gradient in the last shared layer has the mean norm times r^alpha. r is the task's
    critic loss over that loss's mean in the first 100 updates, divided by the tasks' mean of the same. SAC's actor,
    whose loss can be negative, has weights of its own and r = 1. ``help(MultiTaskSAC)`` lists the other settings.

    :param gradients_kwargs: ``alpha`` is 0.12, and ``learning_rate``, Adam's for the weights, is 0.001.
    """

    zoo_name = "gradnorm"
    method = shared_method("GradNorm", gradients="gradnorm")
