"""DeepMind Control on envpool, against dm_control."""

import subprocess
import sys
from ctypes.util import find_library
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from stable_baselines3 import SAC

from sb3_camrl import CAMRL, ResumeCallback, TaskSet, dmc_suite
from sb3_camrl.suites.batches import PoolBatch
from sb3_camrl.suites.dmc import DMC19, TASKS, ControlPort, ControlTask
from tests.toys import ROOT, weights

pytest.importorskip("envpool")
pytestmark = pytest.mark.filterwarnings("ignore:.*DISPLAY")
MIXED = ["cartpole-swingup", "quadruped-walk", "cup-catch"]
BRIEF = {"envs_per_task": 1, "learning_starts": 8, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}, "seed": 0}


@pytest.fixture
def official(monkeypatch):
    monkeypatch.setattr(np, "in1d", np.isin, raising=False)  # for the dm_control that goes with Meta-World's MuJoCo
    suite = pytest.importorskip("dm_control.suite")

    def load(name):
        body, _, task = name.partition("-")
        body = {"cup": "ball_in_cup", "pointmass": "point_mass"}.get(body, body)
        return suite.load(body, task.replace("-", "_"), {"random": 0})

    return load


def flat(observation):
    return np.concatenate([np.ravel(part) for part in observation.values()])


def angle(cos, sin):
    return np.arctan2(sin, cos)


def place_walker(physics, seen):
    bodies = angle(*seen[:14].reshape(7, 2).T)
    legs = [-np.diff(bodies[[0, *leg]]) for leg in ([1, 2, 3], [4, 5, 6])]
    physics.data.qpos[2:] = (np.r_[bodies[0], *legs] + np.pi) % (2 * np.pi) - np.pi
    physics.data.qpos[:2] = seen[14] - 1.3, 0


def place_reacher(physics, seen):
    physics.data.qpos[:] = seen[:2]
    physics.forward()
    physics.named.model.geom_pos["target", :2] = physics.named.data.geom_xpos["finger", :2] + seen[2:4]


def place_finger(physics, seen):
    physics.data.qpos[:] = *seen[:2], angle(seen[3], -seen[2])
    if len(seen) > 9:
        physics.named.model.site_pos["target", ["x", "z"]] = (
            physics.named.data.xanchor["hinge", ["x", "z"]] + seen[9:11]
        )


def place_positions(positions):
    return lambda physics, seen: np.copyto(physics.data.qpos, positions(seen, physics.model.nq))


# From a first observation, dm_control's state. The quadruped's tilt cannot be told from it.
PLACE = {
    "cartpole": place_positions(lambda seen, _: [seen[0], angle(*seen[1:3])]),
    "pendulum": place_positions(lambda seen, _: [angle(*seen[:2])]),
    "cup": place_positions(lambda seen, n: seen[:n]),
    "cheetah": place_positions(lambda seen, n: [0, *seen[: n - 1]]),
    "hopper": place_positions(lambda seen, n: [0, *seen[: n - 1]]),
    "walker": place_walker,
    "reacher": place_reacher,
    "finger": place_finger,
}
VELOCITIES_FROM = {"cartpole": 3, "pendulum": 2, "cup": 4, "cheetah": 8, "hopper": 6, "walker": 15, "reacher": 4}


def place(physics, name, seen):
    body = name.split("-")[0]
    PLACE[body](physics, seen.astype(float))
    physics.data.qvel[:] = seen[VELOCITIES_FROM.get(body, 4) :][: physics.model.nv]
    physics.forward()


@pytest.mark.parametrize("name", [name for name in DMC19 if name.split("-")[0] in PLACE])
def test_from_the_same_state_an_action_is_two_of_dm_controls_steps(name, official):
    ours, theirs = ControlTask(name), official(name)
    theirs.reset()
    # With this seed the finger touches nothing. Its contacts differ between MuJoCo 3.3 and envpool's 3.6.
    place(theirs.physics, name, ours.reset(seed=3)[0])
    for action in np.random.default_rng(0).uniform(-1, 1, (10, *ours.action_space.shape)).astype(np.float32):
        observation, reward, *_ = ours.step(action)
        first, second = theirs.step(action), theirs.step(action)
        np.testing.assert_allclose(observation, flat(second.observation), atol=0.01, rtol=0.01)
        assert reward == pytest.approx(first.reward + second.reward, abs=1e-3)


class PlayedOnce(ControlPort):
    action_repeat = 1


@pytest.mark.parametrize(
    "name", ["cup-catch", "reacher-hard", "finger-turn-hard", "hopper-hop", "pendulum-swingup", "quadruped-run"]
)
def test_the_best_states_of_random_play_and_some_others_earn_what_dm_control_pays(name, official):
    """The test above meets few rewards where they are sparse."""
    port, theirs, rng, steps = PlayedOnce(name), official(name), np.random.default_rng(0), []
    batch, rows = PoolBatch(port, 1, 0), np.zeros(1)
    for step in range(1000):
        if step % 10 == 0:
            batch.reset(rows)
            action = rng.choice([-1.0, 1.0], (1, *port.motors.shape))
        batch.send(action, rows)
        steps.append((action, *batch.receive()[:2]))
    actions, observations, rewards = map(np.concatenate, zip(*steps, strict=True))
    theirs.reset()
    for row in [*np.argsort(rewards)[-30:], *rng.choice(len(rewards), 30)]:
        physics, seen = theirs.physics, observations[row]
        if name.startswith("quadruped"):
            physics = SimpleNamespace(torso_velocity=partial(np.array, seen[44:47]), torso_upright=seen[47].item)
        else:
            physics.set_control(actions[row])
            place(physics, name, seen)
        assert rewards[row] == pytest.approx(theirs.task.get_reward(physics), abs=1e-3)
    assert rewards.max() > 0


