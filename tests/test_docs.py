"""The docs' examples run, on a small budget, and the docs name what exists."""

import inspect
import os
import re
import shlex
from pathlib import Path

import pytest
from stable_baselines3 import SAC
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

import sb3_camrl
from sb3_camrl import CAMRL
from sb3_camrl.cli.main import COMMANDS
from tests.toys import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]}
RUN_APART = ("compare.md", "contenders.md")  # the second by tests/compare/test_own_class.py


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


def test_compare_examples(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # which the video command changes
    brief = ["-n", "12", "--seeds", "1", "--algos", "camrl", "--eval-points", "1", "--final-episodes", "1"]
    for line in "".join(blocks("compare.md", "sh")).splitlines():
        _, command, *arguments = shlex.split(line)
        COMMANDS[command](arguments + {"compare": brief, "video": ["--max-frames", "2"]}.get(command, []))
    exec("\n".join(blocks("compare.md", "python")), {})
    assert len(list(Path("videos").glob("*.mp4"))) == 6
    assert Path("curves.pdf").is_file()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", PAGES[name].read_text())
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_every_public_name_and_setting_is_documented():
    text = PAGES["reference.md"].read_text() + PAGES["method.md"].read_text()
    model = CAMRL("Pendulum-v1")
    settings = model.settings.keys() - inspect.signature(SAC).parameters.keys()
    names = [*sb3_camrl.__all__, *settings - {"preset", "priors"}]
    assert [name for name in names if f"`{name}`" not in text] == []
    assert [name for name in sb3_camrl.report.__all__ if f"`{name}(" not in PAGES["compare.md"].read_text()] == []
