"""Repeat a function's tensor operations without its Python, as a CUDA graph does, on any device.

On small networks most of a gradient step is spent between torch's kernels: in Python, in autograd's bookkeeping, and in
making views and tensors. A recording keeps the kernels' calls alone, those of the backward pass too, on the tensors of
the first run. They are the same kernels in the same order, so the results are the same to the bit.
On a GPU, a recording that is used often is turned into CUDA graphs.
"""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch as th
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_camrl.type_aliases import Keywords
from sb3_camrl.updates.graphs import Call, with_graphs

MOST_BYTES = 64 * 2**20
"""That a recording may hold on to. Larger operations take so long that the time between them does not show."""
_GPU_FACTOR = 16  # by which that is more on a GPU
_CALLS_BEFORE_GRAPHS = 8  # since capturing takes as long as many calls
_READS_VALUES = {th.Tag.data_dependent_output, th.Tag.dynamic_output_shape}
_ARITHMETIC = {"add", "sub", "mul", "div"}
# Common operations whose function in torch has the dispatcher's arguments, and takes half as long to call.
_BOUND = _ARITHMETIC | {
    "addcmul",
    "neg",
    "exp",
    "log",
    "tanh",
    "clamp",
    "where",
    "remainder",
    "eq",
    "ne",
    "le",
    "ge",
    "gt",
}
_BOUND |= {
    "abs",
    "sqrt",
    "bitwise_and",
    "logical_not",
    "amin",
    "cumprod",
    "cat",
    "stack",
    "take",
    "gather",
    "index_select",
    "bmm",
    "mm",
    "addmm",
}
_BOUND_OVERLOADS = {th.ops.aten.sum.dim_IntList, th.ops.aten.mean.dim}

Result = TypeVar("Result")


