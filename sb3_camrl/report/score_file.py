"""Writing ``results.csv`` and ``final.csv``, and reading them also once they are edited, sorted or joined."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sb3_camrl.report.names import as_cell, from_cell
from sb3_camrl.report.records import Record, Records, info_keywords_of, write_text

COLUMNS = ["algo", "seed", "task", "step", "return", "success"]
Key = tuple[str, int, str, int]  # algorithm, seed, task and step
Scores = dict[Key, dict[str, float]]
_PARTS = (slice(0, 2), slice(2, 3), slice(3, 4))  # of a key: the run, the task and the step


def write_scores(folder: Path, records: Records) -> None:
    write_text(folder / "results.csv", _table(records, lambda record: record["evaluations"]))
    write_text(folder / "final.csv", _table(records, lambda record: [record["final"]]))


def _table(records: Records, points_of: Callable[[Record], list[Record]]) -> str:
    keywords = info_keywords_of(records)
    lines = [_line([*COLUMNS, *(f"info/{keyword}" for keyword in keywords)])]
    for (algo, seed), record in records.items():
        for point in points_of(record):
            columns = [point["return"], point["success"], *(point["info"][keyword] for keyword in keywords)]
            for task, *scores in zip(record["tasks"], *columns, strict=True):
                lines.append(_line([as_cell(algo), seed, as_cell(task), point["step"], *scores]))
    return "".join(lines)


def _line(cells: Sequence[object]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(cells)  # which quotes a carriage return only if its lines end with one
    return text.getvalue().removesuffix("\r\n") + "\n"


def read_scores(path: Path) -> Scores:
    """Titles above the header, empty rows, further columns and rows that are there twice do no harm."""
    scores: Scores = {}
    header: list[str] = []
    lines: dict[Key, int] = {}
    for line, cells in _rows(path):
        try:
            if _is_header(cells):
                header = _checked_header(cells)
            elif header:
                key, values = _parsed(header, cells)
                if str(scores.setdefault(key, values)) != str(values):  # as text, since NaN differs from itself
                    raise ValueError(f"line {lines[key]} has other scores for {_as_text(key)}. Keep one")
                lines.setdefault(key, line)
        except ValueError as error:
            raise ValueError(f"Line {line} of {path}: {error}.") from error
    if not header:
        raise ValueError(f"Line 1 of {path} must be the header {','.join(COLUMNS)}, and no line is.")
    if not scores:
        raise ValueError(f"{path} has no results.")
    _check_complete(path, lines)
    return scores


def _check_complete(path: Path, lines: dict[Key, int]) -> None:
    labels: list[Counter[Any]] = [Counter(key[part] for key in lines) for part in _PARTS]
    # The run, task or step with the least of its share of rows is the likeliest slip.
    rarest = [min(counts, key=counts.__getitem__) for counts in labels]
    index = min(range(len(_PARTS)), key=lambda index: labels[index][rarest[index]] * len(labels[index]))
    for run, task, step in itertools.product(*labels[:index], [rarest[index]], *labels[index + 1 :]):
        if (gap := run + task + step) not in lines:
            line = next(line for key, line in lines.items() if key[_PARTS[index]] == rarest[index])
            raise ValueError(
                f"{path} has no row for {_as_text(gap)}. All runs need the same tasks and steps, "
                f"and line {line} has {_as_text(rarest[index])}."
            )


def _as_text(labels: tuple) -> str:
    return ",".join(map(str, labels))


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, with their line numbers."""
    try:
        reader = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""), skipinitialspace=True)
        stripped = ([cell.strip() for cell in row] for row in reader)
        yield from ((reader.line_num, cells) for cells in stripped if any(cells))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"Line {line} of {path} is not UTF-8. Save the file as CSV UTF-8.") from error
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {path}: {error}.") from error


def _is_header(cells: list[str]) -> bool:
    """Or a row that is meant as one: it has most of the names, however they are separated."""
    words = re.findall(r"\w+", " ".join(cells).lower())
    has_scores = sum(cell.isdigit() for cell in cells) > 1  # a seed and a step, beside names that have those words
    return len(set(words) & set(COLUMNS)) >= len(COLUMNS) - 2 and not has_scores


def _checked_header(cells: list[str]) -> list[str]:
    header = [cell.lower().lstrip("\ufeff") for cell in cells]  # a joined file has its byte-order mark further down
    if len(header) == 1:
        raise ValueError(f"the columns must be separated by commas, not by semicolons or tabs as in {cells[0]!r}")
    for name in COLUMNS:
        if header.count(name) != 1:
            raise ValueError(f"the header must have one column {name!r}, and has {header.count(name)}")
    return header


def _parsed(header: list[str], cells: list[str]) -> tuple[Key, dict[str, float]]:
    n_needed = max(map(header.index, COLUMNS)) + 1
    if len(cells) < n_needed or any(cells[len(header) :]):
        raise ValueError(f"it has {len(cells)} cells, and the header has {len(header)}")
    row = dict(zip(header, cells, strict=False))
    for name in COLUMNS:
        if not row[name] and name != "success":
            raise ValueError(f"{name} is empty")
    success = _number(row, "success") if row["success"] else math.nan
    if success < 0 or success > 1:
        raise ValueError(f"success must be from 0 to 1, not {row['success']}")
    key = from_cell(row["algo"]), _whole_number(row, "seed"), from_cell(row["task"]), _whole_number(row, "step")
    return key, {"success": success, "return": _number(row, "return")}


def _number(row: dict[str, str], name: str) -> float:
    try:
        return float(row[name])
    except ValueError:
        raise ValueError(f"{name} must be a plain number such as 1234.5, not {row[name]!r}") from None


def _whole_number(row: dict[str, str], name: str) -> int:
    # Elsewhere 12.000 is twelve thousand.
    if not (number := _number(row, name)).is_integer() or row[name][-4:-3] == ".":
        raise ValueError(f"{name} must be a whole number such as 12000, not {row[name]!r}")
    return int(number)
