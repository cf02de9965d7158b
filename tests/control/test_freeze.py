from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecMonitor

from sb3_camrl import CAMRL, Directive, ResumeCallback, TaskSet
from tests.test_learning import Lock
from tests.toys import Aim, Fixed, aims, small, stored, weights

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
LEARNERS = [("SAC", "stacked"), ("SAC", "sb3"), ("PPO", "stacked"), ("A2C", "sb3"), ("TD3", "sb3"), ("CrossQ", "sb3")]


def drifting():
    """Its observations keep moving the pooled statistics."""
    env = Aim()
    return gym.wrappers.TransformObservation(env, lambda state: state + np.float32(env.steps_taken / 20), None)


def actions(model, task="a"):
    return model.predict(OBSERVATIONS, task=task, deterministic=True)[0]


@pytest.mark.parametrize(("algo", "engine"), LEARNERS)
def test_a_frozen_task_costs_nothing_and_acts_the_same_until_it_learns_on(algo, engine):
    env = Aim()
    model = small(algo, {"a": env, "b": drifting}, engine=engine, normalize_obs=True, reward_scale="auto").learn(80)
    model.freeze("a")
    before, acted, own_state = weights(model), actions(model), stored(model)["group"]["learners"][0]
    model.learn(60, reset_num_timesteps=False).save("model")
    assert model.task_steps == {"a": 40, "b": 100} and env.steps_taken == 40
    assert (weights(model) != before).any(dim=1).tolist() == [False, True]
    np.testing.assert_equal(stored(model)["group"]["learners"][0], own_state)
    loaded = CAMRL.load("model", device="cpu").learn(20)
    assert loaded.frozen == ["a"] and np.array_equal(actions(model), acted) and np.array_equal(actions(loaded), acted)
    if algo != "CrossQ":
        model.export("a", "a.zip")
        np.testing.assert_allclose(
            type(model.models["a"]).load("a.zip").predict(OBSERVATIONS, None, None, True)[0], acted, atol=1e-5
        )
    loaded.unfreeze("a")
    loaded.learn(2, lambda *_: np.testing.assert_allclose(actions(loaded), acted, atol=1e-5))  # which stops it
    assert loaded.frozen == [] and loaded.learn(80).task_steps == {"a": 40, "b": 40}
    assert not np.allclose(actions(loaded), acted, atol=1e-5)


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
@pytest.mark.parametrize("pinned", ["a", "b"])
def test_a_pull_makes_the_pupil_act_as_its_teacher_whatever_statistics_each_reads(engine, pinned):
    """With a pull that dwarfs the loss, one SGD step lands on the anchor."""
    settings = {"learning_rate": 1e-7, "pull_strength": 0.5e7, "shared_init": False, "learning_starts": 0}
    settings |= {"policy_kwargs": {"net_arch": [8], "optimizer_class": th.optim.SGD}, "epoch_steps": 5}
    director = Fixed()
    model = small("SAC", {"a": Aim, "b": drifting}, director=director, engine=engine, normalize_obs=True, **settings)
    model.learn(200).export(pinned, "own.zip")
    model.import_model(pinned, "own.zip")
    model.freeze("a")
    assert np.abs(actions(model, "a") - actions(model, "b")).max() > 0.1
    director.fields = {"transfer": {("a", "b"): 1}}
    model.learn(30, reset_num_timesteps=False)
    np.testing.assert_allclose(actions(model, "b"), actions(model, "a"), atol=0.02)


