import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_lyapunov
from stable_baselines3.common.logger import Logger
from stable_baselines3.sac.policies import SACPolicy

from sb3_camrl import CAMRL, LyapunovAC
from sb3_camrl.extensions.lyapunov.algorithm import MIN_MULTIPLIER
from tests.toys import DEVICE

A, Q = np.array([[0.8, 0.4], [-0.2, 0.6]]), np.diag([1.0, 0.3])
SMALL = {"batch_size": 16, "learning_starts": 20, "train_freq": 5, "buffer_size": 2000, "seed": 0, "device": "cpu"}


class Linear(gym.Env):
    """s' = A s at the cost s Q s, whatever the action. Every episode is cut off after one step."""

    observation_space, action_space = spaces.Box(-2, 2, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, bonus=0.0, terminates=False):
        self.bonus, self.terminates = bonus, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2)
        return self.state.astype(np.float32), {}

    def step(self, action):
        reward = self.bonus - self.state @ Q @ self.state
        return (A @ self.state).astype(np.float32), reward, self.terminates, not self.terminates, {}


def filled(env=None, steps=50, width=8, **settings):
    """A model with steps in its buffer and no updates yet."""
    settings = SMALL | {"learning_starts": steps, "policy_kwargs": {"net_arch": [width]}} | settings
    model = LyapunovAC("MlpPolicy", env or Linear(), **settings)
    model.set_logger(Logger(None, []))
    return model.learn(steps)


def flat(module):
    return th.nn.utils.parameters_to_vector(module.parameters()).detach()


@pytest.mark.parametrize("terminates", [False, True])
def test_the_critic_solves_the_lyapunov_equation(terminates):
    model = filled(Linear(terminates=terminates), 500, width=32, gamma=0.8, tau=0.2, learning_rate=1e-2)
    model.train(400, 128)
    p = Q if terminates else solve_discrete_lyapunov(math.sqrt(0.8) * A.T, Q)
    states = np.random.default_rng(0).uniform(-0.8, 0.8, (200, 2))
    exact = np.einsum("ni,ij,nj->n", states, p, states)
    learned = model.critic.value(th.tensor(states, device=DEVICE).float(), th.zeros(200, 1, device=DEVICE)).numpy(
        force=True
    )[:, 0]
    assert np.abs(learned - exact).mean() < 0.08 * exact.mean()


@given(seed=st.integers(0, 1000), scale=st.floats(0, 100))
def test_the_critic_is_never_negative(seed, scale):
    policy = LyapunovAC.policy_aliases["MlpPolicy"]
    th.manual_seed(seed)
    critic = policy(Linear.observation_space, Linear.action_space, lambda _: 0.0, net_arch=[4], n_critics=2).critic
    assert th.cat(critic(scale * th.randn(32, 2), th.randn(32, 1))).min() >= 0


def test_the_decrease_alone_trains_the_actor_and_the_target_follows():
    model = filled(ent_coef=0.0, tau=0.25)
    before = flat(model.actor)
    model.train(1)
    assert model.actor.mu.weight.grad.abs().max() > 0
    th.testing.assert_close(flat(model.policy.actor_target), before.lerp(flat(model.actor), 0.25))


@pytest.mark.parametrize("best", [-0.6, 0.6])
def test_the_actor_moves_to_where_the_critic_is_lowest(monkeypatch, best):
    model = filled(ent_coef=0.0, learning_rate=0.02)
    monkeypatch.setattr(model.critic, "value", lambda states, actions: (actions - best) ** 2)
    model.train(80)
    assert model.predict(np.zeros(2), deterministic=True)[0] == pytest.approx(best, abs=0.15)


def test_the_entropy_term_widens_the_policy(monkeypatch):
    model = filled(ent_coef=1.0, learning_rate=0.02)
    monkeypatch.setattr(model.critic, "value", lambda states, actions: 0 * actions)
    model.actor.log_std.bias.data.fill_(-3)
    model.train(80)
    assert model.predict(np.zeros((200, 2)))[0].std() > 0.4  # from 0.05; a uniform policy has 0.58


def test_the_log_gives_the_decrease_of_a_known_critic(monkeypatch):
    model = filled(alpha3=0.5)
    batch = model.replay_buffer.sample(40)
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: batch)
    monkeypatch.setattr(model.critic, "value", lambda states, actions: states[:, :1] ** 2 + 0 * actions)
    model.log_multiplier.data.fill_(math.log(0.3))
    model.train(1)
    states = batch.observations.numpy(force=True)
    expected = (states @ A[0]) ** 2 - states[:, 0] ** 2 + 0.5 * (states**2 @ np.diag(Q))
    log = model.logger.name_to_value
    assert log["train/lyapunov_decrease"] == pytest.approx(expected.mean(), abs=1e-5)
    assert 0 < log["train/lyapunov_violations"] == pytest.approx((expected > 0).mean())
    assert log["train/lyapunov_multiplier"] == pytest.approx(0.3)


