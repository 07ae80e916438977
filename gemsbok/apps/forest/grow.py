"""Grows one tree, depth first, on a bootstrap sample of binned rows."""

from typing import Any, NamedTuple

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.forest.bins import MOST_BINS, u
from gemsbok.apps.forest.splits import (
    Work,
    best_cut,
    category_mask,
    clear,
    inner,
    missing_last,
    number_test,
    purity,
    sort_categories,
    tally,
)
from gemsbok.apps.forest.trees import Trees

_MASK_BYTES = 32  # of a category's mask, that count as one more leaf
_NEAR_CELLS = 400_000  # few enough for the processor's cache


class Sample(NamedTuple):
    """What trees learn from."""

    columns: Array  # bins, as [column, row]
    sizes: Array  # the bins of each column
    categorical: Array
    targets: Array  # classes, or numbers scaled so that sums of their squares are finite
    classes: int  # 0 for a regression


class Rules(NamedTuple):
    draws: int  # rows for each tree
    max_depth: int
    max_leaves: int
    min_leaf: int
    features_per_split: int
    entropy: bool


def grow(sample: Sample, rules: Rules, random: np.random.Generator) -> tuple[Trees, Array]:
    """The tree, and the impurity that each column removed."""
    total, width = len(sample.targets), max(1, sample.classes) + 1
    times = np.bincount(random.integers(total, size=rules.draws))
    drawn = np.flatnonzero(times > 0)
    count, leaves, mask = len(drawn), min(len(drawn), rules.max_leaves), MOST_BINS // 8
    work = Work(
        rows=drawn.astype(np.uint32),
        weights=times[drawn].astype(np.float32),
        slots=np.ones(count, np.uint32),
        amounts=np.empty(count),
        totals=np.empty(width),
        cells=np.zeros(sample.sizes.max(initial=0) * width),
        marks=np.zeros(MOST_BINS // 64, np.uint64),
        order=np.empty(MOST_BINS, np.uint16),
        keys=np.empty(MOST_BINS),
        running=np.empty(width),
    )
    tree = Trees(
        roots=np.empty(1, np.int32),
        splits=np.empty(4 * leaves, np.int32),
        masks=np.empty(min(rules.max_leaves * _MASK_BYTES, leaves * mask) + mask, np.uint8),
        weights=np.empty(leaves, np.float32),
        means=np.empty(0 if sample.classes else leaves),
        starts=np.zeros(leaves + 1 if sample.classes else 1, np.int32),
        classes=np.empty(count if sample.classes else 0, np.int32),
        counts=np.empty(count if sample.classes else 0, np.float32),
    )
    # A copy for each branch is worth it if the table is large, and most columns will be tried.
    columns = len(sample.columns)
    worth = sample.columns.size > 5 * _NEAR_CELLS and columns <= 16 * rules.features_per_split
    near = _NEAR_CELLS // columns if worth else 0
    scratch = _Scratch(
        near_columns=np.empty((columns, near), np.uint16),
        near_targets=np.empty(near),
        random=random.integers(2**63, size=1, dtype=np.uint64),
        pending=np.empty((leaves + 1, 5), np.int64),
        columns=np.arange(columns),
        slot_of=np.zeros(width, np.uint32),
        class_of=np.empty(width, np.int32),
        mask=np.empty(mask, np.uint8),
        rows=np.empty(count, np.uint32),
        weights=np.empty(count, np.float32),
        gains=np.zeros(columns),
    )
    branch = sample._replace(columns=scratch.near_columns, targets=scratch.near_targets)
    leaves, masks = _grow(_read_only(sample), _read_only(branch), rules, work, scratch, tree)
    entries = tree.starts[: leaves + 1][-1]
    lengths = 1, 4 * (leaves - 1), masks, leaves, leaves, leaves + 1, entries, entries
    tree = Trees(*(array[:length].copy() for array, length in zip(tree, lengths, strict=True)))
    return tree, scratch.gains


def _read_only(sample: Sample) -> Sample:
    """Numba compiles anew for arrays that differ only in being writable, as Ray's are not."""
    columns, sizes, categorical, targets = (np.ascontiguousarray(a).view() for a in sample[:-1])
    for view in (columns, sizes, categorical, targets):
        view.flags.writeable = False
    return Sample(columns, sizes, categorical, targets, sample.classes)


class _Scratch(NamedTuple):
    near_columns: Array  # these two: a copy of the current branch's rows
    near_targets: Array
    random: Array
    pending: Array  # a stack of nodes: start, end, depth, constant columns, place in the parent
    columns: Array  # those known to be constant in the node come first
    slot_of: Array  # only the node's own classes get a slot, so that many classes cost little
    class_of: Array
    mask: Array  # of the best split so far
    rows: Array  # these two: the right side, while a node is divided
    weights: Array
    gains: Array


@inner
def _below(scratch: _Scratch, limit: int) -> int:
    """A random number, from Knuth's linear congruential generator."""
    scratch.random[0] = scratch.random[0] * u(6364136223846793005) + u(1442695040888963407)
    return np.int64((scratch.random[0] >> u(32)) * u(limit) >> u(32))  # type: ignore[return-value]


@inner
def _bring_near(sample: Sample, work: Work, scratch: _Scratch, start: int, end: int) -> None:
    """Copy a branch's rows, which lie scattered over the whole table, and number them anew."""
    rows = work.rows[start:end]
    for column in range(len(sample.columns)):
        for at in range(u(len(rows))):
            scratch.near_columns[column, at] = sample.columns[column, rows[at]]
    for at in range(u(len(rows))):
        scratch.near_targets[at], rows[at] = sample.targets[rows[at]], at


@inner
def _gather(
    sample: Sample, work: Work, scratch: _Scratch, start: int, end: int
) -> tuple[int, float, float]:
    """Set a node's slots, amounts and totals. Returns its width, mean and variance."""
    rows, weights, targets, totals = work.rows, work.weights, sample.targets, work.totals
    weight, width, mean, squares = 0.0, 1, 0.0, 0.0
    if sample.classes:
        for at in range(u(start), u(end)):
            label = np.uint32(targets[rows[at]])
            if not scratch.slot_of[label]:
                scratch.slot_of[label], scratch.class_of[width], totals[width] = width, label, 0
                width += 1
            work.slots[at], work.amounts[at] = scratch.slot_of[label], weights[at]
            totals[scratch.slot_of[label]] += weights[at]
            weight += weights[at]
        for slot in range(1, width):
            scratch.slot_of[scratch.class_of[slot]] = 0
            squares += totals[slot] * (weight - totals[slot]) / weight
    else:
        first = targets[rows[start]]  # measured from one of them, equal targets have no variance
        for at in range(u(start), u(end)):
            work.amounts[at] = targets[rows[at]] - first
            mean += weights[at] * work.amounts[at]
            weight += weights[at]
        mean /= weight
        for at in range(u(start), u(end)):
            distance = work.amounts[at] - mean
            work.amounts[at] = weights[at] * distance
            squares += weights[at] * distance * distance
        width, totals[1], mean = 2, 0, first + mean
    totals[0] = weight
    return width, mean, squares / weight


@inner
def _choose(
    sample: Sample, rules: Rules, work: Work, scratch: _Scratch, node: Any, width: int, noise: float
) -> tuple[int, int, int, float, int]:
    """Try random columns that vary in the node. Returns the best (or -1), its shift, test and
    gain, and how many columns are now known to be constant."""
    start, end, constant = node
    columns, tried, before = scratch.columns, 0, purity(work.totals, width, rules.entropy)
    best, chosen, shift, test, reached = -np.inf, -1, 0, 0, 0.0
    for at in range(constant, len(columns)):
        if tried >= rules.features_per_split and chosen >= 0:
            break
        pick = at + _below(scratch, len(columns) - at)
        column, columns[pick] = columns[pick], columns[at]
        columns[at], size = column, sample.sizes[column]
        used = tally(work, sample.columns[column], size, start, end, width)
        if used == 1:
            columns[at], columns[constant] = columns[constant], column
            constant += 1
        elif sample.categorical[column]:
            # Among many classes, that of a random row is set against the rest.
            sort_categories(work, used, width, work.slots[start + _below(scratch, end - start)])
            merit, cut, left = best_cut(work, used, width, rules.min_leaf, rules.entropy)
            # Sorted by the target, many categories gain much by chance, and would always win.
            # A column that gains no more than that does not use up a try.
            fair = merit - noise * (used - 2)
            tried += used == 2 or fair > before
            if fair > best:
                best, chosen, shift, reached = fair, column, 0, merit
                category_mask(work, scratch.mask, size, used, cut, left)
        else:
            tried += 1
            for again in range(2 if work.order[0] == 0 else 1):
                if again:
                    missing_last(work, used)
                merit, cut, left = best_cut(work, used, width, rules.min_leaf, rules.entropy)
                if merit > best:
                    best, chosen, reached = merit, column, merit
                    shift, test = number_test(work, used, cut, left)
        clear(work, used, width)
    return chosen, shift, test, reached - before, constant


@inner
def _divide(
    work: Work, scratch: _Scratch, column: Array, shift: int, test: int, start: int, end: int
) -> int:
    """Put the left side first, with each side's rows in order. Returns where the right starts."""
    rows, weights, left, right = work.rows, work.weights, u(start), u(0)
    for at in range(u(start), u(end)):
        row, weight = rows[at], weights[at]
        value = u(np.uint16(column[row] - shift))
        goes = scratch.mask[value >> u(3)] >> (value & u(7)) & u(1) if test < 0 else u(value > test)
        rows[left], weights[left] = row, weight
        scratch.rows[right], scratch.weights[right] = row, weight
        left, right = left + u(1) - goes, right + goes
    for at in range(right):
        rows[left + at], weights[left + at] = scratch.rows[at], scratch.weights[at]
    return np.int64(left)  # type: ignore[return-value]


@inner
def _add_leaf(
    tree: Trees, leaf: int, work: Work, scratch: _Scratch, width: int, mean: float
) -> None:
    tree.weights[leaf] = work.totals[0]
    if len(tree.means):
        tree.means[leaf] = mean
        return
    first = tree.starts[leaf]
    for slot in range(1, width):
        tree.classes[first + slot - 1] = scratch.class_of[slot]
        tree.counts[first + slot - 1] = work.totals[slot]
    tree.starts[leaf + 1] = first + width - 1


@inner
def _push(pending: Array, at: int, node: Any) -> None:
    for field in range(5):
        pending[at, field] = node[field]


@inner
def _grow(
    whole: Sample, branch: Sample, rules: Rules, work: Work, scratch: _Scratch, tree: Trees
) -> tuple[int, int]:
    """Returns the number of leaves, and of bytes in masks."""
    pending, count = scratch.pending, len(work.rows)
    _push(pending, 0, (0, count, 0, 0, -1))
    waiting, splits, leaves, masks, branch_end = 1, 0, 0, 0, 0
    while waiting:
        waiting -= 1
        start, end, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
        constant, place = pending[waiting, 3], pending[waiting, 4]
        if end > branch_end and end - start <= len(branch.targets) and depth + 3 < rules.max_depth:
            _bring_near(whole, work, scratch, start, end)
            branch_end = end
        sample = branch if end <= branch_end else whole
        width, mean, variance = _gather(sample, work, scratch, start, end)
        # Leaves are granted evenly along the rows, and what one branch leaves the next may use.
        spent = leaves + masks // _MASK_BYTES + 2
        afforded = spent * count <= rules.max_leaves * end and spent + waiting <= rules.max_leaves
        column = -1
        if (
            variance
            and afforded
            and depth < rules.max_depth
            and work.totals[0] >= 2 * rules.min_leaf
        ):
            # About what one more category gains by chance. Repeated rows make that more.
            noise = 0.5 if rules.entropy else variance / max(1, width - 2)
            noise *= work.totals[0] / (end - start)
            column, shift, test, gain, constant = _choose(
                sample, rules, work, scratch, (start, end, constant), width, noise
            )
        if column < 0:
            _add_leaf(tree, leaves, work, scratch, width, mean)
            node, leaves = ~leaves, leaves + 1
        else:
            if sample.categorical[column]:
                test = ~masks
                for at in range((sample.sizes[column] + 7) // 8):
                    tree.masks[masks] = scratch.mask[at]
                    masks += 1
            scratch.gains[column] += max(0.0, gain)
            middle = _divide(work, scratch, sample.columns[column], shift, test, start, end)
            node, splits = splits, splits + 1
            tree.splits[4 * node], tree.splits[4 * node + 1] = 2 * column + shift, test
            _push(pending, waiting, (middle, end, depth + 1, constant, 4 * node + 3))
            _push(pending, waiting + 1, (start, middle, depth + 1, constant, 4 * node + 2))
            waiting += 2
        if place < 0:
            tree.roots[0] = node
        else:
            tree.splits[place] = node
    return leaves, masks
