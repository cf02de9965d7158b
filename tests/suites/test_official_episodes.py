"""The suites' quicker envs give the stock simulators' episodes, bit for bit."""

import pickle

import gymnasium as gym
import metaworld
import numpy as np
import pytest
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP
from scipy.spatial.transform import Rotation

from sb3_camrl.suites.metaworld_quick import draw_goals, env_class
from sb3_camrl.suites.minigrid import Level, MiniGridTask

pytestmark = pytest.mark.filterwarnings("ignore:Constant.s. may be too high", "ignore:.*Box")


@pytest.mark.parametrize("name", ["pick-place-v3", "hammer-v3", "door-open-v3"])
def test_metaworld_steps_as_the_stock_env_also_once_pickled(name):
    ours, stock, expert = env_class(name)(), ALL_V3_ENVIRONMENTS[name](), ENV_POLICY_MAP[name]()
    goal = draw_goals(name, 0)[0]
    for env in (ours, stock):
        env.set_task(goal)
    np.testing.assert_array_equal(ours.reset()[0], observation := stock.reset()[0])
    successes = 0
    for noise in np.random.default_rng(0).normal(0, 0.1, (150, 4)):
        action = (expert.get_action(observation.copy()) + noise).astype(np.float32)
        np.testing.assert_equal(ours.step(action), expected := stock.step(action))
        observation, successes = expected[0], successes + expected[-1]["success"]
    for env in (ours, stock):
        env.set_task(draw_goals(name, 0)[1])
    np.testing.assert_array_equal(ours.reset()[0], stock.reset()[0])
    assert successes and type(pickle.loads(pickle.dumps(ours))) is type(ours)


def test_any_rotation_of_an_object_is_observed_as_in_the_stock_env():
    ours, stock = env_class("reach-v3")(), ALL_V3_ENVIRONMENTS["reach-v3"]()
    for matrix in Rotation.random(200, rng=0).as_matrix():
        for env in (ours, stock):
            env.data.geom("objGeom").xmat = matrix.ravel()
        np.testing.assert_allclose(ours._get_quat_objects(), stock._get_quat_objects(), atol=1e-15)  # noqa: SLF001


def test_metaworlds_goals_are_those_of_its_benchmark():
    both = draw_goals("push-v3", 3), metaworld.MT1("push-v3", seed=3).train_tasks
    np.testing.assert_equal(*([(goal.env_name, pickle.loads(goal.data)) for goal in goals] for goals in both))


@pytest.mark.parametrize(
    "name", ["DoorKey-5x5", "LavaCrossingS9N3", "KeyCorridorS3R3", "Fetch-6x6-N2", "MemoryS11", "Dynamic-Obstacles-6x6"]
)
def test_minigrid_shows_what_the_stock_env_does(name):
    ours, stock = MiniGridTask(Level(name)).env, gym.make(Level(name).gym_id)
    for seed in range(4):
        ours.unwrapped.agent_view_size = stock.unwrapped.agent_view_size = 5 if seed == 3 else 7
        np.testing.assert_equal(ours.reset(seed=seed), stock.reset(seed=seed))
        for action in np.random.default_rng(seed).choice([0, 1, 2, 2, 3, 3, 4, 5, 5], 150).tolist():
            np.testing.assert_equal(ours.step(action), expected := stock.step(action))
            if expected[2] or expected[3]:
                break
