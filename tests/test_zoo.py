"""The real RL Zoo, through our launchers."""

import csv
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from stable_baselines3.common.monitor import load_results

from sb3_camrl import CAMRL, TaskSet
from sb3_camrl.cli import zoo
from sb3_camrl.cli.demo import demo
from tests.batched.simulators import Walk, wrapped
from tests.batched.test_transitions import episodes_in
from tests.learners.needs import Goal
from tests.test_docs import blocks
from tests.toys import ROOT, aims, weights

QUICK = ["--env", "PendulumFamily-v0", "--seed", "1", "--hyperparams", "learning_starts:20", "train_freq:10"]
QUICK += ["gradient_steps:1"]


def inner(model):
    return model.models["g6"] if hasattr(model, "models") else model.model


@pytest.mark.parametrize("algo", zoo.ALGORITHMS)
def test_train_resume_and_enjoy(algo, capsys):
    quick = QUICK if algo != "mtppo" else [*QUICK[:5], "n_envs:6", "n_steps:20", "n_epochs:1", "batch_size:60"]
    quick = ["--algo", algo, *quick, "max_episode_steps:40"]
    evaluating = ["--eval-freq", "120", "--eval-env-kwargs", "max_episode_steps:5"]
    zoo.train(["-n", "240", "--save-freq", "120", "--progress", "--save-replay-buffer", *evaluating, *quick])
    run, cls = Path(f"logs/{algo}/PendulumFamily-v0_1"), zoo.ALGORITHMS[algo]
    assert np.load(run / "evaluations.npz")["results"].shape == (2, 6)
    assert cls.load(run / "rl_model_120_steps.zip").num_timesteps == 120
    assert len(load_results(run)) == 6

    zoo.train(["-n", "240", "--eval-freq", "-1", "-i", str(run / "PendulumFamily-v0.zip"), *quick])
    resumed = cls.load(f"logs/{algo}/PendulumFamily-v0_2/PendulumFamily-v0.zip")
    assert (resumed.num_timesteps, inner(resumed)._n_updates) == (240, 2 + 2)
    assert "Loading replay buffer" in capsys.readouterr().out

    zoo.enjoy(
        ["--algo", algo, "--env", "PendulumFamily-v0", "--no-render", "-n", "200", "--exp-id", "1", "--load-best"]
    )
    assert "1 Episodes" in capsys.readouterr().out


def test_the_zoo_and_python_give_the_same_run():
    zoo.train(["-n", "300", "--eval-freq", "-1", *QUICK])
    ours = CAMRL("PendulumFamily", seed=1, learning_starts=20, train_freq=10, gradient_steps=1).learn(300)
    assert th.equal(weights(CAMRL.load("logs/camrl/PendulumFamily-v0_1/PendulumFamily-v0.zip")), weights(ours))


@pytest.mark.parametrize(
    ("algo", "searched"),
    [
        ("camrl", "pull_strength"),
        ("independent", "tau"),
        ("mtsac", "tau"),
        ("mtppo", "gae_lambda"),
        ("distral", "c_kl"),
        ("pcgrad", "tau"),
        ("softmodule", "tau"),
    ],
)
def test_optimize_and_train_with_the_best_trial(algo, searched):
    quick = QUICK if algo != "mtppo" else [*QUICK[:5], "n_envs:6", "n_steps:30"]
    common = ["--algo", algo, "-n", "180", "--storage", "study.log", "--study-name", "s", *quick]
    search = ["-optimize", "--n-trials", "2", "--n-evaluations", "1", "--no-optim-plots"]
    zoo.train([*search, "--env-kwargs", "max_episode_steps:10", "--eval-env-kwargs", "max_episode_steps:10", *common])
    (report,) = Path("logs", algo).glob("report_*.csv")
    trials = list(csv.DictReader(report.read_text().splitlines()))
    assert [trial["state"] for trial in trials] == ["COMPLETE"] * 2
    trial = int(algo != "camrl")  # RL Zoo alone would skip trial 0
    zoo.train(["--trial-id", str(trial), "--eval-freq", "-1", *common])
    (saved,) = Path("logs", algo).glob("*/PendulumFamily-v0.zip")
    assert zoo.ALGORITHMS[algo].load(saved).settings[searched] == float(trials[trial][f"params_{searched}"])


