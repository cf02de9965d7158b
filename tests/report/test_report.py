import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from markdown_it import MarkdownIt

from sb3_camrl import report
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.report.statistics import interquartile_mean
from sb3_camrl.report.tables import as_latex, as_markdown, overall

ODD = "<script>$\\x{ | _a_ & [b](c) 50%$"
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
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_names_stay_text(folder):
    COMMANDS["report"]([folder])
    page = Page(Path("out/report.html").read_text())
    assert len(page.addresses) == 11
    assert all(address.startswith("data:image/png") for address in page.addresses)
    assert "script" not in page.tags
    assert {ODD, "Mine-v0", "1 / 2 / 6"} <= set(page.texts)
    assert "no signal" in Path("out/tables.md").read_text()
    assert Path("out/tables.tex").read_text().count(r"\begin{tabular}") == 3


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


def test_the_interval_is_that_of_a_stratified_bootstrap():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5, 4)) + np.array([0, 3, 6, 9])
    resampled = np.take_along_axis(scores[None], rng.integers(5, size=(20_000, 5, 4)), axis=1)
    middle_halves = np.sort(resampled.reshape(-1, 20))[:, 5:15].mean(axis=1)
    value, *bounds = interquartile_mean(scores)
    assert value == pytest.approx(np.sort(scores.ravel())[5:15].mean())
    assert bounds == pytest.approx(np.percentile(middle_halves, [2.5, 97.5]), abs=0.03)


@settings(max_examples=10)
@given(arrays(float, st.integers(1, 4), elements=st.floats(-100, 100)))
def test_tasks_that_differ_add_no_width_where_seeds_agree(per_task):
    value, low, high = interquartile_mean(np.tile(per_task, (3, 1)))
    assert (low, high) == pytest.approx((value, value))