def test_the_multiplier_rises_exactly_when_the_decrease_is_positive():
    model, signs = filled(learning_rate=1e-2), set()
    model.log_multiplier.data.fill_(-1)
    for _ in range(40):
        before = model.log_multiplier.item()
        model.train(1, 2)
        signs.add(sign := np.sign(model.logger.name_to_value["train/lyapunov_decrease"]))
        assert np.sign(model.log_multiplier.item() - before) == sign
    assert signs == {-1, 1}


@pytest.mark.parametrize(
    ("env", "alpha3", "bound"), [(Linear(bonus=-100), 0.9, 1), (Linear(terminates=True), 0, MIN_MULTIPLIER)]
)
def test_the_multiplier_does_not_wind_up(env, alpha3, bound):
    model = filled(env, alpha3=alpha3)
    model.log_multiplier.data.fill_(math.log(bound))
    model.train(5)
    assert model.log_multiplier.item() == pytest.approx(math.log(bound), abs=1e-6)


@pytest.mark.parametrize(("target_entropy", "direction"), [(5, 1), (-5, -1)])
def test_the_temperature_steers_the_entropy(target_entropy, direction):
    model = filled(target_entropy=target_entropy)
    model.train(1)
    assert np.sign(model.log_ent_coef.item()) == direction


def test_negative_costs_are_refused():
    with pytest.raises(ValueError, match="negative cost"):
        filled(Linear(bonus=0.5))
    with pytest.raises(ValueError, match="negative cost"):
        CAMRL({"fine": Linear, "paid": lambda: Linear(bonus=0.5)}, algo=LyapunovAC, **SMALL).learn(100)
    model = filled()
    model.replay_buffer.rewards[7] = 1e-3
    with pytest.raises(ValueError, match=r"negative cost -0\.001"):
        model.train(1, 1)


@pytest.mark.parametrize("setting", [{"alpha3": 1}, {"alpha3": -0.1}, {"alpha3": "0.1"}, {"policy": SACPolicy}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LyapunovAC(**{"policy": "MlpPolicy", "env": Linear()} | setting)


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")  # SB3 says so, wrongly, of every loaded n-step model
@pytest.mark.parametrize("settings", [{}, {"use_sde": True, "ent_coef": 0.1, "n_steps": 3}])
def test_a_loaded_model_trains_on_as_the_saved_one(settings):
    model = filled(alpha3=0.3, **settings)
    model.log_multiplier.data.fill_(-1)
    model.train(3)
    model.save("model.zip")
    loaded = LyapunovAC.load("model.zip", device="cpu")
    loaded.replay_buffer = model.replay_buffer
    for each in (model, loaded):
        each.set_logger(Logger(None, []))
        each.set_random_seed(1)
        each.train(3)
    assert th.equal(flat(loaded.policy), flat(model.policy))
    assert loaded.log_multiplier.item() == model.log_multiplier.item() != -1


def test_as_the_learner_of_camrl():
    tasks = {"linear": lambda: Linear(terminates=True), "pendulum": "Pendulum-v1"}
    settings = SMALL | {"epoch_steps": 20, "normalize_obs": True, "reward_scale": "auto", "alpha3": 0.01}
    model = CAMRL(tasks, algo=LyapunovAC, policy_kwargs={"net_arch": [8]}, **settings)
    model.set_logger(logger := Logger(None, []))
    logged = {}
    logger.dump = lambda step: logged.update(logger.name_to_value)
    model.learn(200).save("model.zip")
    assert {f"train/lyapunov_{name}" for name in ("decrease", "multiplier", "violations")} <= logged.keys()
    loaded = CAMRL.load("model.zip")
    own, restored = model.models["linear"], loaded.models["linear"]
    assert restored.alpha3 == 0.01 and restored.log_multiplier.item() == own.log_multiplier.item() < 0
    assert th.equal(flat(restored.policy), flat(own.policy))
    loaded.export("linear", "linear.zip")
    state = np.array([0.3, -0.2], np.float32)
    exported, _ = LyapunovAC.load("linear.zip").predict(state, deterministic=True)
    assert exported == pytest.approx(model.predict(state, task="linear", deterministic=True)[0], abs=1e-5)
    assert not th.equal(flat(loaded.learn(100).models["linear"].policy), flat(own.policy))
