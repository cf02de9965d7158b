"""Variants of one simulator learn in one network, and each keeps a correction of it."""

import copy
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_camrl import CAMRL, FiLM, Independent, ResumeCallback, TaskFault, TaskSet, loss_hook
from sb3_camrl.curriculum.pooling import from_the_nearest
from sb3_camrl.learners.corrections import parameter_of
from sb3_camrl.multitask.normalization import evened
from tests.learners.test_stacked import feed
from tests.toys import ALGOS, DEVICE, Aim, Fixed, Noise, aims, group_of, small, weights

ALL = [["a", "b", "c"]]
with_every_algo = pytest.mark.parametrize("algo", ALGOS)


def pooled(algo="SAC", tasks=None, **settings):
    return small(algo, tasks, **{"pooling": ALL, "learning_rate": 3e-3} | settings)


def corrections(model):
    learners = group_of(model).learners
    return np.stack([np.concatenate([own["values"] for own in each.corrections.state().values()]) for each in learners])


class OtherAim(Aim):
    pass


# Who learns as one


@pytest.mark.parametrize("actions", [None, spaces.Discrete(2)])
def test_tasks_of_one_simulator_pool_on_the_defaults(actions):
    tasks = {
        "a": partial(Aim, 1, actions=actions),
        "other class": partial(OtherAim, actions=actions),
        "wrapped": lambda: gym.wrappers.TransformReward(Aim(1, actions=actions), lambda reward: 1000 * reward),
        "wider": partial(Aim, size=3, actions=actions),
        "own settings": partial(Aim, actions=actions),
    }
    model = CAMRL(tasks, task_kwargs={"own settings": {"gamma": 0.5}}, epoch_steps=20, seed=0)
    assert model.pools == model.learn(50).pools == [["a", "wrapped"]]
    assert str(model.events[0]) == "0: a pools with wrapped"


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling": False},
        {"rest": False},
        {"algo": "TD3"},
        {"engine": "sb3"},
        {"use_sde": True},
        {"shared_init": False},
        {"priors": {"a": {"b": 1.0}}},
    ],
)
def test_what_keeps_them_apart(settings):
    assert CAMRL(aims(), **settings).pools == []


@with_every_algo
def test_they_pool_with_a_named_learner_too(algo):
    assert CAMRL(aims(), algo).pools == ALL


@pytest.mark.parametrize("train_freq", [8, (8, "step")])
def test_the_default_learner_keeps_its_rate_of_updates(train_freq):
    assert CAMRL(aims(), train_freq=train_freq).gradient_steps == 2


def test_the_other_methods_and_the_suites():
    assert Independent(aims()).pools == CAMRL("PendulumFamily", reward_scale="auto").pools == []
    assert FiLM(aims()).pools == ALL


def test_isolated_tasks_are_told_apart_by_their_real_classes():
    model = CAMRL(TaskSet({"a": "CartPole-v1", "b": "CartPole-v0"}, isolate=True))
    model.get_env().close()
    assert model.pools == [["a", "b"]] and model.task_set.simulators["a"].endswith("CartPoleEnv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pooling": ["a", "b"]}, "lists of tasks, such as"),
        ({"pooling": "ab"}, "lists of tasks, such as"),
        ({"pooling": [["a", "d"]]}, "unknown task 'd'"),
        ({"pooling": [["a", "b"], ["b", "c"]]}, "task 'b' more than once"),
        ({"rest": False}, "only with rest=True"),
        ({"engine": "sb3"}, "cannot learn as one, because of engine='sb3'"),
        ({"algo": "TD3"}, "because of TD3"),
        ({"task_kwargs": {"b": {"gamma": 0.5}}}, "task_kwargs"),
    ],
)
def test_pools_that_cannot_be_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=message):
        pooled(**settings)


def test_pools_that_have_learned_apart_do_not_merge_once_they_could():
    model = pooled("A2C", dict.fromkeys("abcd", Aim), pooling=True)
    for task in "cd":
        model.models[task].gamma = 0.5
    model.learn(80).gamma = 0.9
    assert model.pools == model.learn(80, reset_num_timesteps=False).pools == [["a", "b"], ["c", "d"]]


def test_tasks_that_have_learned_in_sequence_pool_on_load_only_if_that_is_asked_for():
    CAMRL(aims(), "A2C", rest=True, schedule="sequential", pooling=False).learn(30).save("apart")
    CAMRL(aims(), "A2C", rest=True, schedule="sequential").learn(30).save("in_sequence")
    assert CAMRL.load("in_sequence", schedule="lockstep").pools == []
    assert CAMRL.load("apart", schedule="lockstep", pooling=True).pools == ALL


