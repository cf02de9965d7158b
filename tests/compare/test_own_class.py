"""A user's class, by the command and from Python, and the page that shows how to write one."""

import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from stable_baselines3.common.utils import LinearSchedule

import sb3_camrl
from sb3_camrl import Independent, TaskSet, report, run_comparison
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.compare.description import described
from sb3_camrl.report.ranking import Ranking
from sb3_camrl.report.tables import standings
from tests.test_docs import blocks
from tests.toys import Aim, aims

RELAY, FROM_PYTHON = blocks("contenders.md", "python")


class Idle:
    """Counts its steps itself, and never changes."""

    def __init__(self, tasks, seed, device, share=1.0):
        self.tasks, self.share = tasks, share

    def learn(self, total_timesteps, callback):
        for _ in range(int(self.share * total_timesteps)):
            callback.add_steps()

    def predict(self, observation, task, deterministic):
        return np.zeros(self.tasks.spaces.own_actions[task].shape, np.float32)

    def parameters(self):
        return [tied := np.zeros((2, 3)), tied, np.zeros(4)]


class Wrapping:
    def __init__(self, tasks, seed, device, **settings):
        self.inner = Independent(tasks, seed=seed, device=device, **settings)

    def learn(self, total_timesteps, callback):
        self.inner.learn(total_timesteps, callback)

    def predict(self, observation, task, deterministic):
        return self.inner.predict(observation, task=task, deterministic=deterministic)

    def save(self, path):
        self.inner.save(path)


class InTwoPhases(Independent):
    def learn(self, total_timesteps, callback):
        super().learn(total_timesteps // 2, callback)
        return super().learn(total_timesteps // 2, callback, reset_num_timesteps=False)


def test_the_pages_examples(no_report, in_this_process, monkeypatch):
    assert len(RELAY.splitlines()) < 40
    Path("relay.py").write_text(RELAY)
    Path("c.yml").write_text(blocks("contenders.md", "yaml")[0])
    monkeypatch.delitem(sys.modules, "relay", raising=False)
    _, command, *arguments = shlex.split(blocks("contenders.md", "sh")[0])
    brief = {"n_timesteps": 12, "seeds": 1, "eval_points": 1, "eval_episodes": 1, "final_episodes": 1}
    COMMANDS[command](arguments + [f"--{name.replace('_', '-')}={value}" for name, value in brief.items()])
    monkeypatch.setattr(sb3_camrl, "run_comparison", lambda *given, seeds: run_comparison(*given, **brief))
    exec(RELAY + FROM_PYTHON, page := {"__name__": "example"})
    by_command = report.load_results("mine")
    assert by_command.algos == ["camrl", "relay", "uniform"]
    np.testing.assert_array_equal(page["results"].scores("relay", "return"), by_command.scores("relay", "return"))


MY_TASKS = """
import gymnasium as gym
from sb3_camrl import TaskSet
from tests.toys import aims

gym.register("MyAims-v0", entry_point=TaskSet(aims()).make_env)
"""
EVERYONE = """
relay: {class: "my_method:Relay"}
camrl: {}
uniform: {class: camrl, use_planner: false}
care: {}
paco: {}
moore: {}
film: {}
gradnorm: {}
cagrad: {}
"""


def test_a_users_class_two_variants_and_six_baselines_go_through_one_command_into_one_report():
    Path("study").mkdir()
    for name, text in {"study/my_method.py": RELAY, "study/c.yml": EVERYONE, "my_tasks.py": MY_TASKS}.items():
        Path(name).write_text(text)
    flags = "--env MyAims-v0 --gym-packages my_tasks --contenders study/c.yml --seeds 1 -n 60 --eval-points 2 --out out"
    small = "-params learning_starts:10 train_freq:5 batch_size:8 buffer_size:100 policy_kwargs:{'net_arch':[8,8]}"
    COMMANDS["compare"](f"{flags} {small}".split())
    results, names = report.load_results("out"), list(yaml.safe_load(EVERYONE))
    assert (results.algos, results.tasks, results.steps) == (sorted(names), ["a", "b", "c"], [30, 60])
    assert [results.records[name, 1]["settings"]["use_planner"] for name in ("camrl", "uniform")] == [True, False]
    learned = {name: results.scores(name, "return")[0] for name in names}
    assert all(np.isfinite(each).all() and (each[:, 0] != each[:, 1]).any() for each in learned.values())
    assert len({each.tobytes() for name, each in learned.items() if name != "uniform"}) == len(names) - 1
    assert all(f">{name}<" in Path("out/report.html").read_text() for name in names)


def test_a_class_is_scored_exactly_as_our_algorithms_are(no_report, in_this_process):
    tasks = {"short": partial(Aim, 1, 2), "wide": partial(Aim, -1, 3, gym.spaces.Box(-2, 2, (2,)), length=9)}
    contenders = {"independent": {}, "wrapping": Wrapping}
    settings = {"algo": "A2C", "max_episode_steps": 7, "policy_kwargs": {"net_arch": [4]}}
    results = run_comparison(tasks, contenders, "out", n_timesteps=200, seeds=[7], hyperparams=settings, eval_points=4)
    ours, theirs = (results.scores(name, "return") for name in contenders)
    assert len(set(ours[0, 0])) == 4  # it learns, so a point at another step would show
    np.testing.assert_allclose(theirs, ours, rtol=1e-5)
    assert Independent.load("out/runs/wrapping_7.zip").num_timesteps == 200


def test_all_points_are_scored_alike_and_a_missed_budget_is_told(no_report, in_this_process, capsys):
    contenders = {"idle": Idle, "quits": {"class": Idle, "share": 0.3}, "phases": {"class": InTwoPhases, "algo": "A2C"}}
    results = run_comparison(aims(), contenders, "out", n_timesteps=60, seeds=1, eval_points=3)
    curves, record = results.scores("idle", "return")[0], results.records["idle", 1]
    assert (curves == curves[:, :1]).all() and record["final"]["return"] != curves[:, -1].tolist()
    assert (results.scores("quits", "return") == curves).all()
    assert (record["parameters"], results.records["phases", 1]["steps_taken"]) == (10, 60)
    printed = capsys.readouterr().out
    assert "quits, seed 1 finished after 18 steps, not 60" in printed and "idle, seed 1 finished\n" in printed
    ranking = Ranking(results, None, None)
    assert [each for each in ranking.answer() if "not equal" in each] == [
        "The steps are not equal: a run of quits took 18, not 60."
    ]
    assert {row[0]: row[-1] for row in standings(ranking)[1:]} == {"idle": "60", "quits": "18", "phases": "60"}


def changed(**methods):
    return type("Mine", (Idle,), methods)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (changed(learn=None), r"needs a method learn\(total_timesteps, callback\)"),
        (changed(predict=lambda self, observation: 0), r"cannot be called as predict\(observation, task=\.\.\."),
        ({"class": Idle, "shar": 2}, "Did you mean 'share'"),
        (changed(__init__=lambda self, tasks, seed, device: 1 / 0), "division by zero.*Traceback"),
        ({"class": Idle(None, 0, "cpu")}, "must be a class"),
    ],
)
def test_a_class_that_cannot_run_is_refused_at_once(entry, message, in_this_process):
    with pytest.raises(ValueError, match=f"(?s)Contender 'mine': .*{message}"):
        run_comparison(aims(), {"idle": Idle, "mine": entry}, "out", n_timesteps=10)
    assert not Path("out").exists()


