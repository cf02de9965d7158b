"""What a process of its own costs an env, on Pendulum, whose own step is next to free.

python -m benchmarks isolation
"""

import argparse
import statistics
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from sb3_camrl import TaskSet

N_STEPS, N_REPEATS = 2_000, 5


def seconds_to_make_and_to_step(tasks: TaskSet) -> tuple[float, float]:
    start = time.perf_counter()
    with closing(tasks.make_task("Pendulum-v1")) as env:
        making = time.perf_counter() - start
        env.reset(seed=0)
        start = time.perf_counter()
        for _ in range(N_STEPS):
            if env.step(np.zeros(1, np.float32))[3]:
                env.reset()
        return making, (time.perf_counter() - start) / N_STEPS


def private_megabytes() -> float:
    """Of a task's process on Linux: what it does not share with the process that it was forked from."""

    def pendulum():
        env = TaskSet("Pendulum-v1").make_task("Pendulum-v1")
        env.memory = Path("/proc/self/smaps_rollup").read_text
        return env

    with closing(TaskSet(pendulum, isolate=True).make_task("pendulum")) as env:
        lines = env.get_wrapper_attr("memory")().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private")) / 1000


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for isolate in (False, True):
        first, *others = (seconds_to_make_and_to_step(TaskSet("Pendulum-v1", isolate)) for _ in range(N_REPEATS + 1))
        making, step = map(statistics.median, zip(*others, strict=True))
        print(f"{isolate=}: first env {first[0]:.2f} s, later ones {making * 1e3:.1f} ms, a step {step * 1e6:.0f} us")
    print(f"Memory of a process: {private_megabytes():.0f} MB")
