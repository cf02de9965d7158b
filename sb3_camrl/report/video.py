"""A video of each task's policy."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.evaluation import private_randomness

_LONGEST_STEM = 120


def file_stem(task: str) -> str:
    stem = quote(task, safe=" =+,").replace(".", "%2E")
    return stem if len(stem) <= _LONGEST_STEM else f"{stem[:100]}-{hashlib.sha256(task.encode()).hexdigest()[:12]}"


def _frames(model: Any, task: str, env: gym.Env, episodes: int, seed: int) -> Iterator[Any]:
    """Acts as ``evaluate`` does."""
    greedy = isinstance(model.action_space, gym.spaces.Box)
    for episode in range(episodes):
        (observation, _), done = env.reset(seed=None if episode else seed), False
        yield env.render()
        while not done:
            action, _ = model.predict(observation, deterministic=greedy, task=task)
            observation, _, terminated, truncated, _ = env.step(action[()])
            done = terminated or truncated
            yield env.render()


def record_video(model: Any, task: str, folder: Path, episodes: int, max_frames: int, seed: int) -> Path:
    imageio, path = import_extra("imageio.v2", "report"), folder / f"{file_stem(task)}.mp4"
    import_extra("imageio_ffmpeg", "report")
    model._bench.check_unwrapped("A video", "Use RL Zoo's record_video, which has them.")
    with private_randomness(seed), closing(model._bench.task_set.make_task(task, "rgb_array")) as env:
        if env.render_mode != "rgb_array":
            raise ValueError(f"Task {task!r} gives no pictures. Its function must take render_mode and pass it on.")
        folder.mkdir(parents=True, exist_ok=True)
        fps = env.metadata.get("render_fps", 30)
        with imageio.get_writer(path.resolve(), fps=fps, macro_block_size=2) as video:
            for frame in itertools.islice(_frames(model, task, env, episodes, seed), max_frames):
                video.append_data(np.ascontiguousarray(frame))
    return path