def test_a_class_that_goes_wrong_later_loses_no_other_scores(no_report, in_this_process, capsys):
    contenders = {
        "silent": {"class": Idle, "share": 0},
        "batched": changed(predict=lambda self, observation, task, deterministic: np.zeros((1, 1))),
        "unsaved": changed(save=lambda self, path: None),
    }
    with pytest.raises(RuntimeError, match="2 of 3 runs failed"), pytest.warns(UserWarning, match="without the model"):
        run_comparison(aims(), contenders, "out", n_timesteps=10, seeds=1, eval_points=1)
    printed = capsys.readouterr().out
    assert "Hand its callback on" in printed and "for task 'a', whose actions are Box" in printed
    assert report.load_results("out").algos == ["unsaved"]


def test_a_folder_takes_no_other_class_settings_or_tasks(no_report, in_this_process):
    def compare(tasks=None, rate=1e-3, **entry):
        entry = {"class": Wrapping, "algo": "A2C", "learning_rate": lambda left: rate * left} | entry
        run_comparison(tasks or aims(), {"mine": entry}, "out", n_timesteps=15, seeds=1, eval_points=1)

    compare()
    compare(TaskSet(aims()))
    assert len(in_this_process) == 2  # a check, and one run
    for changes, message in [
        ({"rate": 1e-4}, "hyperparams="),
        ({"class": "camrl"}, "class="),
        ({"tasks": [Aim]}, "env="),
    ]:
        with pytest.raises(ValueError, match=f"has runs of mine with {message}"):
            compare(**changes)
    path = Path("out/runs/mine_1.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"code": "of an earlier source"}))
    with pytest.raises(ValueError, match=r"from another source of .*Wrapping"):
        compare()


def test_an_env_object_is_scored_as_its_function_is(no_report, in_this_process):
    def scores(task, out):
        contenders = {"mine": {"class": Wrapping, "algo": "A2C", "max_episode_steps": 9, "envs_per_task": 2}}
        results = run_comparison({"moon": task}, contenders, out, n_timesteps=20, seeds=1, eval_points=2)
        return results.scores("mine", "return")

    moon = partial(gym.make, "Pendulum-v1", g=1.6)
    np.testing.assert_array_equal(scores(moon(), "object"), scores(moon, "function"))


def test_settings_that_are_objects_are_told_apart_by_what_they_hold():
    def settings(number):
        loop = Idle(None, 0, "cpu", number)
        loop.tasks = loop
        return [LinearSchedule(number, 0, 1), partial(max, number), np.full(2, number), {("a", "b"): number}, loop]

    for first, same, other in zip(*(json.loads(json.dumps(described(settings(n)))) for n in (1, 1, 2)), strict=True):
        assert first == same != other


SCRIPT = """
import gymnasium as gym
from sb3_camrl.compare import comparison
from tests.toys import Aim

class Mine(Aim): ...

class Copying:
    def __init__(self, tasks, seed, device): ...
    def learn(self, total_timesteps, callback): callback.add_steps(total_timesteps)
    def predict(self, observation, task, deterministic): return observation[:1]

gym.register("Mine-v0", Mine)
comparison.write_report = lambda folder: ""
tasks = {"id": "Mine-v0", "function": lambda: gym.make("Mine-v0", sign=1, length=3)}
results = comparison.run_comparison(tasks, {"copy": Copying}, "out", n_timesteps=4, seeds=1)
print(results.scores("copy", "return")[0, :, 0])
"""


def test_a_script_needs_no_main_guard_for_its_own_classes_and_ids(monkeypatch):
    Path("script.py").write_text(SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.endswith("[5. 3.]\n"), done.stderr
    assert "copy, seed 1: 4 of 4 steps" in done.stdout
