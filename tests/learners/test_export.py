import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import stable_baselines3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl import CAMRL, MultiTaskPPO
from sb3_camrl.learners.algorithms import ALGORITHMS
from tests.toys import Aim, Fixed, Noise, small

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
SETS = {
    "same": [(spaces.Box(2, 9, (3,)), None)] * 2,
    "padded": [
        (spaces.Box(2, 9, (3,), np.float64), spaces.Box(np.float32([0, -3]), np.float32([1, 7]))),
        (spaces.Box(-1, 1, (2, 3)), spaces.Box(-2, 2, (3,))),
        (spaces.Discrete(4), spaces.Box(-2, 2, (1,))),
    ],
    "dict": [
        (spaces.Dict(wrist=spaces.Box(2, 9, (size,)), camera=IMAGE, mode=spaces.Discrete(3)), None) for size in (2, 4)
    ],
    "image": [(IMAGE, None)] * 2,
}


@pytest.mark.parametrize("normalize_obs", [False, True])
@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_an_export_acts_as_the_model_does_on_the_tasks_own_spaces(algo, kind, normalize_obs):
    tasks = {str(index): partial(Noise, *own) for index, own in enumerate(SETS[kind])}
    model = small(algo, tasks, normalize_obs=normalize_obs).learn(40 * len(tasks))
    for name, make in tasks.items():
        env = make()
        model.export(name, "task.zip")
        exported = getattr(stable_baselines3, algo).load("task.zip")
        for seed in range(3):
            observation = env.reset(seed=seed)[0]
            action, _ = model.predict(observation, task=name, deterministic=True)
            assert env.action_space.contains(action)
            np.testing.assert_allclose(exported.predict(observation, deterministic=True)[0], action, atol=1e-4)


@pytest.mark.filterwarnings("error:`n_steps", "ignore:The export of task")
def test_an_export_with_n_step_returns_loads_without_a_warning_and_keeps_them():
    CAMRL("Pendulum-v1", gamma=0.9).export("Pendulum-v1", "task.zip")
    buffer = stable_baselines3.SAC.load("task.zip", buffer_size=10).replay_buffer
    assert (buffer.n_steps, buffer.gamma) == (3, 0.9)


def test_an_export_loads_and_trains_on_without_this_package():
    model = small("SAC", ["Pendulum-v1", "MountainCarContinuous-v0"], normalize_obs=True).learn(100)
    model.export("MountainCarContinuous-v0", "car")
    program = """
import sys; sys.modules["sb3_camrl"] = None
import gymnasium, numpy, stable_baselines3
model = stable_baselines3.SAC.load("car.zip", gymnasium.make("MountainCarContinuous-v0"))
print(model.predict(numpy.array([-0.5, 0.01]), deterministic=True)[0][0])
model.learn(30)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    expected, _ = model.predict(np.array([-0.5, 0.01]), task="MountainCarContinuous-v0", deterministic=True)
    assert float(printed) == pytest.approx(expected[0], abs=1e-5)


UNEVEN = {"two": partial(Aim, actions=spaces.Discrete(2)), "five": partial(Aim, actions=spaces.Discrete(5))}
SEEN = np.random.default_rng(0).normal(size=(200, 2)).astype("f")


def scrambled(model):
    for each in model.models.values() if hasattr(model, "models") else [model]:
        for parameter in each.policy.parameters():
            th.nn.init.normal_(parameter, std=0.7)
    return model


@pytest.mark.parametrize(
    "algo", ["A2C", "TRPO", "RecurrentPPO", "MaskablePPO", "DQN", "QRDQN", "DiscreteSAC", "shared"]
)
def test_an_export_of_a_task_with_fewer_actions_acts_as_the_task_does(algo):
    model = small("PPO", UNEVEN, MultiTaskPPO) if algo == "shared" else small(algo, UNEVEN)
    scrambled(model).export("two", "two")
    exported = ALGORITHMS[model.settings["algo"]].load("two")
    assert exported.action_space == spaces.Discrete(2)
    expected = model.predict(SEEN, task="two", deterministic=True)[0]
    np.testing.assert_array_equal(exported.predict(SEEN, deterministic=True)[0], expected)
    if "DQN" not in algo:
        same = np.repeat(SEEN[:3], 3000, axis=0)
        odds = [
            each[0].reshape(3, -1).mean(axis=1) for each in (model.predict(same, task="two"), exported.predict(same))
        ]
        np.testing.assert_allclose(*odds, atol=0.05)
    if algo != "shared":
        other = small(algo, UNEVEN, seed=1)
        other.import_model("two", "two.zip")
        np.testing.assert_array_equal(other.predict(SEEN, task="two", deterministic=True)[0], expected)


def test_such_an_export_also_loads_and_trains_on_without_this_package():
    for algo in ("PPO", "DQN"):
        small(algo, ["CartPole-v1", "Acrobot-v1"]).export("CartPole-v1", algo)
    program = """
import sys; sys.modules["sb3_camrl"] = None
import gymnasium, stable_baselines3
for algo in ("PPO", "DQN"):
    getattr(stable_baselines3, algo).load(algo, gymnasium.make("CartPole-v1")).learn(40).save("again")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert stable_baselines3.DQN.load("again").num_timesteps == 40


def test_a_narrow_pupil_of_a_teacher_that_clips_is_exported_exactly():
    tasks = {"wide": partial(Noise, spaces.Box(2, 9, (3,))), "narrow": partial(Noise, spaces.Box(2, 9, (2,)))}
    env = VecNormalize(make_vec_env(tasks["wide"], seed=0), clip_obs=1.0)
    teacher = stable_baselines3.PPO("MlpPolicy", env, n_steps=64, n_epochs=1, policy_kwargs={"net_arch": [8, 8]})
    model = small("PPO", tasks, director=Fixed(starts={"narrow": "wide"}))
    model.import_model("wide", teacher.learn(64))
    model.learn(40).export("narrow", "narrow")
    seen = 5 + 3 * SEEN
    exported = stable_baselines3.PPO.load("narrow").predict(seen, deterministic=True)[0]
    np.testing.assert_allclose(exported, model.predict(seen, task="narrow", deterministic=True)[0], atol=1e-5)
