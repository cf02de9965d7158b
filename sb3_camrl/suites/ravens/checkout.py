"""Finding a checkout of Ravens, and importing its simulator without its agents."""

import importlib
import os
import shlex
import sys
from pathlib import Path
from types import ModuleType

import gymnasium as gym

from sb3_camrl.multitask.checks import import_extra

REPOSITORY = "https://github.com/google-research/ravens"
ASSETS = Path("ravens/environments/assets")
# Ravens imports these for plots and a viewer, which no task uses.
_UNUSED = ("matplotlib", "matplotlib.pyplot", "meshcat", "meshcat.geometry", "meshcat.transformations")


def find_checkout(checkout: str | os.PathLike | None) -> Path:
    """The checkout's absolute path, or an error with the command that makes one."""
    if checkout is None:
        raise ValueError(f"Ravens needs checkout, the path of its repository. Run: git clone {REPOSITORY}")
    if not isinstance(checkout, str | os.PathLike):
        raise TypeError(f"checkout must be the path of Ravens' repository, not {checkout!r}.")
    root = Path(checkout).expanduser().resolve()
    for needed in (Path("ravens/environments/environment.py"), ASSETS / "ur5/ur5.urdf"):
        if not (root / needed).is_file():
            target = root / "ravens-checkout" if root.is_dir() and any(root.iterdir()) else root
            raise FileNotFoundError(
                f"{root} is not a checkout of Ravens: it has no {needed}. (The package on PyPI lacks the assets.) "
                f"Run this, and pass its last word as checkout: git clone {REPOSITORY} {shlex.quote(str(target))}"
            )
    return root


def import_ravens(root: Path) -> tuple[ModuleType, ModuleType]:
    """Ravens' ``environment`` and ``tasks`` modules. This changes ``sys.modules``, so it is for a task's process."""
    for module in ("pybullet", "cv2", "transforms3d", "six"):
        import_extra(module, "ravens")
    package = ModuleType("ravens")  # in place of its __init__.py, which imports TensorFlow
    package.__path__ = [str(root / "ravens")]
    sys.modules.update({"ravens": package, "gym": gym})  # of the old Gym it needs only a base class and spaces
    missing = [name for name in _UNUSED if name.partition(".")[0] not in sys.modules]
    sys.modules.update({name: ModuleType(name) for name in missing})
    try:
        return importlib.import_module("ravens.environments.environment"), importlib.import_module("ravens.tasks")
    finally:
        for name in (*missing, "gym"):
            del sys.modules[name]
