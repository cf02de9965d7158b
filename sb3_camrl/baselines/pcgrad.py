"""Gradient surgery."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class PCGrad(SharedAlgorithm):
    """PCGrad (Yu et al. 2020, arXiv 2001.06782): a task's gradient loses what conflicts with the others'.

    Each gradient g meets the other tasks' original ones in random order: ``g -= min(0, g . g_j) / |g_j|^2 * g_j``. The
    authors sum the results. We average, so that learning rates carry over. ``help(MultiTaskSAC)`` lists the settings.
    """

    zoo_name = "pcgrad"
    method = shared_method("PCGrad", policy="PCGradPolicy", gradients="pcgrad")
