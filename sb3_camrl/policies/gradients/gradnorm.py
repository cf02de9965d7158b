"""GradNorm (Chen et al. 2018, arXiv 1711.02257)."""

import torch as th
from torch import nn
from torch.optim.adam import adam

from sb3_camrl.multitask.checks import check_finite, check_positive
from sb3_camrl.policies.gradients.rule import GradientRule
from sb3_camrl.policies.networks import last_shared_weights

_FIRST_UPDATES = 100  # L(0) is their mean, since one TD loss says little
_LEAST_WEIGHT = 1e-3
_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


def weight_gradient(weights: th.Tensor, norms: th.Tensor, slowness: th.Tensor, alpha: float) -> th.Tensor:
    """Of sum_i |G_i - sg(mean(G) r_i^alpha)|, where G_i = w_i n_i."""
    weighted = weights * norms
    return norms * (weighted - weighted.mean() * slowness**alpha).sign()


class GradNormRule(GradientRule):
    """Learns a weight for each task's loss that evens out the gradients' norms in the last shared layer.

    :param alpha: How much more a task gets whose critic loss has fallen less than the others'
    :param learning_rate: Adam's, for the weights
    """

    weights: th.Tensor
    first_errors: th.Tensor
    n_errors: th.Tensor
    moments: th.Tensor
    n_steps: th.Tensor

    def __init__(self, n_tasks: int, alpha: float = 0.12, learning_rate: float = 1e-3) -> None:
        super().__init__(n_tasks)
        check_finite("GradNorm's alpha", alpha, minimum=0)
        check_positive("GradNorm's learning_rate", learning_rate)
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.register_buffer("weights", th.ones(n_tasks))
        self.register_buffer("first_errors", th.zeros(n_tasks))
        self.register_buffer("n_errors", th.zeros(n_tasks))
        self.register_buffer("moments", th.zeros(2, n_tasks))  # Adam's, with its count of steps
        self.register_buffer("n_steps", th.zeros(()))

    def watched(self, network: nn.Module) -> list[nn.Parameter]:
        return last_shared_weights(network)

    def weighted(self, losses: th.Tensor) -> th.Tensor:
        return self.weights[: len(losses)] * losses

    def combine(self, gram: th.Tensor, errors: th.Tensor | None) -> th.Tensor:
        weighted_norms = gram.diagonal().sqrt().to(self.weights)
        if len(tasks := weighted_norms.nonzero()[:, 0]) > 1:
            norms = weighted_norms[tasks] / self.weights[tasks]
            slowness = th.ones_like(norms) if errors is None else self._slowness(tasks, errors[tasks])
            self._step(tasks, weight_gradient(self.weights[tasks], norms, slowness, self.alpha))
        return th.full((len(gram),), 1 / len(gram))

    def _slowness(self, tasks: th.Tensor, errors: th.Tensor) -> th.Tensor:
        """r_i = q_i / mean(q), where q_i = L_i / L_i(0)."""
        errors = errors.clamp(min=1e-12)
        early = self.n_errors[tasks] < _FIRST_UPDATES
        self.n_errors[tasks] += early
        self.first_errors[tasks] += early * (errors - self.first_errors[tasks]) / self.n_errors[tasks]
        ratios = errors / self.first_errors[tasks]
        return ratios / ratios.mean()

    def _step(self, tasks: th.Tensor, gradient: th.Tensor) -> None:
        """These tasks' weights keep their sum, and the others stay as they are."""
        weights = self.weights[tasks]
        (first, second) = self.moments[:, tasks]
        total = weights.sum()
        adam([weights], [gradient], [first], [second], [], [self.n_steps], False, lr=self.learning_rate, **_ADAM)  # type: ignore[arg-type]
        weights.clamp_(min=_LEAST_WEIGHT)
        self.weights[tasks] = weights * total / weights.sum()
        self.moments[:, tasks] = th.stack([first, second])