@pytest.mark.parametrize("in_one", [False, True])
def test_each_batched_task_has_a_monitor_file_with_its_episodes(in_one, monkeypatch):
    envs = [Walk() for _ in range(5)]
    tasks = TaskSet({"a": wrapped(envs[:3]), "b": wrapped(envs[3:])})
    if in_one:
        tasks = TaskSet.from_batch(wrapped(envs), list("aaabb"))
    monkeypatch.setitem(gym.registry, "Walks-v0", gym.envs.registration.EnvSpec("Walks-v0", tasks.make_env))
    entry = {"n_timesteps": 300, "algo": "PPO", "monitor_kwargs": "dict(info_keywords=('is_success',))"}
    Path("mine.yml").write_text(yaml.safe_dump({"Walks-v0": entry}))
    zoo.train(["--env", "Walks-v0", "--conf-file", "mine.yml", "--eval-freq", "-1", "--seed", "1"])
    for slot, own in enumerate([envs[:3], envs[3:]]):
        rows = csv.DictReader(Path(f"logs/camrl/Walks-v0_1/{slot}.monitor.csv").read_text().splitlines()[1:])
        written = sorted((int(row["l"]), float(row["r"]), row["is_success"] == "True") for row in rows)
        assert len(written) > 10
        np.testing.assert_allclose(written, sorted(episodes_in(own)), atol=1e-3)
    assert len(load_results("logs/camrl/Walks-v0_1")) == len(list(episodes_in(envs)))


def test_a_run_without_a_seed_goes_on_with_its_checkpoints():
    flags = ["--env", "PendulumFamily-v0", "--eval-freq", "-1", "--checkpoint-dir", "run", *QUICK[4:]]
    for steps in ("180", "300"):
        zoo.train(["-n", steps, *flags])
    first, resumed = (CAMRL.load(f"logs/camrl/PendulumFamily-v0_{run}/PendulumFamily-v0.zip") for run in (1, 2))
    unbroken = CAMRL("PendulumFamily", seed=first.seed, learning_starts=20, train_freq=10, gradient_steps=1).learn(300)
    assert resumed.seed == first.seed and th.equal(weights(resumed), weights(unbroken))
    with pytest.raises(ValueError, match=f"seed={first.seed}, not 7"):
        zoo.train(["-n", "360", "--seed", "7", *flags])


def test_a_conf_file_of_ones_own():
    settings = {"n_timesteps": 240, "n_envs": 12, "policy": "MlpPolicy", "algo": "A2C", "preset": "paper"}
    settings |= {"learning_rate": "lin_0.001", "policy_kwargs": "dict(net_arch=[7])", "frame_stack": 2}
    Path("mine.yml").write_text(yaml.safe_dump({"PendulumConflict-v0": settings}))
    zoo.train(["--env", "PendulumConflict-v0", "--conf-file", "mine.yml", "--eval-freq", "240"])
    inner = CAMRL.load("logs/camrl/PendulumConflict-v0_1/best_model.zip").models["g8"]
    assert inner.policy.mlp_extractor.policy_net[0].weight.shape == (7, 6)
    assert inner.lr_schedule(0.5) == 0.0005


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_a_plain_env(env_id, capsys):
    zoo.train(["--env", env_id, "-n", "110", "--eval-freq", "100", "--eval-episodes", "1"])
    zoo.enjoy(["--env", env_id, "--no-render", "-n", "500"])
    assert "Episode Reward" in capsys.readouterr().out


@pytest.fixture
def registry():
    """An id that a test registers is gone after it."""
    before = dict(gym.registry)
    yield
    for env_id in gym.registry.keys() - before.keys():
        del gym.registry[env_id]


