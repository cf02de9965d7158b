"""A GPU that the CPU plays: its tensors say "cuda", have real values, and are refused wherever CUDA's would be."""

from contextlib import contextmanager

import pytest
import torch as th
from torch._C import DisableTorchFunction, _functorch
from torch._C._nn import _parse_to
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_camrl.updates import graphs

CPU, CUDA = th.device("cpu"), th.device("cuda", 0)
MAY_MIX = {"copy_", "copy_.default", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}


def tensors_in(value):
    if isinstance(value, th.Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


def memory_of(tensor):
    with DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage()


def on_gpu(tensor):
    return hasattr(memory_of(tensor), "on_gpu")


def marked(result, inputs=()):
    """Put all new memory in the result on the GPU."""
    if outputs := tensors_in(result):
        old = list(map(memory_of, tensors_in(inputs)))
        for memory in map(memory_of, outputs):
            if not any(memory is each for each in old):
                memory.on_gpu = True
    return result


class Calls(TorchFunctionMode):
    """Decides on which device each call from Python works."""

    is_on_gpu = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if (
            name == "as_tensor"
            and not isinstance(args[0], th.Tensor)
            and kwargs.get("device") not in (None, "cpu", CPU)
        ):
            function, name = th.tensor, "tensor"  # an upload shares no memory
        if name in ("to", "cpu", "cuda", "as_tensor") and isinstance(args[0], th.Tensor):
            return self.move(name, *args, **kwargs)
        tensors = tensors_in((args, kwargs))
        self.is_on_gpu = any(map(on_gpu, tensors))
        if self.is_on_gpu:
            check(name, args, kwargs, tensors)
        if name == "numpy" and self.is_on_gpu:
            self.is_on_gpu = False
            return function(*args, **kwargs).copy()
        if kwargs.get("device") is not None:
            self.is_on_gpu, kwargs["device"] = th.device(kwargs["device"]).type == "cuda", CPU
        result = function(*args, **kwargs)
        return marked(result, tensors) if self.is_on_gpu and name != "__get__" else result

    def move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        elif args and isinstance(args[0], th.Tensor):
            args = (args[0].device, args[0].dtype)
        device, dtype, *_ = _parse_to(*args, **kwargs)
        self.is_on_gpu = (device or tensor.device).type == "cuda"
        return tensor.to(dtype or tensor.dtype, copy=copy or self.is_on_gpu != on_gpu(tensor))


def check(name, args, kwargs, tensors):
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")
    if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):  # the indices may be on the host
        tensors = tensors_in(args[2:])
    if name not in MAY_MIX and any(each.ndim and not on_gpu(each) for each in tensors):
        raise RuntimeError(f"Expected all tensors of {name} to be on the same device, but found cuda:0 and cpu.")


class Kernels(TorchDispatchMode):
    """Marks what is made within a call, as in a backward pass, since a recording keeps that too."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with DisableTorchFunction():
            result = op(*args, **kwargs or {})
        return marked(result, (args, kwargs)) if self.calls.is_on_gpu else result


class Graph:
    def __init__(self, calls, device):
        self.calls = calls

    def __call__(self):
        for call in self.calls:
            call()


@contextmanager
def pretend_gpu(capture=Graph):
    def load(*args, map_location=None, load=th.load, **kwargs):
        loaded = load(*args, map_location=CPU, **kwargs)
        return marked(loaded) if th.device(map_location or CPU).type == "cuda" else loaded

    def from_dlpack(tensor):
        with DisableTorchFunction():
            return marked(th.from_numpy(tensor.numpy()))

    class Generator(th.Generator):
        def __new__(cls, device=CPU):
            return super().__new__(cls)

    with pytest.MonkeyPatch.context() as patch, Calls() as calls, Kernels(calls):
        patch.setattr(th.Tensor, "device", property(lambda tensor: CUDA if on_gpu(tensor) else CPU))
        patch.setattr(th.Tensor, "is_cuda", property(on_gpu))
        patch.setattr(th.Tensor, "is_cpu", property(lambda tensor: not on_gpu(tensor)))
        patch.setattr(th, "from_dlpack", from_dlpack)
        patch.setattr(th, "load", load)
        patch.setattr(th, "Generator", Generator)
        patch.setattr(th.cuda, "is_available", lambda: True)
        patch.setattr(th.cuda, "mem_get_info", lambda device: (2**33, 2**33))
        patch.setattr(graphs, "capture", capture)
        yield
