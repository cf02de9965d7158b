"""The compiled passes and their twin in torch, against autograd in double precision."""

import platform
import shutil
import sys
from functools import partial
from itertools import pairwise

import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from sb3_camrl.training.stacked import compiled
from sb3_camrl.training.stacked.compiled import CompiledMlp, fastest_mlp, load_kernels
from sb3_camrl.training.stacked.mlp import StackedMlp, n_parameters
from tests.toys import ALGOS, small, weights

CAN_BUILD = (sys.platform, platform.machine()) == ("linux", "x86_64") and shutil.which("gcc")
LEVELS = {"AVX2": ["AVX2"], "AVX512": ["AVX2", "AVX512"]}.get(th.backends.cpu.get_cpu_capability(), [])
FORMS = {"torch": StackedMlp} | {level: partial(CompiledMlp, load_kernels(level)) for level in LEVELS if CAN_BUILD}
needs_kernels = pytest.mark.skipif(len(FORMS) == 1, reason="no kernels for this machine")
in_every_form = pytest.mark.parametrize("form", FORMS)


def by_autograd(rows, inputs, sizes, activation, layer_norm):
    hidden, start = inputs, 0
    for layer, (n_in, n_out) in enumerate(pairwise(sizes)):
        if layer:
            hidden = activation()(functional.layer_norm(hidden, [n_in]) if layer_norm else hidden)
        weight, bias = rows[:, start : start + (n_in + 1) * n_out].split([n_in * n_out, n_out], dim=1)
        hidden, start = hidden @ weight.unflatten(1, (n_out, n_in)).mT + bias[:, None], start + (n_in + 1) * n_out
    return hidden


def passes(mlp, gradients, inputs, at_outputs, n_columns):
    outputs = mlp(inputs).clone()
    at_inputs = mlp.input_gradient(at_outputs.clone(), n_columns).clone()
    mlp.backward(at_outputs.clone())
    return outputs, at_inputs, gradients.clone()


@in_every_form
@given(
    hidden=st.lists(st.integers(3, 70), max_size=3),
    ends=st.tuples(st.integers(1, 70), st.integers(1, 20)),
    batch_sizes=st.lists(st.integers(1, 70), min_size=1, max_size=3),
    n_networks=st.integers(1, 3),
    activation=st.sampled_from([nn.ReLU, nn.Tanh]),
    layer_norm=st.booleans(),
    by_feature=st.booleans(),
)
def test_the_passes_match_autograd(form, hidden, ends, batch_sizes, n_networks, activation, layer_norm, by_feature):
    th.manual_seed(0)
    sizes = [ends[0], *hidden, ends[1]]
    shape, n_columns = (n_networks, n_parameters(sizes) + 5), (ends[0] + 1) // 2  # a row has more than the network
    rows, gradients = th.randn(shape) / 4, th.zeros(shape)
    mlp = FORMS[form](rows, gradients, sizes, activation, layer_norm)
    for batch_size in batch_sizes:
        given_ = [th.randn(n_networks, batch_size, width) for width in ends]
        inputs, at_outputs = (each.mT.contiguous().mT if by_feature else each for each in given_)
        exact = [each.double().requires_grad_() for each in (rows, inputs)]
        outputs = by_autograd(*exact, sizes, activation, layer_norm)
        outputs.backward(at_outputs.double())
        expected = outputs, exact[1].grad[..., -n_columns:], exact[0].grad
        for ours, theirs in zip(passes(mlp, gradients, inputs, at_outputs, n_columns), expected, strict=True):
            th.testing.assert_close(ours.double(), theirs, rtol=0, atol=1e-4 * max(theirs.abs().max().item(), 1))


@in_every_form
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_a_broken_weight_shows_in_its_own_network_only(form, activation):
    rows = th.ones(2, n_parameters([3, 8, 2]))
    rows[1, 0] = th.nan
    outputs = FORMS[form](rows, None, [3, 8, 2], activation)(th.full((2, 5, 3), 1e6))
    assert outputs[0].isfinite().all() and outputs[1].isnan().all()


@needs_kernels
def test_threads_do_not_change_a_bit(monkeypatch):
    sizes, results = [20, 64, 64, 3], []
    rows, inputs, at_outputs = th.randn(5, n_parameters(sizes)), th.randn(5, 100, 20), th.randn(5, 100, 3)
    for n_threads in (1, 3):
        monkeypatch.setattr(th, "get_num_threads", lambda n_threads=n_threads: n_threads)
        mlp = fastest_mlp(rows, gradients := th.zeros_like(rows), sizes, nn.ReLU, True)
        results.append(passes(mlp, gradients, inputs, at_outputs, 4))
        assert mlp._stack.n_threads == n_threads  # noqa: SLF001
    assert all(map(th.equal, *results))


@needs_kernels
@pytest.mark.parametrize("inputs", [th.ones(2, 5, 4), th.ones(1, 5, 3), th.ones(2, 5, 3).double()])
def test_the_kernels_refuse_what_they_would_misread(inputs):
    with pytest.raises(ValueError, match="Expected float32 of shape"):
        fastest_mlp(th.ones(2, n_parameters([3, 2])), None, [3, 2], nn.ReLU)(inputs)


@needs_kernels
@pytest.mark.parametrize("algo", ALGOS)
def test_an_installation_without_kernels_trains_alike(algo, monkeypatch):
    before, fast = weights(small(algo, engine="stacked")), weights(small(algo, engine="stacked").learn(120))
    monkeypatch.setattr(compiled, "load_kernels", lambda _: None)
    plain = weights(small(algo, engine="stacked").learn(120))
    assert not th.equal(fast, plain) and (fast - plain).norm() < 0.01 * (plain - before).norm()
