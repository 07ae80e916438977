import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

from gemsbok.apps.als import solver
from gemsbok.apps.als.loss import UNOBSERVED_PER_OBSERVED, Loss

IMPLICIT = Loss(True, 3, 0.008, "frequency")
EXPLICIT = Loss(False, 3, 0.1, "frequency")
LOSSES = [
    IMPLICIT,
    EXPLICIT,
    Loss(True, 40, 0.01, "count"),
    Loss(False, 1, 0.05, "count"),
    Loss(True, 1, 2, "constant"),
    Loss(False, 1, 2, "constant"),
]
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=str)


def csr(matrix):
    return matrix.indptr.astype(np.int64), matrix.indices, matrix.data


def histories(lengths, items, strengths=(-2, 0, 0.5, 1, 1, 3, 5)):
    random = np.random.default_rng(0)
    indices = np.concatenate([random.choice(items, n, replace=False) for n in lengths])
    values = random.choice(strengths, len(indices)).astype(np.float32)
    return sparse.csr_matrix((values, indices, np.cumsum([0, *lengths])), (len(lengths), items))


def uneven_factors(rows, rank):
    """Like trained factors: some directions are much longer than others."""
    random = np.random.default_rng(1)
    mixed = random.normal(size=(rows, rank)) * np.geomspace(0.5, 0.02, rank)
    return (mixed @ np.linalg.qr(random.normal(size=(rank, rank)))[0]).astype(np.float32)


def least_squares(loss, row, other):
    """One row's loss, written out as |design·x - targets|², with every unobserved pair in it."""
    weights, targets = np.full(len(other), float(loss.implicit)), np.zeros(len(other))
    if loss.implicit:
        weights[row.indices], targets[row.indices] = 1 + loss.alpha * abs(row.data), row.data > 0
        observed, ratings = loss.alpha * abs(row.data).sum(), (row.data > 0).sum()
        frequency = observed + min(len(other), UNOBSERVED_PER_OBSERVED * observed)
    else:
        weights[row.indices], targets[row.indices] = 1, row.data
        frequency = ratings = row.nnz
    scale = {"frequency": frequency, "count": ratings, "constant": 1}[loss.regularizer]
    ridge = np.sqrt(loss.regularization * scale) * np.eye(other.shape[1])
    design = np.vstack([np.sqrt(weights)[:, None] * other, ridge])
    return design, np.concatenate([np.sqrt(weights) * targets, np.zeros(len(ridge))])


def assert_optimal(found, loss, rows, other):
    for x, row in zip(found, rows, strict=True):
        best = np.linalg.lstsq(*least_squares(loss, row, other))[0]
        assert np.linalg.norm(x - best) <= 1e-3 * np.linalg.norm(best) + 1e-9


def fold(loss, rows, other):
    return solver.Folder(loss, solver.gram(other), len(other)).solve(*csr(rows), other)


def improve(loss, rows, other, factors):
    solver.improve(loss, *csr(rows), other, solver.gram(other), factors)


def train(loss, pairs, rank=64, epochs=10):
    users, items = (solver.initial(rows, rank, seed) for seed, rows in enumerate(pairs.shape))
    for _ in range(epochs):
        improve(loss, pairs, items, users)
        improve(loss, pairs.T.tocsr(), users, items)
    return users, items


@each_loss
@pytest.mark.parametrize("rank", [1, 13, 64])
@pytest.mark.parametrize("items", [3, 900])  # three make the Gram singular
def test_folding_finds_the_optimum(loss, rank, items):
    rows = histories([min(n, items) for n in (1, 0, 2, 5, 64, 65, 300, 900)], items)
    other = uneven_factors(items, rank)
    assert_optimal(fold(loss, rows, other), loss, rows, other)


def test_folding_finds_the_optimum_of_a_very_long_history():
    rows, other = histories([100_000], 120_000), uneven_factors(120_000, 13)
    assert_optimal(fold(IMPLICIT, rows, other), IMPLICIT, rows, other)


def test_a_folded_row_depends_on_nothing_but_its_pairs():
    rows, other = histories([7, 90, 30], 200), uneven_factors(200, 64)
    folder, row = solver.Folder(IMPLICIT, solver.gram(other), 200), rows[1]
    alone = folder.solve(row.indptr, np.arange(90), row.data, other[row.indices])
    assert np.array_equal(alone[0], folder.solve(*csr(rows), other)[1])