def test_a_frozen_task_teaches_a_lock_that_chance_would_never_open():
    fast = {"envs_per_task": 4, "batch_size": 40, "learning_rate": 0.01, "gamma": 0.9}
    small("PPO", {"short": partial(Lock, 2)}, **fast).learn(2400).export("short", "teacher.zip")
    model = small("PPO", {"short": partial(Lock, 2), "long": partial(Lock, 12)}, **fast | {"seed": 1})
    model.import_model("short", "teacher.zip")
    model.freeze("short")
    assert model.learn(3200).evaluate(20, deterministic=True).success_rate == {"short": 1, "long": 1}
    assert model.task_steps["short"] == 0 and not model.transfer_matrix[:, 0].any()


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_a_task_frozen_in_mid_round_stops_at_once_and_stays_so_through_a_resume(algo):
    def run(steps, *more):
        model = small(algo, normalize_obs=True, probe_share=0.3, evidence_caps=False)
        freeze = callbacks.ConvertCallback(lambda *_: model.num_timesteps != 141 or not model.freeze("b"))
        return model.learn(steps, [freeze, *more])

    straight = run(300)
    with pytest.raises(ZeroDivisionError):
        run(
            300, ResumeCallback("run", 150), callbacks.EveryNTimesteps(270, callbacks.ConvertCallback(lambda *_: 1 / 0))
        )
    resumed = run(300, ResumeCallback("run", 150))
    assert resumed.frozen == ["b"] and resumed.task_steps["b"] == 47 and th.equal(weights(resumed), weights(straight))


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_torchs_way_to_freeze_works_too(algo):
    model = small(algo, use_planner=False)
    model.models["a"].policy.requires_grad_(False)
    model.learn(80).save("model")
    loaded = CAMRL.load("model")
    assert loaded.frozen == ["a"] and loaded.task_steps["a"] == 0
    loaded.unfreeze("a")
    assert loaded.learn(120).models["a"]._n_updates > 0


def test_a_frozen_actor_stays_while_its_critic_learns():
    model = small("SAC", use_planner=False)
    model.models["a"].actor.requires_grad_(False)
    model.save("model")
    inner = (model := CAMRL.load("model", device="cpu")).models["a"]
    before = inner.actor.mu.bias.clone(), inner.critic.qf0[0].bias.clone()
    model.learn(120)
    assert th.equal(inner.actor.mu.bias, before[0]) and not th.equal(inner.critic.qf0[0].bias, before[1])


def test_sampled_scores_of_a_frozen_task_do_not_depend_on_the_others():
    model = small("A2C", {"a": "CartPole-v1", "b": "CartPole-v1"}, learning_rate=0.01)
    model.freeze("a")
    before, after = model.evaluate(3).mean_return, model.learn(200).evaluate(3).mean_return
    assert after["a"] == before["a"] and after["b"] != before["b"]


def test_what_cannot_be_frozen_or_learn_says_so():
    model = small("A2C")
    with pytest.raises(ValueError, match="Unknown task 'd'"):
        model.freeze("d")
    for task in "abc":
        model.freeze(task)
    with pytest.raises(ValueError, match=r"Nobody can learn.*\['a', 'b', 'c'\]"):
        model.learn(30)


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_callbacks_count_steps_and_episodes_while_slots_are_idle(algo):
    model, bar, told = small(algo), callbacks.ProgressBarCallback(), []
    model.freeze("b")
    watch = callbacks.ConvertCallback(lambda local, _: told.extend(local["new_obs"]["task"].argmax(axis=1)) or True)
    model.learn(240, [bar, watch, callbacks.CheckpointCallback(40, "saves")])
    assert bar.pbar.n == 240 and np.bincount(told).tolist() == [120, 0, 120]
    assert [CAMRL.load(f"saves/rl_model_{steps}_steps").num_timesteps for steps in (120, 240)] == [120, 240]
    assert model.learn(3000, callbacks.StopTrainingOnMaxEpisodes(2)).num_timesteps == 30


