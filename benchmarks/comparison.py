"""The fair table: every method under one protocol and with the same tuning. It goes on where it stopped.

For example:
    python benchmarks/comparison.py --jobs 2        # everything, in the order of fifty core-hours
    python benchmarks/comparison.py MT10 --rivals   # only CAMRL and its strongest rivals
    python benchmarks/comparison.py --seeds 0       # only the tables, also those of the untuned runs on file

Tuning goes by the success on all of a suite's tasks. The tables leave out MiniGridDecoy's decoys.
"""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from printing import difference, print_table, spread

from sb3_camrl import TaskSet, run_comparison
from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.compare.contenders import CONTENDERS
from sb3_camrl.comparison import FailedRuns
from sb3_camrl.report.results import load_results, records_of

RESULTS = Path(__file__).parent / "results"
FIRST_SEED = 11  # lower ones have served to choose the defaults


class Comparison(NamedTuple):
    """
    :param rivals: The strongest so far, whose runs are made first
    :param unfit: The method for the other kind of learner
    """

    seeds: int
    protocol: dict[str, Any]
    rivals: tuple[str, ...]
    unfit: str


_MINIGRID = {"n_timesteps": 800_000, "tune": 4, "eval_points": 8, "eval_episodes": 2, "final_episodes": 20}
_MT10 = {"n_timesteps": 500_000, "tune": 1, "eval_points": 5, "eval_episodes": 5, "final_episodes": 50}
COMPARISONS = {
    "MiniGridLadder": Comparison(5, _MINIGRID, ("pcgrad", "mtppo", "softmodule"), unfit="mtsac"),
    "MiniGridDecoy": Comparison(5, _MINIGRID, ("mtppo", "independent", "softmodule"), unfit="mtsac"),
    "MT10": Comparison(3, _MT10, ("independent, resting", "distral", "moore", "mtsac"), unfit="mtppo"),
}


def entries_of(suite: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {name: {} for name in CONTENDERS if name != COMPARISONS[suite].unfit}
    if suite == "MT10":
        entries["independent, resting"] = {"class": "independent", "rest": True}
        # At the paper's own sizes a run would take hours.
        sizes = "policy_kwargs", "batch_size", "learning_starts", "train_freq", "gradient_steps"
        entries["camrl-paper"] = {name: suite_defaults("camrl", TaskSet(suite))[name] for name in sizes}
    return entries


def make_runs(suite: str, names: list[str], folder: Path, seeds: int, jobs: int) -> None:
    plan, entries = COMPARISONS[suite], {name: each for name, each in entries_of(suite).items() if name in names}
    cap = suite_defaults("camrl", TaskSet(suite))["max_episode_steps"]  # everyone's episodes are cut where CAMRL's are
    common = {"simulator": "envpool", "max_episode_steps": cap}
    own = range(FIRST_SEED, FIRST_SEED + min(seeds, plan.seeds))
    options = plan.protocol | {"seeds": own, "hyperparams": common, "jobs": jobs}
    with suppress(FailedRuns):  # each has been told of, and the table counts the seeds
        run_comparison(suite, entries, folder, **options)


def table(title: str, folder: Path) -> Iterator[list]:
    results = load_results(folder)
    real = [not name.endswith("-decoy") for name in results.tasks]
    finals = {name: results.final(name, "success")[:, real].mean(axis=1) for name in results.algos}
    yield [title, "Seeds", "Success", "Against `camrl`", "Area", "Parameters", "Minutes"]
    for name in sorted(finals, key=lambda name: -finals[name].mean()):
        lead = "" if name == "camrl" else difference(finals[name], finals.get("camrl", []))
        areas, records = results.scores(name, "success")[:, real].mean(axis=1).mean(axis=1), records_of(results, name)
        minutes = np.median([each["final"]["cpu_seconds"] or each["final"]["seconds"] for each in records]) / 60
        costs = f"{records[0]['parameters']:,}", f"{minutes:.1f}"
        yield [f"`{name}`", len(areas), spread(finals[name]), lead, spread(areas), *costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(COMPARISONS)}; by default all")
    parser.add_argument("--rivals", action="store_true", help="stop after CAMRL and its strongest rivals")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new folder to make every run again")
    parser.add_argument("--seeds", type=int, default=5, help="make only the first N seeds; 0 only reports")
    options = parser.parse_args()
    if unknown := set(options.suites) - COMPARISONS.keys():
        parser.error(f"unknown suites {sorted(unknown)}")
    suites = options.suites or list(COMPARISONS)
    turns = [(suite, ["camrl", *COMPARISONS[suite].rivals]) for suite in suites]
    turns += [] if options.rivals else [(suite, list(entries_of(suite))) for suite in suites]
    for suite, names in turns if options.seeds else ():
        make_runs(suite, names, options.results / "fair" / suite, options.seeds, options.jobs)
    for suite in suites:
        folders = {f"{suite}, untuned": options.results / suite, suite: options.results / "fair" / suite}
        for title, folder in folders.items():
            if any(folder.glob("runs/*.json")):
                print_table(table(title, folder))


if __name__ == "__main__":
    main()
