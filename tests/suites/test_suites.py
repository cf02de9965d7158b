from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import yaml
from metaworld.env_dict import MT25_V3, MT50_V3
from minigrid.core.constants import IDX_TO_COLOR

from sb3_camrl import CAMRL, Distral, Independent, MultiTaskPPO, MultiTaskSAC, PCGrad, SoftModule, TaskSet
from sb3_camrl.algorithm.hyperparams import hyperparams_file, packaged_entries
from sb3_camrl.registry import ALGORITHMS
from sb3_camrl.suites import SUITES
from tests.toys import Aim, Noise, small, stored

LARGE = {"MT25-v0": MT25_V3, "MT50-v0": MT50_V3}  # MT10's code and settings, and a minute's work to train


@pytest.mark.parametrize("suite", LARGE)
def test_the_large_benchmarks_have_the_official_tasks_in_mt10s_spaces(suite):
    tasks = TaskSet(suite)
    assert (tasks.names, tasks.observation_space.shape, tasks.action_space.shape) == (list(LARGE[suite]), (39,), (4,))


@pytest.mark.parametrize("suite", [suite for suite in SUITES if suite not in (*LARGE, "DMC19-v0")])  # see test_dmc.py
def test_every_suite_trains_saves_loads_and_evaluates(suite, monkeypatch, one_goal):
    if "DMC" in suite:
        pytest.importorskip("envpool")
    brief = {"n_steps": 4, "batch_size": 4} if "MiniGrid" in suite else {"learning_starts": 2, "batch_size": 4}
    model = CAMRL(suite.removesuffix("-v0"), seed=0, envs_per_task=1, **brief)
    model.learn(8 * len(model.task_names)).save("model")
    loaded, observations = CAMRL.load("model"), model._last_obs
    assert model.observation_space.contains({key: batch[-1] for key, batch in observations.items()})
    np.testing.assert_array_equal(*(each.predict(observations, deterministic=True)[0] for each in (model, loaded)))
    assert model.engine == ("sb3" if "Atari" in suite else "stacked")
    assert all(each._n_updates for each in model.models.values())
    make_task = TaskSet.make_task
    monkeypatch.setattr(TaskSet, "make_task", lambda *arguments: gym.wrappers.TimeLimit(make_task(*arguments), 3))
    scores = loaded.evaluate(1).mean_return
    assert list(scores) == model.task_names and np.isfinite(list(scores.values())).all()


def test_camrl_and_independent_have_the_same_learners():
    assert yaml.safe_load(hyperparams_file("camrl").read_text()).keys() == {*SUITES, "default"}
    assert Independent("PendulumFamily", rest=True).settings.items() <= CAMRL("PendulumFamily").settings.items()


@pytest.mark.parametrize("parent", [CAMRL, Independent, PCGrad])
def test_a_subclass_with_a_name_of_its_own_has_its_parents_settings(parent):
    mine = type("Mine", (parent,), {"zoo_name": "mine"})
    mine("PendulumFamily").save("mine")
    assert mine.load("mine").settings == parent("PendulumFamily").settings


@pytest.mark.parametrize("cls", [MultiTaskSAC, MultiTaskPPO, Distral, PCGrad, SoftModule])
def test_every_baseline_has_settings_for_every_suite_that_it_fits(cls, one_goal):
    entries = packaged_entries(cls.zoo_name)
    fitting = {suite for suite in SUITES if cls is not MultiTaskSAC or not suite.startswith(("MiniGrid", "Atari"))}
    assert entries.keys() == {*fitting, "default"}
    for suite in ("MetaWorld-v0", "PendulumConflict-v0", "MiniGrid9Families-v0", "Atari-v0"):  # the rest extend these
        if suite not in fitting:
            with pytest.raises(ValueError, match="Use MultiTaskPPO"):
                cls(suite)
            continue
        brief = {"learning_starts": 2} if entries[suite]["algo"] == "SAC" else {"n_steps": 4}
        model = cls(suite, envs_per_task=1, batch_size=4, **brief)
        assert model.learn(4 * len(model.task_names)).model._n_updates > 0
    sizes = {"MT10-v0": 10, "MT25-v0": 25, "MT50-v0": 50, "Atari10-v0": 10, "MiniGrid9-v0": 9}
    assert all(entries[suite]["n_envs"] % size == 0 for suite, size in sizes.items() if suite in fitting)


