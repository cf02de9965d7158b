from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.noise import NormalActionNoise

from sb3_camrl import CAMRL, Independent
from tests.toys import OTHER_OFF_POLICY, aims, small

FAST = {
    "SAC": (1500, {"train_freq": 1, "batch_size": 64, "ent_coef": 0.02, "gamma": 0.0}),
    "A2C": (9000, {"envs_per_task": 2, "gamma": 0.0}),
    "PPO": (6000, {"envs_per_task": 2, "batch_size": 40, "n_epochs": 4, "gamma": 0.0}),
}


@pytest.mark.parametrize(
    ("algo", "cls", "settings"),
    [
        *((algo, cls, {}) for algo in FAST for cls in (CAMRL, Independent)),
        ("PPO", CAMRL, {"engine": "sb3"}),
        ("SAC", CAMRL, {"preset": "paper", "pull_strength": 0.001}),
    ],
)
def test_tasks_that_look_alike_and_need_opposite_actions_are_all_learned(algo, cls, settings):
    steps, fast = FAST[algo]
    tasks = aims(actions=spaces.Discrete(2) if algo == "A2C" else None)
    model = small(algo, tasks, cls, learning_rate=0.01, epoch_steps=40, **fast, **settings)
    assert min(model.evaluate(20, deterministic=True).mean_return.values()) < 3.2  # of 5
    assert min(model.learn(steps).evaluate(20, deterministic=True).mean_return.values()) > 4.2


@pytest.mark.parametrize("algo", OTHER_OFF_POLICY)
def test_every_other_learner_learns_them_too(algo):
    exploration = {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.3))}
    exploration = exploration if algo in ("TD3", "DDPG") else {"ent_coef": 0.02}
    exploration |= {"policy_delay": 1} if algo == "CrossQ" else {}
    fast = {
        "train_freq": 1,
        "batch_size": 64,
        "gamma": 0.0,
        "envs_per_task": 2,
        "policy_kwargs": {"net_arch": [32, 32]},
    }
    model = small(algo, learning_rate=0.005, **fast, **exploration)
    assert min(model.evaluate(20, deterministic=True).mean_return.values()) < 3.2
    assert min(model.learn(1500).evaluate(20, deterministic=True).mean_return.values()) > 4


class Lock(gym.Env):
    """Opens after ``length`` right answers in a row, each the number on show. One wrong answer ends the episode."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(4)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answered = 0
        return self.show(), {}

    def show(self):
        self.shown = self.np_random.integers(4)
        return np.eye(4, dtype=np.float32)[self.shown]

    def step(self, action):
        right = action == self.shown
        self.answered += right
        opened = bool(self.answered == self.length)
        return self.show(), float(opened), opened or not right, False, {"success": opened}


@pytest.mark.parametrize("seed", [0, 1])
def test_the_pull_opens_a_lock_that_chance_never_would(seed):
    tasks = {"short": partial(Lock, 2), "long": partial(Lock, 12)}
    settings = {"envs_per_task": 4, "batch_size": 40, "learning_rate": 0.01, "gamma": 0.9, "seed": seed}
    with_transfer, without = (
        small("PPO", tasks, **settings, **change).learn(8000).evaluate(20, deterministic=True).success_rate
        for change in ({}, {"pull_strength": 0.0})
    )
    assert with_transfer == {"short": 1, "long": 1} and without == {"short": 1, "long": 0}
