import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_camrl import CAMRL, Independent, ResumeCallback, TaskSet
from tests.toys import Aim, Noise, aims, small

SHARED = Aim()


@pytest.mark.parametrize("cls", [CAMRL, Independent])
@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (None, "No tasks"),
        ([], "No tasks"),
        ({}, "No tasks"),
        ("MT1O", "'MT1O'.*Did you mean 'MT10-v0'"),
        ("pendulumfamily", "Did you mean 'PendulumFamily-v0'"),
        ({"swing": "Pendulm-v1"}, "'swing'.*Did you mean 'Pendulum-v1'"),
        (["Pendulum-v1", "Pendulum-v1"], "Two tasks are named 'Pendulum-v1'"),
        (["Pendulum-v1", "CartPole-v1"], "'CartPole-v1' has Discrete.*'Pendulum-v1' has Box"),
        (["PendulumFamily-v0", "Pendulum-v1"], "'PendulumFamily-v0' is a whole suite"),
        ({"a": 3}, "Task 'a' must be"),
        ({1: Aim}, "non-empty string, not 1"),
        ({"a": lambda: None}, "task 'a' returned None"),
        ({"a": SHARED, "b": SHARED}, "'a' and 'b' are the same env"),
        ({"a": partial(Aim, actions=spaces.Box(-np.inf, np.inf, (1,)))}, "'a' has unbounded actions"),
        ({"a": partial(Noise, spaces.Text(5))}, "'a' observes Text"),
        ({"a": Aim, "b": partial(Noise, spaces.Dict(x=spaces.Discrete(2)))}, "same keys.*'a' has no Dict"),
    ],
)
def test_bad_tasks(cls, tasks, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cls(tasks)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rte": 0.1}, "'learning_rte'.*Did you mean 'learning_rate'"),
        ({"algo_kwargs": {"batchsize": 8}}, "'batchsize'.*Did you mean 'batch_size'"),
        ({"pull_strenght": 0.1}, "Did you mean 'pull_strength'"),
        ({"policy_kwargs": {"net_arc": [8]}}, "net_arc"),
        ({"gamma": 0.9, "algo_kwargs": {"gamma": 0.8}}, "gamma.*both"),
        ({"learning_rate": "1e-3"}, "learning_rate must be a number"),
        ({"learning_rate": -1.0}, "learning.rate"),
        ({"gamma": 1.5}, "gamma"),
        ({"gradient_steps": 1.5}, "gradient_steps"),
        ({"ent_coef": -1.0}, "ent_coef"),
        ({"replay_buffer_class": HerReplayBuffer}, "HerReplayBuffer needs a Dict"),
        ({"algo_kwargs": {"device": "cpu"}}, "device.*out of algo_kwargs"),
        ({"batch_size": 0}, "batch_size"),
        ({"train_freq": (1, "episode")}, "train_freq must count steps"),
        ({"algo": "SACC"}, "Did you mean 'SAC'"),
        ({"algo": DQN}, "needs Discrete actions"),
        ({"algo": "ars"}, "cannot be ARS: it has no loss"),
        ({"algo": "MaskablePPO"}, "needs Discrete or MultiDiscrete or MultiBinary actions"),
        ({"algo": dict}, "algo must be one of"),
        ({"algo": "DiscreteSAC"}, "needs Discrete actions.*or 'SAC'"),
        ({"preset": "papr"}, "Did you mean 'paper'"),
        ({"engine": "fast"}, "engine must be"),
        ({"schedule": "random"}, "schedule must be"),
        ({"probe_share": 1.0}, "probe_share"),
        ({"pull_strength": float("nan")}, "pull_strength"),
        ({"envs_per_task": 0}, "envs_per_task"),
        ({"reward_scale": 0}, "reward_scale"),
        ({"seed": -1}, "seed"),
        ({"simulator": "envpool"}, "needs a Meta-World, DeepMind Control or MiniGrid suite"),
        ({"priors": [1, 2]}, "priors for 3 tasks"),
        ({"priors": np.ones((3, 2))}, "priors for 3 tasks"),
        ({"priors": {"a": 1, "b": 2}}, "no difficulty rank.*'c'"),
        ({"priors": {"a": {"d": 1}}}, "unknown tasks.*'d'"),
        ({"priors": [1, 2, np.nan]}, "priors must be finite"),
        ({"priors": "missing.npy"}, "priors: cannot read missing.npy"),
        ({"env": "Pendulum-v1"}, "tasks or env, not both"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CAMRL(aims(), **settings)


@pytest.mark.parametrize("cls", [CAMRL, Independent])
def test_sb3s_argument_order_gets_ours_explained(cls):
    env = gym.make("Pendulum-v1")
    for call in (lambda: cls("MlpPolicy", env), lambda: cls("MlpPolicy", env=env)):
        with pytest.raises(TypeError, match=rf"{cls.__name__}\(tasks, policy='MlpPolicy'\)"):
            call()


def test_bad_envs():
    make = TaskSet(aims()).make_env
    with pytest.raises(ValueError, match="normalize_obs=True"):
        CAMRL(VecNormalize(make_vec_env(make, 3)))
    with pytest.raises(ValueError, match="multiple of 3, not 4"):
        CAMRL(make_vec_env(make, 4))
    with pytest.raises(ValueError, match="envs_per_task=2"):
        CAMRL(make_vec_env(make, 3), envs_per_task=2)
    with pytest.raises(ValueError, match="'SAC' needs Box actions"):
        CAMRL("CartPole-v1", "SAC")


def test_bad_predictions():
    model = small("A2C", normalize_obs=True)
    with pytest.raises(ValueError, match="Say which task"):
        model.predict(np.zeros(2))
    with pytest.raises(ValueError, match="Unknown task 'd'"):
        model.predict(np.zeros(2), task="d")
    for wrong in (np.zeros(5), np.zeros(1)):
        with pytest.raises(ValueError, match=r"Task 'a'.*shape"):
            model.predict(wrong, task="a")


@pytest.mark.parametrize(
    ("module", "extra", "suite", "settings"),
    [
        ("metaworld.env_dict", "metaworld", "MT10", {}),
        ("minigrid", "minigrid", "MiniGridLadder", {}),
        ("envpool", "fast", "MiniGridLadder", {"simulator": "envpool"}),
    ],
)
def test_a_missing_extra_gives_the_install_command(module, extra, suite, settings, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install '.\[{extra}\]'"):
        CAMRL(suite, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": MaskableActorCriticPolicy}, "needs algo='MaskablePPO', not 'A2C'"),
        ({"algo": "PPO", "policy": RecurrentActorCriticPolicy}, "needs algo='RecurrentPPO', not 'PPO'"),
        ({"algo": "DQN", "policy": ActorCriticPolicy}, "needs algo='A2C' or 'PPO'"),
        ({"policy": "MLPPolicy"}, "Did you mean 'MlpPolicy'"),
        ({"policy": "MultiInputPolicy"}, "needs Dict observations"),
        ({"policy_kwargs": {"net_arch": 64}}, r"as in \[64, 64\]"),
        ({"policy_kwargs": {"activation_fn": nn.ReLU()}}, "the class ReLU, not an object"),
        ({"normalize": {"norm_obs_keys": None}}, "'norm_obs_keys': it is a keyword of VecNormalize"),
    ],
)
def test_a_slip_in_the_policy_or_its_normalisation_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        CAMRL("CartPole-v1", **settings)


def test_a_slip_with_a_file_is_named():
    model = small().learn(15)
    model.save_replay_buffer("replay.pkl")
    with pytest.raises(ValueError, match="holds replay buffers, not a model"):
        CAMRL.load("replay.pkl")
    with pytest.raises(TypeError, match="path or an open file, not CAMRL"):
        model.set_parameters(model)
    with pytest.raises(TypeError, match=r"exclude must be a list of names, such as \['env'\]"):
        model.save("model", exclude="env")


def test_a_checkpoint_does_not_go_on_under_another_activation():
    small(policy_kwargs={"activation_fn": nn.Tanh}).learn(15, ResumeCallback("run"))
    with pytest.raises(ValueError, match=r"from a run with policy_kwargs=.*Tanh"):
        small(policy_kwargs={"activation_fn": nn.ELU}).learn(30, ResumeCallback("run"))
