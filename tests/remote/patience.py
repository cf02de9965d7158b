"""Lets Ray start on a busy machine, where it would give up after 15 to 30 seconds. Only for a network of its own."""

import inspect
import itertools
import os

SECONDS = 600
SETTINGS = {
    "RAY_raylet_start_wait_time_s": SECONDS,
    "RAY_gcs_server_port_wait_time_s": SECONDS,
    "RAY_gcs_server_request_timeout_seconds": SECONDS,
    "RAY_py_gcs_connect_timeout_s": SECONDS,
    "RAY_worker_register_timeout_seconds": SECONDS,
    "RAY_agent_register_timeout_ms": 1000 * SECONDS,
    "RAY_health_check_failure_threshold": SECONDS // 3,  # a node is checked every 3 seconds
}
_AGENTS_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")


def environment():
    """For the process that starts Ray, which reads these as it loads."""
    return os.environ | {name: str(value) for name, value in SETTINGS.items()}


def fix_the_agents_ports(ray):
    """A raylet waits a fixed 15 seconds for its agents to choose their ports, and not at all if it is told them."""
    services, raylet = ray._private.services, ray._raylet  # noqa: SLF001 (ray.init takes no such ports)
    start_raylet = services.start_raylet
    numbers = itertools.count(7000)

    def with_ports(*arguments, **keywords):
        given = inspect.signature(start_raylet).bind(*arguments, **keywords).arguments
        ports = {name: next(numbers) for name in _AGENTS_PORTS}
        name = raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME  # which a raylet hears of only through a file
        raylet.persist_port(given["session_dir"], given["node_id"], name, ports["dashboard_agent_listen_port"])
        return start_raylet(**given | ports)

    services.start_raylet = with_ports
