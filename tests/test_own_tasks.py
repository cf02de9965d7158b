"""What docs/own-tasks.md promises, from training to export."""

import threading
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_camrl import CAMRL, PCGrad
from sb3_camrl.learners.algorithms import ALGORITHMS
from tests.toys import Aim, Noise, logged, small

CAMERA = spaces.Box(0, 255, (36, 36, 3), np.uint8)


def robot(n_joints, actions):
    return Noise(spaces.Dict(camera=CAMERA, joints=spaces.Box(-2, 5, (n_joints,), np.float64)), actions)


def assert_export_acts_as_predict(model, algo, name, env):
    model.export(name, "exported")
    observation = env.reset(seed=0)[0]
    action = model.predict(observation, task=name, deterministic=True)[0]
    exported = ALGORITHMS[algo].load("exported", device="cpu").predict(observation, deterministic=True)[0]
    assert env.action_space.contains(action[()])
    np.testing.assert_allclose(exported, action, atol=1e-4)


@pytest.mark.parametrize("algo", ["SAC", "TD3", "DDPG", "TQC", "PPO", "A2C", "DiscreteSAC"])
def test_robots_with_cameras_and_different_arms(algo):
    actions = {"A2C": [spaces.MultiDiscrete([2, 3])] * 2, "DiscreteSAC": [spaces.Discrete(3)] * 2}.get(
        algo, [spaces.Box(0, 10, (1,)), spaces.Box(-0.1, 0.1, (3,))]
    )
    tasks = {"short": partial(robot, 2, actions[0]), "long": partial(robot, 4, actions[1])}
    model = small(algo, tasks, normalize_obs=True).learn(80)
    for name, make in tasks.items():
        assert_export_acts_as_predict(model, algo, name, make())


