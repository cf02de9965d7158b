import copy

import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.utils import obs_as_tensor
from torch.nn.utils import parameters_to_vector
from torchjd.aggregation import PCGrad

from sb3_camrl import policies
from sb3_camrl.policies.gradients.pcgrad import pcgrad_weights

seeds, counts = st.integers(0, 2**31), st.integers(1, 7)


def torchjds_orders(seed, n_tasks):
    """Leaves the generator where TorchJD will draw the same ones."""
    th.manual_seed(seed)
    orders = th.stack([th.randperm(n_tasks) for _ in range(n_tasks)])
    th.manual_seed(seed)
    return orders


@given(seed=seeds, n_tasks=counts, n_parameters=counts, idle=st.booleans())
def test_the_projection_is_torchjds(seed, n_tasks, n_parameters, idle):
    gradients = th.randn(n_tasks, n_parameters, dtype=th.float64, generator=th.Generator().manual_seed(seed))
    gradients[0] *= not idle
    ours = pcgrad_weights(gradients @ gradients.T, torchjds_orders(seed, n_tasks)) @ gradients
    th.testing.assert_close(ours, PCGrad()(gradients) / n_tasks)


@given(seed=seeds, n_tasks=counts)
def test_gradients_without_conflict_are_only_averaged(seed, n_tasks):
    gradients = th.rand(n_tasks, 5, generator=th.Generator().manual_seed(seed))
    weights = pcgrad_weights(gradients @ gradients.T, torchjds_orders(seed, n_tasks))
    th.testing.assert_close(weights, th.full((n_tasks,), 1 / n_tasks))


@pytest.mark.parametrize("route", ["optimizer_step", "one backward pass"])
@pytest.mark.parametrize("state", [spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (1, 36, 36), "uint8")])
@pytest.mark.parametrize("kind", ["PCGrad", "MultiHead", "Yolor", "SoftModule"])
def test_a_step_of_any_shared_network_follows_torchjd(kind, state, route):
    """With two tasks the order cannot matter."""
    th.manual_seed(0)
    space = spaces.Dict(obs=state, task=spaces.Box(0, 1, (2,)), seed=0)
    settings = {"optimizer_class": th.optim.SGD} | ({} if kind == "PCGrad" else {"project_gradients": True})
    policy = getattr(policies, f"{kind}ActorCriticPolicy")(space, spaces.Box(-1, 1, (2,)), lambda _: 1.0, **settings)
    if kind == "MultiHead":  # equal heads pass the conflict on to the trunk
        policy.mlp_extractor.value_net.head.weight.data[1] = policy.mlp_extractor.value_net.head.weight[0]
    tasks = th.tensor([1, 0, 1, 1, 0])
    observations = obs_as_tensor({"obs": space["obs"].sample()[None].repeat(5, 0)}, "cpu") | {"task": th.eye(2)[tasks]}

    def losses(outputs, values):
        rows = (outputs.sum(dim=1) + values - 3 + 6 * tasks).square() * th.arange(1, 6) / 100
        return th.stack([rows[tasks == task].sum() for task in range(2)])

    twin = copy.deepcopy(policy)
    rows = [th.autograd.grad(losses(*twin.outputs(observations))[task], list(twin.parameters())) for task in range(2)]
    jacobian = th.stack([th.cat([part.flatten() for part in row]) for row in rows])
    assert jacobian[0] @ jacobian[1] < 0
    if route == "optimizer_step":
        policy.optimizer_step(losses(*policy.outputs(observations)))
    else:
        step = policy.begin_step()
        step.take(losses(*step.forward(policy.outputs, tasks, 2, observations)))
    moved = parameters_to_vector(twin.parameters()) - parameters_to_vector(policy.parameters())
    th.testing.assert_close(moved, PCGrad()(jacobian) / 2, atol=1e-5, rtol=1e-3)
