"""The one way that hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile with Numba: cached on disk, and free of the GIL so threads run beside it."""

    def compiled(function: F) -> F:
        return cast(F, numba.njit(**{"cache": True, "nogil": True, **options})(function))

    return compiled


def reads(kind: str) -> Any:
    """The type of a vector that a kernel only reads, so that it takes mapped arrays too."""
    return numba.types.Array(getattr(numba.types, kind), 1, "C", readonly=True)


def writes(kind: str) -> Any:
    return numba.types.Array(getattr(numba.types, kind), 1, "C")


def typed(*arguments: Any) -> Callable[[F], F]:
    """A kernel for these types alone, ready once it is imported. Scalars are given by name."""
    signature = tuple(getattr(numba.types, a) if isinstance(a, str) else a for a in arguments)

    def compiled(function: F) -> F:
        dispatcher: Any = kernel()(function)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return cast(F, dispatcher)

    return compiled
