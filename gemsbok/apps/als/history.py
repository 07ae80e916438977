"""From events to weighted pairs, by the same code in batch, speed and serving.

In Oryx's order: decay, the zero threshold, deletes and aggregation, then the log of the strength.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gemsbok.apps.als.settings import AlsSettings
from gemsbok.clock import DAY
from gemsbok.kernels import kernel, reads, typed

Array = NDArray[Any]
EVENT_TYPES = reads("int64"), reads("int32"), reads("float32"), reads("int64")
_LARGEST = 1e37
VISIT = "\0visit\0"  # an anonymous visit is a user whose id is this and the basket


class Events(NamedTuple):
    """Row `r` (a user, or a new item) has the events `starts[r]:starts[r + 1]`."""

    starts: Array  # int64
    others: Array  # int32: the item, or the user
    strengths: Array  # float32; NaN is a delete
    times: Array  # int64


class Pairs(NamedTuple):
    """As `Events`, with one value for each distinct other."""

    starts: Array
    others: Array
    values: Array


def visitors(rows: pa.Table) -> pa.ChunkedArray:
    """Each row's user, or else its visit."""
    users = rows["user"]
    if "basket" not in rows.column_names:
        return users
    named = pc.binary_length(users).fill_null(0).cast(pa.bool_())
    if pc.all(named, min_count=0).as_py():
        return users
    return pc.if_else(named, users, pc.binary_join_element_wise(VISIT, rows["basket"], ""))


def strengths_and_times(rows: pa.Table, weights: Mapping[str, float]) -> tuple[Array, Array]:
    """A strength is multiplied by its type's weight, if that has one."""
    strengths = np.where(rows["delete"].to_numpy(), np.float32("nan"), rows["strength"].to_numpy())
    if weights and "type" in rows.column_names and rows["type"].null_count < len(rows):
        kinds = pc.index_in(rows["type"], pa.array(list(weights))).fill_null(-1).to_numpy()
        factors = np.array([*weights.values(), 1.0])[kinds]
        weighted = (
            np.where(factors < 0, np.abs(strengths), strengths) * factors
        )  # a dislike stays one
        strengths = weighted.clip(-_LARGEST, _LARGEST).astype(np.float32)
    return strengths, np.ascontiguousarray(rows["time"].to_numpy().view(np.int64))


def only(events: Events, kept: Array) -> Events:
    if kept.all():
        return events
    places = np.flatnonzero(kept)
    return Events(np.searchsorted(places, events.starts), *(part[places] for part in events[1:]))


def joined(blocks: Sequence[Events]) -> Events:
    """The rows of all, one after another."""
    starts = np.cumsum(np.concatenate([[0], *(np.diff(block.starts) for block in blocks)]))
    return Events(starts, *(np.concatenate([block[n] for block in blocks]) for n in (1, 2, 3)))


def one_row(others: Array, strengths: Array, times: Array) -> Events:
    return Events(np.array([0, len(others)]), others, strengths, times)


