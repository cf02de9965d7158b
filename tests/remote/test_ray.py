import subprocess
import sys
from pathlib import Path

import pytest

from tests.remote import loopback


@pytest.mark.skipif(not loopback.can_isolate(), reason="Ray is started only in a network namespace of its own")
@pytest.mark.parametrize("scenario", ["local", "cluster"])
def test_on_real_ray(scenario):
    command = [sys.executable, loopback.__file__, Path(__file__).with_name("on_ray.py"), scenario]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
