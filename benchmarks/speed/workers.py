"""What Ray workers gain on MT10, and what they send. It needs two idle cores, and takes about five minutes.

Ray must not see a network here, so start it as: python tests/remote/loopback.py -m benchmarks workers
"""

import argparse
import multiprocessing
import socket
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch as th
from rich.progress import track
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger

from benchmarks.scores.experiments import STOCK_SAC
from sb3_camrl import CAMRL, TaskSet, metaworld_suite

WARM_UP, TIMED = 400, 2000  # steps a task; updates begin within the first


class Stopwatch(BaseCallback, KVWriter):
    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[float, int]] = []
        self.epoch_bytes: list[int] = []

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= WARM_UP * len(self.model.task_names):
            self.marks.append((time.perf_counter(), self.model.num_timesteps))
            self.model.dump_logs()

    def write(self, key_values: dict[str, Any], *_: Any) -> None:
        self.epoch_bytes.append(key_values.get("workers/epoch_bytes", 0))

    def steps_per_second(self) -> float:
        (start, first), (end, last) = self.marks[0], self.marks[-1]
        return (last - first) / (end - start)


def train(tasks: Any, **settings: Any) -> Stopwatch:
    th.set_num_threads(1)
    model = CAMRL(tasks, seed=0, device="cpu", **{"learning_starts": 200, "rest": False} | STOCK_SAC | settings)
    model.set_logger(Logger(None, [watch := Stopwatch()]))
    model.learn((WARM_UP + TIMED) * len(model.task_names), watch, log_interval=None)
    return watch


def rate_of_half(first: int) -> float:
    return train(metaworld_suite(TaskSet("MT10").names[first::2])).steps_per_second()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    turns = parser.parse_args().turns
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("start this through tests/remote/loopback.py")
    rates: dict[str, list[float]] = {"One process": [], "Two separate processes": [], "Two workers": []}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for _ in track(range(turns), "turns", auto_refresh=False, transient=True):
            rates["One process"].append(train("MT10").steps_per_second())
            rates["Two separate processes"].append(sum(pool.map(rate_of_half, (0, 1))))
            rates["Two workers"].append((watch := train("MT10", n_workers=2)).steps_per_second())
    for name, own in rates.items():
        ratios = sorted(workers / each for workers, each in zip(rates["Two workers"], own, strict=True))
        spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"| {name} | {statistics.median(own):,.0f} | {spread} |")
    print(f"Bytes an epoch: {statistics.mean(watch.epoch_bytes):,.0f}")
    busy = train("MT10", n_workers=2, evidence_caps=False, mode_switch=False)
    print(f"Bytes an epoch with no caps on B: {max(busy.epoch_bytes):,.0f}")


if __name__ == "__main__":
    main()
