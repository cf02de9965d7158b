import csv
import json
import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_camrl import CAMRL, __version__, dmc_suite, metaworld_suite, report, run_comparison
from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.compare.contenders import CONTENDERS, read_contenders
from sb3_camrl.compare.protocol import Protocol, Run, build_only
from sb3_camrl.multitask.task_set import TaskSet
from tests.toys import ROOT

TOYS = "--env Troubled-v0 Plain-v0 --gym-packages tests.compare.troubled -n 120 --eval-points 2 --out out"
SMALL = "-params algo:A2C epoch_steps:5 policy_kwargs:{'net_arch':[4]}"


def compare(flags):
    COMMANDS["compare"](f"{TOYS} {SMALL} {flags}".split())


def rows(name="results"):
    return list(csv.DictReader(Path(f"out/{name}.csv").read_text().splitlines()))


def record(name):
    return json.loads(Path(f"out/runs/{name}.json").read_text())


def test_a_comparison_records_what_its_models_score(no_report, in_this_process):
    compare("--algos camrl mtppo --seeds 2")
    assert Path("out/results.csv").read_text().startswith("algo,seed,task,step,return,success\n")
    assert (len(rows()), len(rows("final"))) == (2 * 2 * 2 * 2, 2 * 2 * 2)
    for name, n_episodes in [("results", 5), ("final", 20)]:
        scores = CAMRL.load("out/runs/camrl_2.zip").evaluate(n_episodes)
        last = [row for row in rows(name) if (row["algo"], row["seed"], row["step"]) == ("camrl", "2", "120")]
        assert {row["task"]: float(row["return"]) for row in last} == scores.mean_return
        assert [row["success"] for row in last] == [str(scores.success_rate["Troubled-v0"]), ""]
    camrl = record("camrl_2")
    assert camrl["parameters"] == 2 * (2 * (2 * 4 + 4) + 2 * (4 + 1) + 1)  # two networks and a log(std) per task
    assert (camrl["settings"]["epoch_steps"], camrl["settings"]["pull_strength"]) == (5, 0.03)
    assert {"python", "sb3_camrl", "torch"} <= camrl["versions"].keys()
    assert max(camrl["curriculum"]["mode"]) == 1 and record("mtppo_2")["curriculum"] is None
    assert 0 < camrl["evaluations"][0]["cpu_seconds"] < camrl["final"]["cpu_seconds"]
    assert report.load_results("out").seeds == {"camrl": [1, 2], "mtppo": [1, 2]}


def test_a_folder_holds_runs_of_several_releases(no_report, in_this_process):
    compare("--algos independent --seeds 2")
    earlier = record("independent_1")
    earlier["versions"]["sb3_camrl"] = "0.1.0"
    Path("out/runs/independent_1.json").write_text(json.dumps(earlier))
    unmarked = record("independent_2")
    del unmarked["versions"]["sb3_camrl"]
    Path("out/runs/independent_2.json").write_text(json.dumps(unmarked))
    compare("--algos independent --seeds 3")
    releases = [record(f"independent_{seed}")["versions"].get("sb3_camrl") for seed in (1, 2, 3)]
    assert releases == ["0.1.0", None, __version__]
    assert report.load_results("out").seeds == {"independent": [1, 2, 3]}


def test_a_record_tells_when_each_task_first_rested(no_report, in_this_process):
    compare("--algos camrl --seeds 1 --env Easy-v0 Plain-v0 -n 800 -params aim:'success'")
    camrl = record("camrl_1")
    rests = [step for step, task, kind, _ in camrl["events"] if (task, kind) == ("Easy-v0", "rests")]
    assert camrl["rested_at"] == [rests[0], None]
    (axes,) = report.plot_timeline(report.load_results("out")).axes
    assert [label.get_text().split()[0] for label in axes.get_yticklabels()] == ["Easy-v0", "Plain-v0"]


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


