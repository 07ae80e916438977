"""What the network is told about a user and each candidate. A generation's weights depend on it."""

import math

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.blend.compiled import best, eligible, places_of, rough_log1p, set_of
from gemsbok.apps.als.blend.graph import COLUMNS
from gemsbok.apps.als.blend.trend import SCALES, worth
from gemsbok.apps.als.search import slot_of
from gemsbok.kernels import kernel, prefetch, reads, typed

# The same for every candidate, so that they can only change what the others count for.
ONE, LENGTH, ABSENCE, SESSION, BASKET, PACE, FOCUS, USUAL_POPULARITY = range(8)
# Of the candidate and the user.
TASTE, LOG_TASTE, TASTE_ANGLE, LIKENESS, NORM, POPULARITY_GAP, STAGE_GAP = range(8, 15)
# Of the user's own events with the candidate.
OWN, OWN_LATELY, OWN_LAST, OWN_ABSENCE = range(15, 19)
# Of the candidate: how far into a history it tends to come, how often it is a repeat, its trends.
STAGE, REPEATED, TRENDS = range(19, 22)
LINKS = TRENDS + SCALES
WIDTH = LINKS + COLUMNS

_RECENT = 24
_PACES = (0.5, 0.85)  # what an event keeps of its weight with each later one
_OWN_PACE = 0.99
_SESSION = 30 * 60_000
_PAST = reads("int32"), reads("float32"), reads("int64")


@typed(*_PAST, "float64")
def recent(items: Array, strengths: Array, times: Array, typical: float) -> tuple[Array, Array]:
    """The last liked items, newest first, and their shares at each pace."""
    chosen, size = np.empty(_RECENT, np.int64), 0
    for event in range(len(items) - 1, max(-1, len(items) - 1 - 4 * _RECENT), -1):
        if strengths[event] > 0 and size < _RECENT:
            chosen[size] = event
            size += 1
    shares = np.empty((len(_PACES), size), np.float32)
    first = last = 0
    for at in range(size):
        time = times[chosen[at]]
        if at == last:  # events with the same time are equally far back
            first = at
            while last < size and times[chosen[last]] == time:
                last += 1
        weight = worth(strengths[chosen[at]], typical) + 1e-6
        weight /= 1 + rough_log1p((times[chosen[0]] - time) / 600_000)
        for pace in range(len(_PACES)):
            shares[pace, at] = weight * _PACES[pace] ** ((first + last - 1) / 2)
    for pace in range(len(_PACES)):
        total = shares[pace].sum()
        for at in range(size):
            shares[pace, at] /= total
    return items[chosen[:size]], shares


@typed(*_PAST, reads("boolean"), "int64")
def favourites(items: Array, strengths: Array, times: Array, mask: Array, count: int) -> Array:
    """The user's own items that they took most, and most lately."""
    table = set_of(items[:0], len(items))
    totals, weight = np.zeros(len(table), np.float32), 1.0
    for event in range(len(items) - 1, -1, -1):
        if strengths[event] > 0 and eligible(mask, items[event]):
            slot = slot_of(table, items[event])
            table[slot] = items[event] + 1
            totals[slot] += 1 + weight
        weight = max(weight * _OWN_PACE, 1e-6)
    found = best(totals, count)
    for at in range(len(found)):
        found[at] = table[found[at]] - 1
    return found


@typed(reads("int32"), reads("int32", 2), reads("int64"), reads("int32"), reads("boolean"))
def gather(proposed: Array, leaders: Array, wanted: Array, exclude: Array, mask: Array) -> Array:
    """The distinct items among those proposed and the `wanted` first of each list of leaders."""
    found, size = np.empty(len(proposed) + wanted.sum(), np.int32), 0
    barred, seen = set_of(exclude, 0), set_of(exclude[:0], len(found))
    for source in range(-1, len(leaders)):
        left = wanted[source] if source >= 0 else len(proposed)
        for at in range(leaders.shape[1] if source >= 0 else len(proposed)):
            item = leaders[source, at] if source >= 0 else proposed[at]
            if item < 0 or not left:
                break
            if eligible(mask, item) and not barred[slot_of(barred, item)]:
                left -= 1
                slot = slot_of(seen, item)
                if not seen[slot]:
                    seen[slot], found[size] = item + 1, item
                    size += 1
    return found[:size]


@kernel(fastmath={"reassoc", "contract"})
def _dot(rows: Array, row: int, vector: Array) -> float:
    total = np.float32(0)
    for j in range(len(vector)):
        total += rows[row, j] * vector[j]
    return total  # type: ignore[return-value]


