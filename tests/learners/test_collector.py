from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule

from sb3_camrl import CAMRL, Independent
from sb3_camrl.learners.algorithms import ALGORITHMS
from tests.toys import ALGOS, SMALL, Aim, Fixed, aims, logged, small, weights


@pytest.mark.parametrize("cls", [Independent, CAMRL])
@pytest.mark.parametrize(
    ("algo", "env_id", "n_envs", "extra"),
    [
        ("SAC", "Pendulum-v1", 1, {}),
        (
            "SAC",
            "Pendulum-v1",
            2,
            {"n_steps": 3, "action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))},
        ),
        ("SAC", "Pendulum-v1", 1, {"use_sde": True, "sde_sample_freq": 2, "train_freq": 3, "gradient_steps": -1}),
        ("TD3", "Pendulum-v1", 2, {"action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))}),
        ("DDPG", "Pendulum-v1", 1, {"action_noise": NormalActionNoise(np.zeros(1), np.ones(1)), "n_steps": 2}),
        ("TQC", "Pendulum-v1", 1, {"use_sde": True, "use_sde_at_warmup": True, "sde_sample_freq": 4}),
        ("CrossQ", "Pendulum-v1", 1, {"use_sde": True}),
        ("DiscreteSAC", "CartPole-v1", 2, {"prioritized_replay": True, "importance_exponent": 1.0}),
        ("A2C", "CartPole-v1", 2, {}),
        ("A2C", "Pendulum-v1", 1, {"use_sde": True}),
        ("PPO", "CartPole-v1", 1, {}),
        ("PPO", "Pendulum-v1", 2, {}),
    ],
)
def test_one_task_reproduces_stock_learn(cls, algo, env_id, n_envs, extra):
    make = partial(gym.make, env_id, max_episode_steps=17)
    settings = SMALL[algo] | extra | {"seed": 3, "device": "cpu", "learning_rate": LinearSchedule(1e-3, 0, 1)}
    ours = cls(make, algo, envs_per_task=n_envs, engine="sb3", policy_kwargs={"net_arch": [8]}, **settings).learn(80)
    stock_class = ALGORITHMS[algo]
    stock = stock_class("MlpPolicy", make_vec_env(make, n_envs), policy_kwargs={"net_arch": [8]}, **settings).learn(80)
    # Values at a time limit come from one batch here and from single rows in SB3, which can round differently.
    tolerance = 1e-6 if algo in ("A2C", "PPO") and n_envs > 1 else 0
    th.testing.assert_close(weights(ours)[0], weights(stock), rtol=0, atol=tolerance)


@pytest.mark.parametrize("engine", ["sb3", "stacked"])
@pytest.mark.parametrize("algo", ALGOS)
def test_camrl_without_pulls_and_probes_is_independent(algo, engine):
    transfer_off = small(algo, engine=engine, pull_strength=0, probe_share=0).learn(180)
    independent = small(algo, cls=Independent, engine=engine).learn(180)
    assert th.equal(weights(transfer_off), weights(independent))
    assert not th.equal(weights(small(algo, engine=engine, probe_share=0).learn(180)), weights(independent))


@pytest.mark.parametrize("engine", ["sb3", "stacked"])
@pytest.mark.parametrize("algo", ALGOS)
def test_one_seed_gives_one_run(algo, engine):
    first, again, other = (small(algo, engine=engine, seed=seed).learn(180) for seed in (1, 1, 2))
    assert th.equal(weights(first), weights(again)) and np.array_equal(first.transfer_matrix, again.transfer_matrix)
    assert not th.equal(weights(first), weights(other))


@pytest.mark.parametrize("algo", ALGOS)
def test_num_timesteps_is_what_the_envs_counted_probes_included(algo):
    made = []

    def make():
        made.append(Aim())
        return made[-1]

    model = small(algo, {"a": make, "b": make, "c": make}, envs_per_task=2).learn(3000)
    assert model.num_timesteps == sum(env.steps_taken for env in made) == 3000
    assert model.task_steps == dict.fromkeys("abc", 1000)
    assert 0.035 < logged(model)["curriculum/probe_steps"] / 3000 < 0.055


@pytest.mark.parametrize("engine", ["sb3", "stacked"])
def test_probes_are_played_by_the_source_and_kept_from_the_targets_statistics(engine):
    task = partial(Aim, actions=gym.spaces.Discrete(3))
    model = small("PPO", {"a": task, "b": task}, engine=engine, learning_rate=0.0, probe_share=0.3, envs_per_task=2)
    for action, each in zip((0, 2), model.models.values(), strict=True):  # action 2 is never rewarded
        each.policy.action_net.bias.data[action] = 100
    seen = set()

    def watch(local, _):
        seen.update(zip(local["tasks"], local["probing"], local["actions"], strict=True))
        return True

    model.learn(800, watch)
    assert seen == {(0, False, 0), (0, True, 2), (1, True, 0), (1, False, 2)}
    evidence = model.director.coordinator.evidence
    assert evidence.own_return[1] == 0 < evidence.leads()[0, 1]
    assert logged(model)["return/b"] == 0


@pytest.mark.parametrize("engine", ["sb3", "stacked"])
@pytest.mark.parametrize("algo", ["A2C", "PPO"])
def test_on_policy_learners_do_not_learn_from_probes(algo, engine):
    def run(poison):
        model = small(algo, engine=engine, envs_per_task=2, probe_share=0.3, use_planner=True, pull_strength=0)

        def spoil(local, _):
            local["rewards"][local["probing"]] += poison
            return True

        return model.learn(720, spoil)

    clean, poisoned = run(0), run(1000)
    assert logged(clean)["curriculum/probe_steps"] > 100
    assert th.equal(weights(clean), weights(poisoned))


@pytest.mark.parametrize("schedule", ["sequential", "lockstep"])
def test_anchors_are_fresh_only_in_the_sequential_schedule(schedule):
    """With a pull that dwarfs the loss, one SGD step lands on the anchor. So c moves to b, and a to where c is."""
    director = Fixed(learning=["c", "a"], transfer={("b", "c"): 1, ("c", "a"): 1})
    settings = {"learning_rate": 1e-7, "pull_strength": 0.5e7, "shared_init": False, "learning_starts": 0}
    policy_kwargs = {"net_arch": [8], "optimizer_class": th.optim.SGD}
    model = small("SAC", schedule=schedule, engine="sb3", director=director, policy_kwargs=policy_kwargs, **settings)
    before = {name: each.actor.mu.weight.clone() for name, each in model.models.items()}
    model.learn(10)
    th.testing.assert_close(model.models["c"].actor.mu.weight, before["b"])
    th.testing.assert_close(model.models["a"].actor.mu.weight, before["b" if schedule == "sequential" else "c"])


@pytest.mark.parametrize("engine", ["sb3", "stacked"])
def test_fresh_anchors_follow_the_sources_within_an_epoch(engine):
    def run(**settings):
        return weights(small("A2C", engine=engine, use_planner=False, mode_switch=False, **settings).learn(240))

    # An epoch of one round has fresh anchors anyway. Two such epochs pass before the longer ones' first pull.
    every_round = run(epoch_steps=10, solo_epochs=2, fresh_anchors=False)
    assert th.equal(run(epoch_steps=20), every_round)
    assert not th.equal(run(epoch_steps=20, fresh_anchors=False), every_round)


@pytest.mark.parametrize("algo", ["PPO", "DiscreteSAC"])
def test_learners_get_signs_and_lost_lives_while_the_log_keeps_true_scores(algo):
    class Lives(Aim):
        def step(self, action):
            observation, _, terminated, truncated, _ = super().step(action)
            return observation, 25.0, terminated, truncated, {"life_lost": self.time == 2}

    task = partial(Lives, actions=gym.spaces.Discrete(2))
    model = small(algo, {"a": task}, reward_scale="sign", terminal_on_life_loss=True).learn(20)
    assert [episode["r"] for episode in model.ep_info_buffer] == [125] * 4 and model.evaluate(1).mean_return["a"] == 125
    if algo == "PPO":
        buffer = model.models["a"].rollout_buffer
        assert buffer.episode_starts[:6, 0].tolist() == [1, 0, 1, 0, 0, 1] and buffer.returns[
            1
        ].item() == pytest.approx(1)
    else:
        inner, batches, sample = model.models["a"], [], model.replay_buffer["a"].sample
        inner.replay_buffer.sample = lambda _, env, *__: batches.append(env) or sample(16, env)
        model.learn(5, reset_num_timesteps=False)
        batch = inner.replay_buffer.gather(np.array([0, 2]), batches[0], n_steps=3, gamma=0.5)
        assert (batch.rewards.tolist(), batch.discounts.tolist()) == ([1.5, 1.75], [0, 0.125])


def test_schedules_span_the_whole_run_and_never_go_negative():
    progress = []
    small("PPO", learning_rate=lambda left: progress.append(left) or 1e-3 * left, engine="sb3").learn(250)
    assert sorted(set(progress), reverse=True) == pytest.approx([1, 0.76, 0.52, 0.28, 0.04, 0])


@pytest.mark.parametrize(("algo", "actions"), [("SAC", None), ("PPO", None), ("A2C", spaces.Discrete(3))])
def test_trials_play_the_same_episodes_through_sb3s_policy_as_a_callback_makes_them(algo, actions):
    def episodes(callback):
        director = Fixed(trials=[("a", "b", 3, 100), ("c", "c", 2, 100)])
        small(algo, aims(actions=actions), director=director, envs_per_task=2).learn(100, callback)
        return director.episodes()

    watched = episodes(lambda *_: True)
    assert len(watched) >= 20 and episodes(None) == watched