class Doubling(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.layer = th.nn.Linear(space.shape[0], 4)

    def forward(self, observations):
        return 2 * self.layer(observations)


@pytest.mark.parametrize(
    ("algo", "policy_kwargs", "obstacle"),
    [("SAC", {"features_extractor_class": Doubling}, "a Doubling"), ("CrossQ", {}, "CrossQ's batch")],
)
def test_what_hides_the_first_layer_exports_only_without_padding(algo, policy_kwargs, obstacle):
    tasks = {"full": partial(Aim, actions=spaces.Box(0, 3, (1,))), "padded": partial(Aim, 1, 1, spaces.Box(0, 1, (2,)))}
    model = small(algo, tasks, policy_kwargs=policy_kwargs | {"net_arch": [8]}).learn(120)
    assert_export_acts_as_predict(model, algo, "full", tasks["full"]())
    with pytest.raises(ValueError, match=rf"'padded' cannot be exported.*{obstacle}.*ends in .onnx"):
        model.export("padded", "padded")


def test_a_shared_policy_runs_a_custom_extractor_on_the_state():
    model = small("PPO", cls=PCGrad, policy_kwargs={"features_extractor_class": Doubling})
    before = model.policy.features_extractor.extractor.layer.weight.clone()
    assert not th.equal(model.learn(60).policy.features_extractor.extractor.layer.weight, before)


def test_batch_normalisation_survives_probes_and_is_refused_by_pcgrad():
    class Normalising(Doubling):
        def __init__(self, space):
            super().__init__(space)
            self.layer = th.nn.Sequential(self.layer, th.nn.BatchNorm1d(4))

    settings = {"policy_kwargs": {"features_extractor_class": Normalising}}
    assert logged(small("PPO", probe_share=0.5, **settings).learn(300))["curriculum/probe_steps"] > 50
    with pytest.raises(ValueError, match="LayerNorm"):
        small("PPO", cls=PCGrad, **settings)


def test_multi_discrete_actions_keep_their_start():
    actions = spaces.MultiDiscrete([3, 3], start=[-1, 5])
    model = small("A2C", {"a": partial(Noise, spaces.Discrete(2), actions)}).learn(30)  # Noise checks every action
    assert actions.contains(model.predict(0)[0])


@pytest.mark.parametrize(
    ("observations", "actions", "settings", "message"),
    [
        (spaces.Box(0, 255, (32, 32, 3), np.uint8), None, {}, "'arm' has an image.*36 pixels"),
        (spaces.Dict(a=spaces.Discrete(2)), None, {"n_steps": 3}, "'arm' has Dict.*n_steps=1"),
        (spaces.Discrete(2), spaces.Box(0, np.float32([0, 1])), {}, "'arm' has an action whose two bounds"),
        (spaces.Discrete(2), spaces.MultiDiscrete([[2, 2]]), {}, "'arm' has actions.*flatten"),
        (spaces.Discrete(2), None, {"action_noise": NormalActionNoise(np.zeros(3), np.ones(3))}, "widest task has 2"),
    ],
)
def test_what_sb3_would_trip_over_is_refused_with_advice(observations, actions, settings, message):
    with pytest.raises(ValueError, match=message):
        CAMRL({"arm": partial(Noise, observations, actions)}, **settings)


def test_a_function_that_hands_out_one_env_does_not_get_it_closed():
    env = Aim()
    env.close = lambda: pytest.fail("closed")
    small("A2C", {"robot": lambda: env}).learn(10)
    assert env.steps_taken == 10


def test_different_multi_discrete_actions_are_refused_with_advice():
    tasks = {name: partial(robot, 2, spaces.MultiDiscrete(n)) for name, n in {"a": [2, 3], "b": [4]}.items()}
    with pytest.raises(ValueError, match=r"'b' has MultiDiscrete.*Wrap the tasks"):
        CAMRL(tasks)


def test_rewards_a_thousand_times_apart_get_advice_that_works():
    tasks = {"cents": Aim, "grand": lambda: gym.wrappers.TransformReward(Aim(-1), lambda reward: 1000 * reward)}
    with pytest.warns(UserWarning, match="'grand' are .* times those of 'cents'.*reward_scale='auto'"):
        small("PPO", tasks).learn(40)
    fast = {"envs_per_task": 4, "n_steps": 10, "batch_size": 40, "n_epochs": 4, "gamma": 0.0, "learning_rate": 0.01}
    with warnings.catch_warnings(action="error", category=UserWarning):
        scores = small("PPO", tasks, reward_scale="auto", **fast).learn(4000).evaluate(20).mean_return
    assert scores["cents"] > 4.2 and scores["grand"] > 4200


def test_episodes_of_very_different_length_or_with_no_end(monkeypatch):
    monkeypatch.setattr("sb3_camrl.training.slots.LONG_EPISODE", 150)
    tasks = {"blink": partial(Aim, length=1), "long": partial(Aim, length=100), "endless": partial(Aim, length=None)}
    with pytest.warns(UserWarning, match="task 'endless' has lasted.*max_episode_steps"):
        model = small("A2C", tasks).learn(900)
    assert np.isfinite(model.transfer_matrix).all() and all(each._n_updates for each in model.models.values())
    limited = small("A2C", tasks, max_episode_steps=200).learn(900)
    assert limited.evaluate(1).mean_return["endless"] < 200


def test_an_env_that_cannot_be_copied_trains_and_is_scored():
    env = Aim()
    env.connection = threading.Lock()
    model = small("A2C", {"robot": env, "twin": Aim}).learn(40)
    model.save("model")
    assert (
        env.steps_taken == 20 and CAMRL.load("model", tasks={"robot": env, "twin": Aim}).learn(20).num_timesteps == 20
    )
    assert_export_acts_as_predict(model, "A2C", "robot", env)
    assert (
        model.evaluate(2).mean_return["robot"]
        == small("A2C", {"robot": Aim, "twin": Aim}).learn(40).evaluate(2).mean_return["robot"]
    )
