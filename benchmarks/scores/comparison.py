"""CAMRL against the baselines, under one protocol and with equal tuning. It goes on where it stopped.

For example:
    python -m benchmarks comparison --jobs 2        # everything, in about 25 core-hours from an empty folder
    python -m benchmarks comparison MT10 --rivals   # only CAMRL and its strongest rivals
    python -m benchmarks comparison --seeds 0       # only the tables

MiniGridDecoy's decoys have no success signal, so the tables leave them out, and in tuning they only break ties.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.printing import difference, print_table, spread
from benchmarks.common.runs import run_parser
from benchmarks.scores.curriculum import VARIANTS
from sb3_camrl import TaskSet, run_comparison
from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.compare.comparison import FailedRuns
from sb3_camrl.compare.contenders import CONTENDERS
from sb3_camrl.report.results import load_results, records_of

RESULTS = Path(__file__).parents[1] / "results"


class Comparison(NamedTuple):
    """
    :param folder: In the results
    :param rivals: The strongest so far, whose runs are made first
    :param unfit: The method for the other kind of learner
    """

    folder: str
    seeds: range
    protocol: dict[str, Any]
    rivals: tuple[str, ...]
    unfit: str


def _on_minigrid(suite: str, *rivals: str) -> Comparison:
    cap = suite_defaults("camrl", TaskSet(suite))["max_episode_steps"]  # everyone's episodes are cut where CAMRL's are
    protocol = {"n_timesteps": 800_000, "tune": 4, "eval_points": 8, "eval_episodes": 2, "final_episodes": 20}
    protocol |= {"hyperparams": {"simulator": "envpool", "max_episode_steps": cap}}
    return Comparison(f"fair/{suite}", range(11, 16), protocol, rivals, "mtsac")  # some lower seeds served in tuning


def _on_mt10(*rivals: str) -> Comparison:
    """The others join the runs that curriculum.py has made. None gets trials, which would take days."""
    protocol = {"n_timesteps": 500_000, "eval_points": 1, "eval_episodes": 20, "final_episodes": 20}
    protocol |= {"hyperparams": {"simulator": "envpool"}}
    return Comparison("curriculum/MT10_500000", range(1, 4), protocol, rivals, "mtppo")


COMPARISONS = {
    "MiniGridLadder": _on_minigrid("MiniGridLadder", "mtppo", "film", "cagrad"),
    "MiniGridDecoy": _on_minigrid("MiniGridDecoy", "film", "paco", "care"),
    "MT10": _on_mt10("control", "mtsac", "film", "distral"),
}


def entries_of(suite: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {
        name: {} for name in CONTENDERS if name not in (COMPARISONS[suite].unfit, "control")
    }
    if suite == "MT10":
        entries |= {name: VARIANTS[name] for name in ("camrl", "control")}
        # At the paper's own sizes a run would take hours.
        sizes = "policy_kwargs", "batch_size", "learning_starts", "train_freq", "gradient_steps"
        entries["camrl-paper"] = {name: suite_defaults("camrl", TaskSet(suite))[name] for name in sizes}
    return entries


def make_runs(suite: str, names: list[str], results: Path, seeds: int, jobs: int) -> None:
    plan, entries = COMPARISONS[suite], {name: each for name, each in entries_of(suite).items() if name in names}
    with suppress(FailedRuns):  # each has been told of, and the table counts the seeds
        run_comparison(suite, entries, results / plan.folder, seeds=plan.seeds[:seeds], jobs=jobs, **plan.protocol)


def table(suite: str, folder: Path) -> Iterator[list]:
    results = load_results(folder)
    real = [not name.endswith("-decoy") for name in results.tasks]
    names = [name for name in entries_of(suite) if name in results.algos]
    finals = {name: results.final(name, "success")[:, real].mean(axis=1) for name in names}
    yield [suite, "Seeds", "Success", "Against `camrl`", "Mean of the curve", "Parameters", "Minutes"]
    for name in sorted(finals, key=lambda name: -finals[name].mean()):
        lead = "" if name == "camrl" else difference(finals[name], finals.get("camrl", []))
        curves, records = results.scores(name, "success")[:, real].mean(axis=1), records_of(results, name)
        area = spread(curves.mean(axis=1)) if curves.shape[1] > 1 else ""
        minutes = np.median([each["final"]["cpu_seconds"] for each in records]) / 60
        costs = f"{records[0]['parameters']:,}", f"{minutes:.1f}"
        yield [f"`{name}`", len(curves), spread(finals[name]), lead, area, *costs]


def main() -> None:
    parser = run_parser(__doc__, seeds=5, results=RESULTS)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(COMPARISONS)}; by default all")
    parser.add_argument("--rivals", action="store_true", help="stop after CAMRL and its strongest rivals")
    options = parser.parse_args()
    if unknown := set(options.suites) - COMPARISONS.keys():
        parser.error(f"unknown suites {sorted(unknown)}")
    suites = options.suites or list(COMPARISONS)
    turns = [(suite, ["camrl", *COMPARISONS[suite].rivals]) for suite in suites]
    turns += [] if options.rivals else [(suite, list(entries_of(suite))) for suite in suites]
    for suite, names in turns if options.seeds else ():
        make_runs(suite, names, options.results, options.seeds, options.jobs)
    for suite in suites:
        if any((folder := options.results / COMPARISONS[suite].folder).glob("runs/*.json")):
            print_table(table(suite, folder))


if __name__ == "__main__":
    main()
