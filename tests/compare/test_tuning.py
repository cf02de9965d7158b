import json
from pathlib import Path

import numpy as np
import pytest

from sb3_camrl import run_comparison
from sb3_camrl.compare.contenders import read_contenders
from sb3_camrl.compare.protocol import Protocol, Run, build_only
from sb3_camrl.compare.tuning import plan_search
from sb3_camrl.multitask.task_set import TaskSet
from tests.toys import Aim


class Gain:
    """On ``Aim``, the nearer its gain is to 1, the better."""

    search_space = {"gain": (0.05, 3.0), "fragile": [False, False, False, True]}  # noqa: RUF012

    def __init__(self, tasks, seed, device, gain=0.01, fragile=False):
        self.gain, self.fragile = gain, fragile

    def learn(self, total_timesteps, callback):
        assert not self.fragile
        callback.add_steps(total_timesteps)

    def predict(self, observation, task, deterministic):
        return np.clip(self.gain * observation[:1], -1, 1)


def compare(contenders, out="out", **options):
    return run_comparison([Aim], contenders, out, n_timesteps=4, eval_points=1, **{"seeds": 2, "tune": 11} | options)


def test_each_contender_gets_the_same_trials_on_other_seeds_and_runs_with_the_best(no_report, in_this_process):
    results = compare({"free": Gain, "sturdy": {"class": Gain, "fragile": False}})
    tuning = json.loads(Path("out/tuning.json").read_text())
    for name, summary in tuning.items():
        assert [run.seed for run in in_this_process if run.contender.name == name][1:] == [*range(10_000, 10_012), 1, 2]
        assert len(summary["trials"]) + len(summary["failed_trials"]) == 12
        assert summary["chosen"] == max(summary["trials"], key=lambda trial: trial["score"])["settings"]
        assert [results.records[name, seed]["tuned"] for seed in (1, 2)] == [summary["chosen"]] * 2
        assert results.scores(name, "return").min() > 4.3 > 3 > summary["trials"][0]["score"]
    assert tuning["free"]["failed_trials"] and tuning["sturdy"]["chosen"].keys() == {"gain"}
    best = tuning["sturdy"]["trials"][tuning["sturdy"]["best_trial"]]
    assert best["score"] != results.records["sturdy", 1]["final"]["return"][0]  # the same policy on other episodes
    assert results.seeds == {"free": [1, 2], "sturdy": [1, 2]}


def test_tuning_goes_on_where_it_stopped_and_is_not_repeated_for_a_new_seed(no_report, in_this_process, monkeypatch):
    entry = {"sturdy": {"class": Gain, "fragile": False}}
    compare(entry)
    whole = Path("out/tuning.json").read_text()
    for path in [*Path("out/runs").iterdir(), *Path("out/tuning/runs").glob("*_1000[89].*"), Path("out/tuning.json")]:
        path.unlink()
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="sturdy from another search_space"):
        patch.setattr(Gain, "search_space", {"gain": (5.0, 6.0)})
        compare(entry)
    in_this_process.clear()
    compare(entry)
    compare(entry, seeds=3)
    assert Path("out/tuning.json").read_text() == whole
    assert [run.seed for run in in_this_process] == [1, 10_008, 10_009, 1, 2, 1, 3]  # each call begins with its check
    assert in_this_process[-1].tuned == json.loads(whole)["sturdy"]["chosen"]
    with pytest.raises(ValueError, match="tune=11, not 0"):
        compare({"other": Gain}, tune=0)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "needs a class attribute"),
        ({"gain": (0, 1)}, "gain in search_space must be"),
        ({"gian": [1, 2]}, "Did you mean 'gain'"),
        ({"fragile": [True]}, "nothing to search"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_trial(space, message, in_this_process):
    with pytest.raises(ValueError, match=f"Contender 'mine': .*{message}"):
        compare({"gain": Gain, "mine": {"class": type("Mine", (Gain,), {"search_space": space}), "fragile": False}})
    assert not Path("out").exists()


def test_our_algorithms_search_what_the_entry_leaves_and_keep_their_suites_decay():
    tasks, entries = TaskSet("MiniGridLadder"), {"camrl": {"algo_kwargs": {"gamma": 0.9}}, "camrl-paper": {}}
    entries["uniform"] = {"class": "camrl", "use_planner": False}
    protocol, trials = Protocol([tasks.suite], 12, 1, 1, 1, 1), []
    for contender in read_contenders(entries, {"envs_per_task": 1}):
        settings = build_only(run := Run(protocol, tasks, contender, 1)).facts["settings"]
        trials += plan_search(Path("out"), run, settings).propose(range(1, 2), {})
    searched = [run.tuned.keys() & {"gamma", "pull_strength", "probe_share"} for run in trials]
    assert searched == [{"pull_strength", "probe_share"}, {"gamma"}, {"gamma", "pull_strength"}]
    tuned = build_only(trials[0]).facts["settings"]
    assert (tuned["learning_rate"], tuned["gamma"]) == (trials[0].tuned["learning_rate"], 0.9)
    assert tuned["decay_steps"] == settings["decay_steps"] is not None
