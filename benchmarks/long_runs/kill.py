"""Kill a training process with SIGKILL again and again, and check that the run loses nothing but time.

    python -m benchmarks kill [--kills 50] [--engine stacked]

Every second kill waits until a checkpoint is being written. After each, every checkpoint in the folder must load and
none may be older than before. Then saves run out of room at random points, one for every five kills. At the end
the weights and the events must equal those of a run that was never stopped.
"""

import argparse
import io
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from contextlib import redirect_stdout
from multiprocessing.synchronize import Event
from pathlib import Path

import torch as th
from rich.progress import track
from stable_baselines3.common.callbacks import ConvertCallback

from benchmarks.long_runs.eventful import EVENTFUL_STEPS, build, check_events
from sb3_camrl import CAMRL, ResumeCallback
from sb3_camrl.saving.archive import PARTIAL_FILES


def train_until_killed(engine: str, folder: Path, stepping: Event) -> None:
    sys.stdout = (folder / "log.txt").open("a", buffering=1)
    announce = ConvertCallback(lambda *_: stepping.set() or True)
    build(engine).learn(10**9, [ResumeCallback(folder, save_freq=100), announce])


def kill_once(engine: str, folder: Path, delay: float, during_save: bool) -> None:
    context = multiprocessing.get_context("fork")  # spares each victim the imports
    stepping = context.Event()
    process = context.Process(target=train_until_killed, args=(engine, folder, stepping))
    process.start()
    try:
        if not stepping.wait(120):
            raise SystemExit("The run did not start or resume.")
        time.sleep(delay)
        while during_save and process.is_alive() and not any(folder.glob(PARTIAL_FILES)):
            time.sleep(0.0005)
        if not process.is_alive():
            raise SystemExit("The run died by itself.")
    finally:
        process.kill()
        process.join()


def fail_to_save(engine: str, folder: Path, room: int, steps: int) -> None:
    """Train on while no file may pass ``room`` bytes, which cuts a save off as a full disk does."""
    before = {path: path.read_bytes() for path in folder.glob("*.zip")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with redirect_stdout(io.StringIO()):
            build(engine).learn(steps, ResumeCallback(folder))
    except OSError:
        if before == {path: path.read_bytes() for path in folder.glob("*.zip")}:
            return
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    raise SystemExit(f"With room for {room} bytes, the save did not fail cleanly.")


def all_weights(model: CAMRL) -> th.Tensor:
    return th.cat([th.nn.utils.parameters_to_vector(each.policy.parameters()) for each in model.models.values()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--engine", choices=["stacked", "sb3"], default="stacked")
    options = parser.parse_args()
    th.set_num_threads(1)
    build(options.engine)  # torch imports more when the first optimizer is made
    rng, newest, in_saves = random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for kill in track(range(options.kills), "kills", auto_refresh=False, transient=True):
            kill_once(options.engine, folder, rng.uniform(0, 0.6), during_save=kill % 2 == 1)
            in_saves += any(folder.glob(PARTIAL_FILES))
            reached = max((CAMRL.load(path).num_timesteps for path in folder.glob("checkpoint_*.zip")), default=0)
            if reached < newest:
                raise SystemExit(f"Kill {kill + 1} took the run back from step {newest} to {reached}.")
            newest = reached
        for _ in range(options.kills // 5):
            size = (folder / f"checkpoint_{newest}.zip").stat().st_size
            fail_to_save(options.engine, folder, rng.randrange(size), newest + 30)
        total = max(newest + 600, EVENTFUL_STEPS)  # a slow machine gets less far between kills
        resumed = build(options.engine).learn(total, ResumeCallback(folder))
        restarts = (folder / "log.txt").read_text().count("restart")
    whole = build(options.engine).learn(total)
    if not newest or restarts or resumed.events != whole.events or not th.equal(*map(all_weights, (resumed, whole))):
        raise SystemExit(f"The killed run (at step {newest}, {restarts} restarts) is not the uninterrupted one.")
    check_events(resumed)
    print(f"{options.kills} kills, {in_saves} of them inside a save, and {options.kills // 5} failed saves.")
    print(f"After {total:,} steps the weights are bit-identical.")


if __name__ == "__main__":
    main()
