"""Whether two Ray workers learn MT10 as well as one process does in comparison.py. It makes only the missing runs.

Ray must not see a network here, so start it as: python tests/remote/loopback.py benchmarks/workers_scores.py
"""

import argparse
import socket
from pathlib import Path

from comparison import RESULTS
from tables import difference, print_table, spread

from sb3_camrl.report import folder, load_results
from sb3_camrl.report.protocol import Protocol, Run, perform


def make_runs(alone: Path, with_workers: Path) -> None:
    """Each of CAMRL's runs in one process, again with workers."""
    (with_workers / "runs").mkdir(parents=True, exist_ok=True)
    for (algo, seed), record in folder.read_records(alone).items():
        if algo == "camrl" and (algo, seed) not in folder.read_records(with_workers):
            run = Run(Protocol(**record["protocol"]), algo, seed, record["hyperparams"] | {"n_workers": 2}, [], "cpu")
            folder.store(with_workers, run, perform(run))
            folder.write_scores(with_workers, folder.read_records(with_workers))
            print(f"Finished seed {seed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that comparison.py has filled")
    results = parser.parse_args().results
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("start this through tests/remote/loopback.py")
    folders = [results / "MT10", results / "MT10Workers"]
    make_runs(*folders)
    alone, workers = (load_results(each).scores("camrl", "success").mean(axis=1) for each in folders)
    rows = [["MT10", "One process", "Two workers", "Difference"]]
    for name, theirs, ours in [("Success", alone[:, -1], workers[:, -1]), ("Area", alone.mean(1), workers.mean(1))]:
        rows.append([name, spread(theirs), spread(ours), difference(ours, theirs)])
    print_table(rows)


if __name__ == "__main__":
    main()
