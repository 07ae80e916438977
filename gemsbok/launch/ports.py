"""Ports: the HTTP one, and loopback ones for the embedded broker and Ray."""

import random
import socket
from collections.abc import Container

from gemsbok.errors import BadSettings, Unavailable

LOOPBACK = "127.0.0.1"

# Below the range that systems lend to outgoing connections. One of those could take the port
# while its owner restarts, and a client that keeps retrying could even connect to itself.
_CANDIDATES = range(20000, 32000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def answers(port: int, host: str = LOOPBACK) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True


def free_port(preferred: int | None = None, but: Container[int] = ()) -> int:
    for port in (preferred, *random.SystemRandom().sample(_CANDIDATES, 200)):
        if port and port not in but and is_free(port):
            return port
    raise Unavailable(f"found no free port from {_CANDIDATES[0]} to {_CANDIDATES[-1]}")


def listen_on(host: str, port: int) -> socket.socket:
    """The HTTP port's socket."""
    host = host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise BadSettings(
            f"cannot listen on {host} port {port} ({cause}); choose another --port or http.host"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
