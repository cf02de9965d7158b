"""A run that is cut short ends as if it had not been."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sb3_camrl import CAMRL, run_comparison
from sb3_camrl.compare import runner
from sb3_camrl.compare.scoring import Scorer
from sb3_camrl.curriculum.settings import PRESETS
from tests.toys import SMALL, Aim, weights

SETTINGS = {"algo": "SAC", "epoch_steps": 20, "policy_kwargs": {"net_arch": [4]}} | SMALL["SAC"]


class Cut(Aim):
    """The 130th step of one env does what a file asks for, once."""

    def step(self, action):
        if self.steps_taken == 130 and (asked := Path("cut")).exists():
            how = asked.read_text()
            asked.unlink()
            if how == "kill":
                os._exit(9)
            time.sleep(1)  # so that the command is told of the steps
            os.kill(os.getpid(), signal.SIGINT)  # a terminal sends it to all
        return super().step(action)


def compare(out, **settings):
    entry = {"camrl": SETTINGS | settings}
    return run_comparison({"a": Cut, "b": Aim}, entry, out, n_timesteps=400, seeds=1, eval_points=4, jobs=1)


def test_a_killed_run_goes_on_from_its_checkpoint_and_only_with_its_own_settings(no_report, capsys):
    whole = compare("whole")
    for settings in ({}, {"gamma": 0.5}):
        Path("cut").write_text("kill")
        with pytest.raises(RuntimeError, match="1 of 1 runs failed"):
            compare("out", **settings)
    assert [path.name for path in Path("out/checkpoints").rglob("*.zip")] == ["checkpoint_200.zip"] * 2
    resumed = compare("out")
    assert "camrl, seed 1 finished (resumed at 200 steps)" in capsys.readouterr().out
    ours, theirs = (each.records["camrl", 1] for each in (resumed, whole))
    assert (ours["resumed_at"], theirs["resumed_at"]) == ([200], [])
    np.testing.assert_array_equal(resumed.scores("camrl", "return"), whole.scores("camrl", "return"))
    assert [ours[name] for name in ("curriculum", "steps_taken")] == [theirs["curriculum"], 400]
    assert weights(CAMRL.load("out/runs/camrl_1.zip")).equal(weights(CAMRL.load("whole/runs/camrl_1.zip")))
    assert (np.diff([point["cpu_seconds"] for point in ours["evaluations"]]) > 0).all()
    assert not Path("out/checkpoints").exists()


@pytest.mark.filterwarnings("ignore:.*pull_strength")
def test_a_run_that_resumes_after_an_upgrade_records_the_defaults_that_it_kept(no_report, in_this_process, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(PRESETS, "default", replace(PRESETS["default"], pull_strength=0.5))
        earlier.setattr(Scorer, "finish", lambda *_: 1 / 0)
        with pytest.raises(RuntimeError, match="1 of 1 runs failed"):
            compare("out")
    assert compare("out").records["camrl", 1]["settings"]["pull_strength"] == 0.5


def test_ctrl_c_leaves_a_checkpoint_of_where_the_run_was(no_report, monkeypatch):
    def interrupt(display, run, steps):
        if steps > 260:
            raise KeyboardInterrupt

    Path("cut").write_text("interrupt")
    monkeypatch.setattr(runner.Display, "show_steps", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_comparison({"a": Cut, "b": Aim}, {"camrl": SETTINGS}, "out", n_timesteps=100_000, seeds=1, eval_points=1)
    (checkpoint,) = Path("out/checkpoints").rglob("*.zip")
    assert 260 < CAMRL.load(checkpoint).num_timesteps < 100_000
