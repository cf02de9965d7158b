"""Contexts: who teaches whom, a policy for a variant that was never trained, and a task that starts from one."""

from functools import partial

import numpy as np
import pytest
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from sb3_camrl import CAMRL, Independent, MultiTaskSAC, ResumeCallback
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.curriculum.contexts import Contexts
from tests.toys import Aim, small, weights

GAINS = {"a": -1.0, "b": -0.6, "c": 0.6, "d": 1.0}
TASKS = {name: partial(Aim, gain) for name, gain in GAINS.items()}
CONTEXTS = {name: {"gain": gain} for name, gain in GAINS.items()}
SEEN = np.random.default_rng(0).uniform(-1, 1, (20, 2)).astype(np.float32)


def family(algo="SAC", cls=CAMRL, **settings):
    return small(algo, TASKS, cls, contexts=CONTEXTS, normalize_obs=True, reward_scale="auto", **settings)


def actions(model, **task):
    return model.predict(SEEN, deterministic=True, **task)[0]


def test_shares_interpolate_whatever_the_units():
    line = Contexts({name: {"x": x} for name, x in zip("abc", (1, 2, 6), strict=True)})
    np.testing.assert_allclose(line.shares({"x": 3}, [0, 1, 2]), [0, 0.75, 0.25], atol=1e-9)
    np.testing.assert_allclose(line.shares({"x": 7}, [0, 1, 2]), [0, 0, 1], atol=1e-9)
    square = Contexts({str(i): {"x": i % 2, "y": 1000 * (i // 2), "same": 5} for i in range(4)})
    np.testing.assert_allclose(square.shares({"x": 0.5, "y": 500, "same": 5}, [0, 1, 2, 3]), [0.25] * 4)
    np.testing.assert_allclose(square.shares({"x": 1.8, "y": 0, "same": 5.4}, [0, 1, 2, 3]), [0, 1, 0, 0], atol=1e-9)
    twins = Contexts({"a": {"x": 0}, "b": {"x": 0}, "c": {"x": 1}})
    np.testing.assert_allclose(twins.shares({"x": 0.5}, [0, 1, 2]), [0.25, 0.25, 0.5])


@pytest.mark.parametrize(("algo", "stock"), [("SAC", SAC), ("PPO", PPO)])
def test_a_trained_context_gives_that_tasks_policy_as_a_stock_model(algo, stock, tmp_path):
    model = family(algo, learning_rate=0.01, envs_per_task=2).learn(320)
    before = weights(model), th.get_rng_state()
    policy = model.for_context({"gain": 0.6})
    assert type(policy) is stock and policy.get_env() is None
    assert th.equal(weights(model), before[0]) and th.equal(th.get_rng_state(), before[1])
    np.testing.assert_allclose(actions(policy), actions(model, task="c"), atol=1e-5)
    model.save(tmp_path / "model")
    between = actions(model.for_context({"gain": 0}))
    np.testing.assert_array_equal(actions(CAMRL.load(tmp_path / "model").for_context({"gain": 0})), between)
    policy.set_env(Aim())
    assert policy.learn(40).num_timesteps == 40


def test_between_two_contexts_it_beats_the_nearest_task():
    tasks = {name: TASKS[name] for name in "ad"}
    settings = {"learning_rate": 0.01, "gamma": 0, "pull_strength": 0, "policy_kwargs": {"net_arch": [32]}, "seed": 0}
    settings["pooling"] = [list(tasks)]  # their goals are opposite, so they would part
    model = CAMRL(tasks, contexts={name: CONTEXTS[name] for name in tasks}, **settings).learn(1600)
    errors = [
        np.abs(each - 0.2 * SEEN[:, :1]).mean()
        for each in (actions(model.for_context({"gain": 0.2})), actions(model, task="d"))
    ]
    assert errors[0] < 0.6 * errors[1]


def test_unrelated_networks_are_not_mixed():
    model = family(cls=Independent, shared_init=False)
    np.testing.assert_allclose(actions(model.for_context({"gain": 0.1})), actions(model, task="c"), atol=1e-6)


@pytest.mark.parametrize("pooling", [True, False])
def test_near_tasks_teach_each_other(pooling):
    contexts = {name: {"x": x} for name, x in zip("abcd", (0, 10, 0.1, 10.1), strict=True)}
    tasks = dict.fromkeys("abcd", Aim)
    model = small("SAC", tasks, contexts=contexts, reward_scale="auto", pooling=pooling).learn(400)
    assert model.pools == [list("abcd")] * pooling
    assert model.transfer_matrix.argmax(axis=0).tolist() == [2, 3, 0, 1]
    assert model.settings["priors"] is None


@pytest.mark.parametrize(("algo", "cls"), [("SAC", CAMRL), ("PPO", CAMRL), ("SAC", Independent)])
def test_an_added_task_starts_from_the_policy_for_its_context(algo, cls, tmp_path):
    model = family(algo, cls, learning_rate=0.003).learn(240)
    wanted = actions(model.for_context({"gain": 0.8}))
    assert model.add_task("e", partial(Aim, 0.8), context={"gain": 0.8}) == {}
    np.testing.assert_allclose(actions(model, task="e"), wanted, atol=1e-5)
    assert model.task_steps["e"] == 0
    model.save(tmp_path / "model")
    loaded = cls.load(tmp_path / "model").learn(200, reset_num_timesteps=False)
    assert loaded.settings["contexts"] == CONTEXTS | {"e": {"gain": 0.8}}
    assert loaded.pools == ([list("abcde")] if cls is CAMRL else [])
    np.testing.assert_allclose(actions(loaded.for_context({"gain": 0.8})), actions(loaded, task="e"), atol=1e-5)


def test_contexts_can_be_given_later_and_a_checkpoint_keeps_its_own(tmp_path):
    model = small("SAC", TASKS)
    with pytest.raises(ValueError, match="for_context needs the tasks' own contexts"):
        model.for_context({"gain": 0})
    with pytest.raises(ValueError, match="the others have none"):
        model.add_task("e", Aim, context={"gain": 0})
    model.save(tmp_path / "model")
    assert type(CAMRL.load(tmp_path / "model", contexts=CONTEXTS).for_context({"gain": 0})) is SAC
    family().learn(80, ResumeCallback(tmp_path, 40))
    assert family().learn(160, ResumeCallback(tmp_path, 40)).num_timesteps == 160
    other = small("SAC", TASKS, contexts=CONTEXTS | {"a": {"gain": 3}}, normalize_obs=True, reward_scale="auto")
    with pytest.raises(ValueError, match="is from a run with contexts="):
        other.learn(200, ResumeCallback(tmp_path, 40))


def test_contexts_in_a_zoo_file(tmp_path):
    names = CAMRL("PendulumFamily").task_names
    entry = {"contexts": {name: {"g": f"{number}e-1"} for number, name in enumerate(names)}}
    (tmp_path / "own.yml").write_text(yaml.safe_dump({"extends": "camrl", "PendulumFamily-v0": entry}))
    arguments = ["--env", "PendulumFamily-v0", "-conf", str(tmp_path / "own.yml"), "-n", "12", "--eval-freq", "-1"]
    COMMANDS["train"](["--algo", "camrl", *arguments, "-f", str(tmp_path), "--verbose", "0"])
    model = CAMRL.load(next(tmp_path.rglob("PendulumFamily-v0.zip")))
    assert model.settings["contexts"][names[1]] == {"g": 0.1}
    assert model.for_context({"g": 0.15}).action_space == spaces.Box(-2, 2, (1,))


@pytest.mark.parametrize(
    ("contexts", "words"),
    [
        ([1, 2, 3, 4], "contexts must map each task"),
        ({"a": {"gain": 1}}, r"none for the tasks \['b', 'c', 'd'\]"),
        (CONTEXTS | {"z": {"gain": 1}}, "unknown task 'z'"),
        (CONTEXTS | {"b": 3}, "context of task 'b' must map names to numbers"),
        (CONTEXTS | {"a": {"gain": 1, "mass": 2}}, r"context of task 'b' lacks \['mass'\]"),
        (CONTEXTS | {"c": {"gain": np.nan}}, "task 'c': gain must be one finite number"),
    ],
)
def test_bad_contexts_are_refused(contexts, words):
    with pytest.raises((ValueError, TypeError), match=words):
        small("SAC", TASKS, contexts=contexts)


def test_a_context_that_is_wrong_or_far_away_gets_a_clear_message():
    model = family()
    with pytest.raises(ValueError, match=r"unknown key 'gian'.*Did you mean 'gain'"):
        model.for_context({"gian": 0})
    with pytest.warns(UserWarning, match=r"gain=1\.5 is outside the trained range, -1 to 1"):
        model.for_context({"gain": 1.5})
    with pytest.raises(ValueError, match=r"gain=-9 is outside the trained range.*add_task"):
        model.for_context({"gain": -9})
    with pytest.raises(ValueError, match="'e' needs a context="):
        model.add_task("e", Aim)
    with pytest.raises(ValueError, match="task 'e' has the unknown key 'mass'"):
        model.add_task("e", Aim, context={"mass": 1})
    with pytest.raises(ValueError, match="n_probe_episodes has no effect with a context"):
        model.add_task("e", Aim, 2, context={"gain": 0})
    assert model.task_names == list(TASKS)
    with pytest.warns(UserWarning, match="gain=9 is outside"):
        model.add_task("e", Aim, context={"gain": 9})
    with pytest.raises(TypeError, match="for_context needs a model for each task"):
        small("SAC", cls=MultiTaskSAC).for_context({"gain": 0})
