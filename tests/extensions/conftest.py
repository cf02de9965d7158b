import pytest


@pytest.fixture(autouse=True)
def log_in_scratch_folder(tmp_path, monkeypatch):
    """SB3's ``learn`` would leave an empty folder in the temp directory."""
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))
