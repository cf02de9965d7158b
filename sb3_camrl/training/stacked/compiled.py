"""``StackedMlp`` on the kernels of kernels.c, which setup.py builds once for each kind of vector instructions."""

import ctypes
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch as th
from torch import nn

from sb3_camrl.training.stacked.mlp import StackedMlp, n_parameters

_WIDEST = 512  # beyond this, torch's products are as fast
_WORK_OF_A_THREAD = 500_000  # multiply-adds; for fewer, waking it takes longer


class _Batch(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        *((f"{axis}_stride", ctypes.c_int64) for axis in ("network", "row", "column")),
    ]


class _Stack(ctypes.Structure):
    _POINTERS = "weights", "gradients", "workspace", "sizes"
    _NUMBERS = "weight_stride", "gradient_stride", "n_networks", "n_layers", "n_rows", "tanh", "layer_norm", "n_threads"
    _fields_ = [(name, ctypes.c_void_p) for name in _POINTERS] + [(name, ctypes.c_int64) for name in _NUMBERS]


@cache
def load_kernels(capability: str) -> Any:
    """None where they were not built: without a C compiler, or for another processor.

    :param capability: As ``torch.backends.cpu.get_cpu_capability`` names it
    """
    spec = find_spec(f"{__package__}._kernels_{capability.lower().replace(' ', '_')}")
    if spec is None:
        return None
    kernels = ctypes.CDLL(spec.origin)
    kernels.workspace_size.restype = ctypes.c_int64
    return kernels


def _described(batch: th.Tensor, shape: tuple[int, ...]) -> Any:
    if batch.shape != shape or batch.dtype != th.float32 or not batch.is_cpu:  # C would read whatever lies there
        raise ValueError(f"Expected float32 of shape {shape} on the CPU, not {batch.type()} of {tuple(batch.shape)}.")
    return ctypes.byref(_Batch(batch.data_ptr(), *batch.stride()))


class CompiledMlp:
    """Its parameters and methods are those of ``StackedMlp``."""

    def __init__(
        self,
        kernels: Any,
        weights: th.Tensor,
        gradients: th.Tensor | None,
        sizes: list[int],
        activation: Any,
        layer_norm: bool = False,
    ) -> None:
        self._kernels, self._weights, self._gradients, self._sizes = (
            kernels,
            weights,
            gradients,
            th.tensor(sizes, device="cpu"),
        )
        self._n_in, self._n_out, self._n_parameters = sizes[0], sizes[-1], n_parameters(sizes)
        self._stack = stack = _Stack(weights.data_ptr(), sizes=self._sizes.data_ptr(), weight_stride=weights.stride(0))
        stack.n_networks, stack.n_layers = len(weights), len(sizes) - 1
        stack.tanh, stack.layer_norm = {nn.ReLU: False, nn.Tanh: True}[activation], layer_norm
        if gradients is not None:
            stack.gradients, stack.gradient_stride = gradients.data_ptr(), gradients.stride(0)
        self._workspace, self._pointer = weights.new_empty(0), ctypes.byref(stack)

    def _make_room(self, n_rows: int) -> None:
        stack = self._stack
        stack.n_rows, work = n_rows, stack.n_networks * n_rows * self._n_parameters
        stack.n_threads = max(min(th.get_num_threads(), stack.n_networks, work // _WORK_OF_A_THREAD), 1)
        if (size := self._kernels.workspace_size(self._pointer)) > len(self._workspace):
            self._workspace = self._weights.new_empty(size)
            stack.workspace = self._workspace.data_ptr()

    def _shape(self, n_columns: int) -> tuple[int, int, int]:
        return self._stack.n_networks, self._stack.n_rows, n_columns

    def _by_feature(self, n_columns: int) -> th.Tensor:
        n_rows = self._stack.n_rows
        return self._weights.new_empty_strided(self._shape(n_columns), (n_rows * n_columns, 1, n_rows))

    def __call__(self, inputs: th.Tensor) -> th.Tensor:
        if inputs.shape[1] != self._stack.n_rows:
            self._make_room(inputs.shape[1])
        outputs = self._by_feature(self._n_out)
        batches = _described(inputs, self._shape(self._n_in)), _described(outputs, outputs.shape)
        self._kernels.forward(self._pointer, *batches)
        return outputs

    def backward(self, gradient: th.Tensor) -> None:
        assert self._gradients is not None
        self._kernels.backward(self._pointer, _described(gradient, self._shape(self._n_out)))

    def input_gradient(self, gradient: th.Tensor, n_columns: int) -> th.Tensor:
        at_inputs = self._by_feature(n_columns)
        batches = _described(gradient, self._shape(self._n_out)), _described(at_inputs, at_inputs.shape)
        self._kernels.input_gradient(self._pointer, *batches, ctypes.c_int64(n_columns))
        return at_inputs


Mlp = StackedMlp | CompiledMlp


def fastest_mlp(
    weights: th.Tensor, gradients: th.Tensor | None, sizes: list[int], activation: Any, layer_norm: bool = False
) -> Mlp:
    kernels = load_kernels(th.backends.cpu.get_cpu_capability())
    if kernels and weights.is_cpu and weights.dtype == th.float32 and max(sizes[1:]) <= _WIDEST:
        return CompiledMlp(kernels, weights, gradients, sizes, activation, layer_norm)
    return StackedMlp(weights, gradients, sizes, activation, layer_norm)
