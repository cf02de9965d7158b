import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sb3_camrl.policies.distral import DistralActor, TaskColumns
from sb3_camrl.policies.networks import MultiHeadMlp, Sizes, YolorMlp
from sb3_camrl.policies.soft_module import SoftModuleNetwork

SIZES = Sizes(n_tasks=3, state=4, hidden=[16], output=2, activation=nn.ReLU)
mixed_tasks = given(st.lists(st.integers(0, 2), min_size=1, max_size=9))


@pytest.fixture(autouse=True, scope="module")
def seeded():
    th.manual_seed(0)


def features(tasks, states=None):
    return th.cat([th.eye(3)[tasks], th.randn(len(tasks), 4) if states is None else states], dim=1)


def apply(layers, index, inputs):
    return layers.weight[index] @ inputs + layers.bias[index, 0]


@pytest.mark.parametrize(("modules", "shape"), [("shallow", (2, 2, 256)), ("deep", (4, 4, 128))])
def test_routes_sum_to_one_differ_by_task_and_get_gradients(modules, shape):
    network, inputs = SoftModuleNetwork(SIZES, modules), features([0, 1, 2], th.randn(1, 4).repeat(3, 1))
    n_layers, n_modules, width = shape
    assert [layer.weight.shape[:2] for layer in network.layers] == [(n_modules, width)] * n_layers
    routes = network.routes(network.encoder(inputs[:, 3:]), inputs[:, :3])
    assert [route.shape[1:] for route in routes] == [(n_modules, n_modules)] * (n_layers - 1) + [(1, n_modules)]
    for route in routes:
        th.testing.assert_close(route.sum(dim=2), th.ones(route.shape[:2]))
        assert len(route.unique(dim=0)) == 3
    network(inputs).square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


@mixed_tasks
def test_soft_modules_follow_the_papers_equations_row_by_row(tasks):
    network, inputs = SoftModuleNetwork(SIZES, (3, 2, 5)), features(tasks)
    for row, output in zip(inputs, network(inputs), strict=True):
        f = network.encoder(row[3:])
        e = network.routing_encoder((f * network.task_embedding(row[:3])).relu())
        first = network.routers[0](e.relu()).view(2, 2).softmax(1)
        second = network.routers[1]((network.route_readers[0](first.flatten()) * e).relu()).view(2, 2).softmax(1)
        last = network.routers[2]((network.route_readers[1](th.cat([first, second]).flatten()) * e).relu()).softmax(0)
        g = [apply(network.layers[0], j, f.relu()) for j in range(2)]
        for layer, p in zip(network.layers[1:], (first, second), strict=True):
            g = [apply(layer, i, (p[i, 0] * g[0] + p[i, 1] * g[1]).relu()) for i in range(2)]
        th.testing.assert_close(output, network.head((last[0] * g[0] + last[1] * g[1]).relu()))


@mixed_tasks
def test_each_row_meets_its_own_tasks_head_column_and_implicit_vectors(tasks):
    heads, columns, yolor, inputs = MultiHeadMlp(SIZES), TaskColumns(SIZES), YolorMlp(SIZES), features(tasks)
    for index, (task, row) in enumerate(zip(tasks, inputs, strict=True)):
        th.testing.assert_close(heads(inputs)[index], apply(heads.head, task, heads.trunk(row)))
        hidden = apply(columns.trunk[0], task, row[3:]).relu()
        th.testing.assert_close(columns(inputs)[index], apply(columns.head, task, hidden))
        shifted = yolor.trunk(row[3:]) + yolor.shifts[task]
        th.testing.assert_close(yolor(inputs)[index], yolor.scales[task] * yolor.head(yolor.neck(shifted)))


def test_yolors_vectors_start_near_zero_and_one():
    network = YolorMlp(Sizes(50, 4, [50, 4], 50, nn.ReLU))
    for vectors, mean in ((network.shifts.detach(), 0), (network.scales.detach(), 1)):
        assert (vectors.mean().item(), vectors.std().item()) == pytest.approx((mean, 0.02), abs=0.002)


def test_two_columns_add_the_distilled_logits_which_ignore_the_task():
    actor, inputs = DistralActor(SIZES, 2, distilled_share=0.5), features([0, 1, 2], th.randn(1, 4).repeat(3, 1))
    th.testing.assert_close(actor(inputs), actor.columns(inputs) + 0.5 * actor.distilled(inputs[:1]))
