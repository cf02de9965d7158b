"""The gradient steps with which an actor imitates examples."""

import numpy as np
import torch as th

from sb3_camrl.learners.corrections import Corrections, parameter_of
from sb3_camrl.learners.imitation import imitation_loss
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import actor_parameters
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.teaching.examples import Examples
from sb3_camrl.training.group import Group
from sb3_camrl.type_aliases import State

_BATCH_SIZE = 128
_FIRST_RATE = 3e-3
_LEAST_RATE = 3e-4
_STEPS_TO_HALF_RATE = 300
_MOMENTUM = 0.9
_STEPS_PER_WHITENING = 100
_WHITENING_ROWS = 2048
_WIDEST_INPUT = 256  # beyond which whitening would take longer than the gradient
_LEAST_VARIANCE = 0.01


def whitening(inputs: Observation) -> np.ndarray | None:
    """The symmetric matrix that decorrelates these rows and gives them unit size, if they are short vectors."""
    if not isinstance(inputs, np.ndarray) or inputs.ndim != 2 or inputs.shape[1] > _WIDEST_INPUT:
        return None
    rows = inputs.astype(float)
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    return (axes / np.sqrt(variances.clip(0) + _LEAST_VARIANCE) @ axes.T).astype(np.float32)


class Descent:
    """Adam at a falling rate. It runs on a change of the weights, since in a pool that has to reach the mates too.

    The first layer learns as if its inputs were whitened. A controller often acts on a small difference between two
    large inputs, such as a place and its target, which plain Adam is slow to find.
    """

    def __init__(self, device: th.device) -> None:
        self._adam = Corrections(device)  # which keeps a flat tensor with Adam's state, and saves both
        self._whitening: np.ndarray | None = None
        self.n_steps = 0

    def step(self, group: Group, task: int, examples: Examples) -> None:
        learner = group.learners[task]
        parameters = actor_parameters(learner.model)
        if not any(each.requires_grad for each in parameters):
            return
        if self.n_steps % _STEPS_PER_WHITENING == 0:
            self._whitening = whitening(learner.standardizer(examples.sample(_WHITENING_ROWS)[0]))
        gradients = self._whitened(_gradients(learner, parameters, examples))
        sizes = [each.numel() for each in parameters]
        optimizer = self._adam.optimizer("actor", sum(sizes))
        change = parameter_of(optimizer)
        change.grad = th.cat([each.flatten() for each in gradients]).nan_to_num_(0, 0, 0)
        rate = max(_FIRST_RATE / (1 + self.n_steps / _STEPS_TO_HALF_RATE), _LEAST_RATE)
        momentum = _MOMENTUM ** len(group.routing.mates(task))  # mates move the weights between its own steps
        optimizer.param_groups[0].update(lr=rate, betas=(momentum, 0.999))
        optimizer.step()
        changes = [part.view_as(each) for part, each in zip(change.detach().split(sizes), parameters, strict=True)]
        group.engines.move_actor(task, [each.flatten() for each in self._whitened(changes)])
        change.detach().zero_()
        self.n_steps += 1

    def _whitened(self, tensors: list[th.Tensor]) -> list[th.Tensor]:
        """One for each parameter, with the first matrix times the whitening if that layer reads the inputs."""
        first = next((at for at, each in enumerate(tensors) if each.ndim == 2), None)
        if first is None or self._whitening is None or tensors[first].shape[1] != len(self._whitening):
            return tensors
        return [*tensors[:first], tensors[first] @ tensors[first].new_tensor(self._whitening), *tensors[first + 1 :]]

    def state(self) -> State:
        return {"adam": self._adam.state(), "whitening": self._whitening, "n_steps": self.n_steps}

    def restore(self, state: State) -> None:
        self._adam.restore(state["adam"])
        self._whitening = state["whitening"]
        self.n_steps = state["n_steps"]


def _gradients(learner: Learner, parameters: list[th.nn.Parameter], examples: Examples) -> list[th.Tensor]:
    """Those of one batch, with zeros for the parameters that the user has frozen."""
    trained = [each for each in parameters if each.requires_grad]
    observations, vectors = examples.sample(_BATCH_SIZE)
    loss = imitation_loss(learner.model.policy, learner.standardizer(observations), vectors)
    gradients = dict(zip(trained, th.autograd.grad(loss, trained, materialize_grads=True), strict=True))
    return [gradients[each] if each in gradients else th.zeros_like(each) for each in parameters]
