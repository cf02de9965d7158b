"""The networks of CARE, PaCo, MOORE and FiLM, against plain layers and linear algebra."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.func import vmap

from sb3_camrl.policies.care import CareNetwork
from sb3_camrl.policies.film import FilmNetwork
from sb3_camrl.policies.moore import MooreNetwork, gram_schmidt
from sb3_camrl.policies.paco import PacoNetwork
from tests.policies.test_networks import SIZES, apply, features, mixed_tasks

DEEP = replace(SIZES, hidden=[16, 8])


@pytest.fixture(autouse=True, scope="module")
def seeded():
    th.manual_seed(0)


def plain_mlp(layers, inputs):
    """:param layers: Weights and biases"""
    for index, (weight, bias) in enumerate(layers):
        inputs = weight @ (inputs.relu() if index else inputs) + bias
    return inputs


def one_of(stack, index):
    return [(layer.weight[index], layer.bias[index, 0]) for layer in stack[::2]]


def same_state(tasks):
    return features(tasks, th.randn(1, 4).repeat(len(tasks), 1))


@given(tasks=st.lists(st.integers(0, 2), min_size=1, max_size=9), n_encoders=st.sampled_from([1, 3]))
def test_care_is_a_loop_over_its_encoders_which_see_neither_task_nor_action(tasks, n_encoders):
    network, inputs = CareNetwork(replace(SIZES, action=1), n_encoders, 5, temperature=0.3), features(tasks)
    for task, row, output in zip(tasks, inputs, network(inputs), strict=True):
        c = network.context[-1](network.embeddings[task].relu())
        p = (network.attention(c) / 0.3).softmax(0) if n_encoders > 1 else [1]
        z = sum(p[j] * plain_mlp(one_of(network.encoders, j), row[3:6]) for j in range(n_encoders))
        th.testing.assert_close(output, network.head(network.trunk(th.cat([z, c, row[6:]]))))


def test_cares_encoders_can_be_permuted_with_the_attention():
    network, inputs = CareNetwork(SIZES, 3), features([0, 1, 2])
    permuted = copy.deepcopy(network)
    for parameter in (*permuted.encoders.parameters(), *permuted.attention[-1].parameters()):
        parameter.data = parameter.data.roll(1, dims=0)
    th.testing.assert_close(permuted(inputs), network(inputs))


def test_cares_context_learns_through_the_concatenation_alone():
    network, inputs = CareNetwork(SIZES), features([0, 1, 2])
    network.encode(*network.split(inputs))[0].square().sum().backward()
    assert network.embeddings.grad is network.context[-1].weight.grad is None and network.attention[0].weight.grad.any()
    network(inputs).square().sum().backward()
    assert network.embeddings.grad.any(dim=1).all()


def test_equal_descriptions_give_equal_policies_and_stay_fixed():
    network = CareNetwork(SIZES, descriptions=np.array([[-1, 0], [0, -1], [-1, 0]]))
    first, other, twin = network(same_state([0, 1, 2]))
    th.testing.assert_close(first, twin)
    assert not th.allclose(first, other) and "embeddings" not in dict(network.named_parameters())


@mixed_tasks
def test_paco_is_a_plain_mlp_of_the_mixed_parameters_by_either_route(tasks):
    network, inputs = PacoNetwork(DEEP, 4), features(tasks)
    for task, row, dealt, blended in zip(tasks, inputs, network(inputs), vmap(network)(inputs[None])[0], strict=True):
        w = network.mixtures[task]
        theta = [
            (sum(w[k] * sets.weight[k] for k in range(4)), sum(w[k] * sets.bias[k, 0] for k in range(4)))
            for sets in (*network.layers, network.head)
        ]
        th.testing.assert_close([dealt, blended], [plain_mlp(theta, row[3:])] * 2)


def test_paco_with_a_set_for_each_task_keeps_them_apart():
    network = PacoNetwork(DEEP, 3)
    th.testing.assert_close(network.mixtures.norm(dim=1), th.ones(3))
    network.mixtures.data = th.eye(3)
    network(features([1, 1])).sum().backward()
    for sets in (*network.layers, network.head):
        assert sets.weight.grad.flatten(1).any(dim=1).tolist() == [False, True, False]


def test_pacos_sets_can_change_their_basis():
    network, inputs, change = PacoNetwork(DEEP, 4), features([0, 1, 2]), th.eye(4) + 0.2 * th.randn(4, 4)
    changed = copy.deepcopy(network)
    for name, parameter in changed.named_parameters():
        data = parameter.data
        parameter.data = data @ change.inverse() if name == "mixtures" else th.einsum("jk,k...->j...", change, data)
    th.testing.assert_close(changed(inputs), network(inputs))


@given(n_experts=st.integers(1, 6), seed=st.integers(0, 2**31))
def test_gram_schmidt_gives_the_q_of_qr_at_any_scale(n_experts, seed):
    generator = th.Generator().manual_seed(seed)
    vectors = th.randn(n_experts, 5, 16, generator=generator)
    basis = th.stack(gram_schmidt(vectors), dim=2)
    q, r = th.linalg.qr(vectors.permute(1, 2, 0).double())
    th.testing.assert_close(basis.mT @ basis, th.eye(n_experts).expand(5, -1, -1), atol=1e-5, rtol=0)
    th.testing.assert_close(basis, (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).float())
    scales = th.randn(n_experts, 5, 1, generator=generator).exp()
    th.testing.assert_close(th.stack(gram_schmidt(vectors * scales), dim=2), basis)


def test_gram_schmidts_gradient_matches_finite_differences():
    assert th.autograd.gradcheck(lambda u: tuple(gram_schmidt(u)), th.randn(3, 2, 4).double().requires_grad_())


@mixed_tasks
def test_moore_follows_the_papers_equations_row_by_row(tasks):
    network, inputs = MooreNetwork(DEEP, 2), features(tasks)
    for task, row, output in zip(tasks, inputs, network(inputs), strict=True):
        q, r = th.linalg.qr(th.stack([plain_mlp(one_of(network.experts, j), row[3:]) for j in range(2)], dim=1))
        mixed = q * r.diagonal().sign() @ network.mixtures[task]
        th.testing.assert_close(output, apply(network.head, task, mixed.tanh()))


@mixed_tasks
def test_film_folds_into_a_plain_mlp(tasks):
    network, inputs = FilmNetwork(DEEP), features(tasks)
    for table in network.modulations.parameters():
        nn.init.normal_(table)
    for task, row, output in zip(tasks, inputs, network(inputs), strict=True):
        folded = [
            ((1 + each.gains[task]).diag() @ layer.weight, (1 + each.gains[task]) * layer.bias + each.shifts[task])
            for layer, each in zip(network.layers, network.modulations, strict=True)
        ]
        th.testing.assert_close(output, plain_mlp([*folded, (network.head.weight, network.head.bias)], row[3:]))


def test_films_tasks_start_alike_and_each_moves_only_its_own_row():
    network = FilmNetwork(DEEP)
    outputs = network(same_state([0, 1, 2]))
    th.testing.assert_close(outputs, outputs[:1].expand(3, -1))
    outputs[1].sum().backward()
    assert [table.grad.any(dim=1).tolist() for table in network.modulations.parameters()] == [[False, True, False]] * 4
