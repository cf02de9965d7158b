"""The docs' examples run, on a small budget, the docs name what exists, and help() describes all that is public."""

import inspect
import os
import pydoc
import re
import runpy
import shlex
import sys
from ast import literal_eval
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import stable_baselines3
from stable_baselines3.common.logger import configure
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

import sb3_camrl
from sb3_camrl import CAMRL, policies, report
from sb3_camrl.cli.conf_file import read_entry
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.curriculum.settings import PRESETS
from tests.toys import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]}
RUN_APART = ("compare.md", "contenders.md")  # the second by tests/compare/test_own_class.py
PUBLIC = {name: getattr(module, name) for module in (sb3_camrl, policies, report) for name in module.__all__}
MODELS = [each for each in PUBLIC.values() if inspect.isclass(each) and issubclass(each, CAMRL.__base__)]


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


@pytest.fixture
def finished_runs(monkeypatch):
    finished = []

    def brief(learn):
        def learn_briefly(model, total_timesteps=None, *args, **kwargs):
            finished.append(learn(model, 300, *args, **kwargs))
            return model

        return learn_briefly

    for cls in (CAMRL.__base__, OffPolicyAlgorithm, OnPolicyAlgorithm):
        monkeypatch.setattr(cls, "learn", brief(cls.learn))
    return finished


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "python") and name not in RUN_APART])
def test_python_examples(name, finished_runs):
    exec("\n".join(blocks(name, "python")), {"__name__": "example"})
    assert finished_runs


def test_zoo_examples(finished_runs, capsys):
    for line in blocks("quickstart.md", "sh")[0].splitlines():
        _, command, *arguments = shlex.split(line)
        COMMANDS[command](arguments)
    assert [model.engine for model in finished_runs] == ["stacked", "sb3", "stacked"]
    assert "Mean reward" in capsys.readouterr().out


def test_the_readmes_commands(finished_runs, monkeypatch):
    """On a suite that is quicker to build. tests/test_zoo.py trains MT10 through the same script."""
    _, train, compare = map(shlex.split, blocks("README.md", "sh")[-1].replace("MT10", "PendulumFamily").splitlines())
    monkeypatch.setattr(sys, "argv", train[1:])
    runpy.run_path(str(ROOT / train[1]), run_name="__main__")
    assert [model.seed for model in finished_runs] == [1]

    entered = []
    monkeypatch.setattr("sb3_camrl.compare.comparison._complete", lambda _, runs, *rest: entered.extend(runs))
    monkeypatch.setattr("sb3_camrl.compare.comparison.load_results", lambda folder: None)
    COMMANDS[compare[1]](compare[2 : compare.index("#")])
    assert [run.contender.cls for run in entered] == [CAMRL, sb3_camrl.Independent, sb3_camrl.PCGrad]


def test_the_example_of_a_file_that_extends_ours():
    Path("mine.yml").write_text(blocks("multi-task.md", "yaml")[0])
    wide = [read_entry(Path("mine.yml"), suite)["policy_kwargs"] for suite in ("MT10-v0", "PendulumFamily-v0")]
    assert [each == {"net_arch": [400, 400, 400]} for each in wide] == [True, False]


def test_no_other_page_has_python_that_is_not_run_here():
    """Blocks marked py need Ray, Ravens or RLBench. tests/remote and tests/suites run them."""
    assert {name: len(blocks(name, "py")) for name in PAGES if blocks(name, "py")} == {"ray.md": 1, "suites.md": 2}


