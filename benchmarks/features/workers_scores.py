"""Whether two Ray workers learn MT10 as well as one process did in results/MT10. It makes only the missing runs.

Ray must not see a network here, so start it as: python tests/remote/loopback.py -m benchmarks workers_scores
"""

import argparse
import socket
from pathlib import Path

from benchmarks.common.printing import difference, print_table, spread
from benchmarks.scores.comparison import RESULTS
from benchmarks.scores.experiments import STOCK_SAC
from sb3_camrl import CAMRL, TaskSet
from sb3_camrl.compare import folder
from sb3_camrl.compare.contenders import Contender
from sb3_camrl.compare.protocol import Protocol, Run, perform
from sb3_camrl.report import load_results
from sb3_camrl.report.records import read_records
from sb3_camrl.report.score_file import write_scores

POINTS = 3  # of that comparison's evaluations; the runs with workers end at the last of these


def shortened(whole: Protocol) -> Protocol:
    steps = whole.n_timesteps * POINTS // whole.eval_points
    return Protocol(whole.env, steps, POINTS, whole.eval_episodes, whole.eval_episodes)


def make_runs(alone: Path, with_workers: Path) -> None:
    """Each of CAMRL's runs in one process, again with workers. `compare` itself gives a run only one core."""
    for (algo, seed), record in read_records(alone).items():
        if algo == "camrl" and (algo, seed) not in read_records(with_workers):
            settings = record["hyperparams"] | STOCK_SAC | {"rest": False, "n_workers": 2}
            protocol, contender = shortened(Protocol(**record["protocol"])), Contender(algo, algo, CAMRL, settings)
            run = Run(protocol, TaskSet("MT10"), contender, seed)
            folder.store(with_workers, run, perform(run, folder.checkpoint_folder(with_workers, run), lambda _: None))
            write_scores(with_workers, read_records(with_workers))
            print(f"Finished seed {seed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a folder with a comparison MT10 in it")
    results = parser.parse_args().results
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("start this through tests/remote/loopback.py")
    folders = [results / "MT10", results / "MT10Workers"]
    make_runs(*folders)
    rows = [["MT10", "One process", "Two workers", "Difference"]]
    for metric in ("success", "return"):
        alone, workers = (load_results(each).scores("camrl", metric)[..., :POINTS].mean((1, 2)) for each in folders)
        rows.append([f"Mean {metric}", spread(alone), spread(workers), difference(workers, alone)])
    print_table(rows)


if __name__ == "__main__":
    main()
