"""Writes a release's fixtures, once: they stand for what users have on disk.

Copy this folder into a checkout of the release, and run there:

    python -m tests.released.write_fixtures RELEASE NEW_FOLDER
"""

import json
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import torch as th

from sb3_camrl.cli.main import COMMANDS
from tests.released.observed import FirstProgress, behaviour, optimizers, scores, standing
from tests.released.programs import COMPARE, PROGRAMS, compare_tuned, learn
from tests.released.surface import public_surface


def write_program(release, name, folder):
    model = learn(release, name, folder)
    model.save(folder / "model.zip")
    if name == "discrete_sac":
        model.save_replay_buffer(folder / "replay.pkl")
        model.export("Acrobot-v1", folder / "export.zip")
    expected = {"saved": behaviour(model) | optimizers(model) | scores(model), "standing": standing(model)}
    for path in folder.glob("best_model*.zip"):
        best = type(model).load(path)
        expected[path.name] = behaviour(best) | scores(best)
    with tempfile.TemporaryDirectory() as scratch:
        learn(release, name, shutil.copytree(folder, Path(scratch, "run")), 1, first := FirstProgress())
    return expected | {"resumed": first.progress}


def write_comparisons(root):
    COMMANDS["compare"]([*COMPARE.split(), "--out", str(root / "compare")])
    compare_tuned(root / "compare_tuned", seeds=1)
    Path("interrupt").touch()
    with suppress(RuntimeError):
        compare_tuned(root / "compare_tuned", seeds=2)
    Path("interrupt").unlink()
    for pattern in ("report.html", "tables.*", "*.error.txt"):
        for derived in list(root.rglob(pattern)):
            derived.unlink()


def write_json(path, entries):
    lines = [f"{json.dumps(name)}: {json.dumps(value, sort_keys=True)}" for name, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    th.set_num_threads(1)
    release, root = sys.argv[1], Path(sys.argv[2])
    root.mkdir()
    write_json(root / "expected.json", {name: write_program(release, name, root / name) for name in PROGRAMS[release]})
    write_json(root / "surface.json", public_surface())
    write_comparisons(root)
