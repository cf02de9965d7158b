"""A GPU against one core, and against stock SB3 and SBX on the same GPU, in a few minutes.

    python -m benchmarks gpu [updates] [steps] [mt50] [--against CHECKOUT] [--device cuda] [--seconds 5]

Needs Linux and the extra metaworld. SBX is timed if the package sbx-rl is installed, with JAX's build for the GPU.
"""

import argparse
import importlib.util
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import gymnasium as gym
import torch as th

from benchmarks.common.printing import print_table
from benchmarks.speed import workloads
from benchmarks.speed.race import importing_from
from benchmarks.speed.workloads import WARM_UP, Workload
from sb3_camrl import CAMRL


def _time(make_workload: Callable[[], Workload], seconds: float) -> float:
    th.set_num_threads(1)
    work = make_workload()
    work()  # compiles and allocates
    units = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        units += work()
    if th.cuda.is_initialized():
        th.cuda.synchronize()
    return units / (time.perf_counter() - start)


def rate(make_workload: Callable[[], Workload], seconds: float, checkout: str | None = None) -> float:
    """Units a second, in a process of its own, which imports sb3_camrl from the checkout if one is given."""
    with (
        importing_from(checkout),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(_time, make_workload, seconds).result()


def learning(tasks: Any, steps: int, **settings: Any) -> Workload:
    model = CAMRL(tasks, seed=0, verbose=0, **settings)

    def work() -> int:
        before = model.num_timesteps
        return model.learn(steps, reset_num_timesteps=False, log_interval=None).num_timesteps - before

    return work


def stacked_updates(width: int, device: str) -> Workload:
    """Of ten networks, in such numbers that starting a call of ``learn`` counts for little."""
    tasks = {str(task): workloads.NoiseEnv for task in range(10)}
    n_steps = 10 if device == "cpu" else 50
    settings = {"policy_kwargs": {"net_arch": [width, width]}, "batch_size": 128, "buffer_size": 10_000}
    work = learning(
        tasks, 10 * n_steps, algo="SAC", rest=False, device=device, gradient_steps=20, learning_starts=0, **settings
    )
    return lambda: 20 * work()


def updates(options: argparse.Namespace) -> None:
    rows = [["SAC updates a second", "Ours, summed over 10 networks", "Over SB3's", "Over SBX's"]]
    for width in (128, 512):
        ours = rate(partial(stacked_updates, width, options.device), options.seconds)
        cells = [f"Width {width}", f"{ours:,.0f}"]
        for package in ("stable_baselines3", "sbx"):
            peer = partial(workloads.peer_update, package, width, 128, options.device)
            cells.append(
                f"{ours / rate(peer, options.seconds):.1f}" if importlib.util.find_spec(package) else "not run"
            )
        rows.append(cells)
    print_table(rows)


def auto_device(tasks: Any, **settings: Any) -> str:
    return CAMRL(tasks, **settings).device.type


def steps(options: argparse.Namespace) -> None:
    cases = {
        "Four cart poles": (dict.fromkeys("abcd", "CartPole-v1"), 4096, {}),
        "Four pendulums": (dict.fromkeys("abcd", "Pendulum-v1"), 2000, {}),
        "1,024 batched cart poles": (dict.fromkeys("abcd", partial(gym.make_vec, "CartPole-v1", 256)), 200_000, {}),
        "MT10": ("MT10", 3000, {"learning_starts": WARM_UP}),
    }
    rows = [["Steps a second", options.device, "One core", '"auto" takes']]
    for name, (tasks, size, settings) in cases.items():
        runs = (partial(learning, tasks, size, device=device, **settings) for device in (options.device, "cpu"))
        rows.append([name, *(f"{rate(run, options.seconds):,.0f}" for run in runs), auto_device(tasks, **settings)])
    print_table(rows)


def mt50(options: argparse.Namespace) -> None:
    """All fifty learn at once."""
    run = partial(learning, "MT50", 60 * WARM_UP, device=options.device, learning_starts=WARM_UP, rest=False)
    n_processes = min(max(len(os.sched_getaffinity(0)) - 1, 1), 50)
    rates = {f"env_processes={n_processes}": rate(partial(run, env_processes=n_processes), options.seconds)}
    if options.against:
        rates[options.against] = rate(run, options.seconds, options.against)
    print_table([["MT50", "Steps a second"], *([name, f"{value:,.0f}"] for name, value in rates.items())])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=["updates", "steps", "mt50"])
    parser.add_argument("--against", help="a checkout of another commit, to time on MT50")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not th.cuda.is_available():
        parser.error("torch finds no GPU. To try this script, pass --device cpu.")
    for section in arguments.sections:
        {"updates": updates, "steps": steps, "mt50": mt50}[section](arguments)
