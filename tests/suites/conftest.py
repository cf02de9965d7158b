from functools import cache

import pytest

from sb3_camrl.suites.metaworld import _goals


@pytest.fixture
def one_goal(monkeypatch):
    """For each Meta-World task. Drawing all 50 takes over a second a task."""
    monkeypatch.setattr("metaworld._N_GOALS", 1)
    monkeypatch.setattr("sb3_camrl.suites.metaworld._goals", cache(_goals.__wrapped__))
