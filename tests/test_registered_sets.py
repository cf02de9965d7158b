"""An id that is registered as docs/own-tasks.md says stands for its set, by every way in."""

import csv
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_camrl import CAMRL, TaskSet, metaworld_suite
from sb3_camrl.cli import compare as command
from sb3_camrl.compare.protocol import find_tasks, perform
from tests import eval_sets

TEN = [f"pays{index}" for index in range(10)]


@pytest.mark.parametrize("given", ["TenTasks-v0", "TenTasks", "tests.eval_sets:TenTasks-v0"])
def test_an_id_gives_the_set(given):
    assert TaskSet(given).names == TEN


def test_and_so_does_its_env():
    assert TaskSet(gym.make("TenTasks-v0")).names == TEN


def test_a_model_trains_on_it_and_loads_with_it():
    CAMRL("SomeTasks-v0", n_steps=2).learn(4).save("model")
    for tasks in (None, "SomeTasks-v0"):
        assert CAMRL.load("model", tasks=tasks).evaluate(1).mean_return == {"pays0": 0, "pays1": 1}


def test_a_time_limit_around_the_whole_set_is_not_dropped_silently():
    with pytest.raises(ValueError, match=r"TimeLimit.*LimitedTasks-v0.*the setting max_episode_steps"):
        CAMRL("LimitedTasks-v0")


@pytest.fixture
def compare(monkeypatch):
    """In this process, and without the plots."""
    monkeypatch.setattr(command, "in_processes", lambda runs, jobs: ((run, perform(run)) for run in runs))
    monkeypatch.setattr(command, "print_report", lambda folder: None)
    return lambda flags: command.compare(f"--seeds 1 --algos camrl -n 4 --eval-points 1 --out out {flags}".split())


def test_compare_takes_it(compare):
    compare(f"--env SomeTasks-v0 --gym-packages {eval_sets.__name__}")
    rows = csv.DictReader(Path("out/results.csv").read_text().splitlines())
    assert [(row["task"], row["return"]) for row in rows] == [("pays0", "0.0"), ("pays1", "1.0")]


def test_compare_keeps_a_registered_choice_of_a_suites_tasks(compare, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Chosen-v0", metaworld_suite(["reach-v3"]).make_env)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    planned = []
    monkeypatch.setattr(command, "in_processes", lambda runs, jobs: planned.extend(runs) or (each for each in ()))
    compare("--env Chosen-v0")
    assert [find_tasks(run.protocol.env, []).names for run in planned] == [["reach-v3"]]
