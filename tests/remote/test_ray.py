import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.remote import loopback, patience


@pytest.mark.skipif(not loopback.can_isolate(), reason="Ray is started only in a network namespace of its own")
@pytest.mark.parametrize("scenario", ["local", "cluster"])
def test_on_real_ray(scenario):
    command = [sys.executable, loopback.__file__, Path(__file__).with_name("on_ray.py"), scenario]
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # the paths of Ray's sockets must fit in 107 bytes
        env = patience.environment() | {"TMPDIR": short}
        done = subprocess.run(command, capture_output=True, text=True, timeout=3 * patience.SECONDS, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
