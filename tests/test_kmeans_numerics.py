"""Distances, moments and the search, against plain NumPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from gemsbok.apps.kmeans import search
from gemsbok.apps.kmeans.distances import Assignment, squares
from gemsbok.apps.kmeans.space import Moments, Space, moments
from gemsbok.table.features import Input

SEEDS = st.integers(0, 2**32)


def mixed(random, rows, numbers, categories):
    """Points with gaps and unseen values, and the same as a dense, standardised matrix."""
    inputs, values, dense = [], [], [np.zeros((0, rows))]
    for at in range(numbers):
        column = random.normal(5, 3, rows)
        column[2:][random.random(rows - 2) < 0.1] = np.nan
        inputs.append(Input(f"n{at}", at, None))
        values.append(column)
        dense.append(np.nan_to_num((column - np.nanmean(column)) / np.nanstd(column)))
    for at in range(categories):
        codes = random.integers(5, size=rows)  # three known, then other and missing
        inputs.append(Input(f"c{at}", numbers + at, ["a", "b", "c"]))
        values.append(np.where(codes == 4, np.nan, codes))
        dense.append(np.eye(5)[codes].T)
    space = Space.fit(inputs, [moments(inputs, values)], scale=True)
    return space.points(np.array(values)), np.vstack(dense).T


def plain(matrix):
    inputs = [Input(f"n{at}", at, None) for at in range(matrix.shape[1])]
    return Space(inputs, np.outer([0.0, 0, 1], np.ones(len(inputs)))).points(matrix.T)


@given(SEEDS, st.integers(2, 100), st.integers(0, 9), st.integers(0, 3), st.integers(1, 9))
def test_distances_are_those_of_the_one_hot_matrix(seed, rows, numbers, categories, k):
    random = np.random.default_rng(seed)
    points, dense = mixed(random, rows, numbers or int(not categories), categories)
    centres = random.random((k, points.width))
    expected = ((dense - centres[:, None]) ** 2).sum(2)
    assert np.allclose(points.as_centres(np.arange(rows)), dense)
    assert np.allclose(squares(points, centres), expected)
    found, members = Assignment(points, centres), np.eye(k)[expected.argmin(0)]
    assert found.labels.tolist() == expected.argmin(0).tolist()
    ranked = np.sort(np.vstack([expected, np.full(rows, np.inf)]), 0)
    assert np.allclose([found.first, found.second], ranked[:2])
    assert np.allclose(found.sums, members.T @ dense)
    assert found.sizes.tolist() == members.sum(0).tolist()


@given(SEEDS, st.integers(2, 8), st.integers(1, 12))
def test_bounds_change_no_step_of_lloyds(seed, k, steps):
    random = np.random.default_rng(seed)
    points, dense = mixed(random, 200, 3, 1)
    weights = random.integers(1, 5, 200).astype(float)
    centres = dense[:k].copy()
    found = search.lloyd(points._replace(weights=weights), centres.copy(), steps, 0)
    for _ in range(steps):
        labels = ((dense - centres[:, None]) ** 2).sum(2).argmin(0)
        for each in np.unique(labels):
            centres[each] = np.average(dense[labels == each], 0, weights[labels == each])
    assert np.allclose(found.centres, centres)
    assert found.cost == pytest.approx(((dense - centres[:, None]) ** 2).sum(2).min(0) @ weights)


@given(SEEDS, st.sampled_from([1e-250, 1e-9, 1, 1e250]), st.sampled_from([0, 1e9]))
def test_moments_of_blocks_merge_at_any_magnitude(seed, unit, offset):
    random = np.random.default_rng(seed)
    values = random.normal(size=50)
    blocks = [*np.split((values + offset) * unit, [1, 20]), np.array([np.nan]), np.zeros(0)]
    found = Moments.merged([Moments.of(block) for block in blocks])
    assert found.number == 50
    assert found.mean * found.unit / unit == pytest.approx(values.mean() + offset, 1e-12)
    assert found.variance**0.5 * found.unit / unit == pytest.approx(values.std(), 1e-5)


def test_a_sample_has_the_outlier_and_the_small_cluster_and_stands_for_all():
    random = np.random.default_rng(0)
    costs, labels = random.random(100_000), np.zeros(100_000, int)
    costs[7], labels[100:105] = 1e4, 1
    which, weights = search.sample(labels, costs, 2000, random)
    assert {7, *range(100, 105)} <= set(which.tolist()) and len(which) < 2200
    assert weights.sum() == pytest.approx(100_000, 0.08)
    assert weights @ costs[which] == pytest.approx(costs.sum(), 0.08)


@pytest.mark.parametrize("init", ["k-means||", "random"])
def test_the_search_finds_every_cluster_of_a_grid(init):
    random = np.random.default_rng(0)
    grid = 10.0 * np.indices((7, 7)).reshape(2, -1).T
    points = plain(np.repeat(grid, 40, 0) + random.normal(size=(49 * 40, 2)))
    found = search.search(points, 49, init, 100, random)
    assert found.assigned.sizes.tolist() == [40] * 49


@pytest.mark.parametrize("k", [2, 10, 60])
def test_the_search_is_level_with_scikit_learns_best_of_five(k):
    random = np.random.default_rng(k)
    matrix = random.lognormal(size=(2000, 4))
    theirs = KMeans(k, n_init=5, random_state=0).fit(matrix).inertia_
    assert search.search(plain(matrix), k, "k-means||", 100, random).cost < 1.01 * theirs


@given(SEEDS, st.integers(1, 12), st.integers(2, 12), st.sampled_from(["k-means||", "random"]))
def test_there_are_k_clusters_unless_there_are_fewer_distinct_points(seed, distinct, k, init):
    random = np.random.default_rng(seed)
    copies = random.choice([1, 2, 300], distinct)
    points = plain(np.repeat(random.normal(size=(distinct, 2)), copies, 0))
    found = search.search(points, k, init, 100, random)
    assert np.count_nonzero(found.assigned.sizes) == min(k, distinct)
