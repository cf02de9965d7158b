"""The best action depends on both the task and the observation. In tests/test_learning.py the task decides it."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

from sb3_camrl import CAMRL, CARE, Distral, Independent, SoftModule
from tests import test_learning as quick
from tests.baselines import test_distral as distral
from tests.policies.test_stock_sb3 import KINDS, assert_files_act_alike, build
from tests.test_learning import SHARED, VARIANTS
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


@pytest.mark.parametrize(("cls", "algo"), SHARED)
def test_every_shared_network_learns_them_too(cls, algo):
    """benchmarks/features/discrete_sac.py does this on the default settings, which takes minutes."""
    fast = {"SAC": {"train_freq": 1}, "PPO": {"batch_size": 20, "n_epochs": 4}, "A2C": {"learning_rate": 0.003}}[algo]
    fast |= {"ent_coef": 0.02} if algo == "SAC" and cls is not Distral else {}
    sizes = {"net_arch": [32, 32], "activation_fn": th.nn.ReLU}
    sizes |= {SoftModule: {"modules": (2, 2, 16)}, CARE: {"encoder_width": 16}}.get(cls, {})
    tasks = aims(actions=None if algo == "SAC" else spaces.Discrete(2))
    model = small(algo, tasks, cls, gamma=0.0, envs_per_task=2, policy_kwargs=sizes, **{"learning_rate": 0.01} | fast)
    assert min(model.evaluate(20, deterministic=True).mean_return.values()) < 3.2  # of 5
    model.learn({"SAC": 1500, "PPO": 2400, "A2C": 6000}[algo] * (0.6 if cls in VARIANTS else 1))
    assert min(model.evaluate(20, deterministic=True).mean_return.values()) > 4.1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("algo", [SAC, PPO])
def test_stock_sb3_learns_them_with_our_policies(algo, kind):
    fast = {"ent_coef": 0.02, "batch_size": 64} if algo is SAC else {"n_steps": 50, "batch_size": 50, "n_epochs": 4}
    tasks = aims(actions=None if algo is SAC else spaces.Discrete(2))
    model, env = build(algo, kind, tasks, learning_rate=0.01, gamma=0.0, **fast)
    model.learn(900 if algo is SAC else 1800)
    assert evaluate_policy(model, env, 60)[0] > 4  # of 5; ignoring the task gives at most 3.4
    assert_files_act_alike(model, env)


def test_the_pull_opens_the_lock_on_another_seed():
    quick.test_the_pull_opens_a_lock_that_chance_never_would(seed=1)


def test_distral_with_one_column_distils_what_the_tasks_have_in_common():
    distral.test_the_distilled_policy_approaches_what_the_tasks_have_in_common(two_columns=False)