class Counting(gym.Env):
    """Shows the step within its episode."""

    observation_space, action_space = spaces.Box(0, 7, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, False, self.time == 7, {}


class TakingTurns:
    def __init__(self):
        self.turn = 0

    def direct(self, report):
        self.turn += 1
        return Directive(learning=[report.names[self.turn % len(report.names)]])


@pytest.mark.filterwarnings("ignore:.*wrapped with a `Monitor`")
@pytest.mark.parametrize("kind", ["dummy", "subprocess", "wrapped"])
def test_an_idle_slot_keeps_its_episode_where_it_is(kind):
    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}} if kind == "subprocess" else {}
    env = make_vec_env(TaskSet(dict.fromkeys("ab", Counting)).make_env, 2, **forked)
    env = VecMonitor(VecFrameStack(env, 2)) if kind == "wrapped" else env
    model = small("SAC", env, director=TakingTurns(), epoch_steps=5).learn(70)
    env.close()
    assert [(episode["r"], episode["l"]) for episode in model.ep_info_buffer] == [(7, 7)] * 10
    for buffer in model.replay_buffer.values():
        assert buffer.next_observations[:35, 0, -1].tolist() == [1, 2, 3, 4, 5, 6, 7] * 5
        assert kind != "wrapped" or buffer.next_observations[:35, 0, 0].tolist() == [0, 1, 2, 3, 4, 5, 6] * 5


def test_an_idle_pool_stands_still_too():
    pytest.importorskip("envpool")
    brief = {"envs_per_task": 2, "n_steps": 4, "batch_size": 8, "epoch_steps": 8, "max_episode_steps": 6}
    model = CAMRL("MiniGridDecoy", simulator="envpool", director=TakingTurns(), seed=0, **brief).learn(192)
    assert set(model.task_steps.values()) == {24}
    assert sum(episode["l"] for episode in model.ep_info_buffer) in range(170, 193)


def test_a_probe_that_is_handed_back_is_nobodys_episode(monkeypatch):
    monkeypatch.setattr("sb3_camrl.training.slots.LONG_EPISODE", 4)
    director = Fixed(probes={("a", "b"): 1})
    with pytest.warns(UserWarning, match="has lasted"):
        model = small("A2C", aims(), director=director, probe_share=0.3).learn(600)
    players = [episode.player for episode in director.episodes() if episode.task == 1]
    assert set(players) == {1, -1} and len(model.ep_info_buffer) == min(120 - players.count(-1), 100)
    assert stored(model)["group"]["probe_steps"] == 4 * players.count(-1)


def test_a_newcomer_acts_as_its_frozen_teacher():
    model = small("SAC", {"a": Aim, "b": drifting}, normalize_obs=True, shared_init=False).learn(100)
    for task in "ab":
        model.freeze(task)
        model.learn(200, reset_num_timesteps=False) if task == "a" else None
    returns = model.add_task("c", partial(Aim))
    assert model.frozen == ["a", "b"]
    np.testing.assert_allclose(actions(model, "c"), actions(model, max(returns, key=returns.get)), atol=1e-5)


def test_a_task_that_misses_steps_sits_out_the_round_and_the_last_freeze_ends_training():
    model = small("PPO")
    events = {15: partial(model.freeze, "b"), 29: partial(model.unfreeze, "b")}
    events[105] = lambda: [model.freeze(task) for task in "abc"]

    def act(*_):
        for step in [step for step in events if step <= model.num_timesteps]:
            events.pop(step)()
        return True

    model.learn(600, act)
    assert model.task_steps == {"a": 40, "b": 25, "c": 40} and model.frozen == ["a", "b", "c"]


def test_a_freeze_that_a_rerun_adds_is_kept():
    small("A2C").learn(60, ResumeCallback("run"))
    model = small("A2C")
    model.freeze("a")
    assert model.learn(100, ResumeCallback("run")).task_steps == {"a": 20, "b": 40, "c": 40}


def test_a_newcomer_keeps_acting_as_its_imported_teacher_before_any_statistics_exist():
    small("SAC", {"a": Aim}, seed=1).export("a", "stock.zip")
    model = small("SAC", {"a": Aim}, normalize_obs=True, learning_starts=999)
    model.import_model("a", "stock.zip")
    model.add_task("b", drifting)
    assert np.array_equal(actions(model.learn(60), "b"), actions(model, "a"))
    with pytest.raises(ValueError, match="Import its export"):
        model.import_model("a", model.models["b"])
