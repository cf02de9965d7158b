"""Make the missing runs of CAMRL against the baselines with `sb3-camrl compare`, then print the docs' tables.

For example:
    python benchmarks/comparison.py                 # everything, in about ten core-hours from an empty folder
    python benchmarks/comparison.py MT10 --jobs 2
    python benchmarks/comparison.py --seeds 0       # only the tables
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from experiments import STOCK_SAC
from tables import difference, print_table, spread

from sb3_camrl import TaskSet
from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.camrl import PAPER_SAC
from sb3_camrl.cli.compare import compare
from sb3_camrl.report import load_results
from sb3_camrl.report.results import records_of

RESULTS = Path(__file__).parent / "results"


class Comparison(NamedTuple):
    steps: int
    seeds: int
    multi_task: str
    evaluation: str


_MINIGRID = Comparison(800_000, 5, "mtppo", "--eval-points 8 --eval-episodes 1 --final-episodes 10")
COMPARISONS = {
    "MiniGridLadder": _MINIGRID,
    "MiniGridDecoy": _MINIGRID,
    "MT10": Comparison(500_000, 3, "mtsac", "--eval-points 5 --eval-episodes 2 --final-episodes 20"),
}


def algos_of(suite: str) -> list[str]:
    return ["camrl", "camrl-paper", "independent", COMPARISONS[suite].multi_task, "distral", "pcgrad", "softmodule"]


def make_runs(suite: str, folder: Path, seeds: int, jobs: int) -> None:
    plan, algos = COMPARISONS[suite], algos_of(suite)
    command = f"--env {suite}-v0 -n {plan.steps} --seeds {min(seeds, plan.seeds)} --jobs {jobs}".split()
    command += ["--out", str(folder), *plan.evaluation.split(), "--hyperparams", "simulator:envpool"]
    if suite == "MT10":  # the paper's own learner would take hours a run, so it gets the YAML's
        learner = suite_defaults("camrl", TaskSet(suite))
        resized = [f"{name}:{json.dumps(learner[name])}" for name in PAPER_SAC if name not in STOCK_SAC]
        compare([*command, *resized, "--algos", algos.pop(algos.index("camrl-paper"))])
    compare([*command, "--algos", *algos])


def table(suite: str, folder: Path) -> Iterator[list]:
    results = load_results(folder)
    real = [not name.endswith("-decoy") for name in results.tasks]
    curves = {algo: results.scores(algo, "success")[:, real].mean(axis=1) for algo in results.algos}
    yield [suite, "Seeds", "Success", "Against `camrl`", "Area", "Parameters", "Minutes"]
    for algo in filter(curves.__contains__, algos_of(suite)):
        final, records = curves[algo][:, -1], records_of(results, algo)
        lead = difference(final, curves["camrl"][:, -1]) if algo != "camrl" and "camrl" in curves else ""
        minutes = np.median([record["evaluations"][-1]["seconds"] for record in records]) / 60
        scores = [spread(final), lead, spread(curves[algo].mean(axis=1))]
        yield [f"`{algo}`", len(final), *scores, f"{records[0]['parameters']:,}", f"{minutes:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(COMPARISONS)}; by default all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new folder to make every run again")
    parser.add_argument("--seeds", type=int, default=5, help="make only the first N seeds; 0 only reports")
    options = parser.parse_args()
    if unknown := set(options.suites) - COMPARISONS.keys():
        parser.error(f"unknown suites {sorted(unknown)}")
    folders = {suite: options.results / suite for suite in options.suites or COMPARISONS}
    if options.seeds:
        for suite, folder in folders.items():
            make_runs(suite, folder, options.seeds, options.jobs)
    for suite, folder in folders.items():
        if any(folder.glob("runs/*.json")):
            print_table(table(suite, folder))


if __name__ == "__main__":
    main()
