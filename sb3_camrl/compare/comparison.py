"""``sb3-camrl compare`` as a function."""

import importlib
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

from sb3_camrl.algorithm.hyperparams import plain_id, suite_defaults
from sb3_camrl.compare.comparable import (
    changed_defaults,
    check_defaults,
    check_device,
    check_names,
    check_pools,
    check_rows,
    check_scored_alike,
    continuing,
    fingerprints_of,
)
from sb3_camrl.compare.contenders import Entries, read_contenders
from sb3_camrl.compare.executors import in_processes, on_ray
from sb3_camrl.compare.jobs import check_portable
from sb3_camrl.compare.protocol import FIRST_TUNING_SEED, Protocol, Run
from sb3_camrl.compare.runner import Runner
from sb3_camrl.compare.tuning import MAX_TRIALS, plan_search, tune_all
from sb3_camrl.multitask.checks import check_count, check_flag, import_extra
from sb3_camrl.multitask.info_values import checked_keywords
from sb3_camrl.multitask.isolation.process import usable_cores
from sb3_camrl.multitask.task_set import Tasks, TaskSet
from sb3_camrl.report.page import write_report
from sb3_camrl.report.records import Records, has_format_1, read_records
from sb3_camrl.report.results import Results, load_results
from sb3_camrl.report.score_file import write_scores
from sb3_camrl.suites.metaworld import with_fresh_goals
from sb3_camrl.type_aliases import KeywordMap, Keywords


class FailedRuns(RuntimeError):
    """Raised once all other runs are kept, and the report has them."""


def run_comparison(
    tasks: Tasks,
    contenders: Entries,
    out: str | os.PathLike,
    *,
    n_timesteps: int | None = None,
    seeds: int | Iterable[int] = 5,
    hyperparams: KeywordMap | None = None,
    tune: int = 0,
    eval_points: int = 10,
    eval_episodes: int = 5,
    final_episodes: int = 20,
    info_keywords: Iterable[str] = (),
    strict: bool = False,
    jobs: int | None = None,
    ray: bool = False,
    device: str = "cpu",
    gym_packages: Sequence[str] = (),
) -> Results:
    """Train every contender on every seed under one protocol, write the report, and return the results.

    Runs that the folder holds are not made again. Those that were cut short go on from a checkpoint, which is written
    at each evaluation, at least every 100,000 steps, and at Ctrl-C. A class of your own has no checkpoints, nor has a
    subclass that overrides ``learn``. If a run fails, the others finish, and then a ``RuntimeError`` is raised. A run's
    last round is finished, and the command says if that misses the budget by more than a tenth.

    :param tasks: A ``TaskSet``, or anything that ``TaskSet`` takes
    :param contenders: Names of our algorithms, or a mapping from any names of up to 50 characters to entries. An entry
        is a class, or a dict of settings whose "class" is a class, "module:Class" or one of our names, by default the
        entry's own. A class of your own does not get ``success`` and ``max_episode_steps``, which are applied for it.
        Its optional ``save(path)`` writes the run's zip, and its optional ``parameters()`` gives the tensors or arrays
        that the report counts.
    :param out: The comparison's folder. It holds one protocol and one source of each task, and for each name one source
        of its class, one set of settings and one kind of device. Anything else is refused. Further runs keep the
        defaults that the first began with, but a suite whose packaged settings have changed needs a new folder.
    :param n_timesteps: The env steps of each run, summed over tasks. Only a suite has a default.
    :param seeds: The number of seeds, counted from 1, or the seeds themselves. They must be below 10,000.
    :param hyperparams: Settings for every entry that does not give them itself. ``n_workers`` is refused.
    :param tune: Optuna trials for each contender, beside one of its entry as it stands. A trial is a whole run, on a
        seed from 10,000 up and on evaluation episodes of its own, and one that fails has had its turn. The best final
        success wins, and then the best return. What an entry sets is not searched.
    :param eval_points: The number of points on a learning curve
    :param eval_episodes: The episodes of each task at every point of the curve
    :param final_episodes: The episodes of each task for the final score. Meta-World's protocol has 50.
    :param info_keywords: Keys of the steps' infos, as in ``evaluate``. Each gets a column ``info/<keyword>`` in the CSV
        files and a table in the report, and is a metric of the results' ``scores`` and ``final``.
    :param strict: Meta-World's stricter protocol, in training and in the scores: each episode has a fresh goal, and
        ``success`` is "last" for every entry that does not set it.
    :param jobs: The number of runs at a time on this machine. By default one for each core.
    :param ray: Make the runs on the cluster that ``RAY_ADDRESS`` names, or on a local Ray. It needs no shared disk, and
        a run whose node is lost goes on elsewhere. Ctrl-C writes no further checkpoint there.
    :param device: The device of every model, such as "cpu" or "cuda"
    :param gym_packages: Modules that register ids, which every run then imports
    :return: What ``report.load_results`` gives for the folder. Its ``scores(algo, metric)`` has the shape ``(seeds,
        tasks, steps)``, and its ``final(algo, metric)`` the shape ``(seeds, tasks)``.
    """
    import_extra("matplotlib", "report")
    gym_packages = [gym_packages] if isinstance(gym_packages, str) else gym_packages
    for package in gym_packages:
        importlib.import_module(package)
    folder = Path(out)
    task_set = TaskSet(tasks)
    check_flag("strict", strict)
    if strict:
        task_set = with_fresh_goals(task_set)
        hyperparams = {"success": "last", **(hyperparams or {})}
    runner = _runner(jobs, ray, gym_packages)
    check_portable(task_set)
    steps: Any = suite_defaults("camrl", task_set).get("n_timesteps") if n_timesteps is None else n_timesteps
    counts = steps, eval_points, eval_episodes, final_episodes, tune
    protocol = _checked(Protocol(_env(tasks, task_set), *counts, checked_keywords(info_keywords)))
    entries = read_contenders(contenders, hyperparams or {})
    seed_list = _seed_list(seeds)
    firsts = [
        Run(protocol, task_set, each, seed_list[0], str(device), fingerprints=fingerprints_of(each, task_set))
        for each in entries
    ]
    n_failed = _complete(folder, firsts, seed_list, runner)
    if records := read_records(folder):
        check_rows(folder, records)
        write_scores(folder, records)
        print(f"\n{write_report(folder)}")
    if n_failed:
        n_runs = len(entries) * len(seed_list)
        raise FailedRuns(f"{n_failed} of {n_runs} runs failed. The same command tries them again.")
    return load_results(folder)


