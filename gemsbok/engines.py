"""Where a flow's tasks run: on the Ray that this process has joined, or in the process itself."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from gemsbok.errors import GemsbokError


class OnRay:
    def put(self, value: Any) -> Any:
        return _ray().put(value)

    def start(self, function: Callable[..., Any], arguments: Sequence[Any], results: int) -> Any:
        return _remote(function).options(num_returns=results).remote(*arguments)

    def fetch(self, ref: Any) -> Any:
        ray = _ray()
        try:
            return ray.get(ref)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise GemsbokError(f"Ray failed: {str(error).strip().splitlines()[0]}") from error

    def workers(self) -> int:
        return max(1, int(_ray().cluster_resources().get("CPU", 1)))


class InProcess:
    """A reference is the value itself. `carry` is applied to all that Ray would have to send."""

    def __init__(self, carry: Callable[[Any], Any]) -> None:
        self._carry = carry

    def put(self, value: Any) -> Any:
        return self._carry(value)

    def start(self, function: Callable[..., Any], arguments: Sequence[Any], results: int) -> Any:
        return self._carry(function(*self._carry(arguments)))

    def fetch(self, ref: Any) -> Any:
        return ref

    def workers(self) -> int:
        return 1


_engines: list[OnRay | InProcess] = [OnRay()]


def current() -> OnRay | InProcess:
    return _engines[-1]


@contextmanager
def in_process(carry: Callable[[Any], Any] = lambda value: value) -> Iterator[None]:
    """Run the flows of every thread with no Ray: for tests, and for work with no deployment."""
    _engines.append(engine := InProcess(carry))
    try:
        yield
    finally:
        _engines.remove(engine)


def _ray() -> Any:
    # Left to itself, Ray would start a cluster that is open to the network.
    if not (ray := sys.modules.get("ray")) or not ray.is_initialized():
        raise GemsbokError("a flow needs `gemsbok.cluster.connect` or `dataflow.in_process` first")
    return ray


@cache
def _remote(function: Callable[..., Any]) -> Any:
    return _ray().remote(function)
