"""The stacked networks, in torch and on the compiled kernel, against torch's own layers in double precision."""

import platform
import shutil
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn
from torch.func import functional_call

from sb3_camrl.training.stacked import kernel
from sb3_camrl.training.stacked.folding import fold, unfold
from sb3_camrl.training.stacked.kernel import FusedMlp, load_kernel
from sb3_camrl.training.stacked.mlp import mlp, plain_mlp
from sb3_camrl.training.stacked.shape import MlpShape
from tests.toys import ALGOS, small, weights

CAN_BUILD = (sys.platform, platform.machine()) == ("linux", "x86_64") and shutil.which("gcc")
LEVELS = {"AVX2": ["AVX2"], "AVX512": ["AVX2", "AVX512"]}.get(th.backends.cpu.get_cpu_capability(), [])


def fused(level, shape, rows, *inputs, corrections=None):
    return FusedMlp.apply(load_kernel(level), shape, th.is_grad_enabled(), rows, corrections, *inputs)


FORMS = {"torch": plain_mlp} | {level: partial(fused, level) for level in LEVELS if CAN_BUILD}
needs_kernel = pytest.mark.skipif(len(FORMS) == 1, reason="no kernel for this machine")
in_every_form = pytest.mark.parametrize("form", FORMS)


def by_modules(shape, rows, *inputs):
    norms = [partial(nn.LayerNorm, elementwise_affine=False)] * shape.layer_norm
    sizes = shape.sizes
    network = nn.Sequential(*create_mlp(sizes[0], sizes[-1], sizes[1:-1], shape.activation, post_linear_modules=norms))

    def run(flat, own):
        pieces = zip(
            network.named_parameters(), flat.split([each.numel() for each in network.parameters()]), strict=True
        )
        return functional_call(network, {name: piece.view(each.shape) for (name, each), piece in pieces}, own)

    by_model = zip(rows, th.cat(inputs, dim=-1), strict=True)
    return th.stack([th.stack([run(flat, own) for flat in row.chunk(shape.n_copies)]) for row, own in by_model])


def passes(form, shape, rows, first, last, at_outputs):
    rows, last = rows.detach().requires_grad_(), last.detach().requires_grad_()
    with th.no_grad():
        without_backward = form(shape, rows, first, last)
    outputs = form(shape, rows, first, last)
    return without_backward, outputs, *th.autograd.grad(outputs, (rows, last), at_outputs)


@in_every_form
@given(
    hidden=st.lists(st.integers(3, 70), max_size=3),
    ends=st.tuples(st.integers(1, 50), st.integers(1, 20), st.integers(1, 20)),
    n_rows=st.integers(1, 70) | st.integers(250, 600),
    n_models=st.integers(1, 3),
    n_copies=st.integers(1, 2),
    activation=st.sampled_from([nn.ReLU, nn.Tanh]),
    layer_norm=st.booleans(),
    by_feature=st.booleans(),
)
def test_outputs_and_gradients(form, hidden, ends, n_rows, n_models, n_copies, activation, layer_norm, by_feature):
    th.manual_seed(0)
    shape = MlpShape((ends[0] + ends[1], *hidden, ends[2]), activation, layer_norm, n_copies)
    rows = (th.randn(n_models, n_copies * shape.n_parameters + 5) / 4)[:, 5:]  # a row may have more than these networks
    batches = [th.randn(n_models, n_rows, width) for width in ends[:2]] + [
        th.randn(n_models, n_copies, n_rows, ends[2])
    ]
    tensors = rows, *(each.mT.contiguous().mT if by_feature else each for each in batches)
    expected = passes(by_modules, shape, *(each.double() for each in tensors))
    for ours, theirs in zip(passes(FORMS[form], shape, *tensors), expected, strict=True):
        th.testing.assert_close(ours.double(), theirs, rtol=0, atol=1e-4 * max(theirs.abs().max().item(), 1))


def by_corrected_layers(shape, rows, first, last, corrections):
    """Member by member and copy by copy, from the equation."""

    def run(weights, own, hidden):
        tensors, own = (
            iter(weights.split(shape.tensor_sizes)),
            iter(own.split([*np.repeat(shape.sizes[1:-1], 2).tolist()])),
        )
        for layer, width in enumerate(shape.sizes[1:], start=2):
            hidden = hidden @ next(tensors).view(width, -1).T + next(tensors)
            if layer < len(shape.sizes):
                hidden = (1 + next(own)) * (hidden + next(own))
                hidden = shape.activation()(th.layer_norm(hidden, [width]) if shape.layer_norm else hidden)
        return hidden

    blocks = th.cat([first, last], dim=-1)[0].chunk(len(corrections))
    copies = zip(rows[0].chunk(shape.n_copies), corrections.chunk(shape.n_copies, dim=1), strict=True)
    return th.stack([th.cat(list(map(partial(run, weights), own, blocks))) for weights, own in copies])[None]