@kernel(fastmath={"reassoc", "contract"})
def _length(rows: Array, row: int) -> float:
    total = np.float32(1e-20)
    for j in range(rows.shape[1]):
        total += rows[row, j] * rows[row, j]
    return math.sqrt(total)


@kernel(inline="always")
def _trend(log: float) -> float:
    """Nearly ln(1 + e^log)."""
    return log if log > 2 else max(0, log + 2) ** 2 / 8


@kernel()
def _of_user(times: Array, now: int, row: Array) -> None:
    last, length = times[-1], len(times)
    row[ONE], row[LENGTH] = 1, rough_log1p(length)
    row[ABSENCE] = rough_log1p(max(0, now - last) / 10_000)
    row[PACE] = rough_log1p((last - times[max(0, length - 6)]) / 1000)
    for event in range(max(0, length - 500), length):
        row[SESSION] += last - times[event] < _SESSION
        row[BASKET] += times[event] == last
    row[SESSION], row[BASKET] = rough_log1p(row[SESSION]), rough_log1p(row[BASKET])


@kernel()
def _of_repeats(
    items: Array, strengths: Array, times: Array, now: int, typical: float,
    candidates: Array, features: Array,
) -> None:  # fmt: skip
    (table, place), weight = places_of(candidates), 1.0
    for event in range(len(items) - 1, -1, -1):
        slot = slot_of(table, items[event])
        if table[slot] and strengths[event] > 0:
            at = place[slot]
            if not features[at, OWN]:
                features[at, OWN_LAST] = worth(strengths[event], typical)
                features[at, OWN_ABSENCE] = rough_log1p(max(0, now - times[event]) / 3_600_000)
            features[at, OWN] += 1
            features[at, OWN_LATELY] += weight
        weight = max(weight * _OWN_PACE, 1e-6)
    for at in range(len(candidates)):
        features[at, OWN] = rough_log1p(features[at, OWN])
        features[at, OWN_LATELY] = rough_log1p(features[at, OWN_LATELY])


@typed(
    *_PAST, "int64", "float64", "boolean", reads("float32"), reads("float32"),
    reads("int32"), reads("float32", 2), reads("float32", 2),
    reads("float32", 2), reads("float64"), reads("float32", 2),
)  # fmt: skip
def describe(
    items: Array, strengths: Array, times: Array, now: int, typical: float, repeats: bool,
    taste: Array, shares: Array,
    both: Array, vectors: Array, links: Array,
    levels: Array, shifts: Array, traits: Array,
) -> Array:  # fmt: skip
    """`both` has the recent items, which have `shares`, and then the candidates.

    `vectors` has a row for each of them. A level plus its shift is the log of a count.
    """
    for item in both:
        prefetch(levels, item * SCALES)
        prefetch(traits, item * 2)

    user, lately = np.zeros(WIDTH, np.float32), np.zeros(len(taste), np.float32)
    _of_user(times, now, user)
    stage, usual_length, new = 0.0, 0.0, len(traits) - 1
    for at, share in enumerate(shares):
        length = _length(vectors, at)
        weight = np.float32(share / length)
        usual_length += share * length
        for j in range(len(lately)):
            lately[j] += weight * vectors[at, j]
        user[USUAL_POPULARITY] += share * _trend(levels[both[at], 0] + shifts[0])
        stage += share * traits[min(both[at], new), 0]
    user[FOCUS] = _length(lately.reshape(1, -1), 0)

    candidates, own_length = both[len(shares) :], _length(taste.reshape(1, -1), 0)
    features = np.empty((len(candidates), WIDTH), np.float32)
    for at, item in enumerate(candidates):
        for column in range(TRENDS):
            features[at, column] = user[column]
        row = len(shares) + at
        score, length = _dot(vectors, row, taste), _length(vectors, row)
        features[at, TASTE] = min(max(score, -10), 10)
        features[at, LOG_TASTE] = rough_log1p(100 * max(0, features[at, TASTE]))
        features[at, TASTE_ANGLE] = score / length / own_length
        features[at, LIKENESS] = _dot(vectors, row, lately) / length
        features[at, NORM] = rough_log1p(min(length / usual_length, 100))
        for scale in range(SCALES):
            features[at, TRENDS + scale] = _trend(levels[item, scale] + shifts[scale])
        features[at, POPULARITY_GAP] = abs(features[at, TRENDS] - user[USUAL_POPULARITY])
        features[at, STAGE] = traits[min(item, new), 0]
        features[at, REPEATED] = traits[min(item, new), 1]
        features[at, STAGE_GAP] = abs(features[at, STAGE] - stage)
        for column in range(COLUMNS):
            features[at, LINKS + column] = links[at, column]
    if repeats:
        _of_repeats(items, strengths, times, now, typical, candidates, features)
    return features
