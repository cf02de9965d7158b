import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_camrl import __version__
from tests.learners.test_mlp import CAN_BUILD
from tests.toys import ROOT


def run(*command, **kwargs):
    done = subprocess.run(command, capture_output=True, text=True, **kwargs)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains_outside_the_checkout(route, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("sb3_camrl", "zoo"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)  # by way of the sdist
        (target,) = Path("dist").glob("*.whl")
    else:
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *step, cwd=source)
        target = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, target)
    shutil.rmtree(source)

    arguments = ["train", "--algo", "camrl", "--env", "PendulumFamily-v0", "-n", "60"]
    printed = run(sys.executable, site / "bin" / "sb3-camrl", *arguments, env=os.environ | {"PYTHONPATH": str(site)})
    assert str(site / "sb3_camrl" / "hyperparams" / "camrl.yml") in printed
    assert Path("logs/camrl/PendulumFamily-v0_1/PendulumFamily-v0.zip").is_file()
    assert (site / f"sb3_camrl-{__version__}.dist-info").is_dir()
    assert (site / "sb3_camrl" / "py.typed").is_file()
    assert len(list(site.rglob("_kernel_*.so"))) == (2 if CAN_BUILD else 0)
