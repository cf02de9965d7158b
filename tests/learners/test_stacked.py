"""The stacked engine against stock SB3's ``train()``, on the same batches and noise."""

from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn

from sb3_camrl import CAMRL, loss_hook
from sb3_camrl.curriculum.pulls import Pulls
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.training.stacked.actor_critic import StackedActorCritic
from sb3_camrl.training.stacked.sac import StackedSac
from sb3_camrl.training.stock import StockEngine
from sb3_camrl.updates.recording import on_host
from tests.toys import ALGOS, DEVICE, Noise, group_of, small, weights

PULLS = Pulls(np.array([[0, 0.3, 0], [1, 0, 0], [0, 0.7, 0]]), np.array([0.5, 2.0, 0.0]))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not th.cuda.is_available(), reason="no GPU"))]
with_and_without_pulls = pytest.mark.parametrize("pulls", [None, PULLS], ids=["alone", "pulled"])
on_every_device = pytest.mark.parametrize("device", DEVICES)


def trained(algo, actions=None, **settings):
    """A model with some history, so that optimizer states matter. The same on every call."""
    tasks = dict.fromkeys("abc", partial(Noise, spaces.Box(-3, 5, (5,)), actions))
    common = {"engine": "sb3", "envs_per_task": 2, "shared_init": False, "learning_rate": 3e-3, "normalize_obs": True}
    return small(algo, tasks, **common | settings).learn(240)


def engine_of(model, engine_class, pulls=None):
    context = group_of(model).context
    context.metrics, context.anchors.held = {}, {}
    context.anchors.set_pulls(pulls, [0, 1, 2])
    engine = engine_class(context, [0, 1, 2])
    engine.set_pulls()
    return engine


def one_after_another(values):
    """A function that gives the next of the values, in a recording too."""
    current, upcoming = th.empty_like(values[0]), iter(values)
    return lambda *_: on_host(lambda: current.copy_(next(upcoming))) or current


def feed(engine, steps, envs, noise):
    """Have a SAC engine take these positions and this noise, in place of random ones."""
    next_steps, next_envs = one_after_another(steps), one_after_another(envs)
    replay = engine.replay
    replay.sample = lambda _: replay.gather(next_steps().to(replay._home), next_envs().to(replay._home))  # noqa: SLF001
    engine.draw_noise = one_after_another(noise)


def update(engine):
    engine.renew_anchors([0, 1, 2])
    engine.update([0, 1, 2])
    engine.close()


def assert_same_training_state(ours, stock, before):
    assert (weights(stock) - before).abs().amax(dim=1).max() > 1e-3
    for name, expected in stock.get_parameters().items():
        actual = ours.get_parameters()[name]
        for parameters in (actual, expected):
            for state_dict in parameters["state_dicts"].values():
                state_dict.pop("param_groups", None)
        th.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-3)
        assert ours.models[name]._n_updates == stock.models[name]._n_updates


@on_every_device
@with_and_without_pulls
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_steps": 3, "reward_scale": "auto", "buffer_size": 50, "pull_critic": True},
        {"task_kwargs": {"b": {"learning_rate": 0.01, "reward_scale": 0.1}}, "fresh_anchors": False},
        {"ent_coef": 0.2, "target_update_interval": 2, "reward_scale": 3.0},
        {"policy_kwargs": {"net_arch": {"pi": [], "qf": [16, 6, 4]}, "n_critics": 3, "activation_fn": nn.Tanh}},
        {"critic_layer_norm": True, "policy_kwargs": {"net_arch": [8, 6], "activation_fn": nn.Tanh}},
        {"critic_layer_norm": True, "mean_target": True, "policy_delay": 3, "noise_correlation": 0.9},
        {"critic_layer_norm": True, "critic_residual": True, "policy_kwargs": {"net_arch": [8, 8, 8]}},
        {"critic_layer_norm": True, "critic_bins": 41, "mean_target": True, "pull_critic": True},
        {"critic_layer_norm": True, "critic_bins": 64, "action_entropy": -0.5, "reward_scale": 30.0},
        {"critic_layer_norm": True, "critic_bins": 64, "mean_actor_loss": True},
        {"mean_actor_loss": True, "mean_target": True},
        {"policy_kwargs": {"net_arch": [8], "n_critics": 1, "optimizer_class": th.optim.AdamW}, "target_entropy": 1},
    ],
)
def test_sac_update_matches_stock(settings, pulls, device, monkeypatch):
    stock, ours = trained("SAC", device=device, **settings), trained("SAC", device=device, **settings)
    before, rng, n_steps = weights(stock), np.random.default_rng(0), 4
    steps = rng.integers(stock.models["a"].replay_buffer.size(), size=(n_steps, 3, 16))
    envs = rng.integers(2, size=steps.shape)
    noise = th.randn(n_steps, 2, 3, 16, 2, device=device)

    # SB3 goes task by task, and draws a batch's steps, its envs, the actions' noise and the next actions'.
    indices = iter(np.stack([steps, envs]).transpose(2, 1, 0, 3).reshape(-1, 16))
    draws = iter(noise.permute(2, 0, 1, 3, 4).flatten(0, 2))
    monkeypatch.setattr(np.random, "randint", lambda *_, **__: next(indices))
    monkeypatch.setattr(th.distributions.normal, "_standard_normal", lambda *_, **__: next(draws))
    stock.gradient_steps = ours.gradient_steps = n_steps
    update(reference := engine_of(stock, StockEngine, pulls))

    engine = engine_of(ours, StackedSac, pulls)
    feed(engine, th.tensor(steps), th.tensor(envs), noise)
    update(engine)

    assert_same_training_state(ours, stock, before)
    if "policy_delay" in settings:  # SB3 also logs the losses of the steps that the actor does not take
        del engine.context.metrics["actor_loss"]
    for name, values in engine.context.metrics.items():
        np.testing.assert_allclose(values, reference.context.metrics[name], rtol=1e-3, atol=1e-5, err_msg=name)


