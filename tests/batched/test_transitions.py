"""What is learned from a batched simulator is what its envs did, transition by transition."""

from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl import CAMRL, Directive, Independent, MultiTaskPPO, MultiTaskSAC, TaskSet
from sb3_camrl.learners.backlog import Backlog
from tests.batched.simulators import KINDS, Maker, Walk, sb3, stored, sync, wrapped
from tests.toys import group_of

SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 3}
SAC = SMALL | {"algo": "SAC", "learning_starts": 30, "batch_size": 8, "buffer_size": 3000}
PPO = SMALL | {"algo": "PPO", "n_steps": 16, "batch_size": 16, "n_epochs": 1}


def assert_holds_the_logs(buffer, envs, most_waiting):
    for own, env in zip(stored(buffer), envs, strict=True):
        assert len(env.log) - most_waiting <= len(own) > 10
        np.testing.assert_array_equal(own, np.float32(env.log[: len(own)]))


@pytest.mark.parametrize("kind", KINDS)
def test_replay_holds_each_envs_own_transitions_and_only_those_count(kind):
    tasks = {"a": Maker(KINDS[kind]), "b": Maker(KINDS[kind], drift=0.2)}
    model = Independent(tasks, **SAC).learn(240)
    assert model.task_steps == {name: maker.steps for name, maker in tasks.items()}
    for name, maker in tasks.items():
        assert model.models[name].num_timesteps == maker.steps
        buffer = model.replay_buffer[name]
        assert buffer.timeouts.any() or name == "b"
        assert_holds_the_logs(buffer, maker.made[0], 5 if kind in ("wrapped NextStep", "to torch") else 0)


class Keep:
    def __init__(self, *learning):
        self.episodes, self.learning = [], list(learning)

    def direct(self, report):
        self.episodes += report.episodes
        return Directive(learning=self.learning.pop(0) if self.learning else None)


def episodes_in(envs):
    for log in (np.array(env.log) for env in envs):
        for episode in np.split(log, log[:, 7].nonzero()[0] + 1)[:-1]:
            yield len(episode), round(episode[:, 6].sum(), 3), bool((episode[:, 3] > 0.5).any())


@pytest.mark.parametrize("kind", KINDS)
def test_episodes_have_their_own_length_return_and_success(kind):
    maker, director = Maker(KINDS[kind]), Keep()
    model = Independent({"a": maker}, director=director, epoch_steps=1, **PPO).learn(100)
    told = [(each.length, round(each.total_reward, 3), each.success) for each in director.episodes]
    assert sorted(told) == sorted(episodes_in(maker.made[0]))
    assert {success for *_, success in told} == {True, False}
    assert sorted(each["l"] for each in model.ep_info_buffer) == sorted(length for length, *_ in told)


def in_subprocesses(envs):
    return AsyncVectorEnv([partial(lambda env: env, env) for env in envs])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(KINDS[f"sync {mode.value}"], PPO) for mode in AutoresetMode]
    + [(sb3, PPO), (in_subprocesses, PPO), (sync, SAC), (sync, PPO | {"max_episode_steps": 3})],
)
def test_the_weights_are_those_that_single_envs_give(kind, settings):
    settings = settings | {"normalize_obs": True, "reward_scale": "auto", "epoch_steps": 50}
    single = CAMRL({"a": Walk, "b": partial(Walk, 0.2)}, envs_per_task=2, **settings).learn(200)
    batched = CAMRL({"a": Maker(kind, 2), "b": Maker(kind, 2, drift=0.2)}, **settings).learn(200)
    batched.get_env().close()
    for name in "ab":
        th.testing.assert_close(*(each.models[name].policy.state_dict() for each in (single, batched)), rtol=0, atol=0)
    assert batched.report().mean_return == pytest.approx(single.report().mean_return)


