"""What users stored and wrote with a release keeps working. Never write the fixtures again."""

import importlib
import json
import shutil
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import sb3_camrl
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.compare.contenders import read_contenders
from sb3_camrl.compare.folder import read_records
from sb3_camrl.compare.likeness import joining
from sb3_camrl.compare.protocol import Protocol, Run, rehearse
from sb3_camrl.multitask.task_set import TaskSet
from tests.released.programs import COMPARE, PROGRAMS, RESUMED_TO, behaviour, learn
from tests.released.surface import parameters
from tests.toys import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "ff2d77c"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
SURFACE = json.loads((FIXTURES / "surface.json").read_text())
# What released pickles, YAML and launchers name, besides the public names' own modules.
PATHS = [
    "baselines.discrete_replay:DiscreteReplayBuffer",
    "baselines.frames:FramePool",
    "cli.main:main",
    "cli.zoo:enjoy",
    "cli.zoo:train",
    "multitask.env:TaskSetEnv",
    "multitask.spaces:TaskSpaces",
    "policies.discrete_sac:CnnPolicy",
    "policies.discrete_sac:DiscreteSACPolicy",
    "policies.discrete_sac:MultiInputPolicy",
    "suites.atari:AtariTask",
    "suites.metaworld:MetaWorldTask",
    "suites.metaworld:_PooledMetaWorldTask",
    "suites.minigrid:Level",
    "suites.minigrid:MiniGridTask",
    "suites.pendulum:make_pendulum",
    "suites.pooled:PooledEnv",
]

pytestmark = pytest.mark.filterwarnings("ignore:The returns of task")


def assert_behaves(model, expected, tolerance):
    for name, values in behaviour(model).items():
        np.testing.assert_allclose(values, expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_file_opens_acts_as_it_did_and_trains_on(name):
    cls, expected = type(PROGRAMS[name]()), EXPECTED[name]["saved"]
    for path in (FIXTURES / name).glob("[cm]*.zip"):
        model = cls.load(path, device="cpu")
        assert_behaves(model, expected, 1e-5)
        model.save("again")
        assert_behaves(model := cls.load("again", device="cpu"), expected, 1e-5)
    assert behaviour(model.learn(80, reset_num_timesteps=False))["weight_sums"] != expected["weight_sums"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_checkpoint_goes_on_as_it_did_in_its_release(name, capsys):
    shutil.copytree(FIXTURES / name, "run")
    assert_behaves(learn(PROGRAMS[name](), RESUMED_TO, "run"), EXPECTED[name]["resumed"], 2e-3)
    printed = capsys.readouterr().out
    assert "Resumed from" in printed and "restart" not in printed


def test_a_replay_file_and_an_export_open():
    model = sb3_camrl.CAMRL.load(FIXTURES / "discrete_sac" / "model.zip", device="cpu")
    model.load_replay_buffer(FIXTURES / "discrete_sac" / "replay.pkl")
    assert [(buffer.pos, buffer.full) for buffer in model.replay_buffer.values()] == [(80, True)] * 2
    exported = sb3_camrl.DiscreteSAC.load(FIXTURES / "discrete_sac" / "export.zip", device="cpu")
    observations = np.random.default_rng(0).normal(size=(50, 6))
    actions = model.predict(observations, deterministic=True, task="Acrobot-v1")[0]
    assert exported.predict(observations, deterministic=True)[0].tolist() == actions.tolist()


def test_a_comparison_is_done_already_and_gives_the_same_scores(capsys):
    shutil.copytree(FIXTURES / "compare", "out")
    COMMANDS["compare"]([*COMPARE.split(), "--out", "out"])
    assert "2 of 2 runs are done already" in capsys.readouterr().out and Path("out/report.html").is_file()
    assert Path("out/results.csv").read_text() == (FIXTURES / "compare" / "results.csv").read_text()
    score = sb3_camrl.CAMRL.load("out/runs/camrl_1.zip").evaluate(1).mean_return["Pendulum-v1"]
    assert score == pytest.approx(json.loads(Path("out/runs/camrl_1.json").read_text())["evaluations"][-1]["return"][0])


def test_a_seed_that_is_added_to_a_released_comparison_has_its_defaults():
    shutil.copytree(FIXTURES / "compare", "out")
    COMMANDS["compare"]([*COMPARE.split(), "--out", "out", "--seeds", "2", "--algos", "camrl"])
    first, second = (json.loads(Path(f"out/runs/camrl_{seed}.json").read_text())["settings"] for seed in (1, 2))
    assert second["rest"] is False and [name for name in first if first[name] != second.get(name)] == []


def test_a_released_comparison_on_minigrid_keeps_its_whole_episodes(tmp_path):
    record = read_records(FIXTURES / "compare")["camrl", 1]
    run = Run(
        Protocol(["MiniGridLadder-v0"], 40, 2, 1, 20), TaskSet("MiniGridLadder"), *read_contenders(["camrl"], {}), 2
    )
    assert rehearse(run).facts["settings"]["max_episode_steps"] == 400
    moved = record | {name: run.plan()[name] for name in ("protocol", "tasks", "suite_arguments", "hyperparams")}
    moved["settings"] |= {"algo": "PPO"}
    assert rehearse(joining(tmp_path, {("camrl", 1): moved}, run)).facts["settings"]["max_episode_steps"] is None


def assert_takes(function, released):
    """Every call that the release took means the same now. New parameters come with defaults."""
    now = parameters(function)
    positional = [each for each in released if each[1].startswith("POSITIONAL")]
    assert now[: len(positional)] == positional
    takes_any = any(kind == "VAR_KEYWORD" for _, kind, _ in now)
    assert takes_any or all(kind != "VAR_KEYWORD" for _, kind, _ in released)
    assert [each for each in released if each not in now and not each[1].startswith("VAR")] == []
    assert [each for each in now if each not in released and each[2] is None and not each[1].startswith("VAR")] == []


@pytest.mark.parametrize("path", SURFACE)
def test_a_public_name_keeps_its_module_members_and_parameters(path):
    pinned, value = SURFACE[path], attrgetter(path.removeprefix("sb3_camrl."))(sb3_camrl)
    assert getattr(importlib.import_module(pinned["module"]), value.__name__) is value
    assert_takes(value.__init__ if isinstance(value, type) else value, pinned["parameters"])
    for name, released in pinned["members"].items():
        member = getattr(value, name)
        if released is not None:
            assert_takes(member, released)


@pytest.mark.parametrize("path", PATHS)
def test_a_path_that_files_name_resolves(path):
    module, name = path.split(":")
    assert callable(getattr(importlib.import_module(f"sb3_camrl.{module}"), name))
    assert callable(attrgetter(f"{module}.{name}")(sb3_camrl))
