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