def test_each_member_receives_from_its_nearest_mates():
    points = np.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    sources = [np.flatnonzero(column).tolist() for column in from_the_nearest(points @ points.T).T]
    assert sources == [[1, 2], [0, 2], [0, 1], [2, 4], [2, 3]]
    np.testing.assert_allclose(from_the_nearest(np.eye(3)), (1 - np.eye(3)) / 2)


# The update


def test_a_pools_step_is_stock_sacs_on_a_network_with_the_corrections(monkeypatch):
    """The oracle is SB3's train() on the shared weights, with hooks that apply each row's correction."""
    tasks = dict.fromkeys("ab", partial(Noise, spaces.Box(-1, 1, (3,))))
    model = pooled("SAC", tasks, pooling=[["a", "b"]], ent_coef=0.2, pull_strength=0).learn(120)
    group, start = group_of(model), weights(model)
    group.routing.direct([0, 1], [[0, 1]], [0])
    plan = group.engines.plan_for_pool([0, 1])
    engine = plan.make(group.context, plan.members)
    trainer = engine._shared  # noqa: SLF001
    for each in trainer.folded:
        each.unfold()
    stock, tables = copy.deepcopy(model.models["a"]), [each.corrections.weights.clone() for each in trainer.folded]
    for each in trainer.folded:
        each.fold(np.ones(2, bool))

    def correct(table, place, module, inputs, outputs):
        g, c = table[:, 16 * place : 16 * (place + 1)].repeat_interleave(8, dim=0).chunk(2, dim=1)
        return (1 + g) * (outputs + c)

    for table, network in zip(tables, (stock.actor, stock.critic, stock.critic_target), strict=True):
        hidden = [each for each in network.modules() if getattr(each, "out_features", 0) == 8]
        for place, layer in enumerate(hidden):
            layer.register_forward_hook(partial(correct, table.requires_grad_(), place))
    for table, name in zip(tables, ("actor", "critic"), strict=False):
        optimizer, own = getattr(stock, name).optimizer, [each.corrections.state()[name] for each in group.learners]
        optimizer.add_param_group({"params": [table]})
        moments = {
            key: th.tensor(np.stack([each[key] for each in own]), device=DEVICE) for key in ("exp_avg", "exp_avg_sq")
        }
        optimizer.state[table] = moments | {"step": th.tensor(own[0]["step"])}

    steps, envs, noise = th.randint(60, (1, 2, 8)), th.zeros(1, 2, 8, dtype=int), th.randn(1, 2, 1, 16, 2).to(DEVICE)
    trainer.replay.refresh()
    *observed, rewards, discounts = (each[0] for each in trainer.replay.gather(steps[0], envs[0])[:5])
    samples, draws = ReplayBufferSamples(*observed, 0, rewards[:, None], discounts[:, None]), iter(noise[0, :, 0])
    monkeypatch.setattr(stock.replay_buffer, "sample", lambda *_, **__: samples)
    monkeypatch.setattr(th.distributions.normal, "_standard_normal", lambda *_, **__: next(draws))
    stock.train(1)
    tables[2].data.lerp_(tables[1].data, stock.tau)
    feed(trainer, steps, envs, noise)
    engine.update([0])  # one member's worth of steps

    observations, actions = th.randn(16, 3, device=DEVICE), th.rand(16, 2, device=DEVICE)
    for name, rows in (("a", slice(8)), ("b", slice(8, 16))):
        own = model.models[name]
        th.testing.assert_close(own.actor(observations, True)[rows], stock.actor(observations, True)[rows])
        for part in ("critic", "critic_target"):
            ours, theirs = (th.cat(getattr(each, part)(observations, actions), 1)[rows] for each in (own, stock))
            th.testing.assert_close(ours, theirs)
    assert (weights(model) - start).abs().amax(dim=1).min() > 1e-3


@with_every_algo
def test_members_share_their_output_layer_and_differ_by_a_gain_on_each_row(algo):
    policies = [each.policy for each in pooled(algo).learn(400).models.values()]
    heads, hidden = (
        th.stack([each.get_submodule(name).weight for each in policies])
        for name in (
            ("actor.mu", "actor.latent_pi.2") if algo == "SAC" else ("action_net", "mlp_extractor.value_net.2")
        )
    )
    gains = hidden[2] / hidden[0]
    assert (heads == heads[0]).all() and (gains - 1).abs().max() > 1e-3
    th.testing.assert_close(gains, gains[:, :1].expand_as(gains))