@each_loss
def test_improving_lowers_the_loss_until_it_is_least(loss):
    rows, other = histories([3, 0, 40, 200], 300), uneven_factors(300, 13)
    systems = [least_squares(loss, row, other) for row in rows]
    factors, history = solver.initial(4, 13, 0), []
    for _ in range(300):
        history.append(
            [np.sum((a @ x - b) ** 2) for x, (a, b) in zip(factors, systems, strict=True)]
        )
        improve(loss, rows, other, factors)
    assert np.all(np.array(history[1:]) <= np.array(history[:-1]) * (1 + 1e-6))
    assert_optimal(factors, loss, rows, other)


def test_blocks_do_not_change_the_result():
    rows, other = histories(range(50), 100), uneven_factors(100, 64)
    whole, cut = solver.initial(50, 64, 0), solver.initial(50, 64, 0)
    improve(IMPLICIT, rows, other, whole)
    for low, high in pairwise([0, 0, 1, 20, 50]):
        improve(IMPLICIT, rows[low:high], other, cut[low:high])
    assert np.array_equal(whole, cut)


def test_inputs_may_be_read_only_maps(tmp_path):
    rows, other = histories([4, 9], 20), uneven_factors(20, 13)
    for number, array in enumerate([*csr(rows), other]):
        np.save(tmp_path / f"{number}.npy", array)
    mapped = [np.load(file, mmap_mode="r") for file in sorted(tmp_path.iterdir())]
    found = solver.Folder(IMPLICIT, solver.gram(mapped[3]), 20).solve(*mapped)
    assert np.array_equal(found, fold(IMPLICIT, rows, other))


@pytest.mark.parametrize(
    "loss", [*LOSSES, Loss(True, 3, 0, "constant"), Loss(False, 3, 0, "count")], ids=str
)
@pytest.mark.parametrize("strengths", [[0], [1e-30], [1e30], [-1e30, 0, 1e-30, 1, 1e30]], ids=str)
@pytest.mark.parametrize("items", [3, 200])
def test_extreme_strengths_stay_finite(loss, strengths, items):
    pairs = histories([n % items for n in range(120)], items, strengths)
    users, other = train(loss, pairs)
    for factors in users, other, fold(loss, pairs, other):
        assert np.isfinite(solver.gram(factors)).all()


def test_a_huge_strength_still_counts():
    other = uneven_factors(200, 64)
    row = sparse.csr_matrix(([1e30], [7], [0, 1]), (1, 200), np.float32)
    assert (other @ fold(IMPLICIT, row, other)[0]).argmax() == 7


def test_tiny_data_shows_its_blocks():
    blocks = np.kron(np.eye(2), np.ones((3, 4))).astype(bool)
    seen = blocks.copy()
    seen[range(6), [0, 1, 2, 4, 5, 6]] = False
    users, items = train(IMPLICIT, sparse.csr_matrix(seen, dtype=np.float32))
    scores = users @ items.T
    assert scores[seen].min() > 0.5
    assert scores[blocks].min() > abs(scores[~blocks]).max() + 0.01


def test_a_large_sparse_catalogue_is_not_regularised_to_nothing():
    pairs = histories([5] * 50, 100_000, [1])
    users, items = train(IMPLICIT, pairs)
    assert np.mean((users[pairs.tocoo().row] * items[pairs.indices]).sum(1)) > 0.5


@pytest.mark.parametrize(
    ("indptr", "index", "rank", "message"),
    [
        ([0, 1], 5, 13, "other side"),
        ([0, 1], -1, 13, "other side"),
        ([0, 2], 0, 13, "outside"),
        ([0, 1], 0, 12, "shapes"),
    ],
)
def test_arrays_that_disagree_are_refused(indptr, index, rank, message):
    folder = solver.Folder(IMPLICIT, np.eye(13), 5)
    with pytest.raises((IndexError, ValueError), match=message):
        folder.solve(np.array(indptr), np.array([index]), np.ones(1), uneven_factors(5, rank))


def test_a_second_process_loads_each_rank_from_the_cache(tmp_path):
    script = """
import sys, numpy as np
from gemsbok.apps.als import loss, solver
for rank in map(int, sys.argv[1:]):
    folder = solver.Folder(loss.Loss(False, 1, 1, "constant"), np.eye(rank), 1)
    x = folder.solve(np.arange(2), np.zeros(1), np.ones(1), np.ones((1, rank)))
    assert np.allclose(x, 1 / (rank + 1))
    print(solver._compiled(rank).stats.cache_hits.total())
"""

    def hits(*ranks):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        output = subprocess.check_output([sys.executable, "-c", script, *ranks], env=environment)
        return [int(count) for count in output.split()]

    assert hits("2", "3") == [0, 0]
    assert hits("3", "2") == [1, 1]