def test_bad_input_changes_nothing(no_report, in_this_process, capsys):
    compare("--algos independent --seeds 1")
    before = rows()
    for flags, message in [
        ("--algos camlr", "Did you mean 'camrl'"),
        ("--env Pendulum-v9", "unknown Gymnasium id"),
        ("--seeds 0", "at least 1"),
        ("--seeds 1e9", "below 10,000"),
        ("--tune 1e9", "at most 10,000"),
        ("--contenders nowhere.yml", "nowhere.yml"),
        ("-params gamma", "NAME:VALUE"),
        ("--algos mtppo -n 500", "n_timesteps=120, not 500"),
        ("--algos independent -params gamma:0.5", "hyperparams="),
        ("--out out/results.csv", "results.csv"),
    ]:
        with pytest.raises(SystemExit):
            compare(flags)
        assert message in capsys.readouterr().err
    path = Path("out/runs/independent_1.json")
    from_the_yaml = path.read_text().replace('"yaml": {}', '"yaml": {"gamma":0.9}')
    for text, message in [
        (from_the_yaml.replace('"gamma":0.99', '"gamma":0.9'), "the YAML's gamma=0.9, not None"),
        ('{"format": 3, "algo": "camrl", "seed": 1}', "from a later sb3_camrl"),
        ("{", "independent_1.json is not a run's record"),
    ]:
        path.write_text(text)
        with pytest.raises(SystemExit):
            compare("")
        assert message in capsys.readouterr().err
    assert rows() == before


def test_an_option_that_the_records_release_lacked_counts_as_off(no_report, in_this_process):
    on_a_suite = partial(run_comparison, dmc_suite(["cartpole-balance"]), ["camrl"], "out", n_timesteps=8, jobs=1)
    brief = {"eval_points": 1, "eval_episodes": 1, "final_episodes": 1}
    on_a_suite(seeds=1, **brief)
    earlier = record("camrl_1")
    del earlier["settings"]["mean_actor_loss"], earlier["yaml"]["mean_actor_loss"]
    Path("out/runs/camrl_1.json").write_text(json.dumps(earlier))
    with pytest.raises(ValueError, match="the YAML's mean_actor_loss=None, not True"):
        on_a_suite(seeds=2, **brief)


def test_a_default_that_has_moved_out_of_the_yaml_is_no_change(no_report, in_this_process):
    compare("--algos independent --seeds 1")
    path = Path("out/runs/independent_1.json")
    path.write_text(path.read_text().replace('"yaml": {}', '"yaml": {"gamma":0.99}'))
    compare("--algos independent --seeds 2")
    assert {row["seed"] for row in rows()} == {"1", "2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must map names to entries"),
        ("- camrl", "must map names to entries"),
        ("camrl: {}\ncamrl: {gamma: 0.9}", "camrl is there twice"),
        ("a:\n  class: camrl\n  gamma: 0.9\n  gamma: 0.8", "line 4"),
        ("a: camrl", "the entry for a must hold its settings"),
        ("camrl:\n  gamma: 0,9", "gamma is the text '0,9'"),
        ("mine: {gamma: 0.9}", "Contender 'mine': its entry needs a class"),
        ("mine: {class: camel}", "Contender 'mine': class must be"),
        ("paco: {policy_kwargs: {activation_fn: nn.Tanh}}", "activation_fn must be a class, not text"),
        ("cagrad: {c: 0.4}", "put it in policy_kwargs or gradients_kwargs"),
        ("mine: {class: 'nowhere:Mine'}", "No module named 'nowhere'"),
        ("mine: {class: 'stable_baselines3:A2C'}", "A2C cannot be called as __init__(tasks, seed=..., device=..."),
        ("camrl: {}\nCAMRL: {class: camrl}", "would share files"),
        ("camrl: {seed: 3}", "Use --seeds"),
        ("camrl: {n_workers: 2}", "Use --jobs"),
        ("camrl: {}\nindependent: {success: last}", "success decides the scores"),
        ("camrl: {}\nindependent: {max_episode_steps: 3}", "max_episode_steps decides the scores"),
        ("camrl: {}\nlast: {class: camrl, use_planer: false}", "Contender 'last':"),
        ("x" * 51 + ": {class: camrl}", "1 to 50 printable characters"),
    ],
)
def test_every_entry_is_checked_before_any_run_starts(text, message, in_this_process, capsys):
    Path("c.yml").write_text(text)
    with pytest.raises(SystemExit):
        compare("--contenders c.yml")
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_names_stay_text_and_an_entry_outweighs_the_flags(no_report, in_this_process):
    names = ["no", "0.10", "../lr=1e-3, [/b] 100%"]
    text = "no: &base {class: independent, learning_rate: 1e-3, n_steps: 1e1}\r\n"
    text += f"0.10: {{<<: *base, epoch_steps: 10}}\r\n'{names[2]}': *base\r\nmtppo:\r\n"
    Path("c.yml").write_text(text, encoding="utf-16")
    compare("--contenders c.yml --algos camrl --seeds 1 -n 20")
    results = report.load_results("out")
    assert sorted(results.algos) == sorted([*names, "mtppo", "camrl"])
    settings = [results.records[name, 1]["settings"] for name in names]
    assert [(each["learning_rate"], each["epoch_steps"]) for each in settings] == [(1e-3, 5), (1e-3, 10), (1e-3, 5)]
    assert len(list(Path("out/runs").glob("*.zip"))) == 5


