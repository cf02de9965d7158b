"""Files of settings that extend the packaged ones."""

import shutil
from pathlib import Path

import pytest

from sb3_camrl.algorithm.hyperparams import hyperparams_file, packaged_entries
from sb3_camrl.cli import zoo
from sb3_camrl.cli.conf_file import read_entry
from sb3_camrl.registry import ALGORITHMS


def entry(text, env_id):
    Path("mine.yml").write_text(text)
    return read_entry(Path("mine.yml"), env_id)


def test_the_last_file_gives_an_entry_and_the_keys_change_it_in_order():
    text = "extends: [mtppo, mtsac]\n'*': {gamma: 0.5, tau: 1e-1}\nmt* | PendulumFamily: {gamma: 0.25}\n"
    sac, ppo = packaged_entries("mtsac"), packaged_entries("mtppo")
    assert entry(text, "MT25-v0") == sac["MT25-v0"] | {"gamma": 0.25, "tau": 0.1}
    assert entry(text, "Atari-v0") == ppo["Atari-v0"] | {"gamma": 0.5, "tau": 0.1}
    assert entry(text + "Acrobot-v1: {tau: 1}", "Acrobot-v1") == sac["default"] | {"gamma": 0.5, "tau": 1}
    assert packaged_entries("care")["MT25-v0"]["gamma"] == 0.98


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: moor", "mine.yml: extends must be one of .* Did you mean 'moore'"),
        ("extends: care\nPendulumFamly: {gamma: 0.5}", "matches no env id. Did you mean 'PendulumFamily-v0'"),
        ("extends: care\ngamma: 0.5", "gamma must hold its settings"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        entry(text, "PendulumFamily-v0")


def test_a_copy_of_a_packaged_file_trains_through_the_zoo_as_python_would():
    shutil.copy(hyperparams_file("moore"), "mine.yml")
    zoo.train(
        ["--algo", "moore", "--env", "PendulumFamily-v0", "--conf-file", "mine.yml", "-n", "6", "--eval-freq", "-1"]
    )
    trained, built = (cls := ALGORITHMS["moore"]).load(next(Path("logs").rglob("*.zip"))), cls("PendulumFamily")
    names = ("policy", "policy_kwargs", "gamma", "batch_size", "reward_scale")
    assert [trained.settings[name] for name in names] == [built.settings[name] for name in names]
