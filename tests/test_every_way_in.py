"""A setting means the same by every way in."""

import io
from functools import cache
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sb3_camrl import CAMRL
from sb3_camrl.cli import zoo
from tests.toys import aims, small

COMMON = {
    "learning_rate": [0.0015, 0.002, 1e-4, "lin_0.01"],  # the first two are the suites' own
    "decay_steps": [None, 50],
    "gamma": [0.5, 1],
    "batch_size": [4, 16],
    "max_episode_steps": [3, 40],
    "epoch_steps": [7],
    "pull_strength": [0.0, 0.3],
    "on_fault": ["set_aside"],
}
CHOICES = {
    "PendulumFamily-v0": COMMON
    | {"tau": [0.5], "train_freq": [3], "normalize": [True, {"norm_reward": False}], "envs_per_task": [2]}
    | {"task_kwargs": [{"g8": {"gamma": 0.25}}, {"g6": {"learning_rate": "lin_0.5"}}]},
    "MiniGridDecoy-v0": COMMON
    | {"clip_range": [0.1, "lin_0.3"], "ent_coef": [0.0], "reward_scale": [0.5, "auto"]}
    | {"task_kwargs": [{"LavaGapS5": {"learning_rate": 0.25}}]},
}
SMALL = {"PendulumFamily-v0": {"buffer_size": 20}, "MiniGridDecoy-v0": {"envs_per_task": 1}}

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")


def asked_of(suite):
    optional = {name: st.sampled_from(values) for name, values in CHOICES[suite].items()}
    return st.tuples(st.just(suite), st.fixed_dictionaries({}, optional=optional))


def plain(value):
    """A number and a constant schedule come out the same."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if (callable(value) and not isinstance(value, type)) or isinstance(value, int | float):
        return [value(left) if callable(value) else value for left in (1, 0.5)]
    return value


def meaning(model):
    """The settings, and what has reached each task's model."""
    names = ("lr_schedule", "clip_range", "gamma", "batch_size", "tau", "train_freq", "ent_coef", "n_envs")
    models = {task: {name: getattr(each, name, None) for name in names} for task, each in model.models.items()}
    return plain(model.settings | {"n_timesteps": None, "models": models})  # the zoo keeps the budget to itself


@cache
def saved(suite):
    CAMRL(suite, **SMALL[suite]).save(stream := io.BytesIO())
    return stream.getvalue()


def by_zoo(suite, asked, *flags):
    models = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CAMRL, "learn", lambda model, *_, **__: models.append(model))
        patch.setattr(CAMRL, "save", lambda *_: None)
        params = [f"{name}:{value!r}" for name, value in asked.items()]
        zoo.train(["--env", suite, "--eval-freq", "-1", *flags, *["--hyperparams"] * bool(params), *params])
    return models[0]


@settings(max_examples=10)
@given(st.one_of(*map(asked_of, CHOICES)))
@example(("MiniGridDecoy-v0", {"learning_rate": 0.0015, "max_episode_steps": 3}))
@example(("PendulumFamily-v0", {"normalize": True, "envs_per_task": 2}))
def test_constructor_load_and_zoo_agree(case):
    suite, asked = case[0], SMALL[case[0]] | case[1]
    expected = meaning(CAMRL(suite, **asked))
    Path("model.zip").write_bytes(saved(suite))
    assert meaning(CAMRL.load("model", **asked)) == expected
    assert meaning(CAMRL.load("model", custom_objects=asked)) == expected
    assert meaning(by_zoo(suite, asked)) == expected
    assert meaning(by_zoo(suite, asked, "-i", "model.zip")) == expected


def test_and_so_does_algo_kwargs():
    suite, asked = "MiniGridDecoy-v0", {"algo_kwargs": {"learning_rate": 0.25}, "envs_per_task": 1}
    loaded = CAMRL.load(io.BytesIO(saved(suite)), custom_objects=asked)
    for model in (CAMRL(suite, **asked), loaded, by_zoo(suite, asked)):
        assert (model.models["LavaGapS5"].lr_schedule(0), model.settings["decay_steps"]) == (0.25, None)


def test_a_yaml_shapes_a_plain_env_with_our_settings():
    entry = {"policy": "MlpPolicy", "n_timesteps": 1, "envs_per_task": 3, "max_episode_steps": 4}
    Path("mine.yml").write_text(yaml.safe_dump({"default": entry}))
    env = by_zoo("CartPole-v1", {}, "--conf-file", "mine.yml").get_env()
    assert [spec.max_episode_steps for spec in env.get_attr("spec")] == [4, 4, 4]


@pytest.mark.parametrize(
    ("asked", "flags", "message"),
    [
        ({"envs_per_task": 2, "n_envs": 6}, [], "envs_per_task=2 was asked for"),
        ({"max_episode_steps": 4}, ["--env-kwargs", "max_episode_steps:5"], "max_episode_steps=4 was asked for"),
        ({"envs_per_task": 0}, [], "envs_per_task must be"),
    ],
)
def test_the_zoo_refuses_two_spellings_that_disagree(asked, flags, message):
    with pytest.raises(ValueError, match=message):
        by_zoo("PendulumFamily-v0", asked, *flags)


def test_custom_objects_drops_nothing_silently():
    small("A2C", aims()).save("model")
    with pytest.warns(UserWarning, match=r"holds no \['gama'\]"):
        CAMRL.load("model", custom_objects={"gama": 0.5, "lr_schedule": lambda _: 0.0})
    with pytest.raises(ValueError, match="was trained with preset="):
        CAMRL.load("model", custom_objects={"preset": "paper"})
