"""Joining the Ray cluster that ``RAY_ADDRESS`` names, or starting one for this machine alone."""

import importlib.util
import os
import signal
import threading
from contextlib import ExitStack
from types import ModuleType
from unittest.mock import patch

from sb3_camrl.multitask.checks import import_extra

_OUTWARD = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, "0" keeps Ray on loopback on any system
_LOCAL_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    _OUTWARD: "0",
    "RAY_worker_niceness": "0",  # or any other busy process would starve the workers
}


def check_installed() -> None:
    """Check for Ray without importing it, since it reads its settings from the environment as it loads."""
    if importlib.util.find_spec("ray") is None:
        import_extra("ray", "ray")


def connect() -> ModuleType:
    """The ``ray`` module, connected. A connection that the user has made is kept."""
    address = os.environ.get("RAY_ADDRESS")
    with ExitStack() as undo:
        undo.enter_context(patch.dict(os.environ, {} if address else _LOCAL_SETTINGS | dict(os.environ)))
        ray = import_extra("ray", "ray")
        if ray.is_initialized():
            return ray
        if threading.current_thread() is threading.main_thread():  # Ray would take SIGTERM from a ResumeCallback
            undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        if address:
            ray.init(address)
        else:
            internals = ray._private  # noqa: SLF001 (Ray has no public switch for either)
            # With dashboard and statistics off, this process would still look for cloud metadata servers.
            undo.enter_context(patch.object(internals.node.Node, "start_api_server", create=True))
            constants = internals.ray_constants  # fixed at import, which may have been the user's own
            outward = constants.env_bool(_OUTWARD, False)
            undo.enter_context(patch.object(constants, "ENABLE_RAY_CLUSTER", outward, create=True))
            ray.init("local", include_dashboard=False, logging_level="warning")
    return ray
