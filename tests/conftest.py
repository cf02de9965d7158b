import multiprocessing.util
import os
import tempfile

import pytest
import torch as th
from hypothesis import settings

# Test workers share the cores, and so do the processes that they start.
os.environ["OMP_NUM_THREADS"] = "1"
th.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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
