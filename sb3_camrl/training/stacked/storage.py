"""The same network of every task, as the rows of one matrix."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.curriculum.pulls import Pulls
from sb3_camrl.learners.parameters import flat_shares


class WeightStack:
    """``weights[t]`` holds task t's parameters, which become views of it until ``release``."""

    def __init__(self, parameters: Sequence[Sequence[th.Tensor]]) -> None:
        self._parameters = parameters
        self.weights = th.stack([th.cat([each.detach().flatten() for each in row]) for row in parameters])
        for row, flat in zip(parameters, self.weights, strict=True):
            for parameter, view in zip(row, self._split(flat), strict=True):
                parameter.data = view

    def _split(self, flat: th.Tensor) -> list[th.Tensor]:
        shapes = [parameter.shape for parameter in self._parameters[0]]
        pieces = flat.split([math.prod(shape) for shape in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def release(self) -> None:
        for row in self._parameters:
            for parameter in row:
                parameter.data = parameter.data.clone()


class TrainedStack(WeightStack):
    """A stack with gradients, a pull and an optimizer.

    The optimizer is of the models' own class and has one tensor per task, so each task keeps its own step count
    and can sit out a step. The models' optimizers see its state through views.
    """

    def __init__(self, parameters: Sequence[Sequence[th.Tensor]], optimizers: Sequence[th.optim.Optimizer]) -> None:
        super().__init__(parameters)
        self.gradients = th.zeros_like(self.weights)
        self._rows, self._gradient_rows = list(self.weights), list(self.gradients)
        self._model_optimizers = optimizers
        options = {name: value for name, value in optimizers[0].param_groups[0].items() if name != "params"}
        if "fused" in options and self.weights.device.type in ("cpu", "cuda"):
            options |= {"fused": True, "foreach": False}
        optimizer_class: Any = type(optimizers[0])
        self._optimizer = optimizer_class([{"params": self._rows, **options}], lr=options["lr"])
        self._plain_adam = (
            optimizer_class is th.optim.Adam
            and options["fused"]
            and not (options["amsgrad"] or options["decoupled_weight_decay"])
        )
        self._one = self.weights.new_ones(())
        self._unshared: set[int] = set()  # tasks whose optimizer has no state to share yet
        self._adopted: dict[int, Any] = {}
        self._pull: tuple[th.Tensor, th.Tensor, th.Tensor] | None = None
        for row, gradient in zip(self._rows, self._gradient_rows, strict=True):
            row.grad = gradient
        self._adopt_state()

    def _adopt_state(self) -> None:
        """Take over the models' optimizer states: at first, and again if ``set_parameters`` has replaced one."""
        for task, (row, optimizer) in enumerate(zip(self._parameters, self._model_optimizers, strict=True)):
            if self._adopted.get(task) is not optimizer.state:
                self._adopted[task] = optimizer.state
                states: list[Any] = [optimizer.state.get(parameter) for parameter in row]
                keys = states[0] if all(states) else []
                self._optimizer.state[self._rows[task]] = {key: self._joined(key, states) for key in keys}
                self._unshared.add(task)
        self._share_state()

    def _joined(self, key: str, states: list[Any]) -> Any:
        if key != "step":
            return th.cat([state[key].flatten() for state in states])
        step = states[0][key]
        if not isinstance(step, th.Tensor):
            return step
        return step.to(self.weights.device if self._optimizer.param_groups[0].get("fused") else step.device, copy=True)

    def _share_state(self) -> None:
        for task in [task for task in self._unshared if self._optimizer.state.get(self._rows[task])]:
            self._unshared.remove(task)
            self._hand_state_to_model(task, copy=False)

    def _hand_state_to_model(self, task: int, copy: bool) -> None:
        for key, value in self._optimizer.state[self._rows[task]].items():
            row = self._parameters[task]
            for parameter, piece in zip(row, [value] * len(row) if key == "step" else self._split(value), strict=True):
                if copy and isinstance(piece, th.Tensor):
                    piece = piece.to("cpu" if key == "step" else piece.device, copy=True)
                self._model_optimizers[task].state[parameter][key] = piece

    def begin_update(self, learning_rate: float) -> None:
        self._adopt_state()
        for optimizer in (self._optimizer, *self._model_optimizers):
            optimizer.param_groups[0]["lr"] = learning_rate

    def set_pulls(self, pulls: Pulls | None, outside: dict[th.Tensor, th.Tensor], n_columns: int | None = None) -> None:
        """Fix the anchors at today's weights. Only the first ``n_columns`` of each row are pulled."""
        self._pull = None
        if pulls is not None and pulls.strength.any():
            pulled = self.weights[:, :n_columns]
            self._mixing = th.as_tensor(pulls.mixing.T).to(pulled)
            self._outside = (
                th.stack([flat_shares(outside, row)[:n_columns] for row in self._parameters]) if outside else None
            )
            anchors = pulled.new_empty(pulled.shape)
            self._pull = anchors, th.as_tensor(2 * pulls.strength[:, None]).to(pulled), th.empty_like(anchors)
            self.renew_anchors()

    def renew_anchors(self) -> None:
        if self._pull is not None:
            anchors = self._pull[0]
            th.mm(self._mixing, self.weights[:, : anchors.shape[1]], out=anchors)
            if self._outside is not None:
                anchors += self._outside

    def anchors(self) -> list[th.Tensor]:
        return [] if self._pull is None else [self._pull[0]]

    def step(self, active: np.ndarray, max_norm: float | None = None) -> None:
        """Add the pull to ``gradients``, clip each task's, and step the ``active`` tasks."""
        if self._pull is not None:
            anchors, slope, offsets = self._pull
            pulled = slice(anchors.shape[1])
            self.gradients[:, pulled].addcmul_(th.sub(self.weights[:, pulled], anchors, out=offsets), slope)
        if max_norm is not None:
            norms = th.linalg.vector_norm(self.gradients, dim=1, keepdim=True)
            self.gradients.mul_((max_norm / (norms + 1e-6)).clamp_(max=1.0))
        resting = [task for task, steps in enumerate(active.tolist()) if not steps]
        if self._plain_adam and not resting and not self._unshared:
            self._step_adam()
            return
        for task in resting:
            self._rows[task].grad = None
        with th.inference_mode(False):  # the first step makes the state, which the models keep
            self._optimizer.step()
        for task in resting:
            self._rows[task].grad = self._gradient_rows[task]
        self._share_state()

    def _step_adam(self) -> None:
        """The kernel that ``Adam.step`` ends in. On small networks the way there costs more than the kernel."""
        options = self._optimizer.param_groups[0]
        states = [self._optimizer.state[row] for row in self._rows]
        means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        th._foreach_add_(steps, self._one, alpha=1.0)
        beta1, beta2 = options["betas"]
        constants = {key: options[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        th._fused_adam_(
            self._rows, self._gradient_rows, means, squares, [], steps, beta1=beta1, beta2=beta2, **constants
        )

    def release(self) -> None:
        super().release()
        self._adopt_state()
        for task in range(len(self._rows)):
            self._hand_state_to_model(task, copy=True)
