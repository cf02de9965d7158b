"""Runs in one folder must be comparable: all share the protocol, and all of one contender its settings."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_camrl.compare.contenders import SCORING_SETTINGS
from sb3_camrl.compare.folder import Record, Records
from sb3_camrl.compare.protocol import Run
from sb3_camrl.learners.sac_options import SacOptions
from sb3_camrl.multitask.task_set import TaskSet


def joining(folder: Path, records: Records, run: Run) -> Run:
    """The run as it must be made among those records, or a refusal."""
    if (folder / "results.csv").exists() and not (folder / "runs").exists():
        raise ValueError(f"{folder} has a results.csv without its runs, which would be overwritten. Use another --out.")
    plan = run.plan()
    for (name, _), record in records.items():
        _check_same(folder, name, record["protocol"], plan["protocol"])
        _check_same(folder, name, _among(record, "tasks", "suite_arguments"), plan)
    for record in _own(records, run):
        _check_same(folder, record["algo"], _among(record, "class", "hyperparams"), plan)
        run = replace(run, earlier=_earlier_defaults(record), tuned={} if run.is_trial else record["tuned"])
    if plan["code"] and {record["code"] for record in _own(records, run)} - {plan["code"], None}:
        warnings.warn(
            f"The source of {run.contender.kind} has changed since {folder} got runs of {run.contender.name}. "
            "If it now learns otherwise, delete those.",
            stacklevel=2,
        )
    return run


def check_defaults(folder: Path, records: Records, run: Run, settings: dict[str, Any]) -> None:
    """That no upgrade has changed what the contender's entry comes to.

    :param settings: Those that the run's model is built with
    """
    asked = run.plan()["yaml"] | run.earlier
    for record in _own(records, run):
        stored = record["yaml"] | run.earlier
        # One that has only moved between the YAML and the code is no change.
        same = {name for name, value in _among(record["settings"], *settings).items() if value == settings[name]}
        names = {f"the YAML's {name}": name for name in asked | stored if name not in same}
        both = ({label: each.get(name) for label, name in names.items()} for each in (stored, asked))
        _check_same(folder, record["algo"], *both)
        _check_same(folder, record["algo"], _among(record["settings"], *settings), settings)


def check_names(names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(name.casefold(), name) != name:
            raise ValueError(f"The contenders {seen[name.casefold()]!r} and {name!r} would share files. Rename one.")


def check_scored_alike(tasks: TaskSet, settings: dict[str, dict[str, Any]]) -> None:
    """:param settings: By contender"""
    for setting, default in SCORING_SETTINGS.items():
        values = {name: own.get(setting, default) for name, own in settings.items()}
        only_in_training = setting == "max_episode_steps" and len(tasks.suite_tasks) == len(tasks)
        if len(set(values.values())) > 1 and not only_in_training:
            raise ValueError(f"{setting} decides the scores, and so must be the same for all contenders: {values}.")


def _own(records: Records, run: Run) -> list[Record]:
    return [record for (name, _), record in records.items() if name == run.contender.name]


def _among(values: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}


def _check_same(folder: Path, contender: str, stored: dict[str, Any], asked: dict[str, Any]) -> None:
    for name, value in stored.items():
        if value != asked.get(name):
            raise ValueError(
                f"{folder} has runs of {contender} with {name}={value!r}, not {asked.get(name)!r}. "
                "Give each comparison its own --out."
            )


def _earlier_defaults(record: Record) -> dict[str, Any]:
    """A record from before ``rest`` was also from before SAC's options, and the YAML that goes with them."""
    settings = record["settings"]
    if record["format"] > 1 or "rest" in settings or "shared_init" not in settings:
        return record.get("earlier", {})
    sac = vars(SacOptions()) | {"target_entropy": settings["target_entropy"]} if settings["algo"] == "SAC" else {}
    return {"rest": False} | {name: settings.get(name) for name in ("decay_steps", "max_episode_steps")} | sac