class Rollouts(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        learner = group_of(self.model).learners[0]
        buffer, policy = learner.model.rollout_buffer, learner.model.policy
        for env, counted, returns in zip(self.envs, learner.own_rows.reshape(3, -1), buffer.returns.T, strict=True):
            log = np.float32(env.log)
            ahead = policy.predict_values(th.tensor(log[:, 3:6], device=policy.device)).numpy(force=True)[:, 0]
            expected = log[:, 6] + 0.9 * ahead * (log[:, 7] == log[:, 8])
            np.testing.assert_allclose(returns[counted], expected, atol=1e-5)
            self.cut_off += log[:, 8].sum()
            env.log.clear()


@pytest.mark.parametrize("kind", ["wrapped NextStep", "wrapped SameStep", "maniskill", "isaac lab", "mjlab"])
def test_ppo_learns_from_real_steps_only_and_bootstraps_from_the_true_last_observation(kind):
    maker, callback = Maker(KINDS[kind], steps=3), Rollouts()
    model = Independent({"a": maker}, gamma=0.9, gae_lambda=0, **PPO)
    callback.envs, callback.cut_off = maker.made[0], 0
    model.learn(80, callback)
    assert callback.cut_off > 5


@pytest.mark.parametrize(("cls", "settings"), [(Independent, {}), (Independent, {"engine": "sb3"}), (MultiTaskPPO, {})])
def test_the_action_of_a_step_that_only_resets_has_no_effect_on_the_weights(cls, settings):
    class Spoil(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            buffer = group_of(self.model).learners[0].model.rollout_buffer
            observations = buffer.observations["obs"] if cls is MultiTaskPPO else buffer.observations
            over = (np.abs(observations[..., 0]) > 1) | (observations[..., 1] == 6)
            assert over.any()
            buffer.advantages[over] = buffer.returns[over] = buffer.actions[over] = self.value

    weights = []
    for Spoil.value in (0, 7):
        model = cls({"a": Maker(wrapped)}, **PPO | settings).learn(60, Spoil())
        weights.append(group_of(model).learners[0].model.policy.state_dict())
    th.testing.assert_close(*weights)


def test_gymnasiums_cart_poles_are_stored_as_a_single_one_would_step():
    model = Independent(
        {"a": partial(gym.make_vec, "CartPole-v1", 4, max_episode_steps=15)}, "DQN", buffer_size=2000, **SMALL
    ).learn(400)
    buffer, single = model.replay_buffer["a"], gym.make("CartPole-v1").unwrapped
    actions = buffer.actions[: buffer.size(), :, 0].T
    assert 400 - 20 < actions.size <= model.num_timesteps < 400 + 16
    for own, own_actions in zip(stored(buffer), actions, strict=True):
        length = 0
        for row, action in zip(own, own_actions, strict=True):
            single.reset()
            single.state, length = row[:4], length + 1
            observation, reward, terminated, _, _ = single.step(action)
            cut_off = length == 15 and not terminated
            np.testing.assert_allclose(row[4:], [*observation, reward, terminated or cut_off, cut_off], atol=1e-6)
            length *= not row[9]


@pytest.mark.parametrize("wrapper", [gym.Wrapper, gym.vector.VectorWrapper])
def test_a_wrapped_envpool_is_stored_without_the_steps_that_only_reset(wrapper):
    make = partial(pytest.importorskip("envpool").make_gymnasium, "Pendulum-v1", num_envs=2, max_episode_steps=3)
    model = Independent({"a": lambda: wrapper(make())}, **SAC).learn(24)
    for own in stored(model.replay_buffer["a"]):
        assert own[:, -1].tolist() == [0, 0, 1] * 4
        assert own[:, 6].all()


def test_an_envpool_is_stored_as_single_envs_of_it_would_step_and_pauses_while_it_waits():
    make = partial(pytest.importorskip("envpool").make_gymnasium, "Pendulum-v1", max_episode_steps=7)
    tasks = TaskSet.from_batch(partial(make, num_envs=4, num_threads=2, seed=10), ["a", "b", "b", "a"])
    model = Independent(tasks, director=Keep(["a"], ["b"], ["a"]), epoch_steps=20, **SAC).learn(100)
    assert model.task_steps == {"a": 60, "b": 40}
    for name, rows in {"a": (0, 3), "b": (1, 2)}.items():
        buffer = model.replay_buffer[name]
        for lane, (own, row) in enumerate(zip(stored(buffer), rows, strict=True)):
            single = make(num_envs=1, seed=10 + row)
            before = single.reset()[0]
            for step, transition in enumerate(own):
                after, reward, _, truncated, _ = single.step(2 * buffer.actions[step, lane][None])
                np.testing.assert_allclose(
                    transition, [*before[0], *after[0], *reward, *truncated, *truncated], atol=1e-4
                )
                before = single.reset()[0] if truncated else after


@pytest.mark.parametrize("kind", ["wrapped NextStep", "isaac lab"])
def test_envs_that_must_step_while_their_task_waits_are_counted_and_teach_nothing(kind):
    maker, director = Maker(KINDS[kind], 4), Keep(["a", "b"], ["a"], ["a", "b"], ["b"])
    tasks = TaskSet.from_batch(maker, ["a", "b", "a", "b"])
    model = Independent(tasks, director=director, epoch_steps=34, **SAC).learn(300)
    for name, envs in {"a": maker.made[0][::2], "b": maker.made[0][1::2]}.items():
        assert model.task_steps[name] == sum(len(env.log) for env in envs) > model.models[name].num_timesteps + 20
        for own, env in zip(stored(model.replay_buffer[name]), envs, strict=True):
            assert {tuple(row[:7]) for row in own} < {tuple(np.float32(row[:7])) for row in env.log}
            follows = (own[1:, :3] == own[:-1, 3:6]).all(axis=1)
            assert (follows | (own[:-1, 7] == 1)).all()  # or an n-step return would run across the gap
            assert not (follows & (own[:-1, 7] == 1)).any()
    own_steps = sum(each.length for each in director.episodes if each.player == each.task)
    assert own_steps <= sum(each.num_timesteps for each in model.models.values())


@pytest.mark.parametrize(
    ("cls", "settings"), [(CAMRL, SAC), (CAMRL, PPO), (MultiTaskSAC, SAC), (MultiTaskPPO, PPO), (CAMRL, SMALL)]
)
def test_tasks_may_have_different_numbers_of_envs(cls, settings):
    tasks = {"few": Maker(wrapped, 2), "many": Maker(wrapped, 5), "single": Walk}
    model = cls(tasks, **settings).learn(400)
    assert [model.task_steps[name] for name in ("few", "many")] == [tasks["few"].steps, tasks["many"].steps]
    assert model.task_steps["single"] > model.task_steps["many"] > 2 * model.task_steps["few"]
    if settings is SAC and cls is CAMRL:
        assert_holds_the_logs(model.replay_buffer["few"], (tasks["few"].made[0] * 3)[:5], 6)


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=1, max_size=60), st.sampled_from([8, 64]))
def test_a_backlog_keeps_each_envs_order_and_marks_where_it_had_no_room(steps, most):
    no = np.zeros(3, bool)
    backlog, told = Backlog((np.zeros(3), no, no), ~no, most), []
    counts = np.zeros(3)
    for stepped in map(np.array, steps):
        counts += stepped
        backlog.add((counts, no, no), stepped)
        told += [np.array(whole) for whole in backlog.whole_steps()]
    assert len(told) == counts.min() or most == 8
    for earlier, later in pairwise(told):
        assert ((later[0] == earlier[0] + 1) == (earlier[2] == 0)).all()