@in_every_form
@given(
    hidden=st.lists(st.integers(3, 40), min_size=1, max_size=3),
    n_members=st.integers(1, 20),
    rows_of_each=st.integers(1, 20),
    n_copies=st.integers(1, 2),
    layer_norm=st.booleans(),
)
def test_a_pools_corrections_and_their_folding(form, hidden, n_members, rows_of_each, n_copies, layer_norm):
    th.manual_seed(0)
    shape, n_rows = MlpShape((7, *hidden, 2), nn.Tanh, layer_norm, n_copies), n_members * rows_of_each
    rows, corrections = th.randn(1, n_copies * shape.n_parameters) / 4, th.randn(n_members, shape.n_corrections) / 2
    first, last, at_outputs = th.randn(1, n_rows, 4), th.randn(1, n_rows, 3), th.randn(1, n_copies, n_rows, 2)

    def results(function, dtype):
        leaves = [each.to(dtype).clone().requires_grad_() for each in (rows, last, corrections)]
        outputs = function(shape, leaves[0], first.to(dtype), leaves[1], corrections=leaves[2])
        return outputs, *th.autograd.grad(outputs, leaves, at_outputs.to(dtype))

    expected = results(by_corrected_layers, th.float64)
    for ours, theirs in zip(results(FORMS[form], th.float32), expected, strict=True):
        th.testing.assert_close(ours.double(), theirs, rtol=0, atol=2e-4 * max(theirs.abs().max().item(), 1))
    fold(shape, own := rows.repeat(n_members, 1), corrections)
    apart = FORMS[form](shape, own, first.view(n_members, -1, 4), last.view(n_members, -1, 3))
    th.testing.assert_close(apart.transpose(0, 1).flatten(1, 2).double(), expected[0][0], atol=2e-4, rtol=0)
    unfold(shape, own, corrections)
    th.testing.assert_close(own, rows.expand_as(own))


@pytest.mark.parametrize("n_copies", [1, 2])
def test_many_rows_are_corrected_by_folding_with_the_same_result(n_copies):
    th.manual_seed(0)
    shape = MlpShape((7, 9, 5, 2), nn.Tanh, True, n_copies)
    sizes = (1, n_copies * shape.n_parameters), (1, 3 * 512, 3), (3, shape.n_corrections)
    leaves, first = [(th.randn(size) / 2).requires_grad_() for size in sizes], th.randn(1, 3 * 512, 4)
    results = []
    for function in (mlp, by_corrected_layers):
        outputs = function(shape, leaves[0], first, leaves[1], corrections=leaves[2])
        results.append([outputs, *th.autograd.grad(outputs.square().mean(), leaves)])
    th.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_gain_of_zero_can_be_unfolded():
    shape = MlpShape((2, 1, 1), nn.ReLU)
    rows, corrections = th.arange(1.0, 6.0)[None], th.tensor([[-1.0, 0.5]])
    fold(shape, rows, corrections)
    unfold(shape, rows, corrections)
    assert rows[0].tolist() == pytest.approx([1, 2, 3, 4, 5])


@in_every_form
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_a_broken_weight_shows_in_its_own_network_only(form, activation):
    shape = MlpShape((3, 8, 2), activation)
    rows = th.ones(2, shape.n_parameters)
    rows[1, 0] = th.nan
    outputs = FORMS[form](shape, rows, th.full((2, 5, 3), 1e6))
    assert outputs[0].isfinite().all() and outputs[1].isnan().all()


@needs_kernel
def test_threads_do_not_change_a_bit(monkeypatch):
    shape, results = MlpShape((20, 64, 64, 3), nn.ReLU, layer_norm=True), []
    tensors = th.randn(5, shape.n_parameters), th.randn(5, 100, 16), th.randn(5, 100, 4), th.randn(5, 1, 100, 3)
    for n_threads in (1, 3):
        monkeypatch.setattr(th, "get_num_threads", lambda n_threads=n_threads: n_threads)
        results.append(passes(mlp, shape, *tensors))
        outputs = results[-1][1]
        assert outputs.grad_fn.stack.n_threads == n_threads
    assert all(map(th.equal, *results))


@needs_kernel
@pytest.mark.parametrize("inputs", [th.ones(2, 5, 4), th.ones(1, 5, 3), th.ones(2, 5, 3).double()])
def test_the_kernel_refuses_what_it_would_misread(inputs):
    shape = MlpShape((3, 2), nn.ReLU)
    with pytest.raises(ValueError, match="Expected float32 of shape"):
        mlp(shape, th.ones(2, shape.n_parameters), inputs)


@needs_kernel
@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("is_built", [False, True])
def test_torch_does_the_work_of_a_kernel_that_is_missing_or_does_not_load(algo, is_built, monkeypatch):
    before, fast = weights(small(algo, engine="stacked")), weights(small(algo, engine="stacked").learn(120))
    (broken := Path("kernel.so").resolve()).write_text("no library")
    monkeypatch.setattr(
        kernel, "find_spec", lambda name: ModuleSpec(name, None, origin=str(broken)) if is_built else None
    )
    monkeypatch.setattr(kernel, "load_kernel", load_kernel.__wrapped__)
    plain = weights(small(algo, engine="stacked").learn(120))
    assert not th.equal(fast, plain) and (fast - plain).norm() < 0.01 * (plain - before).norm()
