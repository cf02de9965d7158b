from contextlib import closing
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest

from sb3_camrl import CAMRL, rlbench_suite
from tests.suites import rlbench_stand_in
from tests.suites.examples import run_example
from tests.suites.rlbench_stand_in import CAMERAS, ROBOT, TASKS

INSTALLED = find_spec("rlbench") is not None


@pytest.fixture
def stand_in(monkeypatch):
    if INSTALLED:
        pytest.skip("the stand-in would take the ids of the real RLBench")
    for spec in rlbench_stand_in.specs():
        monkeypatch.setitem(gym.registry, spec.id, spec)


def reach(**settings):
    return closing(rlbench_suite(["reach_target"], **settings).make_task("reach_target"))


def test_the_papers_tasks_line_up_under_padding(stand_in):
    suite, n_robot = rlbench_suite(), sum(ROBOT.values())
    assert suite.names == TASKS and suite.observation_space.shape == (n_robot + 66,)
    raw, _ = gym.make("rlbench/reach_target-state-v0").reset(seed=4)
    with closing(suite.make_env()) as env:
        seen = env.reset(seed=4)[0]["obs"]
    expected = [*(raw[key] for key in sorted(ROBOT)), raw["task_low_dim_state"], np.zeros(63)]
    np.testing.assert_array_equal(seen, np.concatenate(expected))


def test_actions_span_rlbenchs_bounds(stand_in):
    with reach() as env:
        env.reset()
        for ours, joint, gripper in [(-1, -0.1, 0), (0, 0, 0.02), (1, 0.1, 0.04)]:
            env.step(np.full(8, ours, np.float32))
            np.testing.assert_allclose(env.get_wrapper_attr("last_action"), [joint] * 7 + [gripper], atol=1e-7)


@pytest.mark.parametrize(
    ("action", "settings", "ending"),
    [
        (1, {}, (3, True, False, True)),
        (-1, {}, (3, True, False, False)),
        (0, {}, (200, False, True, False)),
        (0, {"time_limit": 5}, (5, False, True, False)),
    ],
)
def test_success_failure_and_the_time_limit_differ(stand_in, action, settings, ending):
    with reach(**settings) as env:
        env.reset()
        steps = (env.step(np.full(8, action, np.float32)) for _ in range(300))
        length, last = next((index, step) for index, step in enumerate(steps, 1) if step[2] or step[3])
    assert (length, last[2], last[3], last[4]["success"]) == ending


def test_one_seed_fixes_later_episodes_and_leaves_our_generator_alone(stand_in):
    np.random.seed(0)
    with reach() as env:
        first, second = ([env.reset(seed=seed)[0].tolist() for seed in (1, None, None)] for _ in range(2))
    assert first == second and first[0] != first[1] != first[2]
    assert np.random.random() == np.random.RandomState(0).random()


def test_vision_trains(stand_in):
    suite = rlbench_suite(["reach_target", "open_drawer"], observation="vision")
    with closing(suite.make_task("open_drawer")) as env:
        seen, _ = env.reset()
        assert env.observation_space.contains(seen) and [seen[key].max() for key in CAMERAS] == [0, 1, 2, 3]
    extractor = {"features_extractor_kwargs": {"cnn_output_dim": 4}}
    assert CAMRL(suite, "A2C", n_steps=2, policy_kwargs=extractor).learn(4).models["open_drawer"]._n_updates


def test_the_docs_example_trains_and_loads(stand_in, monkeypatch):
    model = run_example("rlbench_suite", 210, monkeypatch)["model"]
    model.save("model")
    assert all(each._n_updates for each in model.models.values())
    assert CAMRL.load("model").evaluate(1) == model.evaluate(1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": ["reach_targt"]}, "Did you mean 'reach_target'"),
        ({"observation": "pixels"}, "observation must be"),
        ({"time_limit": 0}, "time_limit must be"),
    ],
)
def test_bad_input_is_named(stand_in, settings, message):
    with pytest.raises(ValueError, match=message):
        rlbench_suite(**settings)


@pytest.mark.skipif(INSTALLED, reason="RLBench is installed")
def test_without_rlbench_the_error_says_what_to_install():
    with pytest.raises(ImportError, match="CoppeliaSim"):
        rlbench_suite()


@pytest.mark.skipif(not INSTALLED, reason="needs RLBench and CoppeliaSim")
def test_on_the_simulator():
    suite = rlbench_suite(time_limit=5)
    for name in suite.names:
        with closing(suite.make_task(name)) as env:
            assert env.observation_space.contains(env.reset(seed=0)[0])
            assert env.observation_space.contains(env.step(env.action_space.sample())[0])
    assert list(CAMRL(suite, "A2C").learn(100).evaluate(1).success_rate) == TASKS
