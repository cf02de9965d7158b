from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch as th
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import SAC

from sb3_camrl import CAMRL, Independent, MultiTaskPPO, ResumeCallback
from sb3_camrl.cli.main import COMMANDS
from tests.toys import ALGOS, DEVICE, Aim, aims, small, stored, weights


def policy_weights(model):
    return [weights(each) for each in model.models.values()]


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
def test_each_task_learns_its_own_values(engine):
    """A reward of 1 for ever is worth scale / (1 - gamma)."""

    class Paid(Aim):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 1.0, *rest

    own = {"b": {"gamma": 0.75}, "c": {"reward_scale": 0.5}}
    fast = {"gamma": 0.5, "learning_rate": 0.02, "tau": 0.5, "ent_coef": 0.0, "train_freq": 1}
    model = small("SAC", dict.fromkeys("abc", Paid), Independent, task_kwargs=own, engine=engine, **fast).learn(300)
    values = [
        each.critic(th.zeros(1, 2, device=DEVICE), th.zeros(1, 1, device=DEVICE))[0].item()
        for each in model.models.values()
    ]
    assert values == pytest.approx([2, 4, 1], abs=0.15)


def test_tasks_that_cannot_share_a_stack_get_their_own(capsys):
    own = {"b": {"gamma": 0.9}, "c": {"learning_rate": 0.01, "learning_starts": 0}, "d": {"use_sde": True}}
    model = small("SAC", dict.fromkeys("abcd", Aim), task_kwargs=own, verbose=1).learn(200)
    printed = capsys.readouterr().out
    assert "stacked engine for ['a', 'c']" in printed and "stacked engine for ['b']" in printed
    assert "sb3 engine for ['d']: the stacked one does not implement use_sde" in printed
    assert [each._n_updates for each in model.models.values()] == [6, 6, 10, 6]


@settings(max_examples=8)
@given(algo=st.sampled_from(["SAC", "A2C"]), lengths=st.tuples(*[st.integers(1, 12)] * 3))
def test_rounds_of_any_lengths_give_equal_shares_and_whole_rounds(algo, lengths):
    key = "train_freq" if algo == "SAC" else "n_steps"
    own = {name: {key: length} for name, length in zip("abc", lengths, strict=True)}
    model = small(algo, cls=Independent, task_kwargs=own, **{"learning_starts": 0} if algo == "SAC" else {}).learn(90)
    steps = list(model.task_steps.values())
    assert sum(steps) == model.num_timesteps >= 90 and max(steps) - min(steps) <= max(lengths)
    assert [each._n_updates * length for each, length in zip(model.models.values(), lengths, strict=True)] == steps


@pytest.mark.parametrize("algo", ALGOS)
def test_a_run_of_unlike_tasks_saves_and_resumes_exactly(algo):
    def build():
        length = {"train_freq": 3} if algo == "SAC" else {"n_steps": 30}
        own = {"a": {"policy_kwargs": {"net_arch": [5]}, "reward_scale": "auto"}, "c": length}
        return small(algo, task_kwargs=own, probe_share=0.2, evidence_caps=False, normalize_obs=True)

    straight = build().learn(420)
    assert straight.transfer_matrix[1:, 1:].any() and not straight.transfer_matrix[0].any()
    build().learn(210, ResumeCallback("run"))
    resumed = build().learn(420, ResumeCallback("run"))
    resumed.save("model")
    for model in (resumed, CAMRL.load("model", device="cpu")):
        assert all(map(th.equal, policy_weights(model), policy_weights(straight)))
        np.testing.assert_equal(stored(model), stored(straight))
    with pytest.raises(ValueError, match="task_kwargs="):
        small(algo, probe_share=0.2, evidence_caps=False, normalize_obs=True).learn(420, ResumeCallback("run"))


def test_load_changes_the_common_setting_and_single_tasks():
    small("A2C", task_kwargs={"a": {"gamma": 0.1, "vf_coef": 0.2}, "b": {"gamma": 0.3}}).save("model")
    loaded = CAMRL.load("model", gamma=0.5, task_kwargs={"a": {"gamma": 0.7}})
    assert [(each.gamma, each.vf_coef) for each in loaded.models.values()] == [(0.7, 0.2), (0.3, 0.5), (0.5, 0.5)]


def test_in_yaml():
    entry = {"n_timesteps": 60, "n_envs": 6, "policy": "MlpPolicy", "task_kwargs": {"g8": {"gamma": 0.5}}}
    Path("mine.yml").write_text(
        yaml.safe_dump({"PendulumFamily-v0": entry}) + "    g9: {learning_rate: 1e-4, buffer_size: 1e3}\n"
    )
    COMMANDS["train"](["--env", "PendulumFamily-v0", "--conf-file", "mine.yml", "--eval-freq", "-1"])
    models = CAMRL.load("logs/camrl/PendulumFamily-v0_1/PendulumFamily-v0.zip").models
    assert (models["g6"].gamma, models["g8"].gamma) == (0.99, 0.5)
    assert (models["g9"].learning_rate, models["g9"].buffer_size) == (1e-4, 1000)