def test_a_quadrupeds_motors_follow_dm_controls(official):
    ours, theirs = ControlTask("quadruped-run"), official("quadruped-run")
    ours.reset(seed=0)
    theirs.reset()
    theirs.physics.data.qpos[2] += 1
    bounds, action = theirs.action_spec(), np.linspace(-1, 1, 12, dtype=np.float32)
    for _ in range(2):
        expected = theirs.step(bounds.minimum + (action + 1) / 2 * (bounds.maximum - bounds.minimum)).observation
    observation = ours.step(action)[0]
    assert observation.shape == flat(expected).shape
    np.testing.assert_allclose(observation[32:44], expected["egocentric_state"][32:], atol=1e-6)  # the motors' states


@pytest.mark.parametrize("name", ["fish-swim", "fish-upright", "humanoid-walk", "quadruped-fetch", "pointmass-hard"])
def test_other_tasks_have_dm_controls_observations_in_its_order(name, official):
    assert ControlPort(name).keys == list(official(name).observation_spec())


def test_every_name_is_one_of_envpools_tasks():
    assert len({ControlPort(name).pool_id for name in TASKS if ControlTask(name).action_space.shape}) == 45
    assert TaskSet("DMC19").names == list(DMC19) and len(DMC19) == 19


def test_an_episode_is_cut_off_after_500_actions_and_obeys_its_seed():
    env = dmc_suite(["cartpole-balance"]).make_task("cartpole-balance")
    first, second, again = (env.reset(seed=seed)[0] for seed in (1, None, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, second)
    ends = [env.step(np.zeros(1, np.float32))[2:4] for _ in range(500)]
    assert ends == [(False, False)] * 499 + [(False, True)]


def test_batches_pad_small_bodies_and_play_as_single_envs_do():
    tasks = dmc_suite(MIXED)
    env = CAMRL(tasks, simulator="envpool", **BRIEF).get_env()
    env.reset()
    actions = np.linspace(-1, 1, 36, dtype=np.float32).reshape(3, 12)
    observations, rewards, _, _ = env.step(actions)
    for slot, name in enumerate(MIXED):
        single = tasks.make_task(name)
        seed = env.unwrapped.batches[slot].pool.config["seed"]
        single.np_random = SimpleNamespace(integers=lambda _, seed=seed: seed)
        single.reset()
        observation, reward, *_ = single.step(tasks.spaces.decode(name, actions[slot]))
        np.testing.assert_allclose(observations["obs"][slot], tasks.spaces.encode(name, observation), atol=1e-4)
        assert rewards[slot] == pytest.approx(reward, abs=1e-5)


def test_a_run_resumes_exactly_and_exports_on_a_bodys_own_spaces():
    def model():
        return CAMRL(dmc_suite(MIXED[::2]), epoch_steps=10, **BRIEF)

    whole = model().learn(80)
    model().learn(40, ResumeCallback("run"))
    assert th.equal(weights(model().learn(80, ResumeCallback("run"))), weights(whole))
    with pytest.warns(UserWarning, match="LayerNorm"):
        whole.export("cartpole-swingup", "cartpole.zip")
    observation = np.linspace(-1, 1, 5, dtype=np.float32)
    expected = whole.predict(observation, task="cartpole-swingup", deterministic=True)[0]
    np.testing.assert_allclose(
        SAC.load("cartpole.zip").predict(observation, deterministic=True)[0], expected, atol=1e-5
    )


def test_one_bodys_tasks_pool_beside_another_body():
    model = CAMRL(dmc_suite(["hopper-stand", "cheetah-run", "hopper-hop"]), **BRIEF)
    assert [sorted(pool) for pool in model.learn(45).pools] == [["hopper-hop", "hopper-stand"]]
    with pytest.raises(ValueError, match="cannot learn as one"):
        CAMRL(dmc_suite(["hopper-stand", "cheetah-run"]), pooling=[["hopper-stand", "cheetah-run"]], **BRIEF)


@pytest.mark.skipif(not find_library("EGL_mesa"), reason="no EGL driver")
def test_it_gives_pictures_without_a_screen():
    """In a process of its own, which MuJoCo ends if it finds no OpenGL."""
    env = "__import__('sb3_camrl').dmc_suite(['cup-catch']).make_task('cup-catch', 'rgb_array')"
    code = f"env = {env}; env.reset(); frame = env.render(); print(frame.shape, frame.std() > 10)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).strip() == "(240, 320, 3) True"


def test_bad_input():
    with pytest.raises(ValueError, match="Did you mean 'walker-walk'"):
        dmc_suite(["walker_walk"])
    with pytest.raises(TypeError, match="a list of names"):
        dmc_suite("walker-walk")
    with pytest.raises(ValueError, match=r"cup-catch takes actions of shape \(2,\)"):
        ControlTask("cup-catch").step(np.zeros(3))
