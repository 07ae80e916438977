"""Compact copies of the item vectors, and the scan that rules items out by them.

Items are laid out longest first, in blocks of 16. Each one's direction is rounded to eight bits:

    y/‖y‖ = step · (code − 127.5 + e)

The codes' high and low four bits lie in separate planes, so most blocks cost an eighth of their
float32 size to read. With the query rounded to integers too, q/‖q‖ = (weights + d) / scale, the
Cauchy-Schwarz inequality bounds the cosine:

    cos ≤ (step · (weights·(code − 127.5) + ‖weights‖·‖e‖) + ‖d‖) / scale

`slack` holds each block's largest ‖e‖, as measured, for the high plane alone and for both. Working
on directions, with lengths in float64, keeps every finite float32 vector clear of overflow.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gemsbok.apps.als.simd import BLOCK, GROUP, reaching_coarse, reaching_fine
from gemsbok.kernels import kernel, prefetch

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Items = NDArray[np.int32]

MARGIN = 1e-4  # of a cosine: several times what float32 rounding can take from the bound
_SCALE = 32767.0  # a sum of products is below 255 · scale · √rank, which int32 holds


@kernel(fastmath={"reassoc"})
def measure(factors: Floats, lengths: Doubles) -> None:
    for item in range(len(factors)):
        total = 0.0
        for j in range(factors.shape[1]):
            total += np.float64(factors[item, j]) * np.float64(factors[item, j])
        lengths[item] = math.sqrt(total)


@kernel(fastmath={"reassoc", "nnan", "nsz"}, error_model="numpy")
def encode(
    factors: Floats,
    lengths: Doubles,
    order: Items,
    codes: NDArray[np.uint16],
    steps: Floats,
    slack: Floats,
    row: NDArray[np.uint16],
) -> None:
    """Fill `codes`, `steps` and `slack`. All start as zeros, as does the scratch `row`."""
    rank = factors.shape[1]
    for place in range(len(order)):
        for j in range(0, rank, 16):
            prefetch(factors, order[min(place + 8, len(order) - 1)] * rank + j)
        prefetch(lengths, order[min(place + 8, len(order) - 1)])
        item, block, lane = order[place], place // BLOCK, place % BLOCK
        if lengths[item] == 0:
            continue
        peak = np.float32(0)
        for j in range(rank):
            peak = max(peak, abs(factors[item, j]))
        scale = 127.99 / np.float64(peak)
        coarse = fine = np.float32(0)
        for j in range(rank):
            exact = np.float32(factors[item, j] * scale + 127.5)
            code = np.int32(exact + np.float32(0.5))
            row[j] = code
            fine += (exact - np.float32(code)) ** 2
            coarse += (exact - np.float32(code & 240) - np.float32(7.5)) ** 2
        steps[place] = 1 / (scale * lengths[item])
        slack[block, 0] = max(slack[block, 0], math.sqrt(coarse))
        slack[block, 1] = max(slack[block, 1], math.sqrt(fine))
        for word in range(len(row) // 4):
            high = low = np.int64(0)
            for nibble in range(4):
                value = np.int64(row[np.uint64(4 * word + nibble)])
                high |= (value >> 4) << 4 * nibble
                low |= (value & 15) << 4 * nibble
            codes[0, block, word >> 1, 2 * lane + (word & 1)] = high
            codes[1, block, word >> 1, 2 * lane + (word & 1)] = low


@kernel(error_model="numpy")
def round_query(
    query: Floats, length: float, weights: NDArray[np.int16]
) -> tuple[float, float, float]:
    """Fill `weights` in the order that the codes are read. Return Σw, ‖w‖ and ‖d‖."""
    total = squares = error = 0.0
    for j in range(len(query)):
        exact = query[j] * (_SCALE / length)
        weight = np.rint(exact)
        weights[j - j % GROUP + j % 4 * 2 + j % GROUP // 4] = weight
        total += weight
        squares += weight * weight
        error += (exact - weight) * (exact - weight)
    return total, math.sqrt(squares), math.sqrt(error)


@kernel(error_model="numpy")
def sift(
    codes: NDArray[np.uint16],
    steps: Floats,
    slack: Floats,
    norms: Doubles,
    order: Items,
    weights: NDArray[np.int16],
    rounding: tuple[float, float, float],
    floor: float,
    cosine: bool,
    block: int,
    stop: int,
    found: Items,
) -> tuple[int, int]:
    """Put in `found` the items from `block` on whose score for a unit query may reach `floor`.

    Goes on until `stop` or until `found` is nearly full. Returns the next block to look at (the
    end, if no later item is long enough) and how many were found.
    """
    total, length, error = rounding
    size = 0
    while block < stop and size + BLOCK <= len(found):
        needed = floor
        if not cosine:
            if floor > norms[block] * (1 + MARGIN):
                block = len(slack)
                break
            if floor > 0:
                needed = floor / norms[block]
            elif floor < 0:  # the shortest item is then the one that gets by most easily
                needed = floor / norms[block + 1]
        bar = (max(needed, -2.0) - MARGIN) * _SCALE - error
        # The high four bits h stand for the middle of their 16 codes: 16·h + 7.5.
        lift = slack[block, 0] * length - 120 * total
        hits = reaching_coarse(codes, steps, block, weights, lift / 16, bar / 16)
        if hits & (hits - 1):  # a lone survivor's own vector is less to read than the low plane
            lift = slack[block, 1] * length - 127.5 * total
            hits &= reaching_fine(codes, steps, block, weights, lift, bar)
        if hits:
            for lane in range(min(BLOCK, len(order) - block * BLOCK)):
                found[size] = order[block * BLOCK + lane]
                size += hits >> lane & 1
        block += 1
    return block, size
