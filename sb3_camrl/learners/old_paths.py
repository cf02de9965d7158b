"""The migration of module paths that stored pickles name. It lies here since ``DiscreteSAC.load`` needs it too."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_NOW_AT = {
    "baselines.discrete_replay": "learners.discrete_sac.replay",
    "baselines.discrete_sac": "learners.discrete_sac.algorithm",
    "baselines.frames": "learners.discrete_sac.frames",
    "learners.faults": "training.faults",
    "multitask.checkpoints": "saving.checkpoints",
}


@contextmanager
def old_module_paths() -> Iterator[None]:
    """Within this, a pickle finds each class under its old path. SB3 unpickles with no hook, so this uses none."""
    aliases = {f"sb3_camrl.{old}": f"sb3_camrl.{new}" for old, new in _NOW_AT.items()}
    added = aliases.keys() - sys.modules.keys()
    sys.modules.update({old: importlib.import_module(aliases[old]) for old in added})
    try:
        yield
    finally:
        for old in added:
            del sys.modules[old]
