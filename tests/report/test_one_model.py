"""The curves, the teachers and the timeline of a model or of its file."""

import json
import pickle
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest

from sb3_camrl import CAMRL, Directive, Independent, MultiTaskPPO, report
from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.curriculum.events import Event
from sb3_camrl.curriculum.messages import Episode, Report
from sb3_camrl.report import model_page
from sb3_camrl.report.training import read
from tests.schedule.corridors import SHORT, build
from tests.toys import ROOT, Aim, Fixed, small

FIXTURES = ROOT / "tests" / "fixtures"


def points(figure, panel=0):
    return figure.axes[panel].lines[0].get_xydata()


def test_a_model_and_its_file_show_the_episodes_and_the_pulls_that_its_director_saw():
    director = Fixed(learning=["a", "b"], transfer={("a", "b"): 0.5, ("a", "c"): 0.9})
    model = small("A2C", director=director).learn(200)
    model.save("model")
    epochs = [each for each in director.reports if each.epoch_ended]
    seen = [
        [sum(each.task_steps.values()), np.mean([one.total_reward for one in each.episodes if one.task == 1])]
        for each in epochs
    ]
    for source in (model, "model", Path("model.zip")):
        np.testing.assert_allclose(points(report.plot_task_curves(source), 1), seen)
        assert model_page.teachers_of(read(source)) == [["Pupil", "Pulled toward (B)"], ["b", "a (0.5)"]]
    assert model_page.task_table(read(model)) == model_page.task_table(read("model"))
    written = report.write_report("model")
    assert written.path == Path("model_report.html") and "ended in that time: c." in written.path.read_text()


def test_the_chronicle_goes_on_after_loading_and_adding_a_task_and_begins_anew_with_the_steps():
    small("A2C").learn(120).save("model")
    model = CAMRL.load("model")
    model.add_task("d", Aim, 1)
    assert report.plot_transfer(model).axes[0].images[0].get_array().shape == (4, 4)
    assert list(read(model).curves("return")) == ["a", "b", "c"]
    curves = model.learn(160, reset_num_timesteps=False).chronicle.curves()
    assert curves.steps[0] == 60 and np.isnan(curves.returns[:, 3]).tolist() == [True, True, False, False]
    assert model.learn(400).chronicle.curves().steps.tolist() == [80, 160, 240, 320, 400]


@pytest.mark.parametrize(("n_tasks", "n_epochs"), [(2, 1500), (200, 60)])
def test_the_chronicle_stays_small_and_loses_no_episode(n_tasks, n_epochs):
    chronicle, names = Chronicle(), [str(task) for task in range(n_tasks)]
    directive = Directive(names, np.eye(n_tasks)[::-1])
    for epoch in range(1, n_epochs + 1):
        step = n_tasks * epoch
        episodes = [Episode(0, 0, 3.0 * step, 1, epoch % 2 or None), Episode(0, 1, -1e9, 1, False)]
        standing = dict.fromkeys(names, epoch), {}, {}, names, [], [], None
        chronicle.add(Report(*standing, episodes=episodes), directive, SimpleNamespace(indicator=1, curriculum_epoch=1))
    steps, returns, success = chronicle.curves()
    assert 50 <= len(steps) <= 100 and len(pickle.dumps(chronicle.state())) < 1_700_000
    np.testing.assert_allclose(returns[:, 0], 3 * steps)
    assert success[:, 0].mean() == pytest.approx(0.5, abs=0.02) and np.isnan(success[:, 1]).all()
    assert (chronicle.curriculum()["transfer"] == directive.transfer).all()


def test_the_timeline_comes_from_a_file():
    model = build({"a": SHORT, "b": partial(SHORT, spare=2)}).learn(300)
    model.save("model")
    assert read("model").events == model.events != []
    assert len(report.plot_timeline("model").axes[0].collections) >= 2


def test_adoptions_and_pools_count_as_teaching():
    events = [Event(0, "a", "pools", ("b",)), Event(5, "c", "adopts", ("a",)), Event(9, "c", "restarts", ("b",))]
    assert model_page.teacher_table(list("abc"), np.zeros((3, 3)), events)[1:] == [["a", "", "b"], ["c", "a, b", ""]]


@pytest.mark.parametrize("cls", [Independent, MultiTaskPPO])
def test_other_algorithms_have_curves_and_say_what_they_lack(cls):
    model = small("A2C", cls=cls)
    with pytest.raises(ValueError, match="has not learned yet"):
        report.plot_curves(model)
    assert "has not learned yet" in report.write_report(model).summary and Path("report.html").is_file()
    assert points(report.plot_curves(model.learn(120)))[:, 0].tolist() == [60, 120]
    for call, message in [
        (report.plot_teachers, f"{cls.zoo_name} has no teachers"),
        (report.plot_timeline, "has not learned with rest=True"),
        (report.plot_profiles, "needs a comparison"),
        (partial(report.plot_curves, against="minutes"), "keeps no times"),
        (partial(report.plot_transfer, algo="mine"), "this is one model"),
        (partial(report.write_report, threshold=1), "rank a comparison"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(model)


def test_every_released_model_has_a_page_and_no_pickle_is_opened(monkeypatch, capsys):
    for module in (pickle, cloudpickle):
        monkeypatch.delattr(module, "loads")
    paths = [*FIXTURES.glob("ff2d77c/*/model.zip"), FIXTURES / "format_1" / "checkpoint_270.zip"]
    for path in paths:
        COMMANDS["report"]([str(path), "--out", "page.html"])
        assert "saved by a release that kept none" in capsys.readouterr().out
        assert read(path).tasks[-1] in Path("page.html").read_text()
    last_b = json.loads((FIXTURES / "format_1" / "expected.json").read_text())["transfer_matrix"]
    np.testing.assert_allclose(report.plot_transfer(paths[-1]).axes[0].images[0].get_array(), last_b)
    with pytest.raises(ValueError, match="only its last B"):
        report.plot_teachers(paths[-1])


def test_a_folder_with_no_results_is_told_so():
    with pytest.raises(FileNotFoundError, match=r"has no results\.csv"):
        report.write_report(".")


@pytest.mark.parametrize(("name", "message"), [("export.zip", "not saved by sb3_camrl"), ("replay.pkl", "no model")])
def test_other_files_are_refused(name, message):
    with pytest.raises(ValueError, match=message):
        report.write_report(FIXTURES / "ff2d77c" / "discrete_sac" / name, "page.html")
