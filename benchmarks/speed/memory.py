"""Peak memory of the largest suites, with their zoo settings and full buffers.

    python -m benchmarks memory

Each case has a process of its own, which writes to every page of the buffers and then trains with transfer on.
"""

import argparse
import multiprocessing
import resource
from typing import Any

import numpy as np
import torch as th

import sb3_camrl
from sb3_camrl.learners.replay_state import buffer_arrays

CASES = [("MT50", "CAMRL"), ("MT50", "MultiTaskSAC"), ("Atari10", "CAMRL")]
LIMIT_GB = 12


def fill(buffer: Any) -> int:
    """Repeat the steps played so far until the buffer is full, and return its bytes."""
    arrays = list(buffer_arrays(buffer).values())
    for array in arrays:
        array[:] = array[np.arange(len(array)) % buffer.pos]
    buffer.full = True
    if getattr(buffer, "frames", None) is not None:
        buffer.frames.ring[buffer.frames.count :] = buffer.frames.ring[0]
        buffer.n_usable = buffer.buffer_size
        arrays.append(buffer.frames.ring)
    return sum(array.nbytes for array in arrays)


def measure(suite: str, algorithm: str) -> tuple[float, float]:
    th.set_num_threads(1)
    pull_at_once = {"use_planner": False, "mode_switch": False, "epoch_steps": 8} if algorithm == "CAMRL" else {}
    model = getattr(sb3_camrl, algorithm)(suite, seed=0, device="cpu", learning_starts=4, **pull_at_once)
    model.learn(8 * len(model.task_names))
    stored = sum(map(fill, model.replay_buffer.values()))
    model.learn(24 * len(model.task_names), reset_num_timesteps=False)
    return stored / 1e9, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Suite | Algorithm | Buffers, GB | Peak, GB |\n|---|---|---|---|")
    peaks = []
    for case in CASES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            buffers, peak = pool.apply(measure, case)
        peaks.append(peak)
        print(f"| {case[0]} | {case[1]} | {buffers:.1f} | {peak:.1f} |", flush=True)
    raise SystemExit(f"Over {LIMIT_GB} GB." if max(peaks) > LIMIT_GB else None)
