import csv
import json
import os
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from sb3_camrl import report
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.report.ranking import Ranking
from sb3_camrl.report.tables import as_latex, as_markdown, overall, to_threshold
from tests.report.made_up import ODD, write_finals, write_scores

TASKS = [ODD, "_easy", "no signal"]
TRANSFER = [[0, 0, 0], [0.8, 0, 0.2], [0, 0, 0]]


@pytest.fixture
def folder():
    """Success is seed / 10 on the odd task at the end, half of that before, and 1 on the easy one."""
    Path("out/runs").mkdir(parents=True)
    with open("out/results.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["algo", "seed", "task", "step", "return", "success"])
        for seed in (1, 2, 6):
            for step in (500, 1000):
                for task, success in zip(TASKS, (seed / 10 * step / 1000, 1, None), strict=True):
                    table.writerow(["camrl", seed, task, step, -step * seed, success])
            record = {
                "format": 1,
                "algo": "camrl",
                "seed": seed,
                "protocol": {"env": ["Mine-v0"], "eval_episodes": 5, "final_episodes": 20},
                "settings": {"note": ODD},
                "versions": {"torch": str(seed)},
                "parameters": 1234,
                "evaluations": [{"step": 500, "seconds": 20 * seed}, {"step": 1000, "seconds": 40 * seed}],
                "curriculum": {"step": [0, 900], "transfer": [TRANSFER] * 2, "indicator": [0.7, 0.4], "mode": [1, 0]},
            }
            Path(f"out/runs/camrl_{seed}.json").write_text(json.dumps(record))
    return "out"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_names_stay_text(folder, capsys):
    COMMANDS["report"]([folder])
    page = Page(Path("out/report.html").read_text())
    assert page.addresses and all(address.strip().startswith(("#", "data:image/png")) for address in page.addresses)
    assert "script" not in page.tags
    assert {ODD, "Mine-v0", "1 / 2 / 6"} <= set(page.texts)
    assert "so a curve may jump there" in " ".join(page.texts)  # as these records are of format 1
    assert "no signal" in Path("out/tables.md").read_text()
    assert Path("out/tables.tex").read_text().count(r"\begin{tabular}") == 5
    assert "only the 2 of 3 tasks that report success" in capsys.readouterr().out


def answer(**by_algo):
    return " ".join(Ranking(report.load_results(write_finals("finals", **by_algo))).answer())


def test_the_answer_says_no_more_than_the_seeds_can_tell():
    seeds = np.array([[1.0], [2], [3], [4]])
    assert answer(weak=seeds, strong=seeds + 10, near=seeds + 9.5) == (
        "strong ranks first, with a mean return of 12.5 (95% interval 10.4 to 14.6). "
        "It has no clear lead over near: more seeds might tell. Task by task it beats weak."
    )
    assert "The seeds are too few to tell it from weak" in answer(weak=seeds[:3], strong=seeds[:3] + 1000)
    assert "(one seed, so no interval). The seeds are too few" in answer(weak=seeds[:1], strong=seeds[1:2])
    assert answer(a=seeds, b=seeds[::-1]).startswith("a shares first place with b")
    one_large_return = answer(lucky=seeds + np.eye(10)[0] * 1000, steady=seeds + np.full(10, 10))
    assert one_large_return.startswith("lucky ranks first") and one_large_return.endswith("it loses to steady.")


def test_runs_that_diverged_rank_last_and_the_page_is_still_written():
    write_finals("out", broken=[[np.nan, 9], [1, 9]], endless=[[-np.inf, 0], [0, 0]], sound=[[1, 2], [3, 4]])
    assert report.write_report("out").summary.startswith("sound ranks first, with a mean return of 2.50")


def test_one_point_without_any_success_has_a_page_that_points_to_the_returns():
    write_scores("out/results.csv", [[algo, 1, "task", 0, 5, 0] for algo in "ab"])
    assert "All are level on success, so try --metric return." in report.write_report("out").summary
    assert "Time to a mean return of 5" in report.write_report("out", metric="return").path.read_text()


def test_steps_and_minutes_to_a_threshold(folder):
    """The seeds' means are 0.525, 0.55 and 0.65 half-way, and 0.55, 0.6 and 0.8 at the end."""
    results = report.load_results(folder)
    assert to_threshold(Ranking(results, threshold=0.6))[1] == [
        "camrl", "1k (500 to never)", "2.0 (1.3 to never)", "2 of 3"
    ]  # fmt: skip
    assert Ranking(results).threshold == 0.52  # 80% of 0.65
    assert to_threshold(Ranking(results, "return", 0))[1] == ["camrl", "never", "never", "0 of 3"]


def test_final_scores_have_a_file_of_their_own_which_must_cover_all_runs(folder):
    rows = [["camrl", seed, task, 1000, 7, 0.25] for seed in (1, 2, 6) for task in TASKS[:2]]
    write_scores("out/final.csv", rows)
    assert Ranking(report.load_results(folder)).means["camrl"].value == pytest.approx(0.65)
    write_scores("out/final.csv", rows + [["camrl", seed, TASKS[2], 1000, 7, None] for seed in (1, 2, 6)])
    results = report.load_results(folder)
    assert Ranking(results).means["camrl"].value == 0.25 and results.final("camrl", "return").tolist() == [[7] * 3] * 3
    assert results.scores("camrl", "return")[0, 0].tolist() == [-500, -1000] and Ranking(results).threshold == 0.52


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out --threshold 80", "threshold of success must be a number from 0 to 1"),
        ("out --metric return --threshold nan", "must be a finite number"),
        ("out --out out/results.csv", "must end in .html"),
        ("out/results.csv", "name the folder that holds it"),
        ("out/runs", "has no results.csv"),
        ("nowhere", "There is no nowhere"),
    ],
)
def test_bad_input_writes_nothing(folder, arguments, message, capsys):
    with pytest.raises(SystemExit):
        COMMANDS["report"](arguments.split())
    assert message in capsys.readouterr().err and sorted(os.listdir(folder)) == ["results.csv", "runs"]


