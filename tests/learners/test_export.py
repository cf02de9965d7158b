import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import stable_baselines3
from gymnasium import spaces

from tests.toys import Aim, Noise, small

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


def test_dropping_surplus_actions_is_announced():
    model = small(
        "A2C", {"two": partial(Aim, actions=spaces.Discrete(2)), "five": partial(Aim, actions=spaces.Discrete(5))}
    )
    with pytest.warns(UserWarning, match="'two' is not exact.*3 surplus"):
        model.export("two", "two")
    assert stable_baselines3.A2C.load("two").action_space == spaces.Discrete(2)
