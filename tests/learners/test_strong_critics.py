"""Residual critics, critics over bins and padded actions. test_stacked.py holds the two engines to each other."""

from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.stats import norm
from stable_baselines3 import SAC
from stable_baselines3.sac.policies import SACPolicy

from sb3_camrl import CAMRL, Independent, MultiTaskSAC
from sb3_camrl.training.stacked.sac import StackedSac
from sb3_camrl.training.stock import StockEngine
from sb3_camrl.updates.bins import bin_centres, cross_entropy, value_of
from tests.learners.test_stacked import assert_same_training_state, engine_of, feed, update
from tests.toys import DEVICE, Aim, Noise, small, weights

NORMED = {"critic_layer_norm": True, "policy_kwargs": {"net_arch": [16, 16]}}
STRONG = NORMED | {"critic_residual": True, "critic_bins": 64}
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype("f")


@pytest.mark.parametrize("target", [-300.0, -0.2, 0.0, 0.01, 7.0, 4000.0])
def test_the_best_logits_are_a_gaussian_whose_value_is_the_target(target):
    centres, grid = bin_centres(64, "cpu"), np.linspace(-10, 10, 64)
    logits = th.tensor(norm.logpdf(grid, np.arcsinh(target / 2), 0.75 * 20 / 63), dtype=th.float32)[None]
    assert value_of(logits, centres).item() == pytest.approx(target, rel=1e-3, abs=1e-3)
    (slopes,) = th.autograd.grad(cross_entropy(logits.requires_grad_(), th.tensor([target]), centres), logits)
    assert slopes.abs().max() < 1e-5
    assert cross_entropy(th.zeros(1, 64), th.tensor([target]), centres).item() == pytest.approx(np.log(64))


def test_a_residual_critic_adds_each_later_layer_to_the_first():
    critic = small(critic_residual=True, **NORMED).models["a"].critic
    inputs, (first, _, second, _, head) = th.randn(6, 3, device=DEVICE), critic.q_networks[0]
    hidden = th.layer_norm(first(inputs), (16,)).relu()
    expected = head(hidden + th.layer_norm(second(hidden), (16,)).relu())
    th.testing.assert_close(critic(inputs[:, :2], inputs[:, 2:])[0], expected)


@pytest.mark.parametrize("pooling", [False, [["a", "b"]]])
def test_they_learn_apart_and_in_a_pool_and_the_values_are_the_returns(pooling):
    settings = {"learning_rate": 0.01, "gamma": 0.1, "ent_coef": 0.01, "train_freq": 1, "envs_per_task": 4}
    tasks = {"a": partial(Aim, 1), "b": partial(Aim, -1)}
    model = small("SAC", tasks, pooling=pooling, batch_size=64, rest=True, **STRONG | settings).learn(1000)
    assert model.engine == "stacked" and bool(model.pools) == bool(pooling)
    assert min(model.evaluate().mean_return.values()) > 4
    own = model.models["b"]
    batch = own.replay_buffer.sample(200)
    assert (own.critic(batch.observations, batch.actions)[0] - batch.rewards).abs().mean() < 0.2


def test_a_policy_with_bins_opens_with_sb3s_own_load():
    policy = small(**STRONG).learn(100).models["a"].policy
    policy.save("policy")
    loaded = SACPolicy.load("policy", DEVICE)
    assert np.array_equal(*(each.predict(OBSERVATIONS, deterministic=True)[0] for each in (policy, loaded)))


def test_files_keep_them_and_an_export_is_a_stock_model_that_trains_on():
    model = small(**STRONG).learn(150)
    expected, _ = model.predict(OBSERVATIONS, task="a", deterministic=True)
    model.save("model")
    assert th.equal(weights(CAMRL.load("model")), weights(model))
    model.models["a"].save("own")
    assert SAC.load("own").critic.qf0[-1].out_features == 64
    with pytest.warns(UserWarning, match="must learn again"):
        model.export("a", "a.zip")
    stock = SAC.load("a.zip", Aim(), learning_starts=0)
    assert (stock.policy_class, stock.critic.qf0[-1].out_features) == (SAC.policy_aliases["MlpPolicy"], 1)
    np.testing.assert_allclose(stock.predict(OBSERVATIONS, deterministic=True)[0], expected, atol=1e-6)
    assert stock.learn(5)._n_updates
    with pytest.warns(UserWarning, match="must learn again"):
        model.import_model("b", "a.zip")
    np.testing.assert_allclose(model.predict(OBSERVATIONS, task="b", deterministic=True)[0], expected, atol=1e-6)
    with pytest.warns(UserWarning, match="these critics had critic_residual=True"):
        small(**STRONG | {"critic_residual": False}).set_parameters("model")


def padded(**settings):
    narrow, wide = (partial(Noise, spaces.Box(-3, 5, (5,)), spaces.Box(-1, 1, (n,))) for n in (2, 5))
    return small(
        "SAC",
        dict.fromkeys("abc", narrow) | {"d": wide},
        Independent,
        learning_rate=3e-3,
        action_entropy=-0.5,
        **settings,
    )


@pytest.mark.parametrize("engine", ["sb3", "stacked"])
def test_padding_has_no_entropy_and_teaches_nothing(engine):
    model = padded(engine=engine)
    before = [
        each.detach().clone() for each in (model.models["a"].actor.mu.bias, model.models["a"].critic.qf0[0].weight)
    ]
    own = model.learn(240).models["a"]
    assert [each.target_entropy for each in model.models.values()] == [-1, -1, -1, -2.5]
    assert (own.actor.mu.bias != before[0]).tolist() == [True] * 2 + [False] * 3
    assert (own.critic.qf0[0].weight != before[1]).any(dim=0).tolist() == [True] * 7 + [False] * 3


def test_the_engines_agree_on_padded_actions(monkeypatch):
    stock, ours = (padded(engine="sb3").learn(240) for _ in range(2))
    before, rng = weights(stock), np.random.default_rng(0)
    steps = rng.integers(stock.models["a"].replay_buffer.size(), size=(1, 3, 16))
    noise = th.randn(1, 2, 3, 16, 5, device=DEVICE)
    indices = iter(np.stack([steps, 0 * steps]).transpose(2, 1, 0, 3).reshape(-1, 16))
    draws = iter(noise.permute(2, 0, 1, 3, 4).flatten(0, 2))
    monkeypatch.setattr(np.random, "randint", lambda *_, **__: next(indices))
    monkeypatch.setattr(th.distributions.normal, "_standard_normal", lambda *_, **__: next(draws))
    stock.gradient_steps = ours.gradient_steps = 1
    update(engine_of(stock, StockEngine))
    feed(engine := engine_of(ours, StackedSac), th.tensor(steps), th.tensor(0 * steps), noise[..., :2])
    update(engine)
    assert_same_training_state(ours, stock, before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"critic_bins": 64}, "critic_bins needs critic_layer_norm=True"),
        (NORMED | {"critic_bins": 3}, "critic_bins"),
        (STRONG | {"policy_kwargs": {"net_arch": [16, 8]}}, r"layers of one width, not \[16, 8\]"),
        ({"action_entropy": 1}, r"below log\(2\)"),
        ({"action_entropy": "auto"}, "action_entropy"),
        ({"action_entropy": -1, "target_entropy": -2}, "target_entropy does not go with action_entropy"),
        (STRONG | {"cls": MultiTaskSAC}, "MultiTaskSAC does not implement critic_residual"),
    ],
)
def test_bad_options_are_refused_by_name(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small(**settings)
