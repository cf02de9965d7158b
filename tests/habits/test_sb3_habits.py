"""What people do with an SB3 model works on ours, or is refused by name."""

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_camrl import CAMRL, Independent, MultiTaskPPO, MultiTaskSAC, PCGrad, ResumeCallback, TaskFamily, TaskSet
from tests.toys import Aim, Noise, aims, small, weights

PENDULUMS = {"a": "Pendulum-v1", "b": "Pendulum-v1"}


@pytest.mark.parametrize("kind", [{"engine": "stacked"}, {"engine": "sb3"}, {"cls": MultiTaskPPO}])
@pytest.mark.parametrize(
    ("name", "value", "keyword"),
    [("ent_coef", 0.5, "ent_coef"), ("clip_range", 0.001, "clip_range"), ("lr_schedule", 0.1, "learning_rate")],
)
def test_what_a_callback_sets_on_the_model_reaches_every_task(kind, name, value, keyword):
    def set_it(local, _):
        setattr(local["self"], name, value if name == "ent_coef" else ConstantSchedule(value))
        return True

    changed = weights(small("PPO", **kind).learn(60, set_it))
    assert th.equal(changed, weights(small("PPO", **kind | {keyword: value}).learn(60)))
    assert (changed != weights(small("PPO", **kind).learn(60))).any(dim=-1).all()


def test_settings_read_as_on_an_sb3_model_and_the_rest_say_where_they_are():
    model = small("SAC", task_kwargs={"a": {"gamma": 0.5}}).learn(90)
    assert (model.gamma, model.batch_size, model.lr_schedule(1), model._n_updates) == (0.99, 16, 3e-4, 2)
    assert small("SAC", cls=MultiTaskSAC).buffer_size == 2000 and not hasattr(model, "clip_range")
    for action in (lambda: model.policy, lambda: setattr(model, "actor", None)):
        with pytest.raises(AttributeError, match=r"use model\.models\[task\]"):
            action()
    with pytest.warns(UserWarning, match="pull_strength changes nothing"):
        model.pull_strength = 1
    with pytest.raises(ValueError, match="gamma must be"):
        model.gamma = 2
    model.models["b"].reward_scale = 0.1
    with pytest.raises(ValueError, match="'b': reward_scale is no setting"):
        model.learn(3)
    with pytest.raises(TypeError, match=r"Use policy\.save"):
        small("SAC", cls=MultiTaskSAC).policy.actor.save("actor")


@pytest.mark.parametrize("cls", [CAMRL, PCGrad])
def test_locals_hold_what_the_buffers_get(cls):
    def inner(model):
        return (model.model, slice(None)) if cls is PCGrad else (model.models["b"], slice(1, 2))

    seen = []
    model, rows = inner(small("PPO", PENDULUMS, cls).learn(40, lambda local, _: seen.append(dict(local)) or True))
    for name in ("values", "log_probs"):
        told = th.stack([step[name][rows] for step in seen]).flatten().sort().values
        np.testing.assert_array_equal(told, np.sort(getattr(model.rollout_buffer, name).ravel()))
    assert seen[0]["values"].shape == (2, 1)
    assert all(np.array_equal(step["clipped_actions"], step["actions"].clip(-2, 2)) for step in seen)
    model, rows = inner(small("SAC", PENDULUMS, cls).learn(10, lambda local, _: seen.append(dict(local)) or True))
    np.testing.assert_array_equal(seen[-1]["buffer_actions"][rows], model.replay_buffer.actions[4])
    np.testing.assert_allclose(seen[-1]["actions"], 2 * seen[-1]["buffer_actions"], atol=1e-6)


def test_the_training_env_reaches_into_the_tasks():
    env = CAMRL(PENDULUMS | {"family": TaskFamily(PENDULUMS)}).get_env()
    assert env.get_attr("g") == [10.0] * 3 and not env.has_attr("h")
    env.env_method("set_wrapper_attr", "g", 2.0, indices=[0, 2])
    for _ in range(8):  # the family's other member is made meanwhile
        env.reset()
        assert env.get_attr("g") == [2.0, 10.0, 2.0]
    assert env.envs[0].unwrapped.current_env().unwrapped.g == 2.0


@pytest.mark.parametrize(("cls", "algo"), [(CAMRL, "SAC"), (CAMRL, "PPO"), (MultiTaskSAC, "SAC")])
def test_set_random_seed_after_load_fixes_the_run(cls, algo):
    def run(seed):
        model = cls.load("model", device="cpu")
        model.set_random_seed(seed)
        return weights(model.learn(160))

    small(algo, PENDULUMS, cls, seed=None, max_episode_steps=5).save("model")
    assert th.equal(run(3), run(3)) and not th.equal(run(3), run(4))


