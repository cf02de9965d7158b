"""Make the runs that are missing from results/scores.csv, then print the tables and draw the docs' figures.

For example:
    python benchmarks/scores.py                     # everything, in about ten core-hours from an empty file
    python benchmarks/scores.py --seeds 0           # only the tables and figures
    python benchmarks/scores.py pendulum --jobs 2
"""

import argparse
from pathlib import Path

from experiments import EXPERIMENTS, MINIGRID, Result, perform
from figures import draw_figures
from runs import complete
from tables import TABLES, of, print_table

RESULTS = Path(__file__).parent / "results" / "scores.csv"
FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}; by default all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to make every run again")
    parser.add_argument("--seeds", type=int, default=10, help="make only the first N seeds; 0 only reports")
    options = parser.parse_args()
    if unknown := set(options.experiments) - EXPERIMENTS.keys():
        parser.error(f"unknown experiments {sorted(unknown)}")
    runs = [run for name in options.experiments or EXPERIMENTS for run in EXPERIMENTS[name]]
    wanted = [run for run in runs if run.seed % 100 <= options.seeds]
    results = complete(options.results, Result, wanted, perform, options.jobs)
    finished = {name for name, runs in EXPERIMENTS.items() if results.keys() >= set(runs)}
    for table, needed in TABLES.items():
        if finished >= set(needed):
            print_table(table(results))
    if all(of(results, suite, "camrl") for suite in MINIGRID):
        draw_figures(results, FIGURES if options.results == RESULTS else options.results.parent)


if __name__ == "__main__":
    main()
