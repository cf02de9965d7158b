"""Observations, rewards, actions and infos arrive as the env meant them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_camrl import CAMRL, ResumeCallback, TaskFault, TaskSet
from tests.toys import Aim, Noise, small, weights

DTYPES = [np.float16, np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64, bool]
GRIDS = {"small": partial(Noise, spaces.Box(1, 2, (2, 2))), "wide": partial(Noise, spaces.Box(1, 2, (2, 3)))}


@given(
    st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[st.integers(1, 3)] * n), min_size=2, max_size=3)),
    st.data(),
)
def test_every_entry_of_a_grid_keeps_its_value_and_its_place(shapes, data):
    own = [spaces.Box(0, 1, shape, data.draw(st.sampled_from(DTYPES)), seed=0) for shape in shapes]
    task_set = TaskSet({str(index): partial(Noise, space) for index, space in enumerate(own)})
    for name, space in zip(task_set.names, own, strict=True):
        value, expected = space.sample(), np.zeros(np.max(shapes, axis=0), np.float32)
        expected[tuple(map(slice, space.shape))] = value
        for encoded in (task_set.spaces.encode(name, value), task_set.spaces.encode(name, np.stack([value] * 4))[3]):
            assert encoded.shape == task_set.observation_space.shape
            np.testing.assert_array_equal(encoded.reshape(expected.shape), expected)


def test_the_parts_of_tuples_and_multi_discretes_line_up():
    first, second = spaces.MultiDiscrete([2, 2]), spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 9, (3,))])
    encode = TaskSet({"a": partial(Noise, first), "b": partial(Noise, second)}).spaces.encode
    assert encode("a", np.array([1, 0])).tolist() == [0, 1, 0, 1, 0, 0]
    assert encode("b", (2, np.float32([7, 8, 9]))).tolist() == [0, 0, 1, 7, 8, 9]


def test_a_padded_grid_exports_imports_and_loads():
    model, observation = small("PPO", GRIDS, normalize_obs=True).learn(80), np.float32([[1, 2], [1.5, 1.2]])
    action = model.predict(observation, task="small", deterministic=True)[0]
    model.export("small", "small.zip")
    model.import_model("small", "small.zip")
    model.save("model")
    np.testing.assert_allclose(PPO.load("small.zip").predict(observation, deterministic=True)[0], action, atol=1e-5)
    np.testing.assert_allclose(
        CAMRL.load("model").predict(observation, task="small", deterministic=True)[0], action, atol=1e-5
    )


def test_a_model_that_padded_its_grids_at_the_end_goes_on_so():
    """As format 1 did."""
    flat = TaskSet(GRIDS)
    flat.spaces = replace(flat.spaces, observation=spaces.Box(-np.inf, np.inf, (6,)), aligned=False)
    small("A2C", flat).learn(40, ResumeCallback("run"))
    expected = weights(small("A2C", flat).learn(80))
    assert (weights(small("A2C", GRIDS).learn(80, ResumeCallback("run"))) == expected).all()
    for given_tasks in (None, GRIDS):
        loaded = CAMRL.load("run/checkpoint_80", tasks=given_tasks).learn(20)
        assert loaded.get_env().reset()["obs"][0].nonzero()[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("algo", ["SAC", "A2C"])
def test_every_dtype_trains(algo, dtype):
    high = 1 if dtype is bool else 100
    task = partial(
        Noise, spaces.Box(0, high, (2,), dtype), spaces.Box(0, high, (1,), dtype)
    )  # Noise checks each action
    model = small(algo, {"a": task}, normalize_obs=True, **{"learning_starts": 10} if algo == "SAC" else {}).learn(20)
    assert weights(model).isfinite().all()
    if algo == "SAC":  # whole numbers in the buffer would leave only -1, 0 and 1
        assert len(np.unique(model.replay_buffer["a"].actions[:10])) == 10


def test_whole_actions_are_rounded():
    task_set = TaskSet({"a": partial(Noise, spaces.Discrete(2), spaces.Box(0, 4, (1,), np.int64))})
    assert task_set.spaces.decode("a", np.float32([[-0.8], [-0.7], [0.8]])).tolist() == [[0], [1], [4]]


def test_an_env_that_reuses_its_array_keeps_its_last_observation():
    class Reusing(Aim):
        shown = np.zeros(2, np.float32)

        def observe(self):
            super().observe()
            self.shown[:] = self.time / 5
            return self.shown

    buffer = small("SAC", {"a": Reusing}).learn(5).replay_buffer["a"]
    assert buffer.next_observations[:5, 0, 0].tolist() == pytest.approx([0.2, 0.4, 0.6, 0.8, 1])


class Saying(Aim):
    def __init__(self, info):
        super().__init__()
        self.info = info

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, np.ones(1), np.array([terminated]), np.bool_(truncated), dict(self.info)


@pytest.mark.parametrize(
    ("info", "rate"),
    [
        ({"success": np.nan}, None),
        ({"success": None, "is_success": np.array([1.0])}, 1),
        ({"is_success": np.float32(0)}, 0),
        ({"success": 1, "episode": 7, "task_fault": "mine", "terminal_observation": None}, 1),
    ],
)
def test_odd_values_in_the_info(info, rate):
    task_set = TaskSet({"a": partial(Saying, info)})
    for tasks in (task_set, DummyVecEnv([task_set.make_env])):  # the second has no Monitor
        model = small("A2C", tasks).learn(20)
        assert model.report().mean_return == {"a": 5} and model.report().success == {"a": rate or 0}
    assert model.evaluate(1).success_rate == {"a": rate}


@pytest.mark.parametrize("value", ["False", [0, 1], {}])
def test_a_success_that_cannot_be_read_is_refused(value):
    model = small("A2C", {"odd": partial(Saying, {"success": value})})
    with pytest.raises(TaskFault, match=r"(?s)'odd'.*info\['success'\] must be one bool"):
        model.learn(10)
    with pytest.raises(ValueError, match=r"(?s)must be one bool.*task 'odd'"):
        model.evaluate(1)
