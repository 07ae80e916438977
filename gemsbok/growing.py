"""Arrays that grow by doubling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """`array`, or a longer copy that ends in zeros. A thread that holds the old one is safe."""
    if rows <= len(array):
        return array
    grown = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