def test_an_env_whose_reset_takes_only_a_seed():
    class Plain(Aim):
        def reset(self, seed=None):
            return super().reset(seed=seed)

    model = small("A2C", {"a": Plain, "family": TaskFamily({"x": Plain, "y": Plain})}).learn(40)
    assert list(model.evaluate(2).mean_return) == ["a", "family"]


def test_save_takes_exclude_and_include_and_keeps_plain_attributes():
    model = small("SAC", gamma=0.5, verbose=2).learn(30, log_interval=None)
    model.note, model.helper = {"lr": np.ones(2)}, partial(abs, -1)
    model.save("lean", exclude=["verbose", "gamma", "env"])
    model.save("full", exclude=["gamma", "note"], include=["gamma", "helper", "replay_buffer"])
    lean, full = CAMRL.load("lean"), CAMRL.load("full")
    assert (lean.verbose, lean.gamma, lean.get_env(), lean.replay_buffer) == (0, 0.99, None, None)
    assert lean.note["lr"].tolist() == [1, 1] and not hasattr(lean, "helper") and not hasattr(full, "note")
    assert (full.verbose, full.gamma, full.helper(), full.replay_buffer["b"].pos) == (2, 0.5, 1, 10)
    with pytest.raises(ValueError, match=r"include names \['nothing'\]"):
        model.save("bad", include=["nothing"])
    with pytest.warns(UserWarning, match="force_reset=False"):
        CAMRL.load("full", force_reset=False)


def test_one_discrete_action_is_an_array_as_in_sb3():
    action, _ = small("A2C", "CartPole-v1").predict(np.zeros(4))
    assert isinstance(action, np.ndarray) and action.shape == ()


def test_set_parameters_can_take_some_tensors():
    model, some = small("A2C"), {"b": {"state_dicts": {"policy": {"log_std": th.ones(1)}}}}
    model.set_parameters(some, exact_match=False)
    assert [each.policy.log_std.item() for each in model.models.values()] == [0, 1, 0]


@pytest.mark.parametrize("cls", [CAMRL, MultiTaskSAC])
def test_a_model_can_be_copied_and_pickled(cls):
    model = small("SAC", cls=cls).learn(90, lambda *_: True)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert th.equal(weights(twin), weights(model))
        assert not th.equal(weights(twin.learn(30, reset_num_timesteps=False)), weights(model))


@pytest.mark.parametrize(
    ("algo", "settings"), [("SAC", {"rest": True}), ("A2C", {}), ("PPO", {"engine": "sb3"}), ("SAC", {"cls": PCGrad})]
)
def test_a_callback_can_copy_the_model_and_the_copy_learns_on_by_itself(algo, settings):
    model, copies = small(algo, **settings), []

    def copy_once(*_):
        if not copies and model.num_timesteps > 130:
            copies.append((copy.deepcopy(model), weights(model)))
        return True

    final = weights(model.learn(240, copy_once))
    ((twin, at_the_time),) = copies
    assert th.equal(weights(twin), at_the_time) and not th.equal(at_the_time, final)
    assert not th.equal(weights(twin.learn(120, reset_num_timesteps=False)), at_the_time)
    assert th.equal(weights(model), final) and th.equal(final, weights(small(algo, **settings).learn(240)))


def test_the_curriculums_director_keeps_no_weights():
    sizes = [
        len(pickle.dumps(small("A2C", rest=True, policy_kwargs={"net_arch": [width]}).learn(180).director))
        for width in (4, 400)
    ]
    assert sizes[1] < 1.1 * sizes[0]


def test_a_buffer_that_shares_its_arrays_ends_its_last_episode_at_a_reset():
    shared = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    model = small("SAC", {"a": partial(Aim, length=7)}, **shared).learn(5).learn(5)
    assert model.replay_buffer["a"].dones[:10, 0].nonzero()[0].tolist() == [4]


