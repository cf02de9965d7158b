"""A row of a comparison has runs of one source and one set of settings."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import gymnasium as gym
import pytest

from sb3_camrl import TaskFamily, TaskSet, run_comparison
from sb3_camrl.compare.fingerprint import fingerprint
from tests.toys import Aim

SCRIPT = """
import functools
import gymnasium as gym
import numpy as np
import sb3_camrl

CONFIG = {"g": 2.0, "masses": np.ones(2)}
UNUSED = 1

@functools.cache
def rate():
    return 0.01 + 0.001

class Base(sb3_camrl.Independent):
    @staticmethod
    def gamma_of(name):
        return 0.9

class Mine(Base):
    "Learns."
    def __init__(self, tasks, epochs=3, **settings):
        super().__init__(tasks, learning_rate=rate(), gamma=self.gamma_of("x"), **settings)

def task():
    return gym.make("Pendulum-v1", g=CONFIG["g"])  # the moon
"""


def script(monkeypatch, old="", new=""):
    monkeypatch.setitem(sys.modules, "script", module := ModuleType("script"))
    exec(SCRIPT.replace(old, new), vars(module))
    return module


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("0.01 + 0.001", "0.01 - 0.001", {"Mine"}),
        ("return 0.9", "return 0.8", {"Mine"}),
        ("epochs=3", "epochs=4", {"Mine"}),
        ("sb3_camrl.Independent", "sb3_camrl.CAMRL", {"Mine"}),
        ('"g": 2.0', '"g": 3.0', {"task"}),
        ("np.ones", "np.zeros", {"task"}),
        ("Pendulum-v1", "CartPole-v1", {"task"}),
        ("UNUSED = 1", "UNUSED = 2\n\n\n", set()),
        ("the moon", "a comment", set()),
        ("Learns.", "A docstring.", set()),
    ],
)
def test_a_fingerprint_follows_what_the_code_uses(old, new, changed, monkeypatch):
    def fingerprints(module):
        return {(name, fingerprint(getattr(module, name))) for name in ("Mine", "task")}

    assert {
        name for name, _ in fingerprints(script(monkeypatch)) ^ fingerprints(script(monkeypatch, old, new))
    } == changed


def test_every_kind_of_task_is_told_apart_and_recognised_again(monkeypatch):
    def fingerprints(number):
        spec = gym.envs.registration.EnvSpec("Mine-v0", "tests.toys:Aim", kwargs={"length": number})
        monkeypatch.setitem(gym.registry, "Mine-v0", spec)
        task = partial(Aim, length=number)
        objects = [Aim(length=number), gym.make("Pendulum-v1", g=number), gym.wrappers.TimeLimit(Aim(), number)]
        nested = [TaskFamily([task]), partial(TaskSet({"a": task}).make_task, "a"), lambda: gym.make("Mine-v0")]
        return list(map(fingerprint, [task, "Mine-v0", lambda: Aim(length=number), *objects, *nested]))

    assert fingerprints(2) == fingerprints(2)
    assert len({*fingerprints(2), *fingerprints(3)}) == 2 * len(fingerprints(2))


def compare(tasks, entry="independent", out="out", seeds=1, **settings):
    contenders = {"mine": {"class": entry, "algo": "A2C", "max_episode_steps": 5, **settings}}
    return run_comparison(tasks, contenders, out, n_timesteps=10, seeds=seeds, eval_points=1, final_episodes=1)


def test_a_changed_helper_or_task_is_refused_before_any_run(monkeypatch, no_report, in_this_process):
    def compare_with(*edit, seeds):
        module = script(monkeypatch, *edit)
        return compare({"moon": module.task}, module.Mine, seeds=seeds)

    compare_with(seeds=1)
    n_runs = len(in_this_process)
    for edit, part in [(("return 0.9", "return 0.8"), "its class"), (("2.0", "3.0"), "task 'moon'")]:
        with pytest.raises(ValueError, match=f"runs of mine from another source of {part}"):
            compare_with(*edit, seeds=2)
    assert len(in_this_process) == n_runs
    assert compare_with("the moon", "a comment", seeds=2).seeds == {"mine": [1, 2]}


def test_a_record_from_another_comparison_does_not_join_a_row(no_report, in_this_process):
    compare([Aim])
    compare([Aim], out="other", seeds=[2], gamma=0.5)
    shutil.copy("other/runs/mine_2.json", "out/runs")
    before = Path("out/results.csv").read_text()
    with pytest.raises(ValueError, match="hyperparams="):
        compare([Aim], out="out")
    with pytest.raises(ValueError, match=r"runs of mine that differ: seed 1 has hyperparams=.* as seed 2 has"):
        run_comparison([Aim], ["camrl"], "out", n_timesteps=10, seeds=1, eval_points=1, final_episodes=1)
    assert Path("out/results.csv").read_text() == before


def test_another_kind_of_device_is_refused(no_report, in_this_process):
    compare([Aim])
    path = Path("out/runs/mine_1.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "cuda:0"}))
    with pytest.raises(ValueError, match="device='cuda', not 'cpu'"):
        compare([Aim], seeds=2)


def test_variants_do_not_pool_in_a_row_whose_runs_are_from_before_they_could(no_report, in_this_process):
    compare_variants = partial(compare, {"a": Aim, "b": Aim}, "camrl", reward_scale="auto")
    compare_variants()
    assert compare_variants(seeds=2).seeds == {"mine": [1, 2]}
    record = json.loads((path := Path("out/runs/mine_1.json")).read_text())
    del record["fingerprints"]
    path.write_text(json.dumps(record))
    with pytest.raises(ValueError, match="whose tasks began apart"):
        compare_variants(seeds=3)
