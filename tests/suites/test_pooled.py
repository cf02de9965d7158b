import csv

import numpy as np
import pytest
import torch as th
from metaworld.policies import ENV_POLICY_MAP

from sb3_camrl import CAMRL, TaskSet, metaworld_suite
from sb3_camrl.multitask.pausing import step_some
from sb3_camrl.suites import SUITES
from sb3_camrl.suites.batches import OfficialBatch, PoolBatch
from tests.control.test_freeze import TakingTurns
from tests.toys import ROOT, weights

pytest.importorskip("envpool")

MIXED = ["reach-v3", "door-lock-v3", "push-v3"]


def measured(simulator):
    rows = csv.DictReader((ROOT / f"benchmarks/results/simulators_{simulator}.csv").read_text().splitlines())
    return {row["task"]: row["differs"] == "1" for row in rows}


def test_every_task_has_been_compared_and_those_that_differ_are_listed():
    ports = metaworld_suite(["reach-v3"]).make_pooled_env.args[0]
    assert {name: type(ports["reach-v3"])(name).port_differs for name in ENV_POLICY_MAP} == measured("metaworld")
    makers = [TaskSet(suite).make_pooled_env for suite in SUITES if suite.startswith("MiniGrid")]
    levels = [each for maker in filter(None, makers) for each in maker.args[0].items()]
    assert {name + " with mission" * level.mission: level.port_differs for name, level in levels} == measured(
        "minigrid"
    )


@pytest.mark.filterwarnings("ignore:Constant.s. may be too high")
@pytest.mark.parametrize("name", ["button-press-topdown-wall-v3", "dial-turn-v3", "door-lock-v3"])
def test_a_task_whose_port_differs_pays_the_official_rewards(name, one_goal):
    tasks, expert = metaworld_suite([name]), ENV_POLICY_MAP[name]()
    env, official = CAMRL(tasks, simulator="envpool", seed=0, envs_per_task=1).get_env(), tasks.make_task(name)
    (observation,) = env.reset()["obs"]
    np.testing.assert_array_equal(observation, official.reset()[0])
    for _ in range(100):
        action = np.clip(expert.get_action(observation), -1, 1).astype(np.float32)
        observation, reward, *_ = official.step(action)
        assert env.step(action[None])[1] == pytest.approx([reward], rel=1e-5)


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_mixed_set_trains_by_turns_and_the_log_names_the_official_tasks(verbose, capsys, one_goal):
    brief = {"envs_per_task": 2, "epoch_steps": 8, "max_episode_steps": 6, "verbose": verbose}
    model = CAMRL(metaworld_suite(MIXED), simulator="envpool", director=TakingTurns(), seed=0, **brief).learn(72)
    assert [type(batch) for batch in model.get_env().unwrapped.batches] == [PoolBatch, OfficialBatch, PoolBatch]
    assert [episode["l"] for episode in model.ep_info_buffer] == [6] * 12
    assert capsys.readouterr().out.count("Training door-lock-v3 on the official simulator") == 1


def test_a_rest_changes_no_episode_and_costs_no_step(one_goal):
    def door_lock_and_reach(rests):
        model = CAMRL(metaworld_suite(MIXED), simulator="envpool", seed=0, envs_per_task=2, max_episode_steps=4)
        env, seen, actions = model.get_env(), [[], []], np.full((6, 4), 0.5, np.float32)
        env.reset()
        if rests:
            env.unwrapped.batches[2] = None  # so that touching it raises
        for tasks in [[0], [1], [0, 1]] * 3 if rests else [[0, 1, 2]] * 6:
            observations, rewards, dones, _ = step_some(env, actions, np.isin(np.arange(6) % 3, tasks))
            for task in set(tasks) - {2}:
                seen[task].append(np.c_[observations["obs"], rewards, dones][task::3])
        return np.array(seen)

    rested = door_lock_and_reach(rests=True)
    np.testing.assert_array_equal(rested, door_lock_and_reach(rests=False))
    assert (rested[..., -1] == (np.arange(6) == 3)[:, None]).all()


def test_isolation_is_named_where_it_is_the_cause():
    with pytest.raises(ValueError, match="cannot go with isolate=True"):
        CAMRL(TaskSet("MiniGridDecoy", isolate=True), simulator="envpool")


@pytest.mark.filterwarnings("ignore:Constant.s. may be too high")
def test_scripted_experts_see_their_goals_and_succeed_on_envpool(one_goal):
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


@pytest.mark.parametrize("rule", ["any", "last"])
def test_a_hand_that_reaches_the_goal_and_leaves_succeeds_only_if_any_step_counts(rule, one_goal):
    settings = {"simulator": "envpool", "envs_per_task": 1, "max_episode_steps": 90, "success": rule, "seed": 0}
    env = CAMRL(metaworld_suite(["reach-v3"]), **settings).learn(1).get_env()
    observations = env.reset()
    for step in range(90):
        state = observations["obs"][0]
        move = 10 * (state[-3:] - state[:3]) if step < 60 else [0, -1, 0]
        observations, _, dones, infos = env.step(np.append(move, 0).clip(-1, 1)[None].astype(np.float32))
    assert dones[0] and infos[0]["is_success"] == (rule == "any")
