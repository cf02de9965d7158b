"""Where a comparison keeps each run's record, model and checkpoints."""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from sb3_camrl.compare.protocol import Finished, Run
from sb3_camrl.report.names import RESERVED_ON_WINDOWS, percent_encoded
from sb3_camrl.report.records import RECORD_FORMAT, write_text
from sb3_camrl.saving.archive import atomic_writer


def _stem(run: Run) -> str:
    """What a file system would not take as text is written as in a URL."""
    stem = re.sub(r'^\.|[\\/:*?"<>|%]', percent_encoded, f"{run.contender.name}_{run.seed}")
    return RESERVED_ON_WINDOWS.sub(percent_encoded, stem)


def run_file(folder: Path, run: Run, suffix: str) -> Path:
    return folder / "runs" / f"{_stem(run)}{suffix}"


def checkpoint_folder(folder: Path, run: Run) -> Path:
    """Named by the run's plan, so that other settings or code neither take its checkpoints nor end them."""
    parent = folder / "checkpoints" / _stem(run)
    stored = parent / _digest(run.plan())  # by a release that had no fingerprints
    return stored if stored.is_dir() else parent / _digest([run.plan(), run.fingerprints])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def store(folder: Path, run: Run, finished: Finished) -> None:
    """The record comes after the model, since it marks the run as done."""
    if finished.model is None:
        run_file(folder, run, ".zip").unlink(missing_ok=True)
    else:
        with atomic_writer(run_file(folder, run, ".zip"), ".zip") as stream:
            stream.write(finished.model)
    record = {"format": RECORD_FORMAT} | run.plan() | {"fingerprints": run.fingerprints} | finished.facts
    lines = [f" {json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in record.items()]
    write_text(run_file(folder, run, ".json"), "{\n" + ",\n".join(lines) + "\n}\n")
    run_file(folder, run, ".error.txt").unlink(missing_ok=True)
    shutil.rmtree(checkpoints := checkpoint_folder(folder, run).parent, ignore_errors=True)
    with suppress(OSError):  # while other runs have theirs in it
        checkpoints.parent.rmdir()
