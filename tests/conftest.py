import gc
import multiprocessing.util
import os
import tempfile
from contextlib import ExitStack
from functools import cache

import pytest
import torch as th
from hypothesis import settings
from stable_baselines3.common import base_class, save_util

from sb3_camrl.algorithm import base
from sb3_camrl.suites.metaworld import _goals
from tests.pretend_gpu import pretend_gpu

# Test workers share the cores, and so do the processes that they start.
os.environ["OMP_NUM_THREADS"] = "1"
th.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

_first_goal = cache(_goals.__wrapped__)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="put every model on the GPU, whichever device a test names")
    parser.addoption("--pretend-gpu", action="store_true", help="as --gpu, on one that the CPU plays")


def pytest_configure(config):
    if config.getoption("--pretend-gpu"):
        pretending = ExitStack()
        pretending.enter_context(pretend_gpu())
        config.add_cleanup(pretending.close)
    elif not config.getoption("--gpu"):
        return
    if not th.cuda.is_available():
        raise pytest.UsageError("--gpu needs a build of torch that finds a GPU.")
    # Stock and loaded models too, so that those which a test compares are on one device.
    base_class.get_device = save_util.get_device = lambda device="auto": th.device("cuda")
    base.faster_device = lambda *_: th.device("cuda")
    th.backends.cudnn.deterministic = True
    th.backends.cudnn.allow_tf32 = False


def pytest_collection_finish():
    """Or the garbage collector walks through all of torch and the simulators' modules, again and again."""
    import torch._dynamo  # noqa: F401 (the first optimizer would import it)

    gc.freeze()
    gc.set_threshold(5000)


@pytest.fixture(autouse=True, scope="session")
def own_temp_directory(tmp_path_factory):
    """SB3 leaves a folder there at every call of learn, and pytest removes this one."""
    multiprocessing.util.get_temp_dir()  # outside it: multiprocessing removes its own at exit, and fails if it is gone
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temp")))
        patch.setenv("TMPDIR", tempfile.tempdir)
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def one_goal(monkeypatch):
    """For each Meta-World task. Drawing all 50 is much of a short test."""
    monkeypatch.setattr("sb3_camrl.suites.metaworld_quick._N_GOALS", 1)
    monkeypatch.setattr("sb3_camrl.suites.metaworld._goals", _first_goal)