def test_sac_updates_for_all_members_and_ppos_rollouts_start_short():
    lone, pool = (small(pooling=pooling).learn(150).models["b"] for pooling in (False, ALL))
    assert (lone._n_updates, pool._n_updates) == (6, 18)
    lone, pool = (small("PPO", n_steps=96, pooling=pooling).learn(864).models["b"] for pooling in (False, ALL))
    assert (lone._n_updates, pool._n_updates) == (2 * 3, 2 * len([32, 32, 64, 64, 96]))


def test_the_pull_moves_each_correction_toward_its_sources():
    director = Fixed(pools=ALL, variants=["a"], transfer={("a", "b"): 0.5, ("c", "b"): 0.25})
    model = small("A2C", director=director, learning_rate=0.01, pull_strength=10, n_steps=5).learn(15)
    for learner, value in zip(group_of(model).learners, (1.0, 0.0, 4.0), strict=True):
        optimizer = learner.corrections.optimizer("actor critic", 64)
        parameter_of(optimizer).data[:] = value / 10
        optimizer.param_groups[0]["eps"] = 1e9  # so that the loss moves nothing
    model.learn(15)
    step = 0.01 * 10 * (0.5 * 0.1 + 0.25 * 0.4)  # the rate, the strength, and B
    np.testing.assert_allclose(corrections(model), np.repeat([[0.1], [step], [0.4]], 64, axis=1), atol=1e-6)


@pytest.mark.parametrize("actions", [None, spaces.Discrete(2)])
def test_a_listed_pool_learns_tasks_that_conflict_and_whose_rewards_differ_in_scale(actions):
    def scaled(sign, factor):
        return gym.wrappers.TransformReward(Aim(sign, actions=actions), lambda reward: factor * reward)

    factors = {"a": 1, "b": 100, "c": 0.01, "d": 1}
    tasks = {name: partial(scaled, sign, factors[name]) for name, sign in zip(factors, (1, 1, -1, -1), strict=True)}
    settings = {"envs_per_task": 4, "gamma": 0.3, "policy_kwargs": {"net_arch": [32, 32]}, "seed": 0}
    model = CAMRL(tasks, pooling=[list(tasks)], **settings).learn(5000)
    returns = model.evaluate(20, deterministic=True).mean_return
    assert model.pools == [list(factors)] and min(returns[name] / factors[name] for name in factors) > 4.2
    assert model.transfer_matrix.argmax(axis=0).tolist() == [1, 0, 3, 2]


# What a user does to a member


@with_every_algo
@pytest.mark.parametrize("task", ["a", "b"])
def test_a_member_that_is_frozen_in_mid_round_stays_as_it_is(algo, task):
    model, then = pooled(algo), []

    def freeze(*_):
        if model.num_timesteps == 201:
            model.freeze(task)
            then.append(model.get_parameters()[task])
        return True

    model.learn(400, freeze)
    now = model.get_parameters()[task]
    th.testing.assert_close(now["state_dicts"]["policy"], then[0]["state_dicts"]["policy"], atol=0, rtol=0)
    th.testing.assert_close(now["variables"], then[0]["variables"], atol=0, rtol=0)
    assert model.pools == [[name for name in "abc" if name != task]]


def test_a_member_with_given_weights_or_a_hook_leaves():
    model = pooled().learn(150)
    model.set_parameters({"b": small(seed=1).get_parameters()["b"]}, exact_match=False)
    given = weights(model)[1]
    assert model.learn(3).pools == [["a", "c"]] and th.equal(weights(model)[1], given)
    with loss_hook(model.models["c"], lambda: model.models["c"].actor.mu.bias.sum()):
        assert model.learn(150).pools == []


@pytest.mark.parametrize("task", ["a", "b"])
@pytest.mark.parametrize("moment", ["_on_training_start", "_on_rollout_start", "_on_step", "_on_rollout_end"])
def test_a_member_that_a_callback_writes_to_leaves_with_those_weights(task, moment):
    model, callback = pooled("PPO").learn(60), ConvertCallback(lambda *_: True)
    log_std, writes = model.models[task].policy.log_std, [-3.0]
    setattr(callback, moment, lambda: (writes and log_std.data.fill_(writes.pop())) is not None)
    assert model.learn(180, callback).pools == [[name for name in "abc" if name != task]]
    spreads = {name: each.policy.log_std.mean().item() for name, each in model.models.items()}
    assert spreads == pytest.approx({"a": 0, "b": 0, "c": 0, task: -3}, abs=0.2)


