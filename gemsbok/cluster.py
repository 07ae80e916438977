"""Joins the Ray cluster that runs a deployment's builds and jobs."""

import importlib
import logging
import os
import signal
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

from gemsbok import folder, plugins
from gemsbok.errors import BadSettings, Unavailable
from gemsbok.settings import Settings

TOKEN = "ray.token"

# Ray reads most of these once, when it is imported.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # else a head still reports that reports are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else `uv run` makes it upload the working directory
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on Linux too
DRIVER = {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # else a call before `connect` starts a Ray that is not private
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # that handler takes SIGTERM for a crash
    "RAY_NUM_REDIS_GET_RETRIES": "2",
}

_joining = threading.Lock()


def token(data: Path) -> str:
    return os.environ.get("RAY_AUTH_TOKEN") or folder.secret(data, TOKEN)


def environment(address: str, data: Path) -> dict[str, str]:
    """The variables that a process needs, before it imports Ray, to join the one at `address`."""
    variables = PRIVATE | (LOOPBACK_ONLY if folder.is_loopback(_endpoint(address)[0]) else {})
    variables["RAY_AUTH_MODE"] = os.environ.get("RAY_AUTH_MODE", "token")
    if variables["RAY_AUTH_MODE"] == "token" and "RAY_AUTH_TOKEN_PATH" not in os.environ:
        variables["RAY_AUTH_TOKEN"] = token(data)
    return variables


def connect(settings: Settings) -> None:
    """Join the Ray at `ray.address`. Any thread may call this, any number of times.

    Raises `Unavailable` if it does not answer. A process joins one cluster in its life: when that
    cluster is replaced, restart the process, as `gemsbok up` does.
    """
    address = settings.ray.address
    if address is None:
        raise BadSettings(
            "ray.address is not set: name a Ray head as HOST:PORT, or let `gemsbok up` start one"
        )
    try:  # Ray itself would keep trying for minutes
        socket.create_connection(_endpoint(address), timeout=3).close()
    except OSError as error:
        raise Unavailable(f"Ray does not answer at {address} ({error})") from error
    with _joining:
        os.environ.update(environment(address, settings.dir) | DRIVER)
        import ray

        if not ray.is_initialized():
            _join(address)
        for module in plugins.uninstalled():
            ray.cloudpickle.register_pickle_by_value(module)


def _join(address: str) -> None:
    import ray
    from ray._private import ray_constants
    from ray.exceptions import AuthenticationError, RayError

    # If Ray was imported before `connect`, it has yet to see the variables. It would look for a
    # route out of the machine, and wait for ever for answers from workers that lack its token.
    importlib.reload(ray_constants)
    ray._config.initialize("")
    ours = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError as error:
        raise BadSettings(
            f"the Ray at {address} refused the token; set RAY_AUTH_TOKEN to that cluster's"
        ) from error
    except (OSError, RuntimeError, RayError) as error:
        ray.shutdown()
        raise Unavailable(f"cannot join the Ray at {address} ({error})") from error
    finally:
        if signal.getsignal(signal.SIGTERM) is not ours:  # Ray replaces it on the main thread
            signal.signal(signal.SIGTERM, ours)


def _endpoint(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise BadSettings(f"ray.address: write {address!r} as HOST:PORT")
