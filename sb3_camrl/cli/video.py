"""Record each task of a saved model as an MP4 file. It needs no screen."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from gymnasium.error import DependencyNotInstalled

from sb3_camrl.multitask.checks import check_count
from sb3_camrl.multitask.evaluation import EVALUATION_SEED
from sb3_camrl.registry import ALGORITHMS
from sb3_camrl.report.video import record_video
from sb3_camrl.saving.archive import read_archive


def video(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-camrl video", description=__doc__)
    parser.add_argument("model", help="a file that save(), compare or train wrote")
    parser.add_argument("--out", type=Path, default=Path("videos"), help="default: videos")
    parser.add_argument("--tasks", nargs="+", help="default: all")
    parser.add_argument("--episodes", type=int, default=1, help="of each task (default: 1)")
    parser.add_argument("--max-frames", type=int, default=1000, help="in each video (default: 1000)")
    parser.add_argument("--seed", type=int, default=EVALUATION_SEED, help="default: that of evaluate()")
    parser.add_argument("--gym-packages", nargs="+", default=[], help="modules to import, which register ids")
    options = parser.parse_args(arguments)
    if sys.platform == "linux":  # MuJoCo reads this when it is imported, and would otherwise open a window
        os.environ.setdefault("MUJOCO_GL", "egl")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    try:
        check_count("--episodes", options.episodes)
        check_count("--max-frames", options.max_frames)
        for package in options.gym_packages:
            importlib.import_module(package)
        if (algorithm := ALGORITHMS.get(read_archive(options.model).state.get("algorithm", ""))) is None:
            raise ValueError(f"{options.model} holds no model of sb3_camrl.")
        model = algorithm.load(options.model, device="cpu")
        for task in options.tasks or model.task_names:
            print(
                record_video(model, task, options.out, options.episodes, options.max_frames, options.seed), flush=True
            )
    except (ValueError, ImportError, DependencyNotInstalled, OSError) as error:
        parser.error(str(error))
