"""The records of a comparison's runs, which are the JSON files in its ``runs/``."""

import json
from pathlib import Path
from typing import Any, TypeAlias

from sb3_camrl.saving.archive import atomic_writer

RECORD_FORMAT = 2
Record: TypeAlias = dict[str, Any]
Records: TypeAlias = dict[tuple[str, int], Record]
"""By contender and seed."""


def misses_budget(steps_taken: int, budget: int) -> bool:
    """By more than a run's last round usually does."""
    return abs(steps_taken - budget) > 0.1 * budget


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path, path.suffix) as stream:
        stream.write(text.encode())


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


def info_keywords_of(records: Records) -> list[str]:
    """Those that all the records have."""
    each = [record["final"].get("info", {}) for record in records.values()]
    return [keyword for keyword in (each[0] if each else ()) if all(keyword in info for info in each)]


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