@pytest.mark.parametrize(
    ("tasks", "length", "sampled"),
    [("PendulumFamily", 200, False), (["Pendulum-v1"], 5, False), ("MiniGridDecoy", None, True)],
)
def test_a_set_under_ones_own_id_is_scored_as_under_any(tasks, length, sampled, registry, monkeypatch, capsys):
    task_set, greedy, predict = TaskSet(tasks), set(), CAMRL.predict

    def noting(model, *arguments, **keywords):
        greedy.add(keywords["deterministic"])
        return predict(model, *arguments, **keywords)

    monkeypatch.setattr(CAMRL, "predict", noting)
    gym.register("Mine-v0", entry_point=task_set.make_env)
    entry = {"n_timesteps": 5 * len(task_set), "n_envs": len(task_set), "algo": "A2C", "max_episode_steps": 5}
    Path("c.yml").write_text(yaml.safe_dump({"Mine-v0": entry | {"vec_env_wrapper": "sb3_camrl.AssignTasks"}}))
    flags = ["--eval-freq", str(entry["n_timesteps"]), "--eval-episodes", "1", "--env-kwargs", "render_mode:None"]
    zoo.train(["--env", "Mine-v0", "-conf", "c.yml", "--seed", "0", *flags])
    lengths = np.load("logs/camrl/Mine-v0_1/evaluations.npz")["ep_lengths"]
    assert lengths.max() == length if length else lengths.max() > 5
    assert greedy == {not sampled}
    zoo.enjoy(["--env", "Mine-v0", "--no-render", "-n", str(length or 1)])
    assert greedy == {not sampled}
    assert not length or f"Mean episode length: {length}.00" in capsys.readouterr().out


def test_tasks_that_were_added_to_a_suite_are_scored_at_trainings_time_limit(registry, capsys):
    task_set = TaskSet("PendulumFamily").with_task("added", "Pendulum-v1")
    gym.register("Mine-v0", entry_point=task_set.make_env)
    flags = ["-n", "35", "--eval-freq", "35", "--eval-episodes", "1", "-params", "algo:'A2C'", "max_episode_steps:5"]
    zoo.train(["--env", "Mine-v0", *flags])
    scored = np.load("logs/camrl/Mine-v0_1/evaluations.npz")
    assert scored["ep_lengths"][0][scored["tasks"][0].argsort()].tolist() == [200] * 6 + [5]
    zoo.enjoy(["--env", "Mine-v0", "--no-render", "-n", "1205"])
    assert f"Mean episode length: {1205 / 7:.2f}" in capsys.readouterr().out
    zoo.train(["--env", "Mine-v0", "--eval-env-kwargs", "max_episode_steps:9", *flags])
    assert (np.load("logs/camrl/Mine-v0_2/evaluations.npz")["ep_lengths"] == 9).all()


@pytest.mark.parametrize("actions", [None, gym.spaces.Discrete(2)])
def test_a_set_without_an_entry_trains_as_in_python(actions, registry):
    tasks = TaskSet(aims(actions=actions))
    gym.register("Mine-v0", entry_point=tasks.make_env)
    zoo.train(["--env", "Mine-v0", "-n", "330", "--eval-freq", "-1", "--seed", "1"])
    model, ours = CAMRL.load("logs/camrl/Mine-v0_1/Mine-v0.zip"), CAMRL(tasks, seed=1).learn(330)
    assert model.pools == [["a", "b", "c"]] and th.equal(weights(model), weights(ours))


def test_a_checkpoint_keeps_the_learner_that_was_named_for_it():
    flags = ["--env", "CartPole-v1", "--eval-freq", "-1", "--checkpoint-dir", "run", "--seed", "1"]
    zoo.train(["-n", "10", *flags, "-params", "algo:'A2C'"])
    zoo.train(["-n", "20", *flags])
    model = CAMRL.load("run/checkpoint_20.zip")
    assert (model.settings["algo"], model.settings["normalize_obs"]) == ("A2C", False)


