"""A video of each task's policy."""

import itertools
from contextlib import closing
from pathlib import Path

import numpy as np

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.file_names import distinct_on_any_disk
from sb3_camrl.multitask.games import Episodes
from sb3_camrl.report.names import file_stem


def record_video(model: MultiTaskAlgorithm, task: str, folder: Path, episodes: int, max_frames: int, seed: int) -> Path:
    stems = distinct_on_any_disk(map(file_stem, model.task_names))
    path = folder / f"{stems[model.task_names.index(task)]}.mp4"
    imageio = import_extra("imageio.v2", "report")
    import_extra("imageio_ffmpeg", "report")
    evaluator = Evaluator(model)
    task_set = evaluator.own_task_set("A video", "Use RL Zoo's record_video, which has them.")
    if task in task_set.batched:
        raise ValueError(
            f"Task {task!r} is a batched simulator. For a video, load the model with single envs as tasks."
        )
    with closing(evaluator.watch_own_envs(task_set, [Episodes(task, task, episodes)], seed, "rgb_array")) as games:
        envs = (game.env for game in games)
        if (first := next(envs)).render_mode != "rgb_array":
            raise ValueError(f"Task {task!r} gives no pictures. Its function must take render_mode and pass it on.")
        folder.mkdir(parents=True, exist_ok=True)
        fps = first.metadata.get("render_fps", 30)
        with imageio.get_writer(path.resolve(), fps=fps, macro_block_size=2) as video:
            for env in itertools.islice(itertools.chain([first], envs), max_frames):
                video.append_data(np.ascontiguousarray(env.render()))
    return path