@pytest.mark.parametrize(
    ("task_kwargs", "message"),
    [
        ({"aa": {"gamma": 0.9}}, "unknown task 'aa'.*Did you mean 'a'"),
        ({"a": {"gama": 0.9}}, "task 'a'.*'gama'.*Did you mean 'gamma'"),
        ({"b": {"gamma": 2}}, "task 'b'.*gamma must be"),
        ({"b": {"reward_scale": 0}}, "task 'b'.*reward_scale"),
        ({"b": {"envs_per_task": 2}}, "task 'b'.*envs_per_task is the same for all"),
        ({"b": {"algo": "PPO"}}, "task 'b'.*algo is the same for all"),
        ({"c": {"buffer_size": 10**13}}, "buffer_size=10,000"),
        ({"c": {"policy_kwargs": {"net_arc": [8]}}}, "(?s)net_arc.*task 'c'"),
        ({"gamma": 0.9}, "unknown task 'gamma'"),
        ({"a": 0.9}, "task 'a' must be a dict"),
        ([0.9], "must map task names"),
    ],
)
def test_bad_task_kwargs_name_the_task_and_the_key(task_kwargs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small("SAC", task_kwargs=task_kwargs)


def test_a_shared_network_refuses_what_needs_a_model_for_each_task():
    with pytest.raises(ValueError, match="needs a model for each task"):
        MultiTaskPPO(aims(), task_kwargs={"a": {"gamma": 0.9}})
    model = MultiTaskPPO(aims())
    for action in (model.freeze, partial(model.import_model, model="x.zip"), partial(model.add_task, task=Aim)):
        with pytest.raises(TypeError, match="needs a model for each task"):
            action("a")


@pytest.mark.parametrize(
    ("algo", "edits"),
    [
        ("SAC", {"gamma": 0.5, "batch_size": 4, "train_freq": 2, "learning_rate": 0.01, "buffer_size": 30}),
        ("PPO", {"gamma": 0.5, "gae_lambda": 0.1, "clip_range": 0.01, "n_steps": 10, "ent_coef": 0.5}),
    ],
)
def test_an_edit_of_a_model_is_the_same_as_its_task_kwargs_and_is_saved(algo, edits):
    common = {"n_steps": 3} if algo == "SAC" else {}
    edited, built = small(algo, **common), small(algo, task_kwargs={"b": edits}, **common)
    vars(edited.models["b"]).update(edits)
    edited.save("model")
    loaded = CAMRL.load("model", device="cpu")
    for model in (edited, loaded, built):
        model.set_random_seed(1)
        model.learn(120)
    assert th.equal(weights(edited), weights(built)) and th.equal(weights(loaded), weights(built))
    assert [CAMRL.load("model", **change).models["b"].gamma for change in ({}, {"gamma": 0.7})] == [0.5, 0.7]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("gamma", 7, "gamma must be"), ("use_sde", True, "use_sde cannot be changed"), ("ent_coef", 0.1, "task_kwargs")],
)
def test_an_edit_that_cannot_work_is_refused_and_undone(name, value, message):
    model = small("SAC")
    setattr(model.models["c"], name, value)
    with pytest.raises(ValueError, match=f"Task 'c'.*{message}"):
        model.learn(30)
    assert getattr(model.learn(30).models["c"], name) == getattr(model.models["a"], name)


def test_a_model_cannot_be_swapped_in_unnoticed():
    with pytest.raises(TypeError, match="import_model"):
        small("SAC").models["a"] = SAC("MlpPolicy", Aim())


@pytest.mark.parametrize("cls", [CAMRL, Independent])
def test_a_task_added_later_has_its_own_warm_up_and_settings(cls):
    model = small("SAC", cls=cls).learn(150)
    model.tau = 0.5
    model.save("model")
    model = cls.load("model")
    returns = model.add_task("d", Aim, task_kwargs={"learning_starts": 30})
    probed = 3 * 4 * 5 * (cls is CAMRL)
    assert list(returns) == list("abc") * (cls is CAMRL) and model.task_steps["d"] == probed
    model.learn(160, reset_num_timesteps=False).save("model")
    model = cls.load("model")
    assert model.task_steps == {"a": 90, "b": 90, "c": 90, "d": 40 + probed}
    assert [(each._n_updates, each.tau) for each in model.models.values()] == [(14, 0.5)] * 3 + [(2, 0.5)]


def test_a_newcomer_with_another_network_starts_afresh():
    model = small("A2C").learn(60)
    assert model.add_task("d", Aim, task_kwargs={"policy_kwargs": {"net_arch": [3]}}) == {}
    assert model.learn(160, reset_num_timesteps=False).task_steps["d"] == 40 and not model.transfer_matrix[:, 3].any()