def test_compare_examples(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # which the video command changes
    brief = ["-n", "12", "--seeds", "1", "--algos", "camrl", "--eval-points", "1", "--final-episodes", "1"]
    for line in "".join(blocks("compare.md", "sh")).splitlines():
        _, command, *arguments = shlex.split(line)
        COMMANDS[command](arguments + {"compare": brief, "video": ["--max-frames", "2"]}.get(command, []))
    exec("\n".join(blocks("compare.md", "python")), {})
    assert len(list(Path("videos").glob("*.mp4"))) == 6
    assert Path("curves.pdf").is_file()


def test_the_quick_start_and_own_tasks_open_with_the_same_example():
    assert blocks("quickstart.md", "python")[0] == blocks("own-tasks.md", "python")[0]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_docs_name_every_public_name():
    assert [name for name in sb3_camrl.__all__ if f"`{name}`" not in PAGES["reference.md"].read_text()] == []
    assert [name for name in report.__all__ if f"`{name}`" not in PAGES["compare.md"].read_text()] == []


def test_the_api_pages_show_every_public_name():
    text = "".join(page.read_text() for page in (ROOT / "docs" / "api").glob("*.md"))
    assert set(sb3_camrl.__all__) - set(re.findall(r"\.\. auto\w+:: sb3_camrl\.(\w+)$", text, re.MULTILINE)) == set()
    assert [name for name in policies.__all__ if f"sb3_camrl.policies.{name}(" not in text] == []


STOCK_CAMRL = partial(CAMRL, engine="sb3")


@pytest.mark.parametrize(
    ("cls", "algo"),
    [
        *product([CAMRL, STOCK_CAMRL, sb3_camrl.PaCo, sb3_camrl.Distral], ["SAC", "PPO"]),
        (STOCK_CAMRL, "A2C"),
        (CAMRL, "DiscreteSAC"),
        (CAMRL, sb3_camrl.LyapunovAC),
    ],
)
def test_each_logged_value_is_explained(cls, algo):
    settings = {"n_steps": 64} if algo in ("PPO", "A2C") else {"learning_starts": 190}
    tasks = dict.fromkeys("ab", "CartPole-v1" if algo == "DiscreteSAC" else "Pendulum-v1")
    model = cls(tasks, algo, policy_kwargs={"net_arch": [8]}, **settings)
    model.set_logger(configure("log", ["csv"]))
    model.learn(1_000 if "n_steps" in settings else 410, sb3_camrl.TaskEvalCallback(eval_freq=400, n_eval_episodes=1))
    header = Path("log/progress.csv").read_text().splitlines()[0]
    keys = {re.sub(r"/[ab]$", "/<task>", key) for key in header.split(",")}
    assert {"return/<task>", "eval_return/<task>", "train/n_updates"} <= keys
    assert {key for key in keys if f"`{key}`" not in PAGES["troubleshooting.md"].read_text()} == set()


def shown(thing):
    """The docstring that help() shows, with the constructor's for a class."""
    return pydoc.getdoc(thing) + ("\n" + pydoc.getdoc(thing.__init__) if inspect.isclass(thing) else "")


def described(text):
    """By name, what each ``:param`` says."""
    entries = re.findall(r"^:param (\w+): (.*(?:\n    .*)*)", text, re.MULTILINE)
    return {name: " ".join(words.split()) for name, words in entries}


def undescribed(thing):
    if not callable(thing) or thing is sb3_camrl.TaskFault:  # an exception has no signature
        return []
    names = [name for name in inspect.signature(thing).parameters if name != "self" and not name.startswith("_")]
    return [name for name in names if name not in described(shown(thing))]


@pytest.mark.parametrize("name", PUBLIC)
def test_help_describes_each_public_name_and_its_parameters(name):
    assert PUBLIC[name].__doc__
    assert undescribed(PUBLIC[name]) == []


@pytest.mark.parametrize("cls", [*MODELS, sb3_camrl.DiscreteSAC, sb3_camrl.LyapunovAC, sb3_camrl.Mirror])
def test_help_describes_each_public_method_and_its_parameters(cls):
    ours = (base for base in cls.__mro__ if base.__module__.startswith("sb3_camrl"))
    members = {name: getattr(cls, name) for base in ours for name in vars(base) if not name.startswith("_")}
    members.pop("num_timesteps", None)  # an attribute in SB3, and a property only here
    routines = {name: each for name, each in members.items() if inspect.isroutine(each) or isinstance(each, property)}
    assert routines
    assert [name for name, each in routines.items() if not shown(each)] == []
    assert {name: missing for name, each in routines.items() if (missing := undescribed(each))} == {}


def help_topics(text):
    """What each ``help(...)`` in a text would show."""
    names = re.findall(r'\bhelp\("?([\w.]+)"?\)', text)
    return {name: pydoc.locate(name if name.startswith("sb3_camrl") else f"sb3_camrl.{name}") for name in names}


@pytest.mark.parametrize("cls", MODELS)
def test_help_shows_every_setting_or_leads_to_it(cls):
    """In one step for CAMRL. The baselines with one network lead to MultiTaskSAC first."""
    texts = [shown(cls)]
    if sb3_camrl.MultiTaskSAC in help_topics(texts[0]).values():
        texts.append(shown(sb3_camrl.MultiTaskSAC))
    texts += map(shown, help_topics("\n".join(texts)).values())
    settings = cls("Pendulum-v1", policy_kwargs={"net_arch": [8]}).settings
    stock = inspect.signature(getattr(stable_baselines3, settings["algo"])).parameters.keys() - {"stats_window_size"}
    assert settings.keys() - stock - described("\n".join(texts)).keys() == set()


def test_help_gives_the_values_of_both_presets():
    entries = described(shown(CAMRL))
    built = [CAMRL(["CartPole-v1", "Acrobot-v1"], preset=preset).settings for preset in ("default", "paper")]
    for name in vars(PRESETS["default"]):
        default, paper = re.search(r"Default (\S+?)(?:, paper (\S+))?\.$", entries[name]).groups()
        assert [literal_eval(default), literal_eval(paper or default)] == [each[name] for each in built], name


def test_pointers_to_help_and_to_the_docs_lead_somewhere():
    sources = [*ROOT.glob("sb3_camrl/**/*.py"), *ROOT.glob("zoo/hyperparams/*.yml")]
    text = "\n".join(path.read_text() for path in [*PAGES.values(), *sources])
    topics, pages = help_topics(text), re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", text)
    assert topics and pages
    assert [name for name, topic in topics.items() if topic is None or not pydoc.getdoc(topic)] == []
    assert [(page, anchor) for page, anchor in pages if anchor not in {"", *anchors(ROOT / page)}] == []
