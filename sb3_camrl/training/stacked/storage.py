"""The same network of every task, as the rows of one matrix."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch as th

from sb3_camrl.training.stacked.adam import GraphAdam
from sb3_camrl.type_aliases import State
from sb3_camrl.updates.recording import on_host


class Pull(Protocol):
    is_on: bool

    def follow_directive(self) -> None: ...

    def renew(self) -> None: ...

    def add_gradient(self, gradients: th.Tensor) -> None: ...


def _alias(view: th.Tensor) -> th.Tensor:
    """The same memory under a storage of its own, so that saving one model writes only its part, and shares nothing."""
    return th.from_numpy(view.numpy()) if view.is_cpu else th.from_dlpack(view) if view.is_cuda else view


def _clip(gradients: th.Tensor, max_norm: float | None) -> None:
    """Each row, as torch's ``clip_grad_norm_``."""
    if max_norm is not None:
        norms = th.linalg.vector_norm(gradients, dim=1, keepdim=True).add_(1e-6)
        gradients.div_(norms.div_(max_norm).clamp_(min=1.0))


class WeightStack:
    """``weights[t]`` holds task t's parameters, which become views of it until ``release``."""

    def __init__(self, parameters: Sequence[Sequence[th.Tensor]]) -> None:
        self.parameters = parameters
        self._shapes = [parameter.shape for parameter in parameters[0]]
        self._sizes = list(map(math.prod, self._shapes))
        self.weights = th.stack([th.cat([each.detach().flatten() for each in row]) for row in parameters])
        for row, flat in zip(parameters, self.weights, strict=True):
            for parameter, view in zip(row, self._split(flat), strict=True):
                parameter.data = _alias(view)

    def _split(self, flat: th.Tensor) -> list[th.Tensor]:
        return [piece.view(shape) for piece, shape in zip(flat.split(self._sizes), self._shapes, strict=True)]

    def release(self) -> None:
        for row in self.parameters:
            for parameter in row:
                parameter.data = parameter.data.clone()


