"""A comparison's files. ``runs/`` has each run's record and model, and the CSV files are made from the records."""

import csv
import hashlib
import io
import json
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_camrl.compare.protocol import Finished, Run
from sb3_camrl.saving.archive import atomic_writer

RECORD_FORMAT = 2
COLUMNS = ["algo", "seed", "task", "step", "return", "success"]
Record = dict[str, Any]
Records = dict[tuple[str, int], Record]


def misses_budget(steps_taken: int, budget: int) -> bool:
    """By more than a run's last round usually does."""
    return abs(steps_taken - budget) > 0.1 * budget


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path, path.suffix) as stream:
        stream.write(text.encode())


def _stem(run: Run) -> str:
    """What a file system would not take as text is written as in a URL."""
    name = re.sub(r'^\.|[\\/:*?"<>|%]', lambda match: f"%{ord(match[0]):02X}", run.contender.name)
    return f"{name}_{run.seed}"


def run_file(folder: Path, run: Run, suffix: str) -> Path:
    return folder / "runs" / f"{_stem(run)}{suffix}"


def checkpoint_folder(folder: Path, run: Run) -> Path:
    """Named by the run's plan, so that a command with other settings neither takes its checkpoints nor ends them."""
    digest = hashlib.sha256(json.dumps(run.plan(), sort_keys=True).encode()).hexdigest()
    return folder / "checkpoints" / _stem(run) / digest[:12]


def read_records(folder: Path) -> Records:
    """All with the keys of the newest format.

    Format 1 scored a curve's last point on the final episodes. Beside such a record, the others' last points are too.
    """
    records = dict(sorted(dict(map(_read, folder.glob("runs/*.json"))).items()))
    if has_format_1(records):
        return {
            key: each | {"evaluations": [*each["evaluations"][:-1], each["final"]]} for key, each in records.items()
        }
    return records


def has_format_1(records: Records) -> bool:
    return any(record["format"] == 1 for record in records.values())


def _read(path: Path) -> tuple[tuple[str, int], Record]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["format"] <= RECORD_FORMAT:
            return (record["algo"], record["seed"]), _from_format_1(record) if record["format"] == 1 else record
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is not a run's record ({error!r}). Delete it to make that run again.") from error
    raise ValueError(f"{path} has format {record['format']}, from a later sb3_camrl. Upgrade to read it.")


def _from_format_1(record: Record) -> Record:
    points = [{"cpu_seconds": None} | point for point in record["evaluations"]]
    protocol = {"protocol": {"tune": 0} | record["protocol"]} if "protocol" in record else {}
    added: Record = {"class": record["algo"], "code": None, "tuned": {}, "resumed_at": []}
    return added | record | protocol | {"evaluations": points, "final": points[-1]}


def store(folder: Path, run: Run, finished: Finished) -> None:
    """The record comes after the model, since it marks the run as done."""
    if finished.model is None:
        run_file(folder, run, ".zip").unlink(missing_ok=True)
    else:
        with atomic_writer(run_file(folder, run, ".zip"), ".zip") as stream:
            stream.write(finished.model)
    record = {"format": RECORD_FORMAT} | run.plan() | finished.facts
    lines = [f" {json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in record.items()]
    write_text(run_file(folder, run, ".json"), "{\n" + ",\n".join(lines) + "\n}\n")
    run_file(folder, run, ".error.txt").unlink(missing_ok=True)
    shutil.rmtree(checkpoints := checkpoint_folder(folder, run).parent, ignore_errors=True)
    with suppress(OSError):  # while other runs have theirs in it
        checkpoints.parent.rmdir()


def write_scores(folder: Path, records: Records) -> None:
    write_text(folder / "results.csv", _table(records, lambda record: record["evaluations"]))
    write_text(folder / "final.csv", _table(records, lambda record: [record["final"]]))


def _table(records: Records, points_of: Callable[[Record], list[dict[str, Any]]]) -> str:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(COLUMNS)
    for (algo, seed), record in records.items():
        for point in points_of(record):
            for task, mean_return, success in zip(record["tasks"], point["return"], point["success"], strict=True):
                table.writerow([algo, seed, task, point["step"], mean_return, success])
    return text.getvalue()
