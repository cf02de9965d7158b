import inspect
import textwrap

import pytest
import stable_baselines3
import torch as th

from sb3_camrl import loss_hook
from sb3_camrl.learners.parameters import optimizer_of, parameters_of
from tests.toys import SMALL, weights


def build(algo):
    settings = {"seed": 0, "device": "cpu", "policy_kwargs": {"net_arch": [8]}}
    return getattr(stable_baselines3, algo)("MlpPolicy", "Pendulum-v1", **SMALL[algo], **settings)


def penalty_of(model, part):
    return lambda: 0.3 * sum((parameter - 0.1).square().sum() for parameter in parameters_of(model, part))


def record_gradients(model, part):
    gradients, parameters = [], parameters_of(model, part)
    optimizer_of(model, part).register_step_pre_hook(
        lambda *_: gradients.append(th.cat([parameter.grad.flatten() for parameter in parameters]))
    )
    return gradients


def write_penalty_into_train(model, loss, penalty):
    """The oracle: SB3's own train(), with ``(loss + penalty).backward()`` written into its source."""
    source = textwrap.dedent(inspect.getsource(type(model).train))
    assert source.count(f" {loss}.backward()") == 1
    scope = vars(inspect.getmodule(type(model))) | {"penalty": penalty}
    exec(source.replace(f" {loss}.backward()", f" ({loss} + penalty()).backward()"), scope)
    model.train = scope["train"].__get__(model)


@pytest.mark.parametrize(
    ("algo", "part", "loss"),
    [
        ("SAC", "actor", "actor_loss"),
        ("SAC", "critic", "critic_loss"),
        ("A2C", "actor", "loss"),
        ("PPO", "actor", "loss"),
    ],
)
def test_gradient_equals_that_of_loss_plus_penalty(algo, part, loss):
    oracle = build(algo)
    expected = record_gradients(oracle, part)
    write_penalty_into_train(oracle, loss, penalty_of(oracle, part))
    oracle.learn(60)

    model = build(algo)
    hooked = record_gradients(model, part)
    with loss_hook(model, penalty_of(model, part), part):
        model.learn(60)

    assert len(hooked) > 4
    th.testing.assert_close(hooked, expected)
    assert not th.allclose(weights(model), weights(build(algo).learn(60)), atol=1e-5)


def test_hooks_nest_and_leave_nothing_behind():
    model, calls = build("A2C"), []

    def penalty(name):
        return lambda: calls.append(name) or model.policy.log_std.sum()

    with pytest.raises(KeyError), loss_hook(model, penalty("outer")):
        with loss_hook(model, penalty("inner")):
            model.learn(10)
        model.learn(10)
        raise KeyError
    model.learn(10)
    assert calls == ["outer", "inner", "outer"]


def test_a_model_can_be_saved_inside_the_hook():
    model = build("SAC")
    with loss_hook(model, penalty_of(model, "actor")):
        model.learn(40).save("hooked")
    assert th.equal(weights(stable_baselines3.SAC.load("hooked", device="cpu")), weights(model))
