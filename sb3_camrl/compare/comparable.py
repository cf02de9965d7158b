"""Runs in one folder must be comparable: all share the protocol, and all of one contender its settings."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from sb3_camrl.algorithm.settings import same_value
from sb3_camrl.compare.contenders import SCORING_SETTINGS, Contender
from sb3_camrl.compare.fingerprint import PYTHON, fingerprint
from sb3_camrl.compare.protocol import FIRST_TUNING_SEED, Run
from sb3_camrl.learners.sac_options import SacOptions
from sb3_camrl.multitask.file_names import distinct_on_any_disk
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.report.records import Record, Records
from sb3_camrl.type_aliases import Keywords

_OF_A_ROW = ("protocol", "tasks", "suite_arguments", "class", "hyperparams", "tuned")
_CONTENDER = "its class or settings"


def fingerprints_of(contender: Contender, tasks: TaskSet) -> dict[str, str]:
    own_tasks = [name for name in tasks.names if name not in tasks.suite_tasks]
    digests = {f"task {name!r}": fingerprint(tasks.sources[name]) for name in own_tasks}
    users_code = [contender.cls, sorted(contender.settings.items())]
    return {"python": PYTHON, _CONTENDER: fingerprint(users_code)} | digests


def continuing(folder: Path, records: Records, run: Run) -> Run:
    """The run as it must be made among those records, or a refusal."""
    if (folder / "results.csv").exists() and not (folder / "runs").exists():
        raise ValueError(f"{folder} has a results.csv without its runs, which would be overwritten. Use another --out.")
    plan = run.plan()
    for (name, _), record in records.items():
        _check_same(folder, name, {"info_keywords": None} | record["protocol"], plan["protocol"])
        _check_same(folder, name, _among(record, "tasks", "suite_arguments"), plan)
    for record in _own(records, run):
        _check_same(folder, record["algo"], _among(record, "class", "hyperparams"), plan)
        run = replace(run, earlier=_earlier_defaults(record), tuned={} if run.is_trial else record["tuned"])
    for record in records.values():
        _check_same_code(folder, record, plan | {"fingerprints": run.fingerprints})
    return run


def changed_defaults(records: Records, run: Run, settings: Keywords) -> Keywords:
    """The recorded values of the defaults that an upgrade has changed in the code, and that a further run can keep.

    :param settings: Those that the run's model is built with now
    """
    for record in _own(records, run):
        not_the_codes = {*record["yaml"], *run.plan()["yaml"], *run.contender.keywords, *run.tuned}
        recorded = _among(_settings_of(record), *sorted(settings.keys() - not_the_codes))
        plain = {name: value for name, value in recorded.items() if isinstance(value, str | float | int | None)}
        return {name: value for name, value in plain.items() if value != settings[name]}
    return {}


def check_device(folder: Path, records: Records, contender: str, device: str) -> None:
    """Minutes on a GPU and on a CPU do not belong in one table."""
    for (name, _), record in records.items():
        if name == contender:
            _check_same(folder, name, _device_kind(record.get("device", device)), _device_kind(device))


def check_pools(folder: Path, records: Records, run: Run, pools: list[list[str]]) -> None:
    """An earlier release kept variants apart on the very settings that now start them in a pool."""
    for record in _own(records, run):
        if pools and "fingerprints" not in record:  # which came with the same release as such pools
            raise ValueError(
                f"{folder} has runs of {record['algo']} whose tasks began apart, and {pools[0]} would now begin in a "
                "pool. Give the entry another name, or use another --out."
            )


def _device_kind(device: str) -> dict[str, str]:
    return {"device": device.partition(":")[0]}


def check_rows(folder: Path, records: Records) -> None:
    """That the records agree among themselves, also where they were copied in, or made by two commands at once."""
    firsts: dict[str, Record] = {}
    for (name, seed), record in records.items():
        if seed >= FIRST_TUNING_SEED:  # trials are meant to differ
            continue
        first = firsts.setdefault(name, record)
        ours, theirs = (_among(each, *_OF_A_ROW) | each["settings"] for each in (first, record))
        for key in (key for key in ours if key in theirs and not same_value(ours[key], theirs[key])):
            raise ValueError(
                f"{folder} has runs of {name} that differ: seed {first['seed']} has {key}={ours[key]!r}, not "
                f"{theirs[key]!r} as seed {seed} has. Delete the record of one in runs/, and it is made again."
            )
        _check_same_code(folder, first, record)


def _check_same_code(folder: Path, record: Record, other: Record) -> None:
    """The tasks are the same for all contenders, and the class and settings for all runs of one."""
    stored = record.get("fingerprints") or {}
    now = other.get("fingerprints") or {}
    comparable = stored.get("python") == now.get("python")
    changed = [part for part in stored if comparable and now.get(part, stored[part]) != stored[part]]
    if record["algo"] != other["algo"]:
        changed = [part for part in changed if part != _CONTENDER]
    elif record["code"] and other["code"] and record["code"] != other["code"]:
        changed.append(record["class"])
    if changed:
        raise ValueError(
            f"{folder} has runs of {record['algo']} from another source of {changed[0]}: its code, or a value that it "
            "uses, has changed. Delete those runs, or use another --out. If the change cannot affect a run, set "
            '"code" and "fingerprints" to null in their records.'
        )


def check_defaults(folder: Path, records: Records, run: Run, settings: Keywords) -> None:
    """That no upgrade has changed what the contender's entry comes to.

    :param settings: Those that the run's model is built with
    """
    asked = run.plan()["yaml"] | run.earlier
    for record in _own(records, run):
        stored = record["yaml"] | run.earlier
        recorded = _settings_of(record)
        # One that has only moved between the YAML and the code is no change.
        same = {name for name, value in _among(recorded, *settings).items() if value == settings[name]}
        same |= settings.keys() - recorded.keys() - run.earlier.keys()  # which came with a later release
        names = {f"the YAML's {name}": name for name in asked | stored if name not in same}
        both = ({label: each.get(name) for label, name in names.items()} for each in (stored, asked))
        _check_same(folder, record["algo"], *both)
        _check_same(folder, record["algo"], _among(recorded, *settings), settings)


def check_names(names: Iterable[str]) -> None:
    for pair in combinations(dict.fromkeys(names), 2):
        if distinct_on_any_disk(pair) != list(pair):
            raise ValueError(f"The contenders {pair[0]!r} and {pair[1]!r} would share files. Rename one.")


def check_scored_alike(tasks: TaskSet, settings: dict[str, Keywords]) -> None:
    """:param settings: By contender"""
    for setting, default in SCORING_SETTINGS.items():
        values = {name: own.get(setting, default) for name, own in settings.items()}
        only_in_training = setting == "max_episode_steps" and len(tasks.suite_tasks) == len(tasks)
        if len(set(values.values())) > 1 and not only_in_training:
            raise ValueError(f"{setting} decides the scores, and so must be the same for all contenders: {values}.")


def _own(records: Records, run: Run) -> list[Record]:
    return [record for (name, _), record in records.items() if name == run.contender.name]


def _settings_of(record: Record) -> Keywords:
    """A change to the learner that the record's release did not have was off."""
    return vars(SacOptions()) | {"center_values": False} | record["settings"]


def _among(values: Keywords, *names: str) -> Keywords:
    return {name: values[name] for name in names if name in values}


def _check_same(folder: Path, contender: str, stored: Keywords, asked: Keywords) -> None:
    for name, value in stored.items():
        if value != asked.get(name):
            raise ValueError(
                f"{folder} has runs of {contender} with {name}={value!r}, not {asked.get(name)!r}. "
                "Give each comparison its own --out."
            )


def _earlier_defaults(record: Record) -> Keywords:
    """The settings that the record's release did not have. Before ``rest`` there were none of SAC's options either."""
    settings = record["settings"]
    if settings.get("rest") and "aim" not in settings:
        return record.get("earlier", {}) | {"aim": "success"}
    if record["format"] > 1 or "rest" in settings or "shared_init" not in settings:
        return record.get("earlier", {})
    sac = vars(SacOptions()) | {"target_entropy": settings["target_entropy"]} if settings["algo"] == "SAC" else {}
    return {"rest": False} | {name: settings.get(name) for name in ("decay_steps", "max_episode_steps")} | sac
