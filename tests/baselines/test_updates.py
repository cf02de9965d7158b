"""The shared updates against stock SB3's, which with one task they must equal."""

import copy
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_camrl import MultiTaskPPO, MultiTaskSAC, PCGrad, SoftModule
from sb3_camrl.baselines.actor_critic_update import normalize_per_task
from tests.toys import Noise, aims, group_of, small, weights

NOISE = partial(Noise, spaces.Box(-1, 1, (3,)))


def update_of(model):
    group = group_of(model)
    return group.engines.plans[0].make(group.context, [0])


def draw(model, rows_per_task=16):
    inner, (learner,) = model.model, group_of(model).learners
    return inner.replay_buffer.sample_evenly(
        rows_per_task, inner.n_steps, inner.gamma, learner.standardizer, learner.reward_scaler
    )


def assert_same_step(ours, stock, before):
    assert (weights(stock) - before).abs().max() > 1e-3
    th.testing.assert_close(weights(ours), weights(stock), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("cls", [MultiTaskSAC, PCGrad])
@pytest.mark.parametrize("settings", [{}, {"ent_coef": 0.3, "n_steps": 3}])
def test_sac(cls, settings, monkeypatch):
    ours, stock = (small("SAC", {"a": NOISE}, cls, learning_rate=3e-3, **settings).learn(60) for _ in range(2))
    batch, before = draw(ours), weights(ours)
    observations, actions, next_observations, rewards, discounts, _ = batch
    samples = ReplayBufferSamples(observations, actions, next_observations, 0, rewards[:, None], discounts[:, None])
    monkeypatch.setattr(ours.model.replay_buffer, "sample_evenly", lambda *_: batch)
    monkeypatch.setattr(stock.model.replay_buffer, "sample", lambda *_, **__: samples)
    for train in (partial(update_of(ours).update, [0]), partial(stock.model.train, 1)):
        th.manual_seed(0)
        train()
    assert_same_step(ours, stock, before)
    th.testing.assert_close(ours.model.log_ent_coef, stock.model.log_ent_coef)


@pytest.mark.parametrize("actions", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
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
    inflated.model.rollout_buffer.advantages[:20] *= 1000  # flattened by env, so these are the first task's
    before = weights(plain)
    for model in (plain, inflated):
        np.random.seed(0)
        update_of(model).update([0])
    assert_same_step(inflated, plain, before)


def test_advantages_are_normalised_within_each_task():
    tasks, advantages = th.tensor([0, 1, 0, 1, 2, 0]), th.tensor([1.0, 100, 2, 300, 7, 3])
    normalised = normalize_per_task(advantages, (tasks == th.arange(4)[:, None]).float())
    assert normalised.tolist() == pytest.approx([-1, -(0.5**0.5), 0, 0.5**0.5, 7, 1])


def test_batches_have_equal_shares_and_each_temperature_hears_only_its_task():
    model = small("SAC", aims(), MultiTaskSAC, envs_per_task=2).learn(180)
    batch = draw(model)
    assert batch.tasks.bincount().tolist() == [16] * 3 and th.equal(batch.observations["task"], th.eye(3)[batch.tasks])
    update = update_of(model)
    update.update_temperatures(update.membership(batch.tasks), batch.tasks * 2.0)  # the target entropy is -1
    assert model.model.log_ent_coef.grad.tolist() == pytest.approx([1, -1, -3])


def test_replay_gives_sb3s_n_step_returns():
    model = small("SAC", dict.fromkeys("ab", NOISE), MultiTaskSAC, n_steps=3, buffer_size=25, gamma=0.9).learn(70)
    ours = model.replay_buffer["shared"]
    stock = NStepReplayBuffer(50, spaces.Box(-1, 1, (3,)), model.action_space, "cpu", n_envs=2, n_steps=3, gamma=0.9)
    for field in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "pos", "full"):
        stored = copy.copy(getattr(ours, field))
        setattr(stock, field, stored["obs"] if isinstance(stored, dict) else stored)
    steps = np.tile(np.arange(25), 4)
    np.random.seed(0)
    expected = stock._get_samples(steps)
    np.random.seed(0)
    actual = ours.gather(steps, np.random.randint(2, size=len(steps)), 3, 0.9, dict, lambda rewards, _: rewards)
    th.testing.assert_close(actual.next_observations["obs"], expected.next_observations)
    th.testing.assert_close(actual.rewards, expected.rewards[:, 0])
    th.testing.assert_close(actual.discounts, (expected.discounts * (1 - expected.dones))[:, 0])


def test_soft_module_weighs_the_tasks_by_their_temperatures():
    temperatures = th.tensor([0.1, 0.2, 2.0])
    weighted = update_of(small("SAC", cls=SoftModule)).task_weights(temperatures, th.ones(3))
    th.testing.assert_close(weighted, 3 * th.softmax(-temperatures.log(), 0))


def test_a_task_with_an_enormous_temperature_has_no_say_in_soft_modules_step():
    models = [small("SAC", cls=SoftModule, learning_rate=3e-3).learn(90) for _ in range(2)]
    batch, before = draw(models[0]), weights(models[0])
    for model, extra_reward in zip(models, (0, 50), strict=True):
        model.model.log_ent_coef.data[2] = 12
        th.manual_seed(0)
        own = batch._replace(rewards=batch.rewards + extra_reward * (batch.tasks == 2), discounts=0 * batch.discounts)
        update_of(model).gradient_step(own)
    assert_same_step(*models, before)


def test_as_many_updates_as_steps_counts_per_task():
    assert small("SAC", cls=MultiTaskSAC, gradient_steps=-1).learn(90).model._n_updates == 10
