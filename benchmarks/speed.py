"""Stock SB3, SBX and sb3_camrl side by side, on one core and the same settings.

    python benchmarks/speed.py [update] [mt10] [minigrid] [planning] [scaling] [--repeats 5]
    python benchmarks/speed.py --against CHECKOUT    # this code against that of another commit

Every contender lives in a process of its own, all pinned to the same core. They take turns at short slices of
work, so that a machine whose speed drifts slows all alike, and a ratio is the median over those turns.
Needs Linux, the extras metaworld, minigrid and fast, and the package sbx-rl.
"""

import argparse
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import workloads
from workloads import Workload


def serve(make_workload: Callable[[], Workload], pipe: Connection) -> None:
    work = make_workload()
    work()  # compiles and allocates
    pipe.send(None)
    while pipe.recv():
        start = time.perf_counter()
        units = work()
        pipe.send((time.perf_counter() - start) / units)
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def ask(pipe: Connection, go_on: bool) -> Any:
    pipe.send(go_on)
    return pipe.recv()


def race(
    title: str, unit: str, contenders: dict[str, Callable[[], Workload]], repeats: int, checkouts: tuple[str, ...] = ()
) -> None:
    """Print each contender's time per unit, also as a multiple of the last one's.

    :param checkouts: The contenders whose name is the folder to import sb3_camrl from
    """
    context = multiprocessing.get_context("spawn")
    pipes = {}
    for name, make_workload in contenders.items():
        pipes[name], child_end = context.Pipe()
        with patch.object(sys, "path", [name] * (name in checkouts) + sys.path):  # which a spawned process takes over
            context.Process(target=serve, args=(make_workload, child_end), daemon=True).start()
        child_end.close()
        pipes[name].recv()
    turns = [{name: ask(pipe, True) for name, pipe in pipes.items()} for _ in range(repeats)]
    last = list(contenders)[-1]
    print(f"\n{title}\n\n| | ms per {unit} | per second | time over the last row's (range) | peak MB |")
    print("|---" * 5 + "|")
    for name, pipe in pipes.items():
        seconds = statistics.median(turn[name] for turn in turns)
        ratios = [turn[name] / turn[last] for turn in turns]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        print(f"| {name} | {seconds * 1e3:.3f} | {1 / seconds:,.0f} | {ratio} | {ask(pipe, False):,.0f} |", flush=True)


def update(repeats: int) -> None:
    for width, batch_size in ((64, 128), (128, 128), (256, 256)):
        contenders = {
            "SB3": partial(workloads.peer_update, "stable_baselines3", width, batch_size),
            "matrix products alone": partial(workloads.matrix_products, width, batch_size),
            "sb3_camrl": partial(workloads.stacked_update, width, batch_size),
            "SBX, blocks of 100": partial(workloads.peer_update, "sbx", width, batch_size),
        }
        race(f"SAC update, {width}-{width}, batch {batch_size}", "task and update", contenders, 2 * repeats + 1)


def mt10(repeats: int) -> None:
    contenders = {
        "SBX": partial(workloads.peer_suite, "sbx", "MT10"),
        "SBX, blocks of 100": partial(workloads.peer_suite, "sbx", "MT10", train_freq=200, gradient_steps=100),
        "SB3": partial(workloads.peer_suite, "stable_baselines3", "MT10"),
        "the simulator alone": partial(workloads.simulator_alone, "MT10"),
        "CAMRL, blocks of 100": partial(workloads.camrl_suite, "MT10", train_freq=200, gradient_steps=100),
        "CAMRL, envpool": partial(workloads.camrl_suite, "MT10", simulator="envpool"),
        "CAMRL": partial(workloads.camrl_suite, "MT10"),
    }
    race("MT10", "step", contenders, repeats)


def minigrid(repeats: int) -> None:
    contenders = {
        "SB3": partial(workloads.peer_suite, "stable_baselines3", "MiniGridLadder"),
        "CAMRL": partial(workloads.camrl_suite, "MiniGridLadder"),
        "CAMRL, envpool": partial(workloads.camrl_suite, "MiniGridLadder", simulator="envpool"),
    }
    race("MiniGridLadder, PPO", "step", contenders, 2 * repeats + 1)


def scaling(repeats: int) -> None:
    contenders = {f"{n_tasks} tasks": partial(workloads.camrl_pendulums, n_tasks) for n_tasks in (100, 10)}
    race("Pendulums with MT10's settings", "step", contenders, repeats)


def planning(repeats: int) -> None:
    print("\nPlanning in every epoch\n\n| | share of the run |\n|---|---|")
    for name, make_model in {
        "10 pendulums, SAC": partial(workloads.pendulum_model, 10),
        "50 pendulums, SAC": partial(workloads.pendulum_model, 50),
        "MiniGridLadder, PPO, envpool": partial(workloads.suite_model, "MiniGridLadder", simulator="envpool"),
    }.items():
        print(f"| {name} | {workloads.planning_share(make_model(mode_switch=False), repeats):.1%} |", flush=True)


def against(checkout: Path, repeats: int) -> None:
    defaults = {"fresh_anchors": True, "pull_critic": True, "probe_share": 0.05}
    for title, workload in {
        "MT10": partial(workloads.camrl_suite, "MT10", **defaults),
        "MiniGridLadder, envpool": partial(workloads.camrl_suite, "MiniGridLadder", simulator="envpool", **defaults),
        "10 pendulums": partial(workloads.camrl_pendulums, 10, **defaults),
        "3 pendulums, sb3 engine": partial(workloads.camrl_pendulums, 3, engine="sb3", **defaults),
    }.items():
        race(title, "step", {"this code": workload, str(checkout): workload}, 2 * repeats + 1, (str(checkout),))


def main() -> None:
    sections = {section.__name__: section for section in (update, mt10, minigrid, planning, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="in place of the sections")
    options = parser.parse_args()
    if options.against and (options.sections or not (options.against / "sb3_camrl").is_dir()):
        parser.error("--against takes a checkout of sb3_camrl, and no sections")
    if unknown := set(options.sections) - sections.keys():
        parser.error(f"unknown sections: {sorted(unknown)}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{platform.machine()}, Python {platform.python_version()}, one core")
    if options.against:
        against(options.against.resolve(), options.repeats)
    for name in () if options.against else options.sections or sections:
        sections[name](options.repeats)


if __name__ == "__main__":
    main()