class _Recorder(TorchDispatchMode):
    def __init__(self, room: int) -> None:
        """:param room: The bytes that the recording may take"""
        super().__init__()
        self._room = room
        self.calls: list[Call] | None = []
        """None once the run has turned out not to be repeatable."""
        self.devices: list[th.device | None] = []
        """By call, the GPU that has all of its tensors."""
        self.made: list[th.Tensor] = []
        self.paused = False
        self.n_bytes = 0

    def __torch_dispatch__(
        self, op: OpOverload, types: Sequence[type], args: tuple = (), kwargs: Keywords | None = None
    ) -> object:
        result = op(*args, **(kwargs or {}))
        if self.calls is None or self.paused or op.namespace == "profiler":
            return result
        if self.n_bytes > self._room or _READS_VALUES.intersection(op.tags):
            self.calls = None
            self.made = []
        elif not (op.is_view or th.Tag.inplace_view in op.tags or op is th.ops.aten._unsafe_view.default):
            # Detached, since the tensors themselves are about to join autograd's graph.
            self.calls += self._repeats(op, *tree_map_only(th.Tensor, th.Tensor.detach, (args, kwargs or {}, result)))
            self.devices += [_gpu_of((args, kwargs, result))] * (len(self.calls) - len(self.devices))
        return result

    def _repeats(self, op: OpOverload, args: tuple, kwargs: Keywords, result: object) -> list[Call]:
        if op._schema.is_mutable:
            return [partial(op, *args, **kwargs)]
        outputs = [each for each in tree_leaves(result) if each is not None]
        self.made += outputs
        self.n_bytes += sum(each.nbytes // (1 if each.is_cpu else _GPU_FACTOR) for each in outputs)
        is_constant = "empty" in op.name() or op is th.ops.aten.scalar_tensor.default
        return [] if is_constant else [_writing_into(op, args, kwargs, result)]


def _gpu_of(values: object) -> th.device | None:
    device, *others = {each.device for each in tree_leaves(values) if isinstance(each, th.Tensor)} or [None]
    return None if others or device is None or device.type == "cpu" else device


def _writing_into(op: OpOverload, args: tuple, kwargs: Keywords, result: Any) -> Call:
    """The quickest call that has the operation write to where it wrote the first time."""
    name = op.overloadpacket.__name__
    if name in ("zeros", "zeros_like", "new_zeros"):
        return result.zero_
    if name == "arange":
        return partial(result.copy_, result.clone())
    if name == "relu":  # whose own such form computes and then copies
        return partial(th.clamp_min, args[0], 0, out=result)
    if name in ("clone", "_to_copy"):
        return partial(result.copy_, args[0], not result.is_cpu)  # the host need not wait for an upload
    if name == "rsub" and len(args) == 2 and not kwargs:
        return _writing_into(th.ops.aten.sub.Tensor, args[::-1], kwargs, result)
    overload, keyword = _out_overload(op) if isinstance(result, th.Tensor) else (None, "")
    if overload is None:
        return partial(_copy_results, partial(op, *args, **kwargs), tree_leaves(result))
    if name in _ARITHMETIC and result.is_floating_point():  # or each call would make a tensor of the number
        args = tuple(th.tensor(each, dtype=result.dtype, device="cpu") if _is_number(each) else each for each in args)
    is_bound = name in _BOUND or op in _BOUND_OVERLOADS
    return partial(getattr(th, name) if is_bound else overload, *args, **kwargs, **{keyword: result})


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


@cache
def _out_overload(op: OpOverload) -> tuple[OpOverload | None, str]:
    """The form of the operation that takes its result as one more argument, and that argument's name."""
    wanted = [(each.name, str(each.type)) for each in op._schema.arguments]
    for overload in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        *inputs, last = overload._schema.arguments or [None]
        if last is not None and last.is_out and [(each.name, str(each.type)) for each in inputs] == wanted:
            return overload, last.name
    return None, ""


def _copy_results(call: Callable[[], Any], targets: list[th.Tensor | None]) -> None:
    results = call()
    for target, result in zip(targets, results if isinstance(results, tuple | list) else [results], strict=True):
        if target is not None:
            target.copy_(result)


_recorder: ContextVar[_Recorder | None] = ContextVar("recorder", default=None)


def on_host(function: Callable[..., object], *arguments: object, ahead: bool = False) -> None:
    """Call a function that a recording is to call anew each time, with these arguments. It may write to tensors.

    :param ahead: It may as well come before all else in the recording, where it splits no CUDA graph.
    """
    recorder = _recorder.get()
    if recorder is None or recorder.calls is None or recorder.paused:
        function(*arguments)
        return
    place = 0 if ahead else len(recorder.calls)
    recorder.calls.insert(place, partial(function, *arguments))
    recorder.devices.insert(place, None)
    recorder.paused = True
    function(*arguments)
    recorder.paused = False


class _Recording(Generic[Result]):
    def __init__(self, recorder: _Recorder, inputs: list[th.Tensor], result: Result) -> None:
        self.inputs = inputs
        self.result = result
        self.calls = self._plain_calls = recorder.calls or []
        self._devices = recorder.devices
        self._made = recorder.made  # of which compiled code and graphs know only the addresses
        self._n_repeats = 0

    def repeat(self) -> Result:
        self._n_repeats += 1
        if self._n_repeats == _CALLS_BEFORE_GRAPHS:
            self.calls = with_graphs(self._plain_calls, self._devices)
        for call in self.calls:
            call()
        return self.result


class Recorded(Generic[Result]):
    """A function that is recorded once for each shape of its tensors and value of its other arguments.

    Beside its arguments it may read and write tensors that stay where they are. All else that it reads counts as
    constant, except within ``on_host``. A result is valid until the next call. If the function reads a tensor's value,
    or needs much memory, it is simply called.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self.forget()

    def forget(self) -> None:
        """Free the recordings' memory."""
        self._recordings: dict[Hashable, _Recording[Result] | None] = {}
        self._room = 2 * MOST_BYTES  # for all of them

    def __call__(self, *arguments: th.Tensor | Hashable) -> Result:
        tensors = [each for each in arguments if isinstance(each, th.Tensor)]
        key = tuple([(each.shape, each.dtype) if isinstance(each, th.Tensor) else each for each in arguments])
        if key not in self._recordings:
            return self._record(key, arguments)
        if (recording := self._recordings[key]) is None:
            return self._function(*arguments)
        for target, tensor in zip(recording.inputs, tensors, strict=True):
            target.copy_(tensor)
        return recording.repeat()

    def _record(self, key: Hashable, arguments: tuple[th.Tensor | Hashable, ...]) -> Result:
        own = [each.clone() if isinstance(each, th.Tensor) else each for each in arguments]
        recorder = _Recorder(min(self._room, MOST_BYTES))
        token = _recorder.set(recorder)
        try:
            with recorder:
                result = self._function(*own)
        finally:
            _recorder.reset(token)
        inputs = [each for each in own if isinstance(each, th.Tensor)]
        self._recordings[key] = None
        if recorder.calls is not None:
            self._recordings[key] = _Recording(recorder, inputs, result)
            self._room -= recorder.n_bytes
        return result
