"""A recording's calls as CUDA graphs, each of which launches a whole run of kernels at once."""

import warnings
from collections.abc import Callable, Sequence
from itertools import groupby

import torch as th

Call = Callable[[], object]
_FEWEST_CALLS = 3  # that are worth a graph


def with_graphs(calls: Sequence[Call], devices: Sequence[th.device | None]) -> list[Call]:
    """The same work, with each run of calls on one GPU as a graph. Nothing is executed.

    :param devices: By call, the GPU that has all of its tensors, or None if the host takes part
    """
    joined: list[Call] = []
    for device, pairs in groupby(zip(calls, devices, strict=True), key=lambda pair: pair[1]):
        run = [call for call, _ in pairs]
        joined += run if device is None or len(run) < _FEWEST_CALLS else _as_graph(run, device)
    return joined


def _as_graph(calls: list[Call], device: th.device) -> list[Call]:
    try:
        return [capture(calls, device)]
    except RuntimeError as error:
        warnings.warn(f"A part of the update runs without a CUDA graph, and so more slowly: {error}", stacklevel=2)
        return calls


def capture(calls: list[Call], device: th.device) -> Call:
    """A graph knows only addresses, so whoever keeps the result must keep the calls too."""
    graph = th.cuda.CUDAGraph()
    stream = th.cuda.Stream(device)
    # A capture that fails would leave its stream the current one.
    with (
        th.cuda.device(device),
        th.cuda.stream(stream),
        th.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        for call in calls:
            call()
    return graph.replay
