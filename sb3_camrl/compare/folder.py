"""A comparison's files. ``runs/`` has each run's record and model, and ``results.csv`` is made from the records."""

import csv
import io
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sb3_camrl.compare.protocol import Finished, Run, zoo_settings
from sb3_camrl.learners.sac_options import SacOptions
from sb3_camrl.saving.archive import atomic_writer

RECORD_FORMAT = 1
COLUMNS = ["algo", "seed", "task", "step", "return", "success"]
Records = dict[tuple[str, int], dict[str, Any]]


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path, path.suffix) as stream:
        stream.write(text.encode())


def run_file(folder: Path, run: Run, suffix: str) -> Path:
    return folder / "runs" / f"{run.algo}_{run.seed}{suffix}"


def read_records(folder: Path) -> Records:
    records = {}
    for path in (folder / "runs").glob("*.json"):
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
            version, key = record["format"], (record["algo"], record["seed"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a run's record ({error!r}). Delete it to make that run again.") from error
        if version > RECORD_FORMAT:
            raise ValueError(f"{path} has format {version}, from a later sb3_camrl. Upgrade to read it.")
        records[key] = record
    return dict(sorted(records.items()))


def comparable(folder: Path, records: Records, runs: list[Run]) -> list[Run]:
    """The runs as they must be made there. All share the protocol, and all of one algorithm the settings."""
    if (folder / "results.csv").exists() and not (folder / "runs").exists():
        raise ValueError(f"{folder} has a results.csv without its runs, which would be overwritten. Use another --out.")
    firsts, earlier = {run.algo: run for run in runs if run.seed == 1}, {}
    for (algo, _), record in records.items():
        stored, asked = dict(record["protocol"]), asdict(runs[0].protocol)
        if algo in firsts:
            earlier[algo] = _earlier_defaults(record)
            stored |= {"hyperparams": record["hyperparams"]} | _as_yaml(record["yaml"] | earlier[algo])
            asked |= {"hyperparams": firsts[algo].hyperparams} | _as_yaml(zoo_settings(firsts[algo]) | earlier[algo])
        for name in (name for name in asked | stored if stored.get(name) != asked.get(name)):
            raise ValueError(
                f"{folder} has runs of {algo} with {name}={stored.get(name)!r}, not {asked.get(name)!r}. "
                "Give each comparison its own --out."
            )
    return [replace(run, earlier=earlier.get(run.algo, {})) for run in runs]


def _as_yaml(settings: dict[str, Any]) -> dict[str, Any]:
    return {f"the YAML's {name}": value for name, value in settings.items()}


def _earlier_defaults(record: dict[str, Any]) -> dict[str, Any]:
    """A record from before ``rest`` was also from before SAC's options, and the YAML that goes with them."""
    settings = record["settings"]
    if "rest" in settings or "shared_init" not in settings:
        return record.get("earlier", {})
    sac = vars(SacOptions()) | {"target_entropy": settings["target_entropy"]} if settings["algo"] == "SAC" else {}
    return {"rest": False, "decay_steps": settings.get("decay_steps")} | sac


def store(folder: Path, run: Run, finished: Finished) -> None:
    """The record comes last, since it marks the run as done."""
    with atomic_writer(run_file(folder, run, ".zip"), ".zip") as stream:
        stream.write(finished.model)
    record = {"format": RECORD_FORMAT} | finished.record
    lines = [f" {json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in record.items()]
    write_text(run_file(folder, run, ".json"), "{\n" + ",\n".join(lines) + "\n}\n")
    run_file(folder, run, ".error.txt").unlink(missing_ok=True)


def write_scores(folder: Path, records: Records) -> None:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(COLUMNS)
    for (algo, seed), record in records.items():
        for point in record["evaluations"]:
            for task, mean_return, success in zip(record["tasks"], point["return"], point["success"], strict=True):
                table.writerow([algo, seed, task, point["step"], mean_return, success])
    write_text(folder / "results.csv", text.getvalue())
