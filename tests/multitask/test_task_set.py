from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

from sb3_camrl import CAMRL, AssignTasks, TaskSet
from tests.toys import Aim, Noise, aims, small


class BriefSuccess(Aim):
    def __init__(self, key):
        super().__init__()
        self.key = key

    def step(self, action):
        return *super().step(action)[:4], {self.key: self.time == 2}


@pytest.mark.filterwarnings("ignore:.*(infinity|render modes)")
def test_the_env_passes_gymnasiums_checker():
    check_env(TaskSet(["Pendulum-v1", "MountainCarContinuous-v0"]).make_env())


@given(sizes=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(-5, 5)), min_size=2, max_size=4))
def test_vectors_are_padded_and_actions_reach_each_tasks_bounds(sizes):
    own = {
        str(index): (spaces.Box(1, 2, (n_obs,)), spaces.Box(low, low + index + 1, (n_actions,)))
        for index, (n_obs, n_actions, low) in enumerate(sizes)
    }
    task_set = TaskSet({name: partial(Noise, *both) for name, both in own.items()})
    env = task_set.make_env()
    for name, (observations, actions) in own.items():
        observation = env.reset()[0]
        assert env.observation_space.contains(observation)
        assert np.flatnonzero(observation["obs"]).tolist() == list(range(observations.shape[0]))
        extremes = task_set.spaces.decode(name, np.stack([env.action_space.low, env.action_space.high]))
        np.testing.assert_allclose(extremes, [actions.low, actions.high])


def test_surplus_discrete_actions_map_onto_real_ones():
    tasks = {"few": partial(Aim, actions=spaces.Discrete(2, start=5)), "many": partial(Aim, actions=spaces.Discrete(5))}
    assert TaskSet(tasks).spaces.decode("few", np.arange(5)).tolist() == [5, 6, 5, 6, 5]


@pytest.mark.parametrize(
    ("n_envs", "played"), [(1, [[0], [1], [2], [0]]), (2, [[1, 0], [0, 2]]), (6, [[0, 1, 2] * 2] * 3)]
)
def test_slots_walk_through_the_tasks_or_keep_one(n_envs, played):
    env = AssignTasks(make_vec_env(TaskSet(aims(length=1)).make_env, n_envs))
    for _ in range(2):
        seen = [env.reset()] + [env.step(np.zeros((n_envs, 1), np.float32))[0] for _ in played[1:]]
        assert [observation["task"].argmax(axis=1).tolist() for observation in seen] == played


@pytest.mark.parametrize("key", ["success", "is_success"])
def test_success_at_any_step_counts(key):
    tasks = {"brief": partial(BriefSuccess, key), "silent": Aim}
    env = TaskSet(tasks).make_env()
    env.reset()
    assert [env.step(np.zeros(1, np.float32))[4]["is_success"] for _ in range(3)] == [False, True, True]
    assert small("A2C", tasks).evaluate(3).success_rate == {"brief": 1.0, "silent": None}


@pytest.mark.parametrize(
    "make",
    [
        lambda: "CartPole-v1",
        lambda: "FrozenLake-v1",
        lambda: "Blackjack-v1",
        lambda: gym.make("CartPole-v1"),
        lambda: make_vec_env("CartPole-v1", 2),
        lambda: make_vec_env("Blackjack-v1", 2),
    ],
)
def test_one_plain_env_is_a_set_of_one_task(make):
    model = CAMRL(env=make(), seed=0).learn(100)
    model.set_env(model.get_env())
    (name,) = model.learn(20).task_names
    env = gym.make(name)
    assert env.action_space.contains(model.predict(env.reset(seed=0)[0])[0])
    assert list(model.evaluate(1).mean_return) == [name]


def test_subprocesses_and_frame_stacking_stay_in_the_loop():
    task_set = TaskSet({"a": lambda: Aim(1), "b": lambda: Aim(-1)})
    env = VecFrameStack(
        make_vec_env(task_set.make_env, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}), 3
    )
    try:
        model = small("SAC", env).learn(200)
        observation = env.reset()
    finally:
        env.close()
    assert model.models["a"].observation_space.shape == (6,)
    expected = [
        model.models[name].predict(row, deterministic=True)[0]
        for name, row in zip("ab", observation["obs"], strict=True)
    ]
    np.testing.assert_allclose(model.predict(observation, deterministic=True)[0], expected)
    with pytest.raises(ValueError, match=r"that is closed.*set_env"):
        model.evaluate()


def test_evaluating_a_task_without_an_end(monkeypatch):
    endless = partial(Aim, actions=spaces.Discrete(1), sign=0, length=None)  # a reward of 1 at every step
    assert small("A2C", {"a": endless}, max_episode_steps=7).evaluate(1).mean_return == {"a": 7}
    monkeypatch.setattr("sb3_camrl.multitask.games.ENDLESS_STEPS", 50)
    with pytest.raises(RuntimeError, match=r"task 'a' has not ended.*max_episode_steps"):
        small("A2C", {"a": endless}).evaluate(1)
