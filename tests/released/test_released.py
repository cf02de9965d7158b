"""What users stored and wrote with a release keeps working. Never write the fixtures again."""

import io
import json
import pickle
import shutil
import zipfile
from itertools import compress
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import sb3_camrl
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.compare.comparable import continuing
from sb3_camrl.compare.contenders import read_contenders
from sb3_camrl.compare.protocol import Protocol, Run, build_only
from sb3_camrl.learners.old_paths import old_module_paths
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.report.records import read_records
from tests.released.observed import FirstProgress, behaviour, optimizers, progress, replay, scores, standing
from tests.released.programs import COMPARE, PROGRAMS, compare_tuned, learn
from tests.released.surface import parameters
from tests.toys import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
EXPECTED = {release: json.loads((FIXTURES / release / "expected.json").read_text()) for release in PROGRAMS}
SURFACE = json.loads((FIXTURES / "9dfaf25" / "surface.json").read_text())
STORED = [(release, name) for release in PROGRAMS for name in PROGRAMS[release]]
BEST_MODELS = sorted(FIXTURES.glob("9dfaf25/*/best_model*.zip"))
MORE_STEPS = 160
# What released pickles, YAML and launchers name.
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

pytestmark = pytest.mark.filterwarnings("ignore:The returns of task", "ignore:.*begun under other defaults")


def class_of(path):
    with zipfile.ZipFile(path) as archive:
        return sb3_camrl.registry.ALGORITHMS[json.loads(archive.read("manifest.json"))["state"]["algorithm"]]


def assert_close(found, expected):
    for name in found.keys() & expected.keys():  # format 1's release did not report them all
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


def went_on(before, after, name):
    """Whether some network's count rose from where it stood. Others may rest, be frozen or start again."""
    return any(0 < old < new for old, new in zip(before[name], after[name], strict=True))


def test_every_algorithm_has_a_fixture():
    stored = set(map(class_of, FIXTURES.glob("*/*/model.zip")))
    assert stored == set(sb3_camrl.registry.ALGORITHMS.values())


@pytest.mark.parametrize(("release", "name"), STORED)
def test_a_file_opens_acts_as_it_did_and_trains_on(release, name):
    folder, expected = FIXTURES / release / name, EXPECTED[release][name]
    cls = class_of(folder / "model.zip")
    for path in (*folder.glob("checkpoint*.zip"), folder / "model.zip"):
        model = cls.load(path, device="cpu")
        assert_close(behaviour(model) | optimizers(model), expected["saved"])
        model.save("again")
        model = cls.load("again", device="cpu")
        assert_close(behaviour(model) | optimizers(model), expected["saved"])
    if "standing" in expected:
        assert_close(scores(model), expected["saved"])
        found, settings = standing(model), expected["standing"]["settings"]
        found["settings"] = {setting: found["settings"].get(setting) for setting in settings}
        assert found == expected["standing"]
    before = optimizers(model)
    assert went_on(before, optimizers(model.learn(MORE_STEPS, reset_num_timesteps=False)), "optimizer_steps")


@pytest.mark.parametrize(("release", "name"), STORED)
def test_a_checkpoint_goes_on_from_where_it_was_written(release, name, capsys):
    shutil.copytree(FIXTURES / release / name, "run")
    model = learn(release, name, "run", MORE_STEPS, first := FirstProgress())
    before, after = first.progress, progress(model)
    assert_close(before, EXPECTED[release][name]["resumed"])
    printed = capsys.readouterr().out
    assert "Resumed from" in printed and "restart" not in printed
    assert not model.settings["center_values"]
    assert MORE_STEPS / 2 < after["num_timesteps"] - before["num_timesteps"] < 2 * MORE_STEPS
    assert went_on(before, after, "optimizer_steps")
    assert after["weight_sums"] != before["weight_sums"]
    assert after["replay_rows"] == [] or after["replay_actions"] != before["replay_actions"]


@pytest.mark.parametrize("name", ["sac_curriculum", "ppo_curriculum"])
def test_a_resumed_curriculum_keeps_its_pool_and_leaves_resting_and_frozen_tasks_alone(name):
    shutil.copytree(FIXTURES / "9dfaf25" / name, "run")
    expected = EXPECTED["9dfaf25"][name]
    assert expected["resumed"]["weight_sums"][1] != expected["saved"]["weight_sums"][1], "a copy waits for 'middle'"
    model = learn("9dfaf25", name, "run", 100, first := FirstProgress())
    before, after = first.progress, progress(model)
    stepped = np.greater(after["task_steps"], before["task_steps"])
    assert list(compress(model.task_names, stepped)) == ["middle", "high"]
    old_actions, new_actions = (np.reshape(each["actions"], (len(stepped), -1)) for each in (before, after))
    np.testing.assert_allclose(new_actions[~stepped], old_actions[~stepped], atol=1e-6)
    assert [event.kind for event in model.events if event.task == "high"][-1] == "pools"
    assert standing(model)["events"][: len(expected["standing"]["events"])] == expected["standing"]["events"]


