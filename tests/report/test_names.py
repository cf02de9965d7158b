"""Names stay text in tables and file names, and read back as the same names."""

import csv
import html
import re
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from hypothesis import example, given, settings
from hypothesis import strategies as st

from sb3_camrl.report.names import as_cell, file_stem, from_cell
from sb3_camrl.report.score_file import read_scores, write_scores
from sb3_camrl.report.tables import as_latex, as_markdown

NAMES = st.lists(st.text("aA=+-@' \t\r\n\",;.01é|&#", min_size=1, max_size=5), min_size=1, max_size=6, unique=True)


@settings(max_examples=150)
@given(NAMES)
@example(["pad", "pad ", " pad", "'pad", "'pad'", "=1+1", "'=1+1", "a\rb", "a\nb", "algo seed task step", " "])
def test_names_come_back_from_results_csv_and_are_no_formulas(tmp_path_factory, names):
    folder = tmp_path_factory.getbasetemp()
    point = {"step": 10, "return": list(range(len(names))), "success": [None] * len(names)}
    write_scores(folder, {(names[0], 1): {"tasks": names, "evaluations": [point], "final": point}})
    scores = read_scores(folder / "results.csv")
    assert {key: each["return"] for key, each in scores.items()} == {
        (names[0], 1, name, 10): number for number, name in enumerate(names)
    }
    with Path(folder, "final.csv").open(newline="", encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


def test_only_names_that_a_spreadsheet_would_change_are_marked():
    for name in ("reach-v3", "g6", "7", "0.5", "5x5", "march", "it's", "e"):
        assert as_cell(name) == name
    for name in ("007", "1e5", "0.50", "1-2", "3/4", "Mar1", "TRUE", "50%", "#N/A"):
        assert as_cell(name) == f"'{name}"
    assert [from_cell(cell) for cell in ("'tis", "'", "=1", "007")] == ["'tis", "'", "=1", "007"]


@given(NAMES)
@example(["Pole", "pole", "POLE", "é", "É", "e\u0301", "CON", "nul", "..", "a/b", "a/B"])
def test_file_names_are_valid_on_any_system_and_read_back(names):
    stems = list(map(file_stem, names))
    assert list(map(unquote, stems)) == names
    assert all(re.fullmatch(r"[\w%=+, ~-]+", stem, re.ASCII) for stem in stems)
    assert not any(PureWindowsPath(f"{stem}.mp4").is_reserved() for stem in stems)


@given(NAMES)
def test_names_come_back_from_markdown(names):
    rows = as_markdown([["Task"], *([name] for name in names)]).split("\n")[2:]
    cells = [row[1:-1].strip() for row in rows]
    read = [re.sub(r"\\(.)|&#\d+;", lambda match: match[1] or html.unescape(match[0]), cell) for cell in cells]
    assert read == names


def test_latex_keeps_spaces_and_dashes():
    assert as_latex([["Task"], ["a--b "]]).splitlines()[4] == r"a-{}-b\  \\"
