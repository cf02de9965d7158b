from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_camrl import CAMRL, MultiTaskPPO, MultiTaskSAC, SampleTasks, TaskFamily, TaskFault, TaskSet
from sb3_camrl.multitask.samplers import MasteringRateSampler, StagedSampler, ValueSampler
from tests.learners.test_faults import Faulty
from tests.multitask.test_checkpoints import assert_same_run, learn
from tests.toys import Aim, logged, small, stored

NAMES = ["a", "b", "c"]


def fed(sampler, *returns):
    for task, own in enumerate(returns):
        for total_reward in own:
            sampler.add(task, total_reward)
    return sampler


def test_mastering_rate_on_a_worked_example():
    sampler = fed(MasteringRateSampler(NAMES, highest=1.0), [0.7, 0.8, 0.9], [0.7, 0.5, 0.3], [])
    # M = 0.8, 0.5, 0 and beta = 0.5, 1, 0
    a, b, c = (0.25 + 0.1) * 0.5, 0.8**6 * (0.5 + 0.25) * 1, 0.5**6 * 0.5
    assert sampler.attention() == pytest.approx([a, b, c])
    handed = np.array([0.95 * a + 0.2 * b, 0.05 * a + 0.75 * b + 0.2 * c, 0.05 * b + 0.8 * c])
    assert sampler.odds(None) == pytest.approx(handed / (a + b + c))


def test_mastering_rate_follows_a_graph_and_widens_its_range():
    sampler = MasteringRateSampler(NAMES, {"c": ["a", "b"]}, highest=1.0, window=1)
    assert fed(sampler, [4.0, 2.0], [-1.0, 0.5], []).mastering_rates() == pytest.approx([0.5, 0.75, 0])
    assert sampler.attention() == pytest.approx([0.25, 0.125, 0.5**6 / 2])


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(-1e6, 1e6)), max_size=30))
def test_any_returns_give_probabilities(episodes):
    sampler = MasteringRateSampler(NAMES, window=3)
    for episode in episodes:
        sampler.add(*episode)
    assert sampler.odds(None).min() >= 0 and sampler.odds(None).sum() == pytest.approx(1)


@pytest.mark.parametrize(("focus", "exponents"), [("hardest", [-10, -8, 2]), ("edge", [-1.5, -0.5, -10.5])])
def test_by_value_on_a_worked_example(focus, exponents):
    sampler = ValueSampler(NAMES, focus)
    for task, value in [(0, 4.0), (0, 6.0), (1, 4.0)]:
        sampler.add_start(task, {"obs": np.array(value)})
    assert sampler.odds(None).tolist() == [0, 0, 1]
    sampler.add_start(2, {"obs": np.array(-1.0)})
    assert sampler.odds(lambda starts: starts["obs"]) == pytest.approx(np.exp(exponents) / np.exp(exponents).sum())


def test_staged_on_a_worked_example():
    sampler = StagedSampler(NAMES, {"a": 1, "b": 5, "c": 0}, window=2)
    assert fed(sampler, [9]).odds(None).tolist() == [1, 0, 0]
    assert fed(sampler, [0], [4, 5]).odds(None).tolist() == [0.5, 0.5, 0]
    assert fed(sampler, [], [6]).odds(None) == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prerequisites": {"a": ["b"], "b": ["a"]}}, "circle"),
        ({"prerequisites": {"a": ["z"]}}, "'z'"),
        ({"prerequisites": {"a": "b"}}, "lists"),
        ({"lowest": 1}, "below highest"),
        ({"highest": {"a": 1}}, "one for each"),
        ({"treshold": 1}, "treshold"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        TaskFamily(dict.fromkeys(NAMES, Aim), **settings)


def paying(reward):
    """Episodes of five steps, whose observations show what each step pays."""
    env = gym.wrappers.TransformReward(Aim(), lambda _: reward)
    return gym.wrappers.TransformObservation(env, lambda state: np.full_like(state, reward), None)


LADDER = {"easy": partial(paying, 1.0), "stuck": partial(paying, 0.0), "locked": partial(paying, 0.5)}


def count_pay(counts):
    return lambda local, _: counts.update(local["rewards"].tolist()) or True


@pytest.mark.parametrize("make", [partial(PPO, n_steps=20, batch_size=20, n_epochs=1), partial(SAC, train_freq=99)])
def test_the_callback_steers_stock_sb3(make):
    env, counts = make_vec_env(TaskSet(LADDER).make_env, 3, seed=0), Counter()
    env.env_method("assign_tasks", 2, 3)
    make("MultiInputPolicy", env, seed=0).learn(
        900, [SampleTasks("staged", threshold=3), ConvertCallback(count_pay(counts))]
    )
    assert counts[0.5] == 0 and 150 < counts[0.0] < counts[1.0]


@pytest.mark.parametrize(("cls", "algo"), [(MultiTaskPPO, "PPO"), (MultiTaskSAC, "SAC")])
def test_by_value_finds_the_hardest_task_with_the_models_own_critic(cls, algo):
    settings = {"sampler": "by_value", "sampler_kwargs": {"focus": "hardest"}, "learning_rate": 0.03, "gamma": 0.0}
    model, counts = small(algo, LADDER, cls, **settings).learn(600), Counter()
    model.learn(300, count_pay(counts), reset_num_timesteps=False)
    assert counts[0.0] > 250
    assert logged(model)["return/stuck"] == 0


def test_a_sampler_leaves_no_odds_in_the_users_env():
    env, counts = make_vec_env(TaskSet(LADDER).make_env, 3), Counter()
    small("A2C", env, MultiTaskPPO, sampler="staged", sampler_kwargs={"threshold": 99}).learn(30)
    small("A2C", env).learn(30, count_pay(counts))
    assert counts == {1.0: 10, 0.0: 10, 0.5: 10}


def test_a_sampled_task_is_blamed_for_its_own_fault():
    with pytest.raises(TaskFault, match="'dead' raised"):
        tasks = {"easy": LADDER["easy"], "also easy": LADDER["easy"], "dead": partial(Faulty, "dead")}
        small("A2C", tasks, MultiTaskPPO, sampler="staged", sampler_kwargs={"threshold": 3}).learn(3000)


def test_a_family_is_one_task_of_camrl_with_a_curriculum_that_is_saved(capsys):
    def build():
        family = TaskFamily(LADDER, "staged", threshold=3)
        return small("A2C", {"plain": partial(paying, -1.0), "family": family}, envs_per_task=2, max_episode_steps=4)

    counts = Counter()
    straight = build().learn(800, count_pay(counts))
    assert counts[-1.0] == 400 and counts[0.5] == 0 and min(counts[0.0], counts[1.0]) > 80
    assert straight.evaluate(3).mean_return["family"] == pytest.approx(4 * 1.5 / 3)  # all members, in turn
    learn(build(), 440)
    assert_same_run(learn(build(), 800), straight)
    assert "restart" not in capsys.readouterr().out
    loaded = CAMRL.load("run/checkpoint_800").learn(40)
    assert dict(stored(loaded)["group"]["samplers"])[1]["sampler"]["n_unlocked"] == 2


def test_the_callback_refuses_our_models_and_plain_envs():
    with pytest.raises(TypeError, match="TaskFamily"):
        small("A2C").learn(30, SampleTasks("by_value"))
    with pytest.raises(ValueError, match="envs of a task set"):
        PPO("MlpPolicy", "CartPole-v1").learn(30, SampleTasks("by_value"))
