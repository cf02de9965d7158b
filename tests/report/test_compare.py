import csv
import json
from pathlib import Path

import pytest

from sb3_camrl import CAMRL, report
from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.cli import compare as command
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.compare.protocol import CONTENDERS, Protocol, Run, perform
from sb3_camrl.multitask.task_set import TaskSet

TOYS = "--env Troubled-v0 Plain-v0 --gym-packages tests.report.troubled -n 400 --eval-points 2 --out out"
SMALL = "-params algo:A2C epoch_steps:5 policy_kwargs:{'net_arch':[4]}"


def compare(flags):
    COMMANDS["compare"](f"{TOYS} {SMALL} {flags}".split())


def rows():
    return list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(command, "print_report", lambda folder: None)


def test_a_comparison_records_what_its_models_score(capsys):
    compare("--algos camrl mtppo --seeds 2")
    assert Path("out/results.csv").read_text().startswith("algo,seed,task,step,return,success\n")
    assert len(rows()) == 2 * 2 * 2 * 2
    scores = CAMRL.load("out/runs/camrl_2.zip").evaluate(20)
    final = {row["task"]: row for row in rows() if (row["algo"], row["seed"], row["step"]) == ("camrl", "2", "400")}
    assert {task: float(row["return"]) for task, row in final.items()} == scores.mean_return
    assert [row["success"] for row in final.values()] == [str(scores.success_rate["Troubled-v0"]), ""]
    record = json.loads(Path("out/runs/camrl_2.json").read_text())
    assert record["parameters"] == 2 * (2 * (2 * 4 + 4) + 2 * (4 + 1) + 1)  # two networks and a log(std) per task
    assert (record["settings"]["epoch_steps"], record["settings"]["pull_strength"]) == (5, 0.03)
    assert {"python", "sb3_camrl", "torch"} <= record["versions"].keys()
    assert max(record["curriculum"]["mode"]) == 1
    page = Path("out/report.html").read_text()
    assert "The curriculum of camrl" in page and "The curriculum of mtppo" not in page and "timeline" not in page
    assert "| mtppo | 2 |" in capsys.readouterr().out
    assert report.load_results("out").seeds == {"camrl": [1, 2], "mtppo": [1, 2]}


def test_the_report_has_the_timeline_of_a_run_that_rests():
    compare("rest:True --algos camrl --seeds 1")
    assert "The timeline of camrl" in Path("out/report.html").read_text()
    (axes,) = report.plot_timeline(report.load_results("out")).axes
    assert [label.get_text().split()[0] for label in axes.get_yticklabels()] == ["Troubled-v0", "Plain-v0"]


@pytest.mark.parametrize(("trouble", "details"), [("raise", "The robot is gone"), ("crash", "exit code 9")])
def test_a_failed_run_loses_no_other_and_is_the_only_one_repeated(trouble, details, no_report, capsys):
    Path("trouble").write_text(trouble)
    with pytest.raises(SystemExit, match="1 of 3 runs failed"):
        compare("--algos independent --seeds 3 --jobs 2")
    assert {row["seed"] for row in rows()} == {"1", "3"}
    assert details in Path("out/runs/independent_2.error.txt").read_text()
    kept = Path("out/runs/independent_1.json").read_text()  # it holds times, which no two runs share
    Path("trouble").unlink()
    compare("--algos independent --seeds 3")
    assert "2 of 3 runs are done already" in capsys.readouterr().out
    assert {row["seed"] for row in rows()} == {"1", "2", "3"}
    assert Path("out/runs/independent_1.json").read_text() == kept
    assert not list(Path("out/runs").glob("*.txt"))


def test_bad_input_changes_nothing(no_report, capsys):
    compare("--algos independent --seeds 1")
    before = rows()
    for flags, message in [
        ("--algos camlr", "Did you mean 'camrl'"),
        ("--env Pendulum-v9", "unknown Gymnasium id"),
        ("--seeds 0", "at least 1"),
        ("-params gamma", "NAME:VALUE"),
        ("--algos mtppo -n 500", "n_timesteps=400, not 500"),
        ("--algos independent -params gamma:0.5", "hyperparams="),
        ("--out out/results.csv", "results.csv"),
    ]:
        with pytest.raises(SystemExit):
            compare(flags)
        assert message in capsys.readouterr().err
    record = Path("out/runs/independent_1.json")
    for text, message in [
        (record.read_text().replace('"yaml": {}', '"yaml": {"gamma":0.9}'), "the YAML's gamma=0.9, not None"),
        ('{"format": 2, "algo": "camrl", "seed": 1}', "from a later sb3_camrl"),
        ("{", "independent_1.json is not a run's record"),
    ]:
        record.write_text(text)
        with pytest.raises(SystemExit):
            compare("")
        assert message in capsys.readouterr().err
    assert rows() == before


@pytest.mark.parametrize("algo", CONTENDERS)
def test_every_contender_takes_its_settings_from_the_zoos_yaml(algo):
    run = Run(Protocol(["PendulumFamily-v0"], 12, 1, 1, 1), algo, 1, {"max_episode_steps": 50}, [], "cpu")
    record = perform(run).record
    expected = suite_defaults(algo.removesuffix("-paper"), TaskSet("PendulumFamily"))
    assert record["settings"]["reward_scale"] == expected["reward_scale"] != 1
    assert (record["settings"]["batch_size"] == expected["batch_size"]) == (algo != "camrl-paper")
