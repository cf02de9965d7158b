import os
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

from sb3_camrl import Independent, MultiTaskPPO, metaworld_suite
from sb3_camrl.cli.main import COMMANDS
from tests.toys import Aim, small


class Lamp(Aim):
    """Its top half is lit."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.repeat([255, 0], 16 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


def test_each_task_gets_a_file_inside_the_folder():
    small("PPO", dict.fromkeys(["../up", "-x", "-X", "é" * 200], Lamp), MultiTaskPPO).save("run.zip")
    COMMANDS["video"](["run.zip", "--out", "clips", "--episodes", "2"])
    clips = list(Path("clips").iterdir())
    assert len({clip.name.lower() for clip in clips}) == 4
    for frames in (imageio.mimread(clip.resolve()) for clip in clips):
        assert len(frames) == 12
        assert frames[0][:14].min() > 200 > 50 > frames[0][18:].max()


def test_a_task_without_pictures_is_named(capsys):
    small().save("run.zip")
    with pytest.raises(SystemExit):
        COMMANDS["video"](["run.zip"])
    assert "Task 'a' gives no pictures" in capsys.readouterr().err


def test_a_missing_renderer_is_named(monkeypatch, capsys):
    Independent(["Pendulum-v1"], buffer_size=10).save("run.zip")
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(SystemExit):
        COMMANDS["video"](["run.zip"])
    assert "pygame is not installed" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "linux" and not find_library("EGL"), reason="MuJoCo needs EGL to draw")
def test_meta_world_is_upright_without_a_screen():
    Independent(metaworld_suite(["reach-v3"]), buffer_size=10).save("run.zip")
    command = [Path(sys.executable).with_name("sb3-camrl"), "video", "run.zip", "--max-frames", "1"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"DISPLAY": ""})
    assert done.returncode == 0, done.stderr
    (frame,) = imageio.mimread("videos/reach-v3.mp4")
    red, green, blue = frame.astype(int).transpose(2, 0, 1)
    arm, table = (red > 2 * green + 20) & (red > 2 * blue), (red > green + 10) & (green > blue + 10) & (green > 60)
    assert arm.nonzero()[0].mean() < table.nonzero()[0].mean()