@with_every_algo
@pytest.mark.parametrize("task", ["a", "b"])
def test_the_mates_of_a_member_that_a_callback_sets_learn_on_as_one(algo, task):
    model, other, then = pooled(algo, epoch_steps=1000), small(algo, seed=1), []

    def give(*_):
        if model.num_timesteps == 201:
            model.set_parameters({task: other.get_parameters()[task]}, exact_match=False)
            then.append(weights(model))
        return True

    has_moved = (weights(model.learn(270, give)) != then[0]).any(dim=1)
    given, first, second = (weights(model.models[name])[-1] for name in sorted("abc", key=task.__ne__))
    assert has_moved.all() and given != first == second  # a bias of the output layer, which a pool shares


def test_a_copy_that_a_callback_makes_keeps_its_pools_until_it_is_written_to():
    model, copies = pooled(), []

    def copy_twice(*_):
        if model.num_timesteps == 150:
            copies.extend(copy.deepcopy(model) for _ in range(2))
        return True

    model.learn(180, copy_twice)
    copies[1].models["b"].actor.mu.bias.data += 1
    assert [each.learn(30).pools for each in copies] == [ALL, [["a", "c"]]]


@with_every_algo
def test_a_callback_that_only_looks_changes_nothing(algo):
    watched, plain = (pooled(algo, normalize_obs=True).learn(300, each) for each in (lambda *_: True, None))
    assert watched.pools == ALL and th.equal(weights(watched), weights(plain))


@pytest.mark.parametrize("task", ["a", "b"])
def test_a_members_own_setting_holds_from_the_next_update_and_for_it_alone(task):
    model, then = pooled("PPO", epoch_steps=200), []

    def edit(*_):
        if model.num_timesteps == 90:
            model.models[task].learning_rate = 0.0
            then.append(weights(model))
        return True

    has_moved = (weights(model.learn(180, edit)) != then[0]).any(dim=1)
    assert has_moved.tolist() == [name != task for name in "abc"]


@pytest.mark.parametrize(("algo", "stock"), [("SAC", SAC), ("PPO", PPO)])
def test_a_member_exports_and_a_saved_pool_learns_on(algo, stock):
    model, observations = pooled(algo, normalize_obs=True).learn(300), np.float32(np.linspace([-1, 1], [1, 0], 5))
    model.export("c", "c.zip")
    expected = model.predict(observations, task="c", deterministic=True)[0]
    np.testing.assert_allclose(stock.load("c.zip").predict(observations, deterministic=True)[0], expected, atol=1e-6)
    model.save("model")
    loaded = CAMRL.load("model")
    assert loaded.pools == ALL and np.array_equal(corrections(loaded), corrections(model))
    assert loaded.learn(120).pools == ALL and not th.equal(weights(loaded), weights(model))
    assert CAMRL.load("model", pooling=False).pools == []
    assert CAMRL.load("model", pooling=[["b", "c"]]).learn(120).pools == [["b", "c"]]


def test_a_file_whose_pool_was_found_trains_on_under_the_stock_engine():
    small(reward_scale="auto", pooling=True).learn(150).save("model")
    assert CAMRL.load("model").pools == ALL
    assert CAMRL.load("model", engine="sb3").learn(150).pools == []
    assert CAMRL.load("model", schedule="sequential").pools == []


@with_every_algo
def test_a_resumed_pool_is_exact(algo):
    def run(folder, killed_at=None):
        def kill(*_):
            if model.num_timesteps == killed_at:
                raise SystemExit
            return True

        model = pooled(algo, normalize_obs=True, reward_scale="auto")
        return model.learn(600, [ResumeCallback(folder, save_freq=50), ConvertCallback(kill)])

    with pytest.raises(SystemExit):
        run("broken", killed_at=402)
    assert list(Path("broken").glob("*.zip"))
    assert th.equal(weights(run("broken")), weights(run("whole")))


def test_weights_that_break_do_not_reach_the_other_members():
    model = pooled()

    def damage(*_):
        if model.num_timesteps == 150:
            model.models["a"].critic.q_networks[0][0].bias.data[0] = th.nan
        return True

    with pytest.raises(TaskFault, match="'a'"):
        model.learn(300, damage)
    assert weights(model).isfinite().all() and np.isfinite(corrections(model)).all()
    assert weights(model.learn(150)).isfinite().all()


def test_close_reward_scales_become_one_and_distant_ones_stay():
    factors = np.array([1.0, 2.0, 2.5, 5.0, 2.5 * 30**0.5, 1000.0, 0.001])
    np.testing.assert_allclose(evened(factors), [2.5, 2.5, 2.5, 2.5, 2.5 * 30**0.25, 1000, 0.001])


def test_without_the_planner_a_member_receives_from_all_mates_alike():
    model = pooled("PPO", use_planner=False).learn(400)
    np.testing.assert_allclose(model.transfer_matrix, (1 - np.eye(3)) / 2)
    assert pooled("PPO").learn(400).transfer_matrix.max() == 1
