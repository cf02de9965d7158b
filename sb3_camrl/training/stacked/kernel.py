"""``mlp`` as one operation for autograd, on kernel.c, which setup.py builds for each kind of vector instructions."""

import ctypes
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch as th
from torch import nn

from sb3_camrl.training.stacked.shape import MlpShape
from sb3_camrl.updates.recording import on_host

_WIDEST = 512  # beyond this, torch's products are as fast
_WORK_OF_A_THREAD = 500_000  # multiply-adds; for fewer, waking it takes longer


class _Batch(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        *((f"{axis}_stride", ctypes.c_int64) for axis in ("network", "row", "column")),
    ]


class _Stack(ctypes.Structure):
    _NUMBERS = "weight_stride n_copies keeps n_networks n_layers n_rows tanh layer_norm n_threads"
    _NUMBERS += " correction_stride n_members"
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("weights", "gradients", "corrections", "at_corrections", "workspace")),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        *((name, ctypes.c_int64) for name in _NUMBERS.split()),
    ]


@cache
def load_kernel(capability: str) -> ctypes.CDLL | None:
    """None where it was not built, as without a C compiler, or does not load, as without OpenMP's library.

    :param capability: As ``torch.backends.cpu.get_cpu_capability`` names it
    """
    spec = find_spec(f"{__package__}._kernel_{capability.lower().replace(' ', '_')}")
    if spec is None:
        return None
    try:
        kernel = ctypes.CDLL(spec.origin)
        kernel.workspace_size.restype = ctypes.c_int64
    except (OSError, AttributeError):
        return None
    return kernel


def kernel_for(shape: MlpShape, weights: th.Tensor) -> ctypes.CDLL | None:
    fits = weights.is_cpu and weights.dtype == th.float32 and max(shape.sizes[1:]) <= _WIDEST
    return load_kernel(th.backends.cpu.get_cpu_capability()) if fits and not shape.residual else None


class FusedMlp(th.autograd.Function):
    """A gradient reaches the weights, the corrections with them, and the last of the inputs."""

    @staticmethod
    def forward(
        ctx: Any,
        kernel: ctypes.CDLL,
        shape: MlpShape,
        keeps: bool,
        weights: th.Tensor,
        corrections: th.Tensor | None,
        *parts: th.Tensor,
    ) -> th.Tensor:
        inputs = th.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
        _check(weights, (len(inputs), shape.n_copies * shape.n_parameters))
        _check(inputs, (len(weights), inputs.shape[1], shape.sizes[0]))
        stack = _describe(shape, weights, inputs.shape[1], keeps)
        if corrections is not None:
            _check(corrections, (len(corrections), shape.n_corrections))
            _check(inputs, (1, inputs.shape[1] // len(corrections) * len(corrections), shape.sizes[0]))
            stack.corrections = corrections.data_ptr()
            stack.correction_stride = corrections.stride(0)
            stack.n_members = len(corrections)
        workspace = weights.new_empty(kernel.workspace_size(ctypes.byref(stack)))
        stack.workspace = workspace.data_ptr()
        outputs = _by_feature(stack, shape.sizes[-1])
        on_host(kernel.forward, ctypes.byref(stack), _pointer(inputs), _pointer(outputs))
        ctx.kernel = kernel
        ctx.stack = stack
        ctx.n_last_inputs = parts[-1].shape[-1]
        ctx.save_for_backward(weights, corrections, workspace)
        return outputs.unflatten(0, (len(weights), shape.n_copies))

    @staticmethod
    def backward(ctx: Any, at_outputs: th.Tensor) -> tuple[th.Tensor | None, ...]:
        weights, corrections, _ = ctx.saved_tensors
        stack = ctx.stack
        *_, needs_weights = ctx.needs_input_grad[:4]
        *needs_others, needs_last = ctx.needs_input_grad[5:]
        assert not any(needs_others)
        at_outputs = at_outputs.flatten(0, 1)
        at_weights = at_corrections = at_last = None
        if needs_weights:
            at_weights = weights.new_empty(weights.shape)
            stack.gradients = at_weights.data_ptr()
            if corrections is not None:
                at_corrections = corrections.new_zeros(corrections.shape)
                stack.at_corrections = at_corrections.data_ptr()
            on_host(ctx.kernel.backward, ctypes.byref(stack), _pointer(at_outputs))
        if needs_last:
            by_copy = _by_feature(stack, ctx.n_last_inputs)
            arguments = _pointer(at_outputs), _pointer(by_copy), ctypes.c_int64(ctx.n_last_inputs)
            on_host(ctx.kernel.input_gradient, ctypes.byref(stack), *arguments)
            at_last = by_copy.mT.unflatten(0, (len(weights), -1)).sum(dim=1).mT
        return None, None, None, at_weights, at_corrections, *[None] * len(needs_others), at_last


def _describe(shape: MlpShape, weights: th.Tensor, n_rows: int, keeps: bool) -> _Stack:
    n_networks = len(weights) * shape.n_copies
    work = n_networks * n_rows * shape.n_parameters
    return _Stack(
        weights=weights.data_ptr(),
        sizes=(ctypes.c_int64 * len(shape.sizes))(*shape.sizes),
        weight_stride=weights.stride(0),
        n_copies=shape.n_copies,
        keeps=keeps,
        n_networks=n_networks,
        n_layers=len(shape.sizes) - 1,
        n_rows=n_rows,
        tanh=shape.activation is nn.Tanh,
        layer_norm=shape.layer_norm,
        n_threads=max(min(th.get_num_threads(), n_networks, work // _WORK_OF_A_THREAD), 1),
    )


def _by_feature(stack: _Stack, n_columns: int) -> th.Tensor:
    """(networks, rows, columns), stored as the kernel writes it."""
    return th.empty(stack.n_networks, n_columns, stack.n_rows, dtype=th.float32, device="cpu").mT


def _check(tensor: th.Tensor, shape: tuple[int, ...]) -> None:
    """C would read whatever lies there."""
    if tensor.shape != shape or tensor.dtype != th.float32 or not tensor.is_cpu:
        raise ValueError(f"Expected float32 of shape {shape} on the CPU, not {tensor.type()} of {tuple(tensor.shape)}.")


def _pointer(batch: th.Tensor) -> object:
    return ctypes.byref(_Batch(batch.data_ptr(), *batch.stride()))
