"""An edited ``results.csv`` gives the clean result, or an error with the line."""

import json
from pathlib import Path

import numpy as np
import pytest

from sb3_camrl import report
from sb3_camrl.report.tables import overall

HEADER, TASKS = "algo,seed,task,step,return,success", ["reach", "push, far"]
ROWS = [
    f'{algo},{seed},"{task}",{step},{seed * step / 8 + len(task + algo)},{0.25 * seed if task == "reach" else ""}'
    for algo in ("camrl", "independent")
    for seed in (1, 2)
    for step in (1000, 2000)
    for task in TASKS
]


def load(lines, encoding="utf-8"):
    Path("runs").mkdir(exist_ok=True)
    for seed in (1, 2):
        record = {"format": 1, "algo": "camrl", "seed": seed, "tasks": TASKS, "parameters": 1}
        record["evaluations"] = [{"step": 1000, "seconds": 60}, {"step": 2000, "seconds": 180}]
        record["curriculum"] = {"step": [0], "transfer": [[[0, 1], [0, 0]]]}
        Path(f"runs/camrl_{seed}.json").write_text(json.dumps(record))
    Path("results.csv").write_bytes("\r\n".join(lines).encode(encoding))
    return report.load_results(".")


EDITS = {
    "a byte-order mark and capitals": ["\ufeffAlgo,Seed,Task,Step,RETURN,Success", *ROWS],
    "titles": ["Results; by algo and seed", "made on Monday,,,,,", "", HEADER, *ROWS],
    "empty rows": [HEADER, *ROWS[:3], ",,,,,", "", " ", *ROWS[3:]],
    "spaces": [HEADER.replace(",", " , "), *(row.replace(',"', ', "').replace("0,", "0 , ") for row in ROWS)],
    "a column of notes": [f"note,{HEADER},", *(f"fine,{row}," for row in ROWS)],
    "sorted by task": [HEADER, *sorted(ROWS, key=lambda row: row.split('"')[1])],
    "upside down": [HEADER, *ROWS[::-1]],
    "joined, with an overlap": [HEADER, *ROWS[:10], f"\ufeff{HEADER}", *ROWS[6:]],
    "numbers reformatted": [HEADER, *(row.replace(",2000,", ",2.00E+03,").replace("l,1,", "l,1.0,") for row in ROWS)],
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_clean_result(edit):
    clean, edited = load([HEADER, *ROWS]), load(EDITS[edit])
    assert (edited.algos, edited.tasks, edited.steps) == (["camrl", "independent"], TASKS, [1000, 2000])
    assert edited.scores("camrl", "return").tolist() == [[[135, 260], [139, 264]], [[260, 510], [264, 514]]]
    np.testing.assert_equal(edited.scores("independent", "success"), clean.scores("independent", "success"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([line.replace(",", ";") for line in (HEADER, *ROWS)], "Line 1 .*commas, not by semicolons"),
        (["Title", HEADER.replace(",", "\t")], "Line 2 .*semicolons or tabs"),
        (ROWS, "Line 1 .*must be the header"),
        ([HEADER.replace("return", "reward"), *ROWS], "Line 1 .*one column 'return', and has 0"),
        ([f"{HEADER},Return", *ROWS], "Line 1 .*one column 'return', and has 2"),
        ([HEADER], "has no results"),
        ([HEADER, *ROWS[:-2], ROWS[-2].replace("reach", "Reach"), ROWS[-1]], "line 16 has Reach"),
        ([HEADER, *ROWS[:-1], ROWS[-1].title().replace("Push, Far", "push, far")], "line 17 has Independent,2"),
        ([HEADER, *ROWS, "camrl,1,reach,1000,7,0.25"], "Line 18 .*line 2 has other scores for camrl,1,reach,1000"),
        ([HEADER, "", "camrl,1,reach,1000,7,5,0,25"], "Line 3 .*8 cells"),
        ([HEADER, "camrl,1,reach,1000,13"], "Line 2 .*5 cells"),
        ([HEADER, 'camrl,1,reach,1000,"7,5",'], "Line 2 .*return must be a plain number.*'7,5'"),
        ([HEADER, "camrl,1,reach,1000,,"], "Line 2 .*return is empty"),
        ([HEADER, "camrl,1,reach,1000,7,25%"], "Line 2 .*success must be a plain number"),
        ([HEADER, "camrl,1,reach,1000,7,25"], "Line 2 .*success must be from 0 to 1"),
        ([HEADER, "camrl,1,reach,1.000,7,"], "Line 2 .*step must be a whole number"),
        ([HEADER, *ROWS, ",,mean,,300,"], "Line 18 .*algo is empty"),
    ],
)
def test_or_an_error_with_the_line(lines, message):
    with pytest.raises(ValueError, match=message):
        load(lines)


def test_another_encoding_is_named():
    with pytest.raises(ValueError, match=r"Line 2 .*CSV UTF-8"):
        load([HEADER, "camrl,1,tür,1000,7,"], "cp1252")


@pytest.mark.parametrize(
    "lines",
    [EDITS["sorted by task"], [row for row in (HEADER, *ROWS) if "reach" not in row]],
    ids=["sorted", "a task deleted"],
)
def test_the_transfer_plots_keep_their_names(lines):
    results = load(lines)
    assert [label.get_text() for label in report.plot_transfer(results).axes[0].get_yticklabels()] == TASKS
    assert [text.get_text() for text in report.plot_teachers(results).legends[0].texts] == ["reach"]


def test_the_minutes_are_those_of_the_last_step_that_is_left():
    def minutes(rows):
        return overall(load([HEADER, *(row for row in rows if row.startswith("camrl,1"))]))[1][-1]

    assert (minutes(ROWS), minutes(row for row in ROWS if ",2000," not in row)) == ("3.0", "1.0")
    assert minutes(row.replace(",2000,", ",3000,") for row in ROWS) == ""  # the records are another run's