class TrainedStack(WeightStack):
    """A stack with a pull and an optimizer.

    The optimizer is of the models' own class and has one tensor per task, so each task keeps its own step count
    and can sit out a step. The models' optimizers see its state through views. On a GPU, Adam is ``graph_adam``.
    """

    def __init__(self, parameters: Sequence[Sequence[th.Tensor]], optimizers: Sequence[th.optim.Optimizer]) -> None:
        super().__init__(parameters)
        self._flat_weights = self.weights.view(-1)
        self._rows = list(self.weights)
        self._model_optimizers = optimizers
        options = {name: value for name, value in optimizers[0].param_groups[0].items() if name != "params"}
        if "fused" in options and self.weights.device.type in ("cpu", "cuda"):
            options |= {"fused": True, "foreach": False}
        optimizer_class: Any = type(optimizers[0])
        self._optimizer = optimizer_class([{"params": self._rows, **options}], lr=options["lr"])
        self._plain_adam = (
            optimizer_class is th.optim.Adam
            and options["fused"]
            and not (options["amsgrad"] or options["decoupled_weight_decay"] or options["maximize"])
        )
        self.graph_adam = GraphAdam(self.weights, options) if self._plain_adam and self.weights.is_cuda else None
        self._one = self.weights.new_ones(())
        self._unshared: set[int] = set()  # tasks whose optimizer has no state to share yet
        self._adopted: dict[int, Any] = {}
        self._rates = [options["lr"]] * len(self._rows)
        self.pull: Pull | None = None
        self._adopt_state()

    def _adopt_state(self) -> None:
        """Take over the models' optimizer states: at first, and again if ``set_parameters`` has replaced one."""
        for task, (row, optimizer) in enumerate(zip(self.parameters, self._model_optimizers, strict=True)):
            if self._adopted.get(task) is not optimizer.state:
                self._adopted[task] = optimizer.state
                states: list[Any] = [optimizer.state.get(parameter) for parameter in row]
                keys = states[0] if all(states) else []
                state = {key: self._joined(key, states) for key in keys}
                self._optimizer.state[self._rows[task]] = (
                    self.graph_adam.adopt(task, state) if self.graph_adam else state
                )
                self._unshared.add(task)
        if self._unshared:
            self._share_state()

    def is_finite(self) -> bool:
        """The weights' squares too, or the next forward pass would overflow."""
        return math.isfinite(self._flat_weights.dot(self._flat_weights))

    def _joined(self, key: str, states: list[State]) -> Any:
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
        row = self.parameters[task]
        state = self._model_optimizers[task].state
        for key, value in self._optimizer.state[self._rows[task]].items():
            for parameter, piece in zip(row, [value] * len(row) if key == "step" else self._split(value), strict=True):
                if isinstance(piece, th.Tensor):
                    piece = piece.to("cpu" if key == "step" else piece.device, copy=True) if copy else _alias(piece)
                state[parameter][key] = piece

    def begin_update(self, learning_rates: list[float]) -> None:
        self._adopt_state()
        self._rates = learning_rates
        for optimizer, rate in zip(self._model_optimizers, learning_rates, strict=True):
            optimizer.param_groups[0]["lr"] = rate

    def descend(
        self, gradients: th.Tensor, moving: Callable[[], np.ndarray], skip: th.Tensor | None, max_norm: float | None
    ) -> None:
        """Add the pull to the gradients, clip each model's, and step those that are moving, each at its own rate.

        :param moving: Says by row whether it steps. A recording asks it each time.
        :param skip: True for a row that is to stay as it is even so
        """
        if (adam := self.graph_adam) is None:
            on_host(self._descend_on_host, gradients, gradients.unbind(), moving, skip, max_norm)
            return
        on_host(lambda: adam.plan(moving(), self._rates), ahead=True)
        if self.pull is not None:  # on or off, so that one graph serves every epoch
            self.pull.add_gradient(gradients)
        _clip(gradients, max_norm)
        adam.step(gradients, skip)

    def _descend_on_host(
        self,
        gradients: th.Tensor,
        rows: Sequence[th.Tensor],
        moving: Callable[[], np.ndarray],
        skip: th.Tensor | None,
        max_norm: float | None,
    ) -> None:
        """:param rows: Those of the gradients, as views"""
        if self.pull is not None and self.pull.is_on:
            self.pull.add_gradient(gradients)
        _clip(gradients, max_norm)
        moves = moving() if skip is None else moving() & ~skip.numpy(force=True)
        batches: dict[tuple[float, bool], list[int]] = {}
        for task in moves.nonzero()[0].tolist():  # a fused kernel cannot mix first steps with later ones
            batches.setdefault((self._rates[task], task in self._unshared), []).append(task)
        for (rate, is_first_step), tasks in batches.items():
            weights = [self._rows[task] for task in tasks]
            own_gradients = [rows[task] for task in tasks]
            if self._plain_adam and not is_first_step:
                self._step_adam(weights, own_gradients, rate)
            else:
                self._step_optimizer(weights, own_gradients, rate)

    def _step_optimizer(self, weights: list[th.Tensor], gradients: list[th.Tensor], rate: float) -> None:
        for row, gradient in zip(weights, gradients, strict=True):
            row.grad = gradient
        self._optimizer.param_groups[0].update(lr=rate, params=weights)
        self._optimizer.step()
        self._share_state()

    def _step_adam(self, weights: list[th.Tensor], gradients: list[th.Tensor], rate: float) -> None:
        """The kernel that ``Adam.step`` ends in. On small networks the way there costs more than the kernel."""
        options = self._optimizer.param_groups[0]
        states = [self._optimizer.state[row] for row in weights]
        means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        th._foreach_add_(steps, self._one, alpha=1.0)
        beta1, beta2 = options["betas"]
        constants = {key: options[key] for key in ("weight_decay", "eps", "amsgrad", "maximize")}
        th._fused_adam_(weights, gradients, means, squares, [], steps, lr=rate, beta1=beta1, beta2=beta2, **constants)

    def release(self) -> None:
        super().release()
        self._adopt_state()
        for task in range(len(self._rows)):
            self._hand_state_to_model(task, copy=True)