def test_optimize_offers_no_n_step_return_for_dict_observations(registry):
    gym.register("Goal-v0", entry_point=Goal)
    Path("c.yml").write_text("Goal-v0: {policy: MultiInputPolicy, n_timesteps: 6, buffer_size: 100}")
    search = ["-optimize", "--n-trials", "2", "--n-evaluations", "1", "--eval-episodes", "1", "--no-optim-plots"]
    zoo.train(["--env", "Goal-v0", "-conf", "c.yml", *search])
    (report,) = Path("logs/camrl").glob("report_*.csv")
    header, *trials = report.read_text().splitlines()
    assert "params_tau" in header and "n_steps" not in header and all("COMPLETE" in trial for trial in trials)


def test_envpool_keeps_the_monitor_files():
    pytest.importorskip("envpool")
    zoo.train(["--env", "MiniGridDecoy-v0", "-n", "8192", "--eval-freq", "-1", "--hyperparams", "simulator:'envpool'"])
    assert len(load_results("logs/camrl/MiniGridDecoy-v0_1")) > 16


def test_a_launcher_starts_in_a_fresh_interpreter():
    subprocess.run([sys.executable, ROOT / "zoo" / "train.py", "-n", "60", "--eval-freq", "-1", *QUICK], check=True)
    assert CAMRL.load("logs/camrl/PendulumFamily-v0_1/PendulumFamily-v0.zip").num_timesteps == 60


def test_the_launchers_run_mt10(one_goal, monkeypatch, capsys):
    def launch(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, "--algo", "camrl", "--env", "MT10-v0", *arguments])
        runpy.run_path(str(ROOT / "zoo" / script), run_name="__main__")
        return capsys.readouterr().out

    brief = ["-params", "learning_starts:4", "max_episode_steps:5", "envs_per_task:1"]
    log = launch("train.py", "-n", "100", "--eval-freq", "-1", *brief)
    assert "reach-v3" in log and "Using the stacked engine" in log and "critic_loss" in log
    assert "Success rate" in launch("enjoy.py", "--no-render", "-n", "5", "--env-kwargs", "max_episode_steps:5")


def test_the_demo_ends_with_the_table_and_b(capsys):
    demo(["--env", "PendulumConflict-v0", "-n", "600"])
    table, transfer = capsys.readouterr().out.split("B: ")
    assert "g12-reversed" in table and transfer.count("0.00") == 36


@pytest.mark.parametrize(("choice", "batch_size"), [("preset:'paper'", 1280), ("algo:'PPO'", 64)])
def test_another_preset_or_learner_brings_its_own_defaults(choice, batch_size):
    zoo.train(["--env", "PendulumFamily-v0", "-n", "6", "--eval-freq", "-1", "--hyperparams", choice, "n_steps:64"])
    inner = CAMRL.load("logs/camrl/PendulumFamily-v0_1/PendulumFamily-v0.zip").models["g6"]
    assert (inner.batch_size, inner.n_steps) == (batch_size, 64)


@pytest.mark.filterwarnings("error:.*wrappers")
def test_the_zoos_time_limit_is_kept_by_a_saved_model():
    zoo.train(["-n", "60", "--eval-freq", "-1", "--env-kwargs", "max_episode_steps:7", *QUICK])
    model = CAMRL.load("logs/camrl/PendulumFamily-v0_1/PendulumFamily-v0.zip").learn(60)
    assert {episode["l"] for episode in model.ep_info_buffer} == {7}


def test_the_zoos_own_plots_read_our_logs(monkeypatch):
    import matplotlib
    from rl_zoo3.plots import all_plots, plot_train

    matplotlib.use("agg")
    flags = ["--env", "PendulumFamily-v0", "-n", "2400", "--eval-freq", "1200", "-params", "learning_starts:400"]
    zoo.train(flags)
    documented = blocks("reference.md", "sh")[0].split()[2:]
    overview = ["all_plots", "-a", "camrl", "-e", "PendulumFamily", "-f", "logs", "--no-display"]
    for plot, arguments, n_points in [(plot_train, documented, 7), (all_plots, overview, 2)]:
        monkeypatch.setattr(sys, "argv", arguments)
        plot()
        (line,) = matplotlib.pyplot.gca().lines
        assert len(line.get_ydata()) == n_points
        assert -2000 < min(line.get_ydata()) <= max(line.get_ydata()) < -200
        matplotlib.pyplot.close("all")
