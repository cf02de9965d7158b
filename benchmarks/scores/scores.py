"""What the pull gives when all tasks get equal shares of the steps, from the runs on file or from new ones.

For example:
    python -m benchmarks scores                                  # from results/scores.csv, into the docs
    python -m benchmarks scores --results new                    # all runs anew, in about ten core-hours
    python -m benchmarks scores pendulum --results new --jobs 2

New runs are made by `compare`, whose curves are of evaluations. Outside the pendulums, those on file are of training
episodes, so the two are never mixed.
"""

from functools import partial
from pathlib import Path

from benchmarks.common.printing import print_table
from benchmarks.common.runs import complete, read_results, run_parser
from benchmarks.scores import newcomer
from benchmarks.scores.experiments import EXPERIMENTS, MINIGRID, Result, make_runs, read_runs
from benchmarks.scores.figures import draw_figures
from benchmarks.scores.tables import TABLES, Results, of

ON_FILE = Path(__file__).parents[1] / "results" / "scores.csv"
FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def new_results(folder: Path, experiments: list[str], seeds: int, jobs: int) -> Results:
    make_runs(folder, [run for name in experiments for run in EXPERIMENTS[name] if run.seed % 100 <= seeds], jobs)
    added = [run for run in newcomer.RUNS if "newcomer" in experiments and run.seed <= seeds]
    return read_runs(folder) | complete(folder / "newcomer.csv", Result, added, partial(newcomer.perform, folder), jobs)


def main() -> None:
    parser = run_parser(__doc__, seeds=10, results=None)
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.experiments) - EXPERIMENTS.keys():
        parser.error(f"unknown experiments {sorted(unknown)}")
    if options.results:
        results = new_results(options.results, options.experiments or list(EXPERIMENTS), options.seeds, options.jobs)
    elif options.experiments:
        parser.error("name a folder for the new runs with --results")
    else:
        results = read_results(ON_FILE, Result)
    needs = EXPERIMENTS | {"newcomer": newcomer.RUNS}
    finished = {name for name, runs in needs.items() if results.keys() >= set(runs)}
    for table, needed in TABLES.items():
        if finished >= set(needed):
            print_table(table(results))
    if all(of(results, suite, "camrl") for suite in MINIGRID):
        draw_figures(results, options.results or FIGURES)


if __name__ == "__main__":
    main()