@pytest.mark.parametrize("path", BEST_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_best_model_acts_and_scores_as_it_did(path):
    model = class_of(path).load(path, device="cpu")
    assert_close(behaviour(model) | scores(model), EXPECTED["9dfaf25"][path.parent.name][path.name])


@pytest.mark.parametrize("release", PROGRAMS)
def test_a_replay_file_and_an_export_open(release):
    folder = FIXTURES / release / "discrete_sac"
    model = sb3_camrl.CAMRL.load(folder / "model.zip", device="cpu")
    model.load_replay_buffer(folder / "replay.pkl")
    assert_close(replay(model), EXPECTED[release]["discrete_sac"]["resumed"])
    exported = sb3_camrl.DiscreteSAC.load(folder / "export.zip", device="cpu")
    observations = np.random.default_rng(0).normal(size=(50, 6))
    actions = model.predict(observations, deterministic=True, task="Acrobot-v1")[0]
    assert exported.predict(observations, deterministic=True)[0].tolist() == actions.tolist()


@pytest.mark.parametrize("release", PROGRAMS)
def test_a_comparison_is_done_already_and_gives_the_same_scores(release, capsys):
    shutil.copytree(FIXTURES / release / "compare", "out")
    COMMANDS["compare"]([*COMPARE.split(), "--out", "out"])
    assert "2 of 2 runs are done already" in capsys.readouterr().out and Path("out/report.html").is_file()
    assert Path("out/results.csv").read_text() == (FIXTURES / release / "compare" / "results.csv").read_text()
    score = sb3_camrl.CAMRL.load("out/runs/camrl_1.zip").evaluate(1).mean_return["Pendulum-v1"]
    assert score == pytest.approx(json.loads(Path("out/runs/camrl_1.json").read_text())["evaluations"][-1]["return"][0])


def test_a_tuned_comparison_that_was_cut_short_goes_on(in_this_process, no_report):
    shutil.copytree(FIXTURES / "9dfaf25" / "compare_tuned", "out")
    assert sb3_camrl.report.load_results("out").tasks == ["=near"]
    records = compare_tuned("out", seeds=3).records
    for name in ("independent", "paco"):
        first, resumed, new = (records[name, seed] for seed in (1, 2, 3))
        assert (resumed["resumed_at"], new["resumed_at"]) == ([20], [])
        assert first["settings"].items() <= resumed["settings"].items()
        assert first["settings"].items() <= new["settings"].items()


def test_released_trials_count_although_the_search_space_has_lost_n_steps(in_this_process, no_report):
    shutil.copytree(FIXTURES / "9dfaf25" / "compare_tuned" / "tuning", "out/tuning")
    stored = {key: each["tuned"] for key, each in read_records(Path("out/tuning")).items() if key[0] == "independent"}
    assert any("n_steps" in tuned for tuned in stored.values())
    assert compare_tuned("out", seeds=1).algos == ["independent", "paco"]
    assert not stored.keys() & {run.key for run in in_this_process}


def test_a_seed_that_is_added_to_a_released_comparison_has_its_defaults(in_this_process):
    shutil.copytree(FIXTURES / "ff2d77c" / "compare", "out")
    COMMANDS["compare"]([*COMPARE.split(), "--out", "out", "--seeds", "2", "--algos", "camrl"])
    first, second = (json.loads(Path(f"out/runs/camrl_{seed}.json").read_text())["settings"] for seed in (1, 2))
    assert second["rest"] is False and [name for name in first if first[name] != second.get(name)] == []


def test_a_released_comparison_on_minigrid_keeps_its_whole_episodes(tmp_path):
    record = read_records(FIXTURES / "ff2d77c" / "compare")["camrl", 1]
    run = Run(
        Protocol(["MiniGridLadder-v0"], 40, 2, 1, 20), TaskSet("MiniGridLadder"), *read_contenders(["camrl"], {}), 2
    )
    assert build_only(run).facts["settings"]["max_episode_steps"] == 400
    moved = record | {name: run.plan()[name] for name in ("protocol", "tasks", "suite_arguments", "hyperparams")}
    moved["settings"] |= {"algo": "PPO"}
    assert build_only(continuing(tmp_path, {("camrl", 1): moved}, run)).facts["settings"]["max_episode_steps"] is None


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
def test_a_public_name_keeps_its_members_and_parameters(path):
    pinned, value = SURFACE[path], attrgetter(path.removeprefix("sb3_camrl."))(sb3_camrl)
    assert_takes(value.__init__ if isinstance(value, type) else value, pinned["parameters"])
    for name, released in pinned["members"].items():
        if (path, name) == ("sb3_camrl.SampleTasks", "family"):  # always None, and the manual's word was another's
            continue
        member = getattr(value, name)
        if released is not None and name != "get_parameters":  # whose new default is in CHANGELOG.md
            assert_takes(member, released)


@pytest.mark.parametrize("path", PATHS)
def test_a_path_that_files_name_resolves(path):
    with old_module_paths():
        assert callable(pickle.Unpickler(io.BytesIO()).find_class(*f"sb3_camrl.{path}".split(":")))
