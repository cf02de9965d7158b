"""Writes a release's fixtures, once: they stand for what users have on disk.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/write_fixtures.py NEW_FOLDER
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch as th
from programs import COMPARE, PROGRAMS, RESUMED_TO, SAVED_AT, behaviour, learn
from surface import public_surface

from sb3_camrl.cli.main import COMMANDS


def write_program(build, folder):
    model = learn(build(), SAVED_AT, folder)
    model.save(folder / "model.zip")
    if folder.name == "discrete_sac":
        model.save_replay_buffer(folder / "replay.pkl")
        model.export("Acrobot-v1", folder / "export.zip")
    with tempfile.TemporaryDirectory() as scratch:
        resumed = learn(build(), RESUMED_TO, shutil.copytree(folder, Path(scratch, "run")))
    return {"saved": behaviour(model), "resumed": behaviour(resumed)}


def write_json(path, entries):
    lines = [f"{json.dumps(name)}: {json.dumps(value, sort_keys=True)}" for name, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    th.set_num_threads(1)
    (root := Path(sys.argv[1])).mkdir()
    write_json(root / "expected.json", {name: write_program(build, root / name) for name, build in PROGRAMS.items()})
    write_json(root / "surface.json", public_surface())
    COMMANDS["compare"]([*COMPARE.split(), "--out", str(root / "compare")])
    for derived in [root / "compare" / "report.html", *(root / "compare").glob("tables.*")]:
        derived.unlink()
