"""The shared updates against stock SB3's, which with one task they must equal."""

import copy
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_camrl import FiLM, MultiTaskPPO, MultiTaskSAC, PCGrad, SoftModule
from sb3_camrl.baselines import engines
from sb3_camrl.baselines.engines import Route
from sb3_camrl.baselines.modules import of_the_one
from sb3_camrl.updates.networks import RowTasks
from sb3_camrl.updates.ppo import normalize_per_task
from sb3_camrl.updates.sac import Sample, sac_step
from tests.learners.test_stacked import feed
from tests.toys import DEVICE, Noise, aims, group_of, small, weights

NOISE = partial(Noise, spaces.Box(-1, 1, (3,)))


def update_of(model):
    group = group_of(model)
    return group.engines.plans[0].make(group.context, [0])


def draw(model, rows_per_task=16):
    replay = update_of(model).replay
    replay.refresh()
    return replay.sample(rows_per_task)


def assert_same_step(ours, stock, before):
    assert (weights(stock) - before).abs().max() > 1e-3
    th.testing.assert_close(weights(ours), weights(stock), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("cls", "route"), [(MultiTaskSAC, "STACKED"), (FiLM, "RECORDED"), (PCGrad, "EAGER")])
@pytest.mark.parametrize("settings", [{}, {"ent_coef": 0.3, "n_steps": 3, "mean_actor_loss": True}])
def test_sac(cls, route, settings, monkeypatch):
    build = partial(small, "SAC", {"a": NOISE}, cls, learning_rate=3e-3, gradient_steps=3, **settings)
    ours, stock = build().learn(60), build().learn(60)
    before, engine = weights(ours), update_of(ours)
    steps, envs, noise = th.randint(60, (3, 1, 16)), th.zeros(3, 1, 16, dtype=int), th.randn(3, 2, 1, 16, 2).to(DEVICE)
    engine.replay.refresh()
    batches, draws = map(engine.replay.gather, steps, envs), iter(noise.flatten(0, 2))

    def sample(*_, **__):
        observations, actions, next_observations, rewards, discounts = map(of_the_one, next(batches)[:5])
        return ReplayBufferSamples(observations, actions, next_observations, 0, rewards[:, None], discounts[:, None])

    monkeypatch.setattr(stock.model.replay_buffer, "sample", sample)
    monkeypatch.setattr(th.distributions.normal, "_standard_normal", lambda *_, **__: next(draws))
    stock.model.train(3)
    feed(engine, steps, envs, noise)
    engine.update([0])
    assert engine.route.name == route
    assert_same_step(ours, stock, before)
    th.testing.assert_close(ours.model.log_ent_coef, stock.model.log_ent_coef)


@pytest.mark.parametrize("policy", ["MultiTaskPolicy", "MultiHeadPolicy"])
@pytest.mark.parametrize(
    ("algo", "actions", "settings"),
    [
        ("SAC", None, {"critic_layer_norm": True, "mean_target": True, "policy_delay": 2, "max_grad_norm": 0.1}),
        ("PPO", None, {"ent_coef": 0.1}),
        ("A2C", spaces.Discrete(3), {}),
    ],
)
def test_every_route_trains_a_shared_network_alike(policy, algo, actions, settings, monkeypatch):
    tasks, cls = dict.fromkeys("abc", partial(NOISE, actions)), MultiTaskSAC if algo == "SAC" else MultiTaskPPO
    build = partial(small, algo, tasks, cls, policy=policy, learning_rate=3e-3, normalize_obs=True, **settings)
    before, models = weights(build()), [build().learn(120) for _ in Route]
    for route, model in zip(Route, models, strict=True):
        monkeypatch.setattr(engines, "route_of", lambda _, route=route: route)
        group_of(model).engines.plan([0])
        engine = update_of(model)
        th.manual_seed(0)
        np.random.seed(0)
        for _ in range(4):
            engine.update([0])
    assert_same_step(models[0], models[2], before)
    assert th.equal(weights(models[1]), weights(models[2]))


@pytest.mark.parametrize(
    "actions", [spaces.Discrete(3), spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]
)
@pytest.mark.parametrize(
    ("algo", "settings"),
    [("PPO", {"ent_coef": 0.1, "clip_range_vf": 0.01}), ("PPO", {"target_kl": 1e-5, "n_epochs": 5}), ("A2C", {})],
)
def test_ppo_and_a2c(algo, settings, actions):
    build = partial(small, algo, {"a": partial(NOISE, actions)}, MultiTaskPPO, learning_rate=3e-3, **settings)
    ours, stock = build().learn(40), build().learn(40)
    before = weights(ours)
    for train in (partial(update_of(ours).update, [0]), stock.model.train):
        np.random.seed(0)
        train()
    if "target_kl" not in settings:
        assert_same_step(ours, stock, before)
    th.testing.assert_close(weights(ours), weights(stock), atol=1e-5, rtol=1e-3)
    assert ours.model._n_updates == stock.model._n_updates


