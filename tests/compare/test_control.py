"""The contender "control" has all that CAMRL has, but for transfer."""

import pytest

from sb3_camrl import CAMRL, Independent, TaskSet, run_comparison
from sb3_camrl.compare.contenders import read_contenders
from sb3_camrl.compare.control import control_keywords
from tests.toys import aims


@pytest.mark.parametrize("tasks", [aims(), "PendulumFamily"], ids=["own", "suite"])
@pytest.mark.parametrize(
    "keywords", [{}, {"preset": "paper"}, {"algo": "PPO", "pull_strength": 0.1, "rest": False}], ids=str
)
def test_it_has_every_setting_of_camrl_that_it_can_have(tasks, keywords):
    control = Independent(tasks, **control_keywords(TaskSet(tasks), keywords)).settings
    camrl = CAMRL(tasks, **keywords).settings
    assert control == {name: camrl[name] for name in control}


def test_it_follows_the_entry_of_camrl(tmp_path, in_this_process, no_report):
    entries = {"camrl": {"learning_rate": 0.01, "pull_strength": 0.1}, "control": {"gamma": 0.5}}
    results = run_comparison(aims(), entries, tmp_path, n_timesteps=12, seeds=1, eval_points=1, final_episodes=1)
    settings = results.records["control", 1]["settings"]
    assert (settings["learning_rate"], settings["gamma"], settings["rest"]) == (0.01, 0.5, True)
    assert Independent.load(tmp_path / "runs" / "control_1.zip").pools == []
    with pytest.raises(ValueError, match="call the entry that it is the control of 'camrl'"):
        read_contenders({"a": {"class": "camrl"}, "b": {"class": "camrl"}, "control": None}, {})


def test_a_setting_of_transfer_in_its_own_entry_is_refused():
    with pytest.raises(ValueError, match="pull_strength is a setting of transfer"):
        read_contenders({"camrl": None, "control": {"pull_strength": 0.1}}, {})
