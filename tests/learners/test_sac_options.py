"""SAC's options, against worked values. tests/learners/test_stacked.py holds the two engines to each other."""

from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.stats import kstest
from stable_baselines3 import SAC

from sb3_camrl import CAMRL, Independent, MultiTaskSAC, PCGrad
from tests.toys import DEVICE, Aim, Noise, small

ALL = {"critic_layer_norm": True, "mean_target": True, "policy_delay": 2, "noise_correlation": 0.9}


def test_the_critics_normalise_before_each_activation_and_only_the_targets_are_averaged():
    model = small(**ALL).learn(150).models["a"]
    observations, actions = th.randn(6, 2, device=DEVICE), th.rand(6, 1, device=DEVICE)

    def by_hand(network):
        hidden = th.cat([observations, actions], dim=1)
        for layer in network[:-1:2]:
            hidden = th.nn.functional.linear(hidden, layer.weight, layer.bias)
            hidden = ((hidden - hidden.mean(1, True)) / (hidden.var(1, False, True) + 1e-5).sqrt()).relu()
        return network[-1](hidden)

    th.testing.assert_close(model.critic(observations, actions), tuple(map(by_hand, model.critic.q_networks)))
    mean = sum(map(by_hand, model.critic_target.q_networks)) / 2
    th.testing.assert_close(model.critic_target(observations, actions), (mean, mean))


def test_the_actor_alone_is_given_the_mean_of_the_critics():
    critic = small(mean_actor_loss=True).models["a"].critic
    observations, actions = th.randn(6, 2, device=DEVICE), th.rand(6, 1, device=DEVICE)
    first, second = (network(th.cat([observations, actions], dim=1)) for network in critic.q_networks)
    th.testing.assert_close(critic(observations, actions), (first, second))
    th.testing.assert_close(critic(observations, actions.requires_grad_()), ((first + second) / 2,) * 2)


@pytest.mark.parametrize(("cls", "settings"), [(CAMRL, {}), (CAMRL, {"engine": "sb3"}), (MultiTaskSAC, {})])
def test_the_actor_takes_one_step_in_so_many(cls, settings):
    model = small(cls=cls, policy_delay=3, **settings).learn(240)
    inner = model.models["a"] if cls is CAMRL else model.model
    steps = [int(next(iter(part.optimizer.state.values()))["step"]) for part in (inner.critic, inner.actor)]
    assert steps == [12, 4]


@pytest.mark.parametrize(("cls", "settings"), [(CAMRL, {}), (CAMRL, {"engine": "sb3"}), (MultiTaskSAC, {})])
@pytest.mark.parametrize("warming_up", [True, False])
def test_noise_lasts_and_keeps_its_distribution(cls, settings, warming_up):
    tasks, actions = {"a": partial(Noise, spaces.Box(0, 1e-6, (1,)))}, []
    own = {"noise_correlation": 0.8, "gradient_steps": 0, "learning_starts": 10_000 * warming_up, "envs_per_task": 10}
    small("SAC", tasks, cls, **own | settings).learn(
        3000, lambda seen, _: actions.append(seen["actions"].copy()) or True
    )
    series = np.array(actions).reshape(300, -1)
    if warming_up:
        assert kstest(series[::15].ravel(), "uniform", (-1, 2)).pvalue > 0.01
    draws = (series if warming_up else np.arctanh(series.clip(-0.99999, 0.99999))) - series.mean(axis=0)
    assert np.mean([np.corrcoef(each[1:], each[:-1])[0, 1] for each in draws.T]) == pytest.approx(0.79, abs=0.05)


@pytest.mark.parametrize("cls", [Independent, PCGrad])
def test_sac_learns_with_all_of_them(cls):
    tasks = {"a": partial(Aim, 1), "b": partial(Aim, -1)}
    settings = {
        "learning_rate": 0.01,
        "gamma": 0.1,
        "ent_coef": 0.01,
        "train_freq": 1,
        "envs_per_task": 4,
        "batch_size": 64,
        "policy_kwargs": {"net_arch": [16, 16]},
    }
    assert min(small("SAC", tasks, cls, **ALL | settings).learn(1200).evaluate().mean_return.values()) > 4


def test_an_export_is_a_stock_file_that_acts_the_same_and_a_saved_model_keeps_them():
    model, observations = small(**ALL).learn(150), np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype("f")
    with pytest.warns(UserWarning, match="lose their LayerNorm"):
        model.export("a", "a.zip")
    expected, _ = model.predict(observations, task="a", deterministic=True)
    np.testing.assert_allclose(SAC.load("a.zip").predict(observations, deterministic=True)[0], expected, atol=1e-6)
    with pytest.warns(UserWarning, match="critic_layer_norm=False in its task_kwargs"):
        model.import_model("b", "a.zip")
    model.save("model")
    assert CAMRL.load("model").settings.items() >= ALL.items()
    with pytest.warns(UserWarning, match="these critics had critic_layer_norm=True"):
        small().set_parameters("model")


def test_the_suites_options_are_for_the_default_sac_alone(one_goal):
    assert CAMRL("MetaWorld").settings.items() >= ALL.items()
    assert CAMRL("MetaWorld", preset="paper").settings["policy_delay"] == 1


def test_either_way_to_set_the_entropy_replaces_the_suites(one_goal):
    assert {each.target_entropy for each in CAMRL("MetaWorld", action_entropy=-0.25).models.values()} == {-1}
    assert {each.target_entropy for each in CAMRL("DMC", target_entropy=-2).models.values()} == {-2}


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("SAC", {"noise_correlation": 1}, "noise_correlation must be below 1"),
        ("SAC", {"noise_correlation": 0.5, "use_sde": True}, "use_sde has lasting noise"),
        ("SAC", {"policy_delay": 0}, "policy_delay"),
        ("SAC", {"mean_actor_loss": "yes"}, "mean_actor_loss"),
        ("TQC", {"mean_target": True}, "Unknown setting 'mean_target'"),
    ],
)
def test_bad_options_are_refused_by_name(algo, settings, message):
    with pytest.raises(ValueError, match=message):
        small(algo, **settings)


def test_an_option_cannot_be_set_on_a_built_model():
    model = small()
    model.models["a"].policy_delay = 2
    with pytest.raises(ValueError, match="'a': policy_delay is no setting of an SB3 model"):
        model.learn(30)
