"""Small parts that the blend's kernels share."""

from typing import Any

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.search import slot_of
from gemsbok.kernels import kernel

_ONE, _PER_BIT = np.float32(1), np.float32(np.log(2) / 2**23)


@kernel()
def rough_log1p(value: Any) -> Any:
    """Within 0.06 of ln(1 + value), read off the float's bits."""
    return np.float32(np.float32(_ONE + np.float32(value)).view(np.int32) - (127 << 23)) * _PER_BIT


@kernel()
def set_of(items: Array, room: int) -> Array:
    """A table for `slot_of` that holds `items`, and has room for so many more."""
    size = 16
    while size < 2 * (len(items) + room):
        size *= 2
    table = np.zeros(size, np.int32)
    for item in items:
        table[slot_of(table, item)] = item + 1
    return table


@kernel()
def places_of(items: Array) -> tuple[Array, Array]:
    """Such a table, and for each of its slots the place in `items`."""
    table = set_of(items, 7 * len(items))  # most look-ups miss, and should do so at once
    place = np.empty(len(table), np.int32)
    for at, item in enumerate(items):
        place[slot_of(table, item)] = at
    return table, place


@kernel(inline="always")
def eligible(mask: Array, item: int) -> bool:
    return len(mask) == 0 or (item < len(mask) and mask[item])


@kernel()
def best(scores: Array, count: int) -> Array:
    """Where the `count` highest scores above 0 are, in no order."""
    # A histogram of the floats' leading bits finds the cut without sorting.
    keys, cut, above = scores.view(np.int32), -1, 0
    if len(keys) > count:
        sizes, cut = np.zeros(2048, np.int32), 0
        for key in keys:
            sizes[max(key, 0) >> 20] += 1
            cut = max(cut, key >> 20)
        while cut > 0 and above + sizes[cut] < count:
            above += sizes[cut]
            cut -= 1
    found, size, ties = np.empty(count, np.int32), 0, count - above
    for at, key in enumerate(keys):
        if key > 0 and (key >> 20 > cut or (key >> 20 == cut and ties > 0)):
            ties -= key >> 20 == cut
            found[size] = at
            size += 1
    return found[:size]
