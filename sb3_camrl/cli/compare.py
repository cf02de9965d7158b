"""Train several algorithms on several seeds under one protocol, and write a report. It skips finished runs."""

import argparse
import ast
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress, TaskID

from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.cli.conf_file import same_id
from sb3_camrl.cli.report import print_report
from sb3_camrl.compare import folder as files
from sb3_camrl.compare.pools import Event, Failed, in_processes, on_ray
from sb3_camrl.compare.protocol import CONTENDERS, Protocol, Run, find_tasks
from sb3_camrl.multitask.checks import check_choice, check_count, import_extra


def _count(text: str) -> int:
    number = float(text)  # so that 1e6 works
    if not number.is_integer() or number < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text}")
    return int(number)


def _setting(text: str) -> tuple[str, Any]:
    name, colon, value = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"must be NAME:VALUE, not {text}")
    try:
        return name, json.loads(json.dumps(ast.literal_eval(value)))
    except (ValueError, SyntaxError, TypeError):
        return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-camrl compare", description=__doc__)
    add = parser.add_argument
    add("--env", nargs="+", required=True, help="a suite, the id of a registered set, or Gymnasium ids")
    add("--algos", nargs="+", default=["camrl", "independent"], help=f"any of {', '.join(CONTENDERS)}")
    add("--seeds", type=_count, default=5, help="how many, counted from 1 (default: 5)")
    add("-n", "--n-timesteps", type=_count, help="summed over tasks (default: the suite's)")
    add("--out", type=Path, required=True, help="the comparison's folder")
    add("-params", "--hyperparams", nargs="+", type=_setting, default=[], metavar="NAME:VALUE", help="for all --algos")
    add("--eval-points", type=_count, default=10, help="evaluations in a run, the final one included (default: 10)")
    add("--eval-episodes", type=_count, default=5, help="of each task, along the way (default: 5)")
    add("--final-episodes", type=_count, default=20, help="of each task, at the end (default: 20)")
    add("--jobs", type=_count, help="runs at a time on this machine (default: one for each core)")
    add("--ray", action="store_true", help="run on the cluster that RAY_ADDRESS names, or on a local Ray")
    add("--device", default="cpu", help="default: cpu")
    add("--gym-packages", nargs="+", default=[], help="modules to import, which register ids")
    return parser


def _plan(options: argparse.Namespace) -> list[Run]:
    """Seed by seed, so that a comparison that is cut short is still level."""
    for algo in options.algos:
        check_choice("Each of --algos", algo, CONTENDERS)
    if dict(options.hyperparams).get("n_workers"):
        raise ValueError("n_workers does not go with compare, which gives each run one core. Use --jobs or --ray.")
    tasks = find_tasks(options.env, options.gym_packages)
    steps: Any = options.n_timesteps or suite_defaults("camrl", tasks).get("n_timesteps")
    check_count("-n, which only a suite has a default for,", steps)
    env = [tasks.suite] if tasks.suite and same_id(options.env[0], tasks.suite) else options.env
    protocol = Protocol(env, steps, options.eval_points, options.eval_episodes, options.final_episodes)
    return [
        Run(protocol, algo, seed, dict(options.hyperparams), options.gym_packages, options.device)
        for seed in range(1, options.seeds + 1)
        for algo in dict.fromkeys(options.algos)
    ]


def _follow(events: Iterator[tuple[Run, Event]], n_runs: int, folder: Path) -> int:
    """Show progress, keep each run as it ends, and return how many failed."""
    bars, n_ended, n_failed = dict[str, TaskID](), 0, 0
    with Progress(console=Console(markup=False, highlight=False, soft_wrap=True), transient=True) as progress:
        all_runs = progress.add_task("all runs", total=n_runs)
        for run, event in events:
            name = f"{run.algo}, seed {run.seed}"
            if name not in bars:
                bars[name] = progress.add_task(name, total=run.protocol.n_timesteps)
            if isinstance(event, int):
                progress.update(bars[name], completed=event)
                continue
            if isinstance(event, Failed):
                files.write_text(path := files.run_file(folder, run, ".error.txt"), event.details)
                n_failed, outcome = n_failed + 1, f"failed: {event.details.strip().splitlines()[-1]} See {path}."
            else:
                files.store(folder, run, event)
                files.write_scores(folder, files.read_records(folder))
                outcome = "finished"
            n_ended += 1
            progress.remove_task(bars.pop(name))
            progress.advance(all_runs)
            progress.console.print(f"{n_ended}/{n_runs} {name} {outcome}")
    return n_failed


def _n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compare(arguments: list[str]) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    folder = options.out
    try:
        import_extra("matplotlib", "report")
        runs, records = _plan(options), files.read_records(folder)
        runs = files.comparable(folder, records, runs)
        (folder / "runs").mkdir(parents=True, exist_ok=True)
    except (ValueError, ImportError, OSError) as error:
        parser.error(str(error))
    missing, n_failed = [run for run in runs if (run.algo, run.seed) not in records], 0
    print(f"{len(runs) - len(missing)} of {len(runs)} runs are done already.", flush=True)
    if missing:
        with closing(on_ray(missing) if options.ray else in_processes(missing, options.jobs or _n_cores())) as events:
            n_failed = _follow(events, len(missing), folder)
    if records := files.read_records(folder):
        files.write_scores(folder, records)
        print_report(folder)
    if n_failed:
        sys.exit(f"{n_failed} of {len(runs)} runs failed. The same command tries them again.")