def test_a_released_folder_keeps_its_protocol_and_its_defaults(no_report, in_this_process, capsys):
    shutil.copytree(ROOT / "tests/fixtures/ff2d77c/compare", "out")
    for path in Path("out/runs").glob("*.json"):
        path.write_text(path.read_text().replace('"final_episodes":1', '"final_episodes":2'))
    flags = "--env Pendulum-v1 -n 40 --eval-points 2 --eval-episodes 1 --final-episodes 2 --seeds 2 --algos camrl"
    flags = [*flags.split(), "--out", "out", "--hyperparams", "policy_kwargs:{'net_arch':[4]}"]
    COMMANDS["compare"](flags)
    assert "last point there is scored on the final episodes" in capsys.readouterr().out
    assert [row for row in rows() if row["step"] == "40"] == rows("final")
    assert record("camrl_2")["evaluations"][-1]["return"] != record("camrl_2")["final"]["return"]
    first = Path("out/runs/camrl_1.json")
    first.write_text(first.read_text().replace('"tau":0.005', '"tau":0.5'))  # as if that default had changed since
    for more, message in [("--tune 1", "tune=0, not 1"), ("--seeds 3", "tau=0.5, not 0.005")]:
        with pytest.raises(SystemExit):
            COMMANDS["compare"](flags + more.split())
        assert message in capsys.readouterr().err


def test_a_registered_choice_of_a_suites_tasks_is_kept(no_report, in_this_process, monkeypatch, one_goal):
    spec = gym.envs.registration.EnvSpec("Chosen-v0", metaworld_suite(["reach-v3"]).make_env)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    brief = "--seeds 1 -n 2 --eval-points 1 --eval-episodes 1 --final-episodes 1"
    compare(f"max_episode_steps:5 --env Chosen-v0 --algos camrl {brief}")
    assert (record("camrl_1")["protocol"]["env"], record("camrl_1")["tasks"]) == (["Chosen-v0"], ["reach-v3"])


@pytest.mark.parametrize("algo", CONTENDERS)
def test_every_contender_takes_its_settings_from_the_zoos_yaml(algo):
    tasks, (contender,) = TaskSet("PendulumFamily"), read_contenders([algo], {})
    run = Run(Protocol([tasks.suite], 12, 1, 1, 1), tasks, contender, 1)
    yaml = "camrl" if algo in ("camrl-paper", "control") else algo
    settings, expected = build_only(run).facts["settings"], suite_defaults(yaml, tasks)
    assert run.plan()["yaml"] == expected
    assert settings["reward_scale"] == expected["reward_scale"] != 1
    assert (settings["batch_size"] == expected["batch_size"]) == (algo != "camrl-paper")
