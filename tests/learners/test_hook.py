import inspect
import textwrap
from functools import partial

import pytest
import stable_baselines3
import torch as th
from gymnasium import spaces

from sb3_camrl import loss_hook
from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.parameters import optimizer_of, parameters_of
from tests.toys import OTHER_OFF_POLICY, SMALL, Noise, small, weights


def build(algo):
    settings = {"seed": 0, "device": "cpu", "policy_kwargs": {"net_arch": [8]}}
    return ALGORITHMS[algo](
        "MlpPolicy", "CartPole-v1" if algo == "DiscreteSAC" else "Pendulum-v1", **SMALL[algo], **settings
    )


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
    method = getattr(type(model), "_gradient_step", type(model).train)
    source = textwrap.dedent(inspect.getsource(method))
    assert source.count(f" {loss}.backward()") == 1
    scope = vars(inspect.getmodule(method)) | {"penalty": penalty}
    exec(source.replace(f" {loss}.backward()", f" ({loss} + penalty()).backward()"), scope)
    setattr(model, method.__name__, scope[method.__name__].__get__(model))


@pytest.mark.parametrize(
    ("algo", "part", "loss"),
    [
        ("SAC", "actor", "actor_loss"),
        ("SAC", "critic", "critic_loss"),
        ("A2C", "actor", "loss"),
        ("PPO", "actor", "loss"),
        *((algo, part, f"{part}_loss") for algo in OTHER_OFF_POLICY for part in ("actor", "critic")),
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

    assert len(hooked) >= 2
    th.testing.assert_close(hooked, expected)
    assert not th.allclose(weights(model), weights(build(algo).learn(60)), atol=1e-5)


@pytest.mark.parametrize("algo", ["PPO", "DiscreteSAC"])
def test_the_pull_reaches_the_convolutional_layers(algo):
    tasks = dict.fromkeys("ab", partial(Noise, spaces.Box(0, 255, (1, 36, 36), "uint8"), spaces.Discrete(2)))
    sizes = {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}}, "learning_rate": 1e-3}

    def gaps(strength):
        model = small(algo, tasks, shared_init=False, use_planner=False, pull_strength=strength, **sizes).learn(160)
        first, second = (dict(each.policy.named_parameters()) for each in model.models.values())
        kernels = [name for name, each in first.items() if each.ndim == 4 and "target" not in name]
        return th.stack([(first[name] - second[name]).norm() for name in kernels])

    assert (gaps(100.0) < 0.95 * gaps(0.0)).all()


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
