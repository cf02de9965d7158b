import threading
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_camrl import CAMRL, Independent, TaskFault
from tests.toys import ALGOS, Aim, aims, small, weights

FAST = {
    "SAC": (1800, {"train_freq": 1, "batch_size": 64, "ent_coef": 0.02}),
    "A2C": (6000, {"n_steps": 5}),
    "PPO": (3600, {"n_steps": 10, "batch_size": 40, "n_epochs": 4}),
}


@pytest.mark.parametrize("algo", ALGOS)
def test_the_newcomer_starts_from_the_best_and_the_others_keep_what_they_have(algo):
    steps, fast = FAST[algo]
    fast = fast | {"envs_per_task": 4, "gamma": 0.0}
    small(algo, learning_rate=0.01, epoch_steps=40, normalize_obs=True, **fast).learn(steps).save("model")
    model = CAMRL.load("model", device="cpu")
    old_weights, old_transfer, old_steps = weights(model), model.transfer_matrix, model.num_timesteps
    model.add_task("like c", partial(Aim, -1))
    assert th.equal(weights(model), old_weights[[0, 1, 2, 2]])
    assert np.array_equal(model.transfer_matrix[:3, :3], old_transfer)
    assert model.transfer_matrix[:, 3].tolist() == [0, 0, 1, 0] and not model.transfer_matrix[3].any()
    assert model.num_timesteps == old_steps + 3 * 4 * 5
    model.learn(steps // 5, reset_num_timesteps=False).save("grown")
    assert len(weights(model).unique(dim=0)) == 4
    assert min(CAMRL.load("grown").evaluate(20).mean_return.values()) > 4


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (CAMRL, {"priors": [1, 2, 3], "reward_scale": "auto"}),
        (CAMRL, {"priors": np.ones((3, 3)), "preset": "paper", "solo_epochs": 1}),
        (Independent, {}),
    ],
)
def test_replay_and_settings_carry_over(cls, settings):
    model = small("SAC", cls=cls, **settings).learn(120)
    model.add_task("smaller", partial(Aim, size=1))
    model.save_replay_buffer("replay")
    model.load_replay_buffer("replay")
    model.learn(120, reset_num_timesteps=False).save("model")
    assert [buffer.pos for buffer in model.replay_buffer.values()] == [70, 70, 70, 30]
    assert cls.load("model").predict(np.zeros(1), task="smaller")[0].shape == (1,)


def test_a_suite_with_an_added_task_is_still_stored_by_name():
    model, lock = CAMRL("PendulumFamily", max_episode_steps=5), threading.Lock()
    model.add_task("moon", partial(gym.make, "Pendulum-v1", g=1.6), n_probe_episodes=1)
    model.save("model")
    assert b"sb3_camrl" not in zipfile.ZipFile("model.zip").read("tasks.pkl")
    assert CAMRL.load("model").learn(7).task_names[-2:] == ["g12", "moon"] and len(CAMRL("PendulumFamily").models) == 6
    model.add_task("unpicklable", lambda: lock and gym.make("Pendulum-v1"))
    model.save("model")
    assert CAMRL.load("model").get_env() is None


@pytest.mark.parametrize(
    ("name", "task", "error", "message"),
    [
        ("a", Aim, ValueError, "already a task named 'a'"),
        ("big", partial(Aim, size=3), ValueError, "'big' has the spaces"),
        ("wide", partial(Aim, actions=spaces.Box(-1, 1, (2,))), ValueError, "'wide' has the spaces"),
        ("discrete", partial(Aim, actions=spaces.Discrete(2)), ValueError, "one kind of action"),
        ("nan", lambda: gym.wrappers.TransformReward(Aim(), lambda _: np.nan), TaskFault, "'nan' gave a non-finite"),
    ],
)
def test_a_task_that_cannot_join_changes_nothing(name, task, error, message):
    model = small("A2C").learn(60)
    with pytest.raises(error, match=message):
        model.add_task(name, task)
    assert model.task_names == list(aims())
    assert th.equal(weights(model.learn(60, reset_num_timesteps=False)), weights(small("A2C").learn(120)))


def test_not_during_learn():
    model = small("A2C")
    with pytest.raises(RuntimeError, match="during learn"):
        model.learn(30, lambda *_: model.add_task("d", Aim))
