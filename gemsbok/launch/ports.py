"""Loopback ports for the embedded broker and Ray."""

import random
import socket
from collections.abc import Container

from gemsbok.errors import Unavailable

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
