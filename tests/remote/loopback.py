"""Runs a Python script in a network that has only loopback, and ends every process that it leaves. Linux only.

    python tests/remote/loopback.py SCRIPT [ARGUMENTS]

Whatever its settings, a Ray node that ``ray start`` or ``Cluster`` starts looks for cloud metadata servers.
"""

import os
import socket
import struct
import subprocess
import sys

UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def can_isolate():
    try:
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


if __name__ == "__main__":
    if os.getpid() != 1 or not is_isolated():
        if os.environ.get("INSIDE_UNSHARE"):
            sys.exit("The new network has more than loopback.")
        os.execvpe("unshare", [*UNSHARE, sys.executable, *sys.argv], os.environ | {"INSIDE_UNSHARE": "1"})
    import fcntl

    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
    os.environ.pop("RAY_ADDRESS", None)
    sys.exit(subprocess.run([sys.executable, *sys.argv[1:]], env=os.environ | settings).returncode)
