"""Module paths that released files and programs name, and where those modules are now."""

import importlib
import sys

_NOW_AT = {
    "baselines.discrete_replay": "learners.discrete_sac.replay",
    "baselines.discrete_sac": "learners.discrete_sac.algorithm",
    "baselines.frames": "learners.discrete_sac.frames",
    "learners.faults": "training.faults",
    "multitask.checkpoints": "saving.checkpoints",
}


def keep_released_paths() -> None:
    for released, current in _NOW_AT.items():
        module = sys.modules[f"{__package__}.{released}"] = importlib.import_module(f"{__package__}.{current}")
        parent, _, name = released.rpartition(".")
        setattr(importlib.import_module(f"{__package__}.{parent}"), name, module)
