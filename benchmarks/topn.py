"""Exact top 10 of a million items, one query at a time on one thread, beside faiss's flat index."""

from time import perf_counter

import faiss
import numpy as np
from scipy.sparse import csr_array

from benchmarks import cost, generate, note
from gemsbok.apps.als import solver, topn
from gemsbok.apps.als.loss import Loss

EVENTS, USERS, ITEMS = 10_000_000, 500_000, 1_000_000
EPOCHS = {50: 8, 250: 3}
LOSS = Loss(implicit=True, alpha=3.0, regularization=0.008, regularizer="frequency")
QUERIES, COUNT, ROUNDS = 200, 10, 10
NOTHING = np.empty(0, np.int32)


def gaussian(rank):
    random = np.random.default_rng(rank)
    return (random.standard_normal((rows, rank), np.float32) for rows in (QUERIES, ITEMS))


def trained(rank):
    """Vectors of users drawn evenly, and of all items."""
    pairs = generate.events(EVENTS, USERS, ITEMS)
    by_user = csr_array((np.ones(EVENTS, np.float32), pairs), (USERS, ITEMS))
    by_item = by_user.T.tocsr()
    users, items = solver.initial(USERS, rank, 0), solver.initial(ITEMS, rank, 1)
    for _ in range(EPOCHS[rank]):
        for rows, other, own in (by_user, items, users), (by_item, users, items):
            solver.improve(
                LOSS, rows.indptr, rows.indices, rows.data, other, solver.gram(other), own
            )
    return users[np.random.default_rng(rank).choice(USERS, QUERIES, replace=False)], items


def timed(search, queries):
    for query in queries:
        start = perf_counter()
        answer = search(query)
        yield perf_counter() - start, answer


def compare(case, queries, items):
    start = perf_counter()
    index = topn.Index(items, topn.build_index(items))
    built = perf_counter() - start
    flat = faiss.IndexFlatIP(items.shape[1])
    flat.add(items)
    ours, theirs = [], []
    for part in np.array_split(queries, ROUNDS):  # in turns, so that noise falls on both
        ours += timed(lambda query: index.top(query, COUNT, NOTHING), part)
        theirs += timed(lambda query: flat.search(query[None], COUNT), part)
    for query, (_, (found, scores)), (_, (_, peers)) in zip(queries, ours, theirs, strict=True):
        # faiss sums in float32, so it may order near ties otherwise: compare by exact score.
        for numbers in found, peers[0]:
            exact = items[numbers].astype(np.float64) @ query
            np.testing.assert_allclose(scores, exact, rtol=1e-5)
        assert len(set(found)) == COUNT
    ours, theirs = (1000 * np.array([seconds for seconds, _ in side]) for side in (ours, theirs))
    note(f"{case}: index built in {built:.2f} s; our p99 is {np.percentile(ours, 99):.3g} ms")
    return cost(case, "faiss flat", ours.mean(), theirs.mean(), "ms", 3)


def run(data):
    faiss.omp_set_num_threads(1)
    for rank in 50, 250:
        topn.warm(rank)
        yield compare(f"Gaussian, rank {rank}", *gaussian(rank))
        note(f"training at rank {rank}")
        yield compare(f"trained, rank {rank}", *trained(rank))