@on_every_device
@with_and_without_pulls
@pytest.mark.parametrize("probed", [False, True])
@pytest.mark.parametrize(
    ("algo", "actions", "settings"),
    [
        ("A2C", None, {"ent_coef": 0.1}),
        ("A2C", spaces.Discrete(3), {"normalize_advantage": True, "pull_critic": False}),
        (
            "A2C",
            spaces.Discrete(3),
            {"policy_kwargs": {"net_arch": [], "optimizer_class": RMSpropTFLike}, "learning_rate": 0.03},
        ),
        ("PPO", None, {"clip_range": 0.02, "clip_range_vf": 0.01, "ent_coef": 0.1, "pull_critic": False}),
        ("PPO", spaces.Discrete(4), {"ent_coef": 0.1, "max_grad_norm": 0.1, "batch_size": 13}),
        ("PPO", None, {"task_kwargs": {"b": {"learning_rate": 0.01, "clip_range": 0.01}}}),
        ("PPO", None, {"target_kl": 0.002, "n_epochs": 5, "normalize_advantage": False}),
        ("PPO", None, {"policy_kwargs": {"net_arch": {"pi": [16], "vf": [4, 4]}, "activation_fn": nn.ReLU}}),
    ],
)
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size", "ignore:You are trying to run")
def test_on_policy_update_matches_stock(algo, actions, settings, probed, pulls, device, monkeypatch):
    if "target_kl" in settings:  # a task that stops early draws fewer shuffles in SB3
        monkeypatch.setattr(np.random, "permutation", lambda n: np.random.default_rng(0).permutation(n))
    results = []
    for engine_class in (StockEngine, StackedActorCritic):
        model = trained(algo, actions, device=device, **settings)
        before = weights(model)
        # Collect with the stock engine both times, and update with the one under test.
        with monkeypatch.context() as collecting:
            collecting.setattr(StockEngine, "update", lambda *_: None)
            model.learn(1, reset_num_timesteps=False)
        own_rows = np.ones((3, 2 * model.models["a"].n_steps), bool)
        if probed:
            own_rows[1, 3:-4], own_rows[2] = False, False
        by_name = dict(zip("abc", own_rows, strict=True))
        with monkeypatch.context() as probing:
            probing.setattr(OnPolicyLearner, "own_rows", property(lambda learner, rows=by_name: rows[learner.name]))
            update(engine_of(model, engine_class, pulls))
        results.append(model)
    assert_same_training_state(results[1], results[0], before)
    assert th.equal(weights(results[1])[2], before[2]) == probed


