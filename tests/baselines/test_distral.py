import math
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.stats import norm

from sb3_camrl import Distral
from sb3_camrl.updates import sac
from tests.baselines.test_updates import draw, update_of
from tests.toys import DEVICE, Aim, aims, small


def make_constant(layer, outputs):
    layer.weight.data.zero_()
    layer.bias.data.copy_(th.tensor(outputs))


def test_sacs_loss_and_target_on_a_worked_example():
    model = small("SAC", cls=Distral, c_kl=0.3, c_ent=0.1, gamma=0.5).learn(90)
    inner, update, batch = model.model, update_of(model).losses, draw(model, 1)
    make_constant(inner.actor.latent_pi.columns.head, [0.5, math.log(2)])
    make_constant(inner.actor.latent_pi.distilled_column.head, [-1.0, 0.0])
    for critic in (inner.critic, inner.critic_target):
        for network, value in zip(critic.q_networks, (4.0, 3.0), strict=True):
            make_constant(network.head, [value])
    noise = th.full((1, 3, 1), 0.25, device=DEVICE)  # so the action is tanh(1)
    log_slope = math.log(1 - math.tanh(1) ** 2)
    log_own, log_distilled = norm.logpdf(1, 0.5, 2) - log_slope, norm.logpdf(1, -1, 1) - log_slope
    bonus = 0.3 * log_distilled - 0.4 * log_own

    targets = update.soft_targets(batch, noise, None)[0]
    assert targets.tolist() == pytest.approx((batch.rewards[0] + 0.5 * (3 + bonus)).tolist(), abs=1e-4)
    losses = update.actor_loss(batch.observations, sac.draw(update.networks.actor(batch.observations), noise), None)[0]
    assert losses.tolist() == pytest.approx([-3 - bonus - 0.3 * log_distilled] * 3, abs=1e-4)
    inner.actor.zero_grad()
    losses.mean().backward()  # maximum likelihood alone moves the distilled mean: -c_kl (u - mean) / std^2
    assert inner.actor.latent_pi.distilled_column.head.bias.grad[0].item() == pytest.approx(-0.3 * 2)


@pytest.mark.parametrize(("two_columns", "own"), [(False, [0.5, 0.5]), (True, [0.25, 0.75])])
def test_ppos_rewards_on_a_worked_example(two_columns, own):
    settings = {"c_kl": 0.2, "c_ent": 0.2, "two_columns": two_columns, "learning_rate": 0.0}
    model = small("PPO", aims(actions=spaces.Discrete(2), length=99), Distral, **settings)
    actor, raw = model.policy.mlp_extractor.policy_net, []
    make_constant(actor.columns.head, [0.0, 0.0])
    make_constant(actor.distilled_column.head, [0.0, math.log(9)])
    model.learn(60, lambda local, _: raw.append((local["actions"].copy(), local["rewards"].copy())) or True)
    actions, rewards = (np.array(column) for column in zip(*raw, strict=True))
    expected = rewards + 0.2 * np.log([0.1, 0.9])[actions] - 0.4 * np.log(own)[actions]
    np.testing.assert_allclose(model.model.rollout_buffer.rewards, expected, atol=1e-5)


class AgreeOnTheRight(Aim):
    """All tasks want action 1 where the first number is positive. Elsewhere each wants its own."""

    def step(self, action):
        wanted = 1 if self.state[0] > 0 else int(self.sign > 0)
        observation, _, *rest = super().step(action)
        return observation, float(action == wanted), *rest


def test_the_distilled_policy_approaches_what_the_tasks_have_in_common(two_columns=True):
    tasks = {str(sign): partial(AgreeOnTheRight, sign, actions=spaces.Discrete(2)) for sign in (1, -1)}
    fast = {"envs_per_task": 4, "batch_size": 40, "learning_rate": 0.02, "gamma": 0.0, "two_columns": two_columns}
    model = small("PPO", tasks, Distral, **fast).learn(6000)
    observations = {"obs": th.tensor([[0.7, 0.0], [-0.7, 0.0]], device=DEVICE), "task": th.eye(2, device=DEVICE)}
    agreed, disputed = model.policy.distilled_outputs(observations).softmax(dim=1)[:, 1].tolist()
    assert agreed > 0.9 and 0.3 < disputed < 0.7
    assert min(model.evaluate(20, deterministic=True).mean_return.values()) > 4.4
