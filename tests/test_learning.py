"""A quick check that each algorithm learns. The long ones are in benchmarks/learning."""

from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import NormalActionNoise

from sb3_camrl import CAMRL, CARE, MOORE, CAGrad, Distral, FiLM, GradNorm, Independent, PaCo, SoftModule
from tests.toys import ALGOS, BASELINES, OTHER_OFF_POLICY, Steady, small

# These have the updates of BASELINES, so they skip the tests that run on all of those.
VARIANTS = [CARE, PaCo, MOORE, FiLM, GradNorm, CAGrad]
SHARED = [*BASELINES, *product(VARIANTS, ["SAC", "PPO"])]


@pytest.mark.parametrize(
    ("cls", "algo", "settings"),
    [
        *((cls, algo, {}) for cls in (CAMRL, Independent) for algo in ALGOS),
        (CAMRL, "PPO", {"engine": "sb3"}),
        (CAMRL, "SAC", {"preset": "paper", "pull_strength": 0.001}),
        *((CAMRL, algo, {"policy_delay": 1} if algo in ("TD3", "CrossQ") else {}) for algo in OTHER_OFF_POLICY),
        *((cls, algo, {}) for cls, algo in SHARED),
    ],
)
def test_tasks_that_look_alike_and_need_opposite_actions_are_both_learned(cls, algo, settings):
    discrete = algo in ("A2C", "PPO", "DiscreteSAC")
    tasks = {str(sign): partial(Steady, sign, actions=spaces.Discrete(2) if discrete else None) for sign in (1, -1)}
    network = {"net_arch": [16, 16], "activation_fn": th.nn.ReLU}
    network |= {SoftModule: {"modules": (2, 2, 16)}, CARE: {"encoder_width": 16}}.get(cls, {})
    fast = {"gamma": 0.0, "envs_per_task": 4, "epoch_steps": 40, "learning_rate": 0.01, "policy_kwargs": network}
    if algo in ("A2C", "PPO"):
        fast |= {"n_steps": 5} | ({"batch_size": 20} if algo == "PPO" else {})
    else:
        fast |= {"train_freq": 1, "batch_size": 64}
    if algo in ("TD3", "DDPG"):
        fast |= {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.3))}
    elif algo not in ("A2C", "PPO") and cls is not Distral:
        fast |= {"ent_coef": 0.02}
    model = small(algo, tasks, cls, **fast | settings)

    def lowest_return():
        """Of 5. A discrete policy is sampled, since an untrained one's likeliest action can be right by luck."""
        return min(model.evaluate(10, deterministic=not discrete).mean_return.values())

    assert lowest_return() < 3.2
    model.learn(1200 if algo in ("TQC", "CrossQ") or (cls, algo) == (SoftModule, "SAC") else 480)
    assert lowest_return() > 4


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


def test_the_pull_opens_a_lock_that_chance_never_would(seed=0):
    tasks = {"short": partial(Lock, 2), "long": partial(Lock, 12)}
    settings = {"envs_per_task": 4, "batch_size": 40, "learning_rate": 0.01, "gamma": 0.9, "seed": seed}
    with_transfer, without = (
        small("PPO", tasks, rest=False, **settings, **change).learn(8000).evaluate(20, deterministic=True).success_rate
        for change in ({}, {"pull_strength": 0.0})
    )
    assert with_transfer == {"short": 1, "long": 1} and without == {"short": 1, "long": 0}
