import sys

import pytest

from sb3_camrl.compare import comparison
from sb3_camrl.compare.jobs import execute


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """The command adds folders to it."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(comparison, "write_report", lambda folder: "")


@pytest.fixture
def in_this_process(monkeypatch):
    """Quicker than a process for each run. It gives the runs that the executor was given."""
    given = []

    def one_by_one(jobs, at_once):
        for job in jobs:
            given.append(job.run)
            yield job.run, execute(job.packed, job.checkpoints, lambda news: None)

    monkeypatch.setattr(comparison, "in_processes", one_by_one)
    return given