@pytest.mark.parametrize("name", ["care", "paco", "moore", "film", "gradnorm", "cagrad"])
def test_the_settings_of_the_other_baselines_build_for_vectors_and_images(name):
    entries = packaged_entries(name)
    assert entries.keys() == {*SUITES, "default"}
    image = partial(Noise, gym.spaces.Box(0, 255, (36, 36, 1), np.uint8), gym.spaces.Discrete(2))
    for suite, task in (("MT50-v0", Aim), ("Atari-v0", image)):
        network = {key: entries[suite][key] for key in ("algo", "policy", "policy_kwargs")}
        model = small(network.pop("algo"), dict.fromkeys("ab", task), ALGORITHMS[name], **network)
        assert model.learn(50).model._n_updates > 0


def play(suite, task, actions, seed=0):
    env = TaskSet(suite).make_task(task)
    env.reset(seed=seed)
    steps = []
    for action in actions:
        steps.append(env.step(action))
        if steps[-1][2] or steps[-1][3]:
            env.reset()
    return [np.array(column) for column in zip(*steps, strict=True)]


def test_pendulums_differ_in_gravity_and_in_the_torques_sign():
    family = TaskSet("PendulumFamily")
    assert [family.make_task(name).unwrapped.g for name in family.names] == [6, 8, 9, 10, 11, 12]
    torques = np.ones((5, 1), np.float32)
    np.testing.assert_array_equal(
        play("PendulumConflict", "g8", torques)[0], play("PendulumConflict", "g8-reversed", -torques)[0]
    )


def test_minigrid_twins_shift_the_actions_or_negate_the_reward():
    actions = np.random.default_rng(0).integers(3, size=600)
    observations, rewards, _, _, infos = play("MiniGridLadder", "LavaGapS5", actions)
    assert rewards.max() > 0 and [info["success"] for info in infos] == list(rewards > 0)
    np.testing.assert_array_equal(play("MiniGridRemapped", "LavaGapS5-remapped", (actions - 3) % 7)[0], observations)
    _, decoy_rewards, _, _, decoy_infos = play("MiniGridDecoy", "LavaGapS5-decoy", actions)
    assert list(decoy_rewards) == list(-rewards) and not any(decoy_infos)


def test_minigrid_one_hot_holds_each_cells_type_and_state():
    cells = TaskSet("MiniGridLadder").make_task("DoorKey-5x5").reset(seed=1)[0].reshape(7, 7, 14)
    image = gym.make("MiniGrid-DoorKey-5x5-v0").reset(seed=1)[0]["image"]
    np.testing.assert_array_equal(cells, np.dstack([np.eye(11)[image[..., 0]], np.eye(3)[image[..., 2]]]))


def test_minigrid9_shows_colours_and_what_the_mission_names():
    official, ours = gym.make("MiniGrid-Fetch-8x8-N3-v0"), TaskSet("MiniGrid9").make_task("Fetch-8x8-N3")
    for seed in range(5):
        image, observation = official.reset(seed=seed)[0]["image"], ours.reset(seed=seed)[0]
        np.testing.assert_array_equal(observation[686:-9].reshape(7, 7, 6), np.eye(6)[image[..., 1]])
        colour, kind = observation[-9:].nonzero()[0]
        assert (IDX_TO_COLOR[colour], ["key", "ball"][kind - 6]) == (
            official.unwrapped.targetColor,
            official.unwrapped.targetType,
        )


def test_minigrid9s_families_begin_with_their_easiest_levels():
    model = CAMRL("MiniGrid9Families", envs_per_task=1, n_steps=4, batch_size=4).learn(36)
    assert model.task_set.sources["DoorKey"].new_sampler().names[::3] == ["DoorKey-5x5", "DoorKey-16x16"]
    assert dict(stored(model)["group"]["samplers"])[model.task_names.index("DoorKey")]["odds"] == pytest.approx(
        [0.95, 0.05, 0, 0]
    )
