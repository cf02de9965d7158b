"""Train for many short epochs, with logs and checkpoints, and check that nothing creeps up. Needs Linux.

python -m benchmarks soak [--epochs 5000] [--engine stacked]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure

from benchmarks.long_runs.eventful import build, check_events
from sb3_camrl import ResumeCallback

EPOCH_STEPS, N_PARTS = 80, 10  # an epoch of two tasks
# How much the last tenth may exceed the second; in the first, the buffers fill.
ALLOWED_GROWTH = {"memory, MB": 1.02, "open files": 1.0, "threads": 1.0, "round over reference": 1.15}


def reference_seconds() -> float:
    """A fixed piece of work, timed beside every round, so that a drift of the machine's speed cancels."""
    start, matrix = time.process_time(), th.ones(64, 64)
    for _ in range(20):
        matrix.mm(matrix).relu()
    return time.process_time() - start


class Gauges(BaseCallback):
    def __init__(self, part_steps: int) -> None:
        super().__init__()
        self._part_steps = part_steps
        self.rows: list[dict[str, float]] = []
        self._times: list[tuple[float, float]] = []
        self._started: float | None = None

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self._started is not None:
            self._times.append((time.process_time() - self._started, reference_seconds()))
        if self.num_timesteps >= self._part_steps * (len(self.rows) + 1):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            self.rows.append(
                {
                    "memory, MB": pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
                    "open files": len(os.listdir("/proc/self/fd")),
                    "threads": len(os.listdir("/proc/self/task")),
                    "ms per round": 1e3 * statistics.mean(own for own, _ in self._times),
                    "round over reference": sum(own for own, _ in self._times) / sum(ref for _, ref in self._times),
                }
            )
            self._times.clear()
        self._started = time.process_time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5000)
    parser.add_argument("--engine", choices=["stacked", "sb3"], default="stacked")
    options = parser.parse_args()
    th.set_num_threads(1)
    model, gauges = build(options.engine), Gauges(options.epochs * EPOCH_STEPS // N_PARTS)
    with tempfile.TemporaryDirectory() as folder:
        model.set_logger(configure(folder, ["csv", "tensorboard"]))
        model.learn(
            (options.epochs + 10) * EPOCH_STEPS, [ResumeCallback(folder, save_freq=10_000), gauges], progress_bar=True
        )
        model.logger.close()
    print(f"| tenth | {' | '.join(gauges.rows[0])} |\n" + "|---" * (len(gauges.rows[0]) + 1) + "|")
    for part, row in enumerate(gauges.rows, start=1):
        print(f"| {part} | {' | '.join(f'{value:.4g}' for value in row.values())} |")
    check_events(model)
    if grown := [
        name for name, factor in ALLOWED_GROWTH.items() if gauges.rows[-1][name] > factor * gauges.rows[1][name]
    ]:
        raise SystemExit(f"These grew: {grown}")


if __name__ == "__main__":
    main()