def test_one_tasks_advantages_can_grow_without_drowning_the_others():
    plain, inflated = (small("PPO", cls=MultiTaskPPO, learning_rate=3e-3).learn(60) for _ in range(2))
    inflated.model.rollout_buffer.advantages[:, 0] *= 1000
    before = weights(plain)
    for model in (plain, inflated):
        np.random.seed(0)
        update_of(model).update([0])
    assert_same_step(inflated, plain, before)


def test_advantages_are_normalised_within_each_task():
    tasks, advantages = th.tensor([0, 1, 0, 1, 2, 0]), th.tensor([1.0, 100, 2, 300, 7, 3])
    normalised = normalize_per_task(advantages[None], RowTasks(tasks[None], 4))[0]
    assert normalised.tolist() == pytest.approx([-1, -(0.5**0.5), 0, 0.5**0.5, 7, 1])


def test_batches_have_equal_shares_and_each_temperature_hears_only_its_task():
    model = small("SAC", aims(), MultiTaskSAC, envs_per_task=2).learn(180)
    batch = draw(model)
    tasks = batch.observations["task"].argmax(dim=2)
    assert batch.tasks.counts.tolist() == [[16] * 3] and th.equal(
        batch.tasks.by_row(th.arange(3.0, device=DEVICE)[None]), tasks * 1.0
    )
    log_temperatures, sample = (
        th.zeros(1, 3, requires_grad=True, device=DEVICE),
        Sample(None, None, log_probs=tasks * 2.0),
    )
    update_of(model).losses.temperature_loss(log_temperatures, sample, batch.tasks).backward()
    assert log_temperatures.grad[0].tolist() == pytest.approx([1, -1, -3])  # the target entropy is -1


def test_replay_gives_sb3s_n_step_returns():
    model = small("SAC", dict.fromkeys("ab", NOISE), MultiTaskSAC, n_steps=3, buffer_size=25, gamma=0.9).learn(70)
    ours = model.replay_buffer["shared"]
    stock = NStepReplayBuffer(50, spaces.Box(-1, 1, (3,)), model.action_space, DEVICE, n_envs=2, n_steps=3, gamma=0.9)
    for field in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "pos", "full"):
        stored = copy.copy(getattr(ours, field))
        setattr(stock, field, stored["obs"] if isinstance(stored, dict) else stored)
    steps = np.tile(np.arange(25), 4)
    np.random.seed(0)
    expected = stock._get_samples(steps)
    np.random.seed(0)
    envs, replay = np.random.randint(2, size=len(steps)), update_of(model).replay
    replay.refresh()
    actual = replay.gather(th.tensor(steps).expand(2, -1), th.zeros(2, len(steps), dtype=int))
    rows = envs * len(steps) + np.arange(len(steps))  # each task's block has every step
    th.testing.assert_close(actual.next_observations["obs"][0, rows], expected.next_observations)
    th.testing.assert_close(actual.rewards[0, rows], expected.rewards[:, 0])
    th.testing.assert_close(actual.discounts[0, rows], (expected.discounts * (1 - expected.dones))[:, 0])


def test_soft_module_weighs_the_tasks_by_their_temperatures():
    model, temperatures = small("SAC", cls=SoftModule).learn(30), th.tensor([[0.1, 0.2, 2.0]], device=DEVICE)
    weighted = update_of(model).losses.task_weights(draw(model), temperatures, th.ones(1, 3, device=DEVICE))
    th.testing.assert_close(weighted, 3 * th.softmax(-temperatures.log(), 1))


def step_on(model, batch, noise=None):
    """One gradient step on this batch. Returns its figures."""
    engine = update_of(model)
    for network in engine.trained:
        network.moving = np.ones(1, bool)
    return sac_step(engine.losses, batch, engine.draw_noise(batch.actions) if noise is None else noise, True)


def test_a_task_with_an_enormous_temperature_has_no_say_in_soft_modules_step():
    models = [small("SAC", cls=SoftModule, learning_rate=3e-3).learn(90) for _ in range(2)]
    batch, before, noise = draw(models[0]), weights(models[0]), th.randn(2, 1, 48, 1, device=DEVICE)
    for model, extra_reward in zip(models, (0, 50), strict=True):
        model.model.log_ent_coef.data[2] = 12
        rewards = batch.rewards + extra_reward * batch.observations["task"][..., 2]
        step_on(model, batch._replace(rewards=rewards, discounts=0 * batch.discounts), noise)
    assert_same_step(*models, before)


def test_as_many_updates_as_steps_counts_per_task():
    assert small("SAC", cls=MultiTaskSAC, gradient_steps=-1).learn(90).model._n_updates == 10
