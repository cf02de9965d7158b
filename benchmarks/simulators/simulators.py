"""Compare every task that can train on envpool with the official one. It skips the tasks that it has rows for.

It fails unless those that differ are those that the suites list. After upgrading a simulator, delete the rows first.
"""

import argparse
import csv
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.simulators import simulators_metaworld, simulators_minigrid
from sb3_camrl import TaskSet
from sb3_camrl.suites import SUITES

RESULTS = Path(__file__).parents[1] / "results"


def metaworld_comparisons() -> dict[str, Callable[[], dict[str, Any]]]:
    return {name: partial(simulators_metaworld.compare, name) for name in simulators_metaworld.ENV_POLICY_MAP}


def minigrid_comparisons() -> dict[str, Callable[[], dict[str, Any]]]:
    suites = [TaskSet(suite) for suite in SUITES if suite.startswith("MiniGrid")]
    return {
        name + " with mission" * level.mission: partial(simulators_minigrid.compare, tasks, name)
        for tasks in suites
        if tasks.make_pooled_env
        for name, level in tasks.make_pooled_env.args[0].items()
    }


def main() -> None:
    simulators = {"metaworld": metaworld_comparisons, "minigrid": minigrid_comparisons}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator", choices=simulators)
    simulator = parser.parse_args().simulator
    path = RESULTS / f"simulators_{simulator}.csv"
    rows = {row["task"]: row for row in csv.DictReader(path.read_text().splitlines())} if path.exists() else {}
    wrong = []
    for task, compare in simulators[simulator]().items():
        if task not in rows:
            found = compare()
            wrong += [task] * (found.pop("listed") != bool(found["differs"]))
            rows[task] = {"task": task} | {name: f"{float(value):.4g}" for name, value in found.items()}
            print(*rows[task].values(), flush=True)
            with path.open("w", newline="") as file:
                table = csv.DictWriter(file, rows[task], lineterminator="\n")
                table.writeheader()
                table.writerows(rows.values())
    if wrong:
        sys.exit(f"Correct the suite's list of ports that differ: {wrong}")


if __name__ == "__main__":
    main()