@settings(max_examples=8)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "learning_rate": st.floats(1e-4, 1e-1),
            "gamma": st.floats(0, 1),
            "clip_range": st.floats(0.01, 1),
            "ent_coef": st.floats(0, 1),
            "n_epochs": st.integers(1, 3),
        },
    )
)
def test_a_setting_means_the_same_by_every_way_in(changes):
    build = partial(CAMRL, "PendulumConflict", "PPO", seed=0, device="cpu", n_steps=4, batch_size=4)
    (edited := build()).save("plain")
    for name, value in changes.items():
        setattr(edited, name, value)
    models = [
        build(**changes),
        build(algo_kwargs=changes),
        build(task_kwargs=dict.fromkeys(edited.task_names, changes)),
    ]
    models += [edited, CAMRL.load("plain", device="cpu", **changes), CAMRL.load("plain", None, "cpu", changes)]
    for model in models:
        model.set_random_seed(1)
        assert th.equal(weights(model.learn(24)), weights(models[0]))


@pytest.mark.parametrize(
    ("algo", "setting", "message"),
    [
        ("PPO", {"max_grad_norm": -1}, "positive"),
        ("PPO", {"max_grad_norm": 0}, "positive"),
        ("PPO", {"clip_range": float("nan")}, "positive"),
        ("PPO", {"clip_range": -0.2}, "positive"),
        ("PPO", {"clip_range": lambda _: -0.2}, "at least 0"),
        ("PPO", {"clip_range_vf": 0}, "positive"),
        ("PPO", {"vf_coef": -1}, "at least 0"),
        ("PPO", {"target_kl": -1}, "positive"),
        ("PPO", {"ent_coef": float("nan")}, "finite"),
        ("PPO", {"learning_rate": float("inf")}, "finite"),
        ("PPO", {"use_sde": "true"}, "True or False"),
        ("PPO", {"normalize_advantage": "False"}, "True or False"),
        ("PPO", {"sde_sample_freq": 0.5}, "whole number"),
        ("A2C", {"rms_prop_eps": 0}, "positive"),
        ("A2C", {"policy_kwargs": [64, 64]}, "a dict"),
        ("SAC", {"ent_coef": "automatic"}, "'auto'"),
        ("SAC", {"ent_coef": "auto_0"}, "positive"),
        ("SAC", {"target_entropy": float("nan")}, "finite"),
        ("SAC", {"action_noise": 0.1}, "NormalActionNoise"),
        ("TD3", {"policy_delay": 0}, "at least 1"),
        ("TD3", {"target_policy_noise": -1}, "at least 0"),
        ("TQC", {"top_quantiles_to_drop_per_net": -1}, "at least 0"),
    ],
)
def test_nonsense_is_refused_by_name(algo, setting, message):
    with pytest.raises(ValueError, match=f"{next(iter(setting))}.*{message}"):
        CAMRL(aims(), algo, **setting)


def test_one_folder_does_not_serve_a_loop_over_seeds():
    small("A2C", seed=1).learn(30, ResumeCallback("run"))
    with pytest.raises(ValueError, match="seed=1, not 2"):
        small("A2C", seed=2).learn(30, ResumeCallback("run"))
    assert small("A2C", seed=None).learn(60, ResumeCallback("run")).num_timesteps == 60


def test_evaluations_from_before_a_resume_are_kept_even_if_a_callback_is_added():
    for steps, more in ((60, []), (120, [CheckpointCallback(999, "saves")])):
        evaluation = EvalCallback(make_vec_env(TaskSet(aims()).make_env), None, None, 3, 10, "log", verbose=0)
        small("A2C", cls=Independent).learn(steps, [*more, ResumeCallback("run"), evaluation])
    saved = np.load("log/evaluations.npz")
    assert saved["timesteps"].tolist() == [30, 60, 90, 120] and saved["results"].shape == (4, 3)


def test_a_grid_of_discrete_observations_is_one_hot_encoded():
    model = small("A2C", {"board": partial(Noise, spaces.MultiDiscrete([[2, 3], [3, 2]]))}).learn(10)
    assert model.task_set.spaces.encode("board", np.array([[1, 0], [2, 1]])).nonzero()[0].tolist() == [1, 2, 7, 9]
    with pytest.raises(ValueError, match=r"'board'.*several axes"):
        model.export("board", "board")


def test_a_vec_env_of_different_envs_does_not_become_one_task_unnoticed():
    with pytest.raises(ValueError, match=r"differ in g: \[2.0, 9.0\].*pass \{name"):
        CAMRL(DummyVecEnv([partial(gym.make, "Pendulum-v1", g=g) for g in (2.0, 9.0)]))
    with pytest.warns(UserWarning, match="differ in g"):
        CAMRL(DummyVecEnv([partial(PendulumEnv, g=g) for g in (2.0, 9.0)]))
