import gymnasium as gym
import numpy as np
import pytest
import yaml

from sb3_camrl import CAMRL, Distral, MultiTaskPPO, MultiTaskSAC, PCGrad, SoftModule, TaskSet
from sb3_camrl.multitask.defaults import hyperparams_file
from sb3_camrl.suites import SUITES


@pytest.mark.parametrize("suite", SUITES)
def test_every_suite_trains_saves_and_loads(suite):
    model = CAMRL(suite.removesuffix("-v0"), seed=0, **({} if "MiniGrid" in suite else {"learning_starts": 10}))
    model.learn(200).save("model")
    loaded, env = CAMRL.load("model"), gym.make(suite)
    for _ in model.task_names:
        observation, _ = env.reset()
        assert env.observation_space.contains(observation)
        actions = [each.predict(observation, deterministic=True)[0] for each in (model, loaded)]
        np.testing.assert_array_equal(*actions)
    assert model.engine == "stacked" and all(each._n_updates for each in model.models.values())


def test_camrl_and_independent_have_the_same_learners():
    camrl, independent = (yaml.safe_load(hyperparams_file(name).read_text()) for name in ("camrl", "independent"))
    assert camrl == independent and camrl.keys() == {*SUITES, "default"}


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("cls", [MultiTaskSAC, MultiTaskPPO, Distral, PCGrad, SoftModule])
def test_every_baseline_has_settings_that_train_on_every_suite_that_it_fits(cls, suite):
    entries = yaml.safe_load(hyperparams_file(cls.zoo_name).read_text())
    if cls is MultiTaskSAC and "MiniGrid" in suite:
        with pytest.raises(ValueError, match="Use MultiTaskPPO"):
            cls(suite)
        return
    brief = {"learning_starts": 2} if entries[suite]["algo"] == "SAC" else {"n_steps": 4, "batch_size": 4}
    assert cls(suite, envs_per_task=1, **brief).learn(40).model._n_updates > 0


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