@pytest.mark.parametrize(
    ("algo", "actions"), [("SAC", spaces.Box(1, 4, (2,))), ("PPO", None), ("PPO", spaces.Discrete(3))]
)
def test_acting_draws_from_each_players_own_distribution(algo, actions):
    model = trained(algo, actions, learning_rate=0.03)
    players = np.tile([2, 0, 0, 1], 5000)
    observations = np.tile(np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32), (5000, 1))
    stock = engine_of(model, StockEngine).act(observations, players)
    engine_class = StackedSac if algo == "SAC" else StackedActorCritic
    ours = engine_of(model, engine_class).act(observations, players)
    for statistic in (np.mean, np.std):
        expected, actual = (statistic(each.actions.reshape(5000, -1), axis=0) for each in (stock, ours))
        np.testing.assert_allclose(actual, expected, atol=0.06)
    if algo == "PPO":
        for row, player in enumerate(players[:4]):
            inputs = th.tensor(observations[[row]], device=DEVICE), th.tensor(ours.actions[[row]], device=DEVICE)
            value, log_prob, _ = model.models["abc"[player]].policy.evaluate_actions(*inputs)
            assert (ours.values[row], ours.log_probs[row]) == pytest.approx((value.item(), log_prob.item()), abs=1e-5)


def test_sampling_reaches_every_stored_transition_and_no_other():
    model = trained("SAC", normalize_obs=False)
    replay = engine_of(model, StackedSac).replay
    replay.refresh()
    sampled = replay.sample(2000).rewards
    for rewards, buffer in zip(sampled, model.replay_buffer.values(), strict=True):
        assert set(rewards.flatten().tolist()) == set(buffer.rewards[: buffer.pos].flatten().tolist())


@on_every_device
@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(("first", "second"), [("stacked", "sb3"), ("sb3", "stacked")])
@pytest.mark.filterwarnings("ignore:You are trying to run")
def test_a_file_saved_under_one_engine_trains_on_under_the_other(algo, first, second, device):
    def step_counts(model):
        policy = model.models["a"].policy
        return {int(state["step"]) for state in getattr(policy, "actor", policy).optimizer.state.values()}

    model = small(algo, engine=first, probe_share=0, device=device).learn(300)
    model.save("model")
    loaded = CAMRL.load("model", engine=second, device=device)
    (saved_steps,) = step_counts(loaded)
    loaded.learn(300)
    assert loaded.engine == second and step_counts(loaded) == {2 * saved_steps}
    assert not th.equal(weights(loaded), weights(model))


def test_models_are_current_during_learn_and_own_their_memory_afterwards():
    model, snapshots = small("SAC", engine="stacked"), []
    model.learn(300, lambda *_: snapshots.append(model.get_parameters()["b"]["state_dicts"]) or True)
    early, late = snapshots[50], snapshots[-1]
    assert not th.equal(early["policy"]["actor.mu.weight"], late["policy"]["actor.mu.weight"])
    assert 0 < early["actor.optimizer"]["state"][0]["step"] < late["actor.optimizer"]["state"][0]["step"]
    for tensor in (model.models["b"].actor.mu.weight, late["policy"]["actor.mu.weight"]):
        assert tensor.untyped_storage().nbytes() == tensor.nbytes


class MySac(SAC):
    pass


class MyBuffer(ReplayBuffer):
    pass


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"use_sde": True}, "use_sde"),
        ({"algo": MySac}, "MySac"),
        ({"replay_buffer_class": MyBuffer}, "MyBuffer"),
        ({"policy_kwargs": {"activation_fn": nn.ELU}}, "activation_fn"),
        ({"policy_kwargs": {"optimizer_class": th.optim.Adafactor}}, "optimizer_class"),
    ],
)
def test_what_is_not_implemented_falls_back_or_is_refused(settings, reason, capsys):
    model = CAMRL("Pendulum-v1", verbose=1, **settings).learn(2)
    assert model.engine == "sb3"
    assert reason in capsys.readouterr().out
    with pytest.raises(ValueError, match=reason):
        CAMRL("Pendulum-v1", engine="stacked", **settings)


def test_changes_made_to_one_model_are_not_ignored():
    model, calls = small("A2C"), []
    assert model.learn(30).engine == "stacked"
    with loss_hook(model.models["b"], lambda: calls.append(1) or model.models["b"].policy.log_std.sum()):
        assert model.learn(30).engine == "sb3" and calls
    assert model.learn(30).engine == "stacked"


def test_changes_made_by_a_callback_are_not_ignored():
    model, engines = small("A2C", probe_share=0), []
    start = model.learn(60).get_parameters()

    def meddle(*_):
        engines.append(model.engine)
        if model.num_timesteps == 90:
            model.set_parameters(start)
        if model.num_timesteps == 150:
            model.models["c"].policy.log_std.requires_grad_(False)
        return True

    model.learn(300, meddle)
    assert engines == ["stacked"] * 60 + ["sb3"] * 40
    assert model.get_parameters()["a"]["state_dicts"]["policy.optimizer"]["state"][0]["step"] == 2 + 8