def _complete(folder: Path, firsts: list[Run], seeds: list[int], runner: Runner) -> int:
    """Check all, tune, and make the missing runs. Returns how many are missing still.

    :param firsts: A run of each contender
    """
    records = read_records(folder)
    protocol = firsts[0].protocol
    n_runs = len(firsts) * len(seeds)
    check_names([name for name, _ in [*records, *(run.key for run in firsts)]])
    begun = {run.contender.name: continuing(folder, records, run) for run in firsts}
    check_rows(folder, records)
    # Seed by seed, so that a comparison that is cut short is still level.
    missing = [(name, seed) for seed in seeds for name in begun if (name, seed) not in records]
    wanted, settings = _built(folder, records, {name: begun[name] for name, _ in missing}, runner)
    recorded = {name: record["settings"] for (name, _), record in records.items()}
    if wanted:
        check_scored_alike(firsts[0].tasks, recorded | settings)
    untuned = [name for name in wanted if protocol.tune and name not in recorded]
    searches = [plan_search(folder, wanted[name], settings[name]) for name in untuned]

    print(f"{n_runs - len(missing)} of {n_runs} runs are done already.", flush=True)
    if has_format_1(records) and protocol.eval_episodes != protocol.final_episodes:
        print(f"An earlier version began {folder}, so each curve's last point there is scored on the final episodes.")
    chosen = tune_all(folder, searches, protocol.tune, runner) if searches else {}
    tuned = {name: run.tuned for name, run in wanted.items() if name not in untuned} | chosen
    runs = [replace(wanted[name], seed=seed, tuned=tuned[name]) for name, seed in missing if name in tuned]
    return len(missing) - len(runs) + (runner.make(folder, runs) if runs else 0)


def _built(
    folder: Path, records: Records, runs: dict[str, Run], runner: Runner
) -> tuple[dict[str, Run], dict[str, Keywords]]:
    """By contender, its run under the defaults that its records have, and the settings that this comes to."""
    runs = dict(runs)
    untuned_trials = {key: each for key, each in read_records(folder / "tuning").items() if not each["tuned"]}
    facts = runner.check(folder, list(runs.values())) if runs else {}
    for name, run in runs.items():
        kept = changed_defaults(records | untuned_trials, run, facts[name]["settings"])
        if kept and run.contender.builds_on_ours:
            print(f"The runs of {name} were begun under other defaults, and keep them: {kept}.")
            runs[name] = replace(run, kept=kept)
            facts |= runner.check(folder, [runs[name]])
        check_defaults(folder, records, runs[name], facts[name]["settings"])
        check_device(folder, records, name, facts[name]["device"])
        check_pools(folder, records, run, facts[name]["pools"])
    return runs, {name: each["settings"] for name, each in facts.items()}


def _runner(jobs: int | None, ray: bool, gym_packages: Sequence[str]) -> Runner:
    check_flag("ray", ray)
    if ray and jobs is not None:
        warnings.warn("jobs has no effect on Ray, which gives each run one of the cluster's CPUs.", stacklevel=3)
    if jobs is None:
        jobs = usable_cores()
    check_count("jobs", jobs)
    return Runner(on_ray if ray else partial(in_processes, at_once=jobs), gym_packages)


def _env(given: Tasks, tasks: TaskSet) -> list[str]:
    """What the tasks are called in records, and in the report's title."""
    if isinstance(given, str) and plain_id(given) != plain_id(str(tasks.suite)):
        return [given]
    return [tasks.suite] if tasks.suite else tasks.names


def _checked(protocol: Protocol) -> Protocol:
    check_count("n_timesteps (-n), which only a suite has a default for,", protocol.n_timesteps)
    for name in ("eval_points", "eval_episodes", "final_episodes"):
        check_count(name, getattr(protocol, name))
    check_count("tune", protocol.tune, minimum=0)
    if protocol.tune > MAX_TRIALS:
        raise ValueError(f"tune can be at most {MAX_TRIALS:,}, not {protocol.tune:,}.")
    counts: Keywords = {name: int(value) for name, value in vars(protocol).items() if isinstance(value, Integral)}
    return replace(protocol, **counts)  # JSON does not take NumPy's


def _seed_list(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
        seeds = range(1, seeds + 1)
    listed = list(dict.fromkeys(islice(seeds, FIRST_TUNING_SEED + 1)))
    for seed in listed:
        check_count("Each seed", seed, minimum=0)
    if not listed or max(listed) >= FIRST_TUNING_SEED:
        raise ValueError(f"There must be at least one seed, and all below {FIRST_TUNING_SEED:,}, where tuning's begin.")
    return list(map(int, listed))
