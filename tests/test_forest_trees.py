"""The forest's kernels, against plain Python."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemsbok.apps.forest import grow as growing
from gemsbok.apps.forest import leaves
from gemsbok.apps.forest.bins import Bins
from gemsbok.apps.forest.grow import Rules, Sample, grow
from gemsbok.apps.forest.trees import Trees

seeded = settings(derandomize=True, deadline=None, max_examples=40)
seeds = st.integers(0, 2**32)


def table(seed, rows, classes, categories=(None, None, 5)):
    """With ties, and missing values in every column."""
    random = np.random.default_rng(seed)
    inputs = np.column_stack([random.integers(count or 40, size=rows) for count in categories])
    inputs = np.where(random.random(inputs.shape) < 0.15, np.nan, inputs)
    targets = random.integers(classes, size=rows) if classes else random.normal(size=rows)
    bins = Bins.of(inputs, categories, 255)
    columns = bins.binned(inputs).T.copy()
    return Sample(columns, bins.sizes, bins.categorical, targets.astype(float), classes)


def grown(sample, seed=0, **given):
    """A tree, what its columns gained, and how often it drew each row."""
    rows = len(sample.targets)
    rules = Rules(rows, rows, 10**6, 1, len(sample.columns), False)._replace(**given)
    drawn = np.random.default_rng(seed).integers(rows, size=rows)
    return *grow(sample, rules, np.random.default_rng(seed)), np.bincount(drawn, minlength=rows)


def impurity(sample, weights, entropy):
    if not sample.classes:
        return weights @ (sample.targets - np.average(sample.targets, weights=weights)) ** 2
    counts = np.bincount(sample.targets.astype(int), weights)
    counts = counts[counts > 0]
    return counts @ (-np.log(counts / counts.sum()) if entropy else 1 - counts / counts.sum())


def walk(trees, root, row):
    node, depth = int(root), 0
    while node >= 0:
        column, test, left, right = trees.splits[4 * node : 4 * node + 4].tolist()
        value = (int(row[column >> 1]) - (column & 1)) % 65536
        goes = value > test if test >= 0 else trees.masks[~test + value // 8] >> value % 8 & 1
        node, depth = right if goes else left, depth + 1
    return ~node, depth


@seeded
@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=80), st.integers(2, 100))
def test_bins_keep_order_and_tell_values_apart_while_there_are_enough(values, most):
    values = np.array(values)[:, None]
    bins = Bins.of(values, [None], most)
    found, known = bins.binned(values), ~np.isnan(values)
    assert (found[~known] == 0).all()
    assert (found[known] == 1 + np.searchsorted(bins.edges, values[known])).all()
    assert (np.diff(bins.edges / 2) >= 0).all() and len(bins.edges) < most
    if len(set(values[known])) <= most:
        assert len(set(found[known])) == len(set(values[known]))


def test_a_long_tail_gets_bins_and_an_outlier_does_not_take_them():
    values = np.append(np.random.default_rng(0).lognormal(sigma=2, size=50_000), 1e300)
    edges = Bins.of(values[:, None], [None], 256).edges
    assert (edges > np.quantile(values, 0.99)).sum() > 10
    assert (edges < np.median(values)).sum() > 60


@seeded
@given(seeds, st.sampled_from([(0, False), (2, False), (2, True), (5, False), (5, True)]))
@pytest.mark.parametrize("rows", [25, 300])
def test_a_split_of_numbers_is_the_best_of_all(rows, seed, kind):
    sample, entropy = table(seed, rows, kind[0], (None, None)), kind[1]
    tree, gains, weights = grown(sample, seed, max_depth=1, min_leaf=3, entropy=entropy)

    def gain(left):
        sides = weights * left, weights * ~left
        if min(map(sum, sides)) < 3:
            return 0
        return impurity(sample, weights, entropy) - sum(impurity(sample, s, entropy) for s in sides)

    best = max(
        gain(np.where(column == 0, missing, column <= cut))
        for column in sample.columns
        for cut in np.unique(column)
        for missing in (False, True)
    )
    assert gain(tree.leaves(sample.columns.T.copy()) == 0) == pytest.approx(best)
    assert gains.sum() == pytest.approx(best)


@seeded
@given(seeds, st.sampled_from([0, 2]))
def test_a_split_of_categories_is_the_best_of_all_subsets(seed, classes):
    sample = table(seed, 200, classes, (5,))
    tree, _, weights = grown(sample, seed, max_depth=1)

    def rest(left):
        return sum(impurity(sample, weights * side, False) for side in (left, ~left))

    subsets = [subset for size in (1, 2, 3) for subset in combinations(range(6), size)]
    best = min(rest(np.isin(sample.columns[0], subset)) for subset in subsets)
    assert rest(tree.leaves(sample.columns.T.copy()) == 0) == pytest.approx(best)


@seeded
@given(seeds, st.sampled_from([0, 2, 30]), st.integers(1, 6), st.integers(1, 12))
def test_leaves_hold_the_rows_that_reach_them_within_the_limits(seed, classes, least, deepest):
    sample = table(seed, 150, classes)
    tree, _, weights = grown(sample, seed, min_leaf=least, max_depth=deepest, features_per_split=1)
    reached, depths = np.array([walk(tree, tree.roots[0], row) for row in sample.columns.T]).T
    assert (np.bincount(reached, weights) == tree.weights).all()
    assert tree.weights.min() >= least and depths.max() <= deepest
    targets = sample.targets[:, None]
    wanted = targets == np.arange(classes) if classes else targets
    found = leaves.answers(tree, leaves.Live.empty(), reached.astype(np.int32), classes)
    for leaf, answer in zip(reached, found, strict=True):
        assert np.allclose(answer, np.average(wanted, 0, weights * (reached == leaf)))


@pytest.mark.parametrize("rows", [0, 1, 150, 1500])
def test_few_rows_and_many_find_the_same_leaves_in_joined_trees(rows):
    sample = table(1, 1500, 3, (None, 70, 5))
    parts = [grown(sample, seed, max_depth=depth)[0] for seed, depth in enumerate((30, 0, 4, 30))]
    trees = Trees.joined([Trees.joined(parts[:2]), Trees.joined(parts[2:])])
    binned, before = (
        sample.columns.T[:rows].copy(),
        np.cumsum([0, *(len(p.weights) for p in parts)]),
    )
    wanted = [
        first + walk(part, part.roots[0], row)[0]
        for part, first in zip(parts, before, strict=False)
        for row in binned
    ]
    found, live = trees.leaves(binned), leaves.Live.empty()
    assert found.tolist() == wanted
    each = [leaves.answers(part, live, part.leaves(binned), 3) for part in parts]
    assert np.allclose(leaves.answers(trees, live, found, 3), np.mean(each, axis=0))


@pytest.mark.parametrize("categories", [(None, None, None), (1000, 1000)])
def test_a_limit_on_leaves_is_kept_and_spread_over_the_tree(categories):
    tree, _, _ = grown(table(2, 20_000, 0, categories), max_leaves=400)
    assert 200 < len(tree.weights) + len(tree.masks) // 32 <= 404
    assert tree.weights.max() < 2000


@pytest.mark.parametrize("categories", [None, 2])
@pytest.mark.parametrize("common", [0, 1])
def test_what_no_row_had_goes_with_most_rows(categories, common):
    inputs = np.array([common] * 80 + [1 - common] * 20, float)[:, None]
    bins = Bins.of(inputs, [categories], 16)
    sample = Sample(bins.binned(inputs).T.copy(), bins.sizes, bins.categorical, inputs[:, 0], 2)
    asked = [[common], [np.nan], [2 if categories else np.nan], [1 - common]]
    *usual, other = grown(sample)[0].leaves(bins.binned(np.array(asked)))
    assert len(set(usual)) == 1 and other not in usual


@pytest.mark.parametrize("classes", [0, 3])
def test_copying_branches_of_a_large_table_changes_nothing(classes, monkeypatch):
    sample = table(3, 3000, classes)
    plain = grown(sample)[0]
    monkeypatch.setattr(growing, "_NEAR_CELLS", 600)
    assert all(map(np.array_equal, grown(sample)[0], plain))