@typed(reads("int32"), "int64")
def group(keys: Array, count: int) -> tuple[Array, Array]:
    """A stable counting sort: where each key starts, and the rows in order."""
    starts = np.zeros(count + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for key in range(count):
        starts[key + 2] += starts[key + 1]
    order = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        order[starts[keys[row] + 1]] = row
        starts[keys[row] + 1] += 1
    return starts[: count + 1], order


@kernel(inline="always")
def _decayed(strength: float, time: int, now: int, decay: float) -> float:
    return strength * decay ** ((now - time) / DAY) if decay < 1 and time < now else strength * 1.0


@kernel(inline="always")
def _slot(table: Array, last: int, keys: Array, key: int) -> int:
    """In a hash table of indexes into `keys`, each plus one: where `key` is or belongs."""
    slot = (key * 0x9E3779B1 >> 15) & last
    while table[slot] and keys[table[slot] - 1] != key:
        slot = (slot + 1) & last
    return slot


@kernel()
def _cleared(table: Array, entries: int) -> tuple[Array, int]:
    size = 8
    while size < 3 * entries:
        size *= 2
    if size > len(table):
        return np.zeros(size, np.int64), size - 1
    table[:size] = 0
    return table, size - 1


@typed(*EVENT_TYPES)
def _settle(starts: Array, others: Array, strengths: Array, times: Array) -> tuple[Array, Array]:
    kept, new_starts = np.empty(len(others), np.int64), np.zeros(len(starts), np.int64)
    table, size = np.zeros(0, np.int64), 0
    for row in range(len(starts) - 1):
        start, count = starts[row], starts[row + 1] - starts[row]
        order, ordered, deletes = kept[size : size + count], True, 0
        for at in range(count):
            order[at] = start + at
            ordered &= at == 0 or times[start + at - 1] <= times[start + at]
            deletes += np.isnan(strengths[start + at])
        if not ordered:
            by_time = np.argsort(times[start : start + count], kind="mergesort")
            for at in range(count):
                order[at] = start + by_time[at]
        if deletes:
            table, last = _cleared(table, deletes)
            for at in range(count - 1, -1, -1):
                slot = _slot(table, last, others, others[order[at]])
                if np.isnan(strengths[order[at]]):
                    table[slot] = order[at] + 1
                if table[slot]:
                    order[at] = -1
        for event in order:
            if event >= 0:
                kept[size] = event
                size += 1
        new_starts[row + 1] = size
    return new_starts, kept[:size]


def settle(events: Events) -> Events:
    """Each row by time, ties in order of arrival, without what was deleted."""
    starts, kept = _settle(*events)
    return Events(starts, events.others[kept], events.strengths[kept], events.times[kept])


@typed(*EVENT_TYPES, "int64", "float64", "float64", "boolean")
def _aggregate(
    starts: Array,
    others: Array,
    strengths: Array,
    times: Array,
    now: int,
    decay: float,
    threshold: float,
    summed: bool,
) -> tuple[Array, Array, Array]:
    new_starts, distinct = np.zeros(len(starts), np.int64), np.empty(len(others), np.int32)
    totals, values = np.empty(len(others)), np.empty(len(others), np.float32)
    table, size = np.zeros(0, np.int64), 0
    for row in range(len(starts) - 1):
        table, last = _cleared(table, starts[row + 1] - starts[row])
        for event in range(starts[row], starts[row + 1]):
            value = _decayed(strengths[event], times[event], now, decay)
            if threshold and abs(value) <= threshold:
                continue
            slot = _slot(table, last, distinct, others[event])
            if not table[slot]:
                distinct[size] = others[event]
                size += 1
                table[slot] = size
            elif summed:
                value += totals[table[slot] - 1 - new_starts[row]]
            totals[table[slot] - 1 - new_starts[row]] = value
            values[table[slot] - 1] = min(max(value, -_LARGEST), _LARGEST)
        new_starts[row + 1] = size
    return new_starts, distinct[:size], values[:size]


def aggregate(settled: Events, settings: AlsSettings, now: int) -> Pairs:
    """Implicit strengths add up; of explicit ratings, the last counts."""
    return Pairs(
        *_aggregate(*settled, now, settings.decay, settings.zero_threshold, settings.implicit)
    )


def known(settled: Events) -> Pairs:
    """Every pair, however faint."""
    return Pairs(*_aggregate(*settled, 0, 1, 0, False))


def damp(values: Array, settings: AlsSettings, typical: float) -> Array:
    """ln(1 + v/ε), mirrored for dislikes. With no ε set, the typical strength comes out as 1."""
    if settings.log_strength is False:
        return values
    with np.errstate(over="ignore"):
        ratios = np.minimum(np.abs(values) / np.float32(settings.epsilon or typical), _LARGEST)
    logs: Array = np.copysign(np.log1p(ratios), values)
    return logs if settings.epsilon else logs * np.float32(1 / np.log(2))


def sizes(values: Array) -> Array:
    """A histogram of |v| by its leading 16 bits. Blocks' histograms add up."""
    return np.bincount(np.abs(values).view(np.uint32) >> 16, minlength=1 << 15)


def median(histogram: Array) -> float:
    """Of the sizes that are not zero, to within 1%."""
    below = np.cumsum(histogram[1:])
    if not below[-1]:
        return 1.0
    return float(np.uint32(np.searchsorted(below, below[-1] / 2) + 1 << 16).view(np.float32))


def share_of_ones(histogram: Array) -> float:
    return float(histogram @ sizes(np.ones(1, np.float32)) / max(1, histogram.sum()))
