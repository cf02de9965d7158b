import numpy as np
import pytest
import torch as th
from metaworld.policies import ENV_POLICY_MAP

from sb3_camrl import CAMRL
from tests.toys import weights

pytest.importorskip("envpool")


@pytest.mark.filterwarnings("ignore:Constant.s. may be too high")
def test_scripted_experts_see_their_goals_and_succeed_on_envpool():
    model = CAMRL("MT10", simulator="envpool", seed=0, envs_per_task=1, max_episode_steps=200)
    env, experts = model.get_env(), [ENV_POLICY_MAP[name]() for name in model.task_names]
    observation = env.reset()
    for step in range(200):
        actions = [expert.get_action(row.copy()) for expert, row in zip(experts, observation["obs"], strict=True)]
        observation, _, dones, infos = env.step(np.clip(actions, -1, 1))
        assert dones.tolist() == [step == 199] * 10
    assert sum(info["is_success"] for info in infos) >= 9 and all(info["TimeLimit.truncated"] for info in infos)
    for info, first in zip(infos, observation["obs"], strict=True):  # the reset came in the same step
        assert np.array_equal(first[:18], first[18:36]) and not np.allclose(info["terminal_observation"]["obs"], first)


@pytest.mark.parametrize("suite", ["MiniGridRemapped", "MiniGridDecoy"])
def test_random_play_scores_on_envpool_as_on_the_official_envs(suite):
    def lava_gap_episodes(simulator):
        env = CAMRL(suite, simulator=simulator, seed=0, envs_per_task=4).get_env()
        env.reset()
        rng, episodes = np.random.default_rng(0), {2: [], 6: []}
        for _ in range(400):
            moves = rng.choice(3, 32, p=[0.2, 0.2, 0.6])
            twins = np.arange(32) % 8 >= 4
            _, _, dones, infos = env.step((moves - 3 * twins * (suite == "MiniGridRemapped")) % 7)
            for slot in np.flatnonzero(dones):
                summary = infos[slot]["episode"]
                episodes.get(slot % 8, []).append([summary["r"], summary["l"] / 100, infos[slot].get("is_success", -1)])
        return [np.mean(rows, axis=0) for rows in episodes.values()]

    official = lava_gap_episodes("official")
    np.testing.assert_allclose(lava_gap_episodes("envpool"), official, atol=0.1)
    assert official[0][0] > 0.05


def test_one_seed_gives_one_run_and_a_saved_model_can_move_to_the_official_envs():
    first, again = (CAMRL("MiniGridLadder", simulator="envpool", seed=1).learn(4096) for _ in range(2))
    assert th.equal(weights(first), weights(again))
    first.set_env(first.get_env())
    first.learn(4096).save("model")
    assert CAMRL.load("model", simulator="official").get_env().has_attr("task_set")


def test_missions_on_envpool_name_one_colour_and_one_object():
    missions = CAMRL("MiniGrid9", simulator="envpool", seed=0).get_env().reset()["obs"][4::9, -9:]
    assert (missions[:, :6].sum(axis=1) == 1).all() and (missions[:, 6:8].sum(axis=1) == 1).all()
    assert len(np.unique(missions, axis=0)) > 3
