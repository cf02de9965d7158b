"""Make the runs that are missing from results/scores.csv, then print the tables and draw the docs' figures.

For example:
    python benchmarks/scores.py                     # everything, in about ten core-hours from an empty file
    python benchmarks/scores.py --seeds 0           # only the tables and figures
    python benchmarks/scores.py pendulum --jobs 2
"""

import argparse
import csv
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch as th
from experiments import EXPERIMENTS, MINIGRID, Result, Run, perform
from figures import draw_figures
from tables import TABLES, of, print_table

RESULTS = Path(__file__).parent / "results" / "scores.csv"
FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def read_results(path: Path) -> dict[Run, Result]:
    rows = list(csv.reader(path.read_text().splitlines()))[1:] if path.exists() else []
    return {
        Run(suite, variant, int(steps), int(seed)): Result(*([float(each) for each in cell.split()] for cell in cells))
        for suite, variant, steps, seed, *cells in rows
    }


def append_result(path: Path, run: Run, result: Result) -> None:
    header = [] if path.exists() else [Run._fields + Result._fields]
    cells = [" ".join(f"{round(value, 3):g}" for value in column) for column in result]
    with path.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([*header, [*run, *cells]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}; by default all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one core each")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to make every run again")
    parser.add_argument("--seeds", type=int, default=10, help="make only the first N seeds; 0 only reports")
    options = parser.parse_args()
    if unknown := set(options.experiments) - EXPERIMENTS.keys():
        parser.error(f"unknown experiments {sorted(unknown)}")
    done = read_results(options.results)
    missing = [run for name in options.experiments or EXPERIMENTS for run in EXPERIMENTS[name] if run not in done]
    missing = [run for run in missing if run.seed % 100 <= options.seeds]
    with ProcessPoolExecutor(options.jobs, initializer=th.set_num_threads, initargs=(1,)) as pool:
        futures = {pool.submit(perform, run): run for run in missing}
        try:
            for future in as_completed(futures):
                append_result(options.results, futures[future], future.result())
                print("Finished", *futures[future], flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    results = read_results(options.results)
    complete = {name for name, runs in EXPERIMENTS.items() if results.keys() >= set(runs)}
    for table, needed in TABLES.items():
        if complete >= set(needed):
            print_table(table(results))
    if all(of(results, suite, "camrl") for suite in MINIGRID):
        draw_figures(results, FIGURES if options.results == RESULTS else options.results.parent)


if __name__ == "__main__":
    main()