def test_the_overall_table(folder):
    header, row = overall(report.load_results(folder))
    cells = dict(zip(header, row, strict=True))
    assert cells["Mean success"] == "0.65 (0.55 to 0.80)"
    assert cells["IQM success"].startswith("0.70 [")  # of 0.2, 0.6, 1 and 1
    assert cells["Mean return"] == "-3,000 (-6,000 to -1,000)"
    assert (cells["Seeds"], cells["Parameters"], cells["Minutes"]) == ("3", "1,234", "2.0")


def test_the_plots_show_the_data(folder):
    results = report.load_results(folder)

    def line(figure, panel=0):
        return figure.axes[panel].lines[0].get_xydata()

    np.testing.assert_allclose(line(report.plot_curves(results)), [[500, 0.575], [1000, 0.65]])
    np.testing.assert_allclose(line(report.plot_curves(results, "return", "minutes")), [[1, -1500], [2, -3000]])
    np.testing.assert_allclose(line(report.plot_task_curves(results), 1), [[500, 1], [1000, 1]])
    np.testing.assert_allclose(line(report.plot_mode_switch(results)), [[0, 0.7], [900, 0.4]])
    np.testing.assert_allclose(report.plot_transfer(results).axes[0].images[0].get_array(), TRANSFER)
    assert [text.get_text() for text in report.plot_teachers(results).legends[0].texts] == ["_easy"]
    # Of 0.1, 0.2, 0.6 and three times 1. The returns scale to 1, 0.8 and 0 on each task.
    np.testing.assert_allclose(line(report.plot_profiles(folder))[[0, 10, 59, 60, 100], 1], [1, 5 / 6, 4 / 6, 0.5, 0])
    np.testing.assert_allclose(line(report.plot_profiles(folder, "return"))[[0, 79, 81], 1], [2 / 3, 2 / 3, 1 / 3])


def test_seeds_whose_epochs_end_at_other_steps_are_averaged_at_the_nearest(folder):
    record = json.loads(Path("out/runs/camrl_6.json").read_text())
    record["curriculum"] = {"step": [0, 300, 900], "transfer": [TRANSFER] * 3, "indicator": [1, 9, 1], "mode": [1] * 3}
    Path("out/runs/camrl_6.json").write_text(json.dumps(record))
    np.testing.assert_allclose(report.plot_mode_switch(folder).axes[0].lines[0].get_ydata(), [0.8, 0.6])


def test_scores_need_no_records_and_gaps_are_named(folder):
    Path("out/runs").rename("elsewhere")
    assert overall(report.load_results(folder))[1][-2:] == ["", ""]
    lines = Path("out/results.csv").read_text().splitlines()
    for broken, message in [(lines[:-1], "no row for camrl,6,no signal,1000"), ([*lines, "camrl,x"], "Line 20")]:
        Path("out/results.csv").write_text("\n".join(broken))
        with pytest.raises(ValueError, match=message):
            report.load_results(folder)


def test_notations_keep_text():
    rendered = MarkdownIt().enable("table").render(as_markdown([["Task"], [ODD]]))
    assert [text for text in Page(rendered).texts if text.strip()] == ["Task", ODD]
    assert r"a\_b \& 5\% \textbackslash{}x\{ & {[}1{]} \\" in as_latex([["", ""], ["a_b & 5% \\x{", "[1]"]])
