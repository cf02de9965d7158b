"""The policies under SB3's own algorithms."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from sb3_camrl import AssignTasks, TaskSet, policies
from tests.toys import Noise, Steady, aims

KINDS = ["MultiTask", "MultiHead", "Yolor", "SoftModule", "PCGrad", "Distral"]
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


def build(algo, kind, tasks, n_stack=None, own=None, **settings):
    env = AssignTasks(make_vec_env(TaskSet(tasks).make_env, 3, seed=0))
    env = VecFrameStack(env, n_stack) if n_stack else env
    policy = getattr(policies, kind + ("Policy" if algo is SAC else "ActorCriticPolicy"))
    sizes = {"net_arch": [32, 32], "activation_fn": nn.ReLU} | ({"modules": (2, 2, 16)} if kind == "SoftModule" else {})
    return algo(policy, env, seed=0, device="cpu", policy_kwargs=sizes | (own or {}), **settings), env


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("algo", [SAC, PPO])
def test_they_learn_opposite_tasks_and_save_and_load(algo, kind):
    fast = {"ent_coef": 0.02, "learning_starts": 45} if algo is SAC else {"n_steps": 15, "n_epochs": 4}
    actions = None if algo is SAC else spaces.Discrete(2)
    tasks = {name: partial(Steady, sign, actions=actions) for name, sign in {"a": 1, "b": 1, "c": -1}.items()}
    model, env = build(algo, kind, tasks, learning_rate=0.01, gamma=0.0, batch_size=45, **fast)
    model.learn(600 if kind == "SoftModule" else 225)
    assert evaluate_policy(model, env, 6)[0] > 4  # of 5; ignoring the task gives at most 3.4
    assert_files_act_alike(model, env)


def assert_files_act_alike(model, env):
    model.save("model")
    model.policy.save("policy")
    observations = env.reset()
    for loaded in (type(model).load("model", device="cpu"), type(model.policy).load("policy", device="cpu")):
        np.testing.assert_array_equal(*(each.predict(observations, deterministic=True)[0] for each in (model, loaded)))


@pytest.mark.parametrize(("algo", "kind"), [(SAC, "CARE"), (SAC, "PaCo"), (A2C, "MOORE"), (A2C, "FiLM")])
def test_a_networks_own_keywords_survive_both_kinds_of_file(algo, kind):
    own = {"CARE": {"descriptions": np.eye(3)}, "PaCo": {"n_sets": 2}, "MOORE": {"n_experts": 2}, "FiLM": {}}[kind]
    model, env = build(algo, kind, aims(), own=own | {"gradients": "gradnorm"})
    assert_files_act_alike(model.learn(105), env)


@pytest.mark.parametrize(
    ("observations", "actions", "n_stack"),
    [
        (IMAGE, spaces.MultiDiscrete([2, 3]), None),
        (spaces.Dict(camera=IMAGE, joints=spaces.Box(-1, 1, (2,))), spaces.Box(-1, 1, (2,)), None),
        (spaces.Discrete(4), spaces.MultiBinary(3), None),
        (spaces.Box(-1, 1, (2,)), spaces.Discrete(3), 2),
    ],
)
def test_other_spaces_and_frame_stacks(observations, actions, n_stack):
    model, env = build(A2C, "MultiHead", dict.fromkeys("abc", partial(Noise, observations, actions)), n_stack)
    model.learn(30)
    assert model.policy.mlp_extractor.policy_net.head.weight.grad[-3:].flatten(1).any(dim=1).all()
    assert actions.contains(model.predict(env.reset())[0][0].astype(actions.dtype))


def test_a_plain_env_and_gsde_are_refused():
    with pytest.raises(ValueError, match="needs the env of a task set"):
        SAC(policies.MultiHeadPolicy, "Pendulum-v1")
    with pytest.raises(ValueError, match="use_sde"):
        build(PPO, "Yolor", aims(), use_sde=True)
