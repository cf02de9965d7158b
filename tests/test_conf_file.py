from pathlib import Path

import numpy as np
import pytest
import torch as th

from sb3_camrl import CAMRL
from sb3_camrl.cli import zoo
from sb3_camrl.cli.conf_file import checked_settings
from tests.toys import weights

CLEAN = """\
PendulumFamily-v0:
  n_timesteps: 120
  n_envs: 6
  policy: MlpPolicy
  policy_kwargs: {net_arch: [8], optimizer_kwargs: {eps: 0.00001}}
  learning_rate: 0.001
  learning_starts: 10
  buffer_size: 1000000
  train_freq: 10
  pull_strength: 0.025
default:
  n_timesteps: 1
  policy: MlpPolicy
"""
TYPED = CLEAN.replace("0.00001", "1e-5").replace("0.001", "1e-3").replace("1000000", "1e6").replace("0.025", "2.5E-2")


def train(content, env="PendulumFamily-v0"):
    Path("mine.yml").write_bytes(content)
    zoo.train(["--env", env, "--conf-file", "mine.yml", "--seed", "1", "--eval-freq", "-1"])
    return CAMRL.load(max(Path("logs/camrl").glob("*/PendulumFamily-v0.zip")))


@pytest.mark.parametrize(
    ("content", "env"),
    [
        (TYPED.replace("120", "1.2e2").replace("freq: 10", "freq: 1e1").encode(), "PendulumFamily-v0"),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), "PendulumFamily-v0"),
        (CLEAN.replace("PendulumFamily-v0", "PENDULUMFAMILY").encode("utf-16"), "pendulumfamily-v0"),
    ],
    ids=["exponents", "windows", "letter case"],
)
def test_yaml_as_people_type_it_gives_the_same_run(content, env):
    clean, typed = train(CLEAN.encode()), train(content, env)
    assert th.equal(weights(typed), weights(clean)) and repr(typed.settings) == repr(clean.settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("Family", "Famly"), "no entry for PendulumFamily-v0. Did you mean 'PendulumFamly-v0'"),
        (CLEAN.replace("  n_envs", "\tn_envs"), "(?s)Cannot read the settings in mine.yml.*line 3"),
        (CLEAN.replace("0.001", "0,001"), "learning_rate.*0,001"),
        (CLEAN.replace("1000000", "1,000,000"), "buffer_size.*1,000,000"),
        ("PendulumFamily-v0:\nn_timesteps: 5", "indented beneath it"),
        ("", "must map env ids"),
    ],
)
def test_or_a_message_that_names_the_cause(content, message):
    with pytest.raises(ValueError, match=message):
        train(content.encode())


@pytest.mark.parametrize("algo", ["SAC", "PPO", "TD3"])
def test_every_count_may_be_typed_with_an_exponent(algo):
    settings = CAMRL("Pendulum-v1", algo, tasks_at_once=1, max_episode_steps=9, decay_steps=9).settings
    counts = {name: float(value) for name, value in settings.items() if type(value) is int}
    read = checked_settings(Path("mine.yml"), "Pendulum-v1", counts)
    assert len(counts) > 10 and [name for name, value in read.items() if type(value) is not int] == []


def test_default_stands_in_for_a_missing_entry():
    assert (
        train(
            CLEAN.replace("Family", "Conflict").encode().replace(b"steps: 1\n", b"steps: 6\n  n_envs: 6\n")
        ).num_timesteps
        == 6
    )


@pytest.mark.parametrize("route", ["yaml", "flags"])
def test_a_choice_of_tasks_reaches_the_evaluation_env(route, one_goal):
    tasks = ["door-open-v3", "reach-v3", "push-v3"]
    entry = f"{{policy: MlpPolicy, n_timesteps: 6, n_envs: 3, env_kwargs: {{tasks: {tasks}, rewards: v1}}}}"
    Path("mine.yml").write_text(f"MetaWorld-v0: {entry}")
    choice = ["--conf", "mine.yml"] if route == "yaml" else ["--env-kwargs", f"tasks:{tasks}", "rewards:'v1'"]
    zoo.train(
        ["--env", "MetaWorld-v0", "-n", "6", "--eval-freq", "6", "--eval-env-kwargs", "max_episode_steps:2", *choice]
    )
    assert CAMRL.load("logs/camrl/MetaWorld-v0_1/best_model").task_names == tasks
    returns = np.load("logs/camrl/MetaWorld-v0_1/evaluations.npz")["results"][0].reshape(2, 3)
    assert (returns[:, [0, 2]] < 0).all()  # v2's are never negative, and nor are v1's for reaching
