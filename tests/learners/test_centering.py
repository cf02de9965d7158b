"""``center_values``: the critic's bias takes the rollout's mean advantage before each update."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_camrl import CAMRL, MultiTaskPPO
from tests.toys import Aim, small, weights

STILL = {"learning_rate": 0.0, "gamma": 0.0, "center_values": True, "probe_share": 0.0}


def shifted(offset):
    return gym.wrappers.TransformReward(Aim(), lambda reward: reward + offset)


def biases(model):
    return [each.policy.value_net.bias.item() for each in model.models.values()]


@pytest.mark.parametrize("algo", ["PPO", "A2C"])
@pytest.mark.parametrize("engine", ["stacked", "sb3"])
def test_after_one_update_the_values_of_its_rollout_have_the_mean_of_the_returns(algo, engine):
    model = small(algo, {"a": partial(shifted, -7), "b": partial(shifted, 30)}, engine=engine, n_steps=20, **STILL)
    errors = []

    def note(callback_locals, _):
        errors.append(callback_locals["rewards"] - callback_locals["values"].numpy().ravel())
        return True

    model.learn(40, ConvertCallback(note))
    np.testing.assert_allclose(biases(model), np.mean(errors, axis=0), rtol=1e-5)
    assert biases(model) == pytest.approx([-7, 30], abs=1.5)


def test_a_pool_takes_the_mean_over_its_members():
    tasks = {"a": partial(shifted, -10), "b": partial(shifted, 30)}
    assert biases(small("PPO", tasks, pooling=[["a", "b"]], **STILL).learn(40)) == pytest.approx([10, 10], abs=1.5)


def test_a_member_that_is_frozen_before_its_first_step_is_left_out():
    tasks = {"a": partial(shifted, -10), "b": partial(shifted, 30)}
    model = small("PPO", tasks, pooling=[["a", "b"]], **STILL)
    callback = ConvertCallback(None)
    callback.on_rollout_start = partial(model.freeze, "b")
    assert biases(model.learn(20, callback)) == pytest.approx([-10, 0], abs=1.5)


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
def test_the_shift_does_not_use_up_the_critics_clip_range(engine):
    def trained(**settings):
        tasks = {"a": partial(shifted, 30)}
        return weights(small("PPO", tasks, engine=engine, center_values=True, **settings).learn(20))

    np.testing.assert_allclose(trained(clip_range_vf=5.0), trained(), atol=1e-6)


def test_a_constant_reward_is_left_out():
    model = small("PPO", {"pole": "CartPole-v1", "car": "MountainCar-v0"}, n_steps=50, **STILL).learn(100)
    assert biases(model) == [0, 0]


def test_the_default_ppo_has_it_and_a_named_one_does_not():
    assert [CAMRL("CartPole-v1", algo).settings["center_values"] for algo in (None, "PPO")] == [True, False]


class DeepHead(ActorCriticPolicy):
    def _build(self, lr_schedule):
        super()._build(lr_schedule)
        self.value_net = nn.Sequential(self.value_net, nn.Tanh())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algo": "SAC", "center_values": True}, "on-policy"),
        ({"algo": "PPO", "cls": MultiTaskPPO, "center_values": True}, "a model for each task"),
        ({"algo": "PPO", "center_values": "yes"}, "center_values must be"),
        ({"algo": "PPO", "policy": DeepHead, "center_values": True}, "value_net is an nn.Linear"),
    ],
)
def test_where_it_cannot_act_it_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        small(**arguments)
