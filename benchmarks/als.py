"""The ALS kernel beside `implicit` and Spark MLlib, on two threads, at equal loss.

The peer runs a fixed number of epochs. We then minimise the same objective until our loss is no
higher, and all of that time, divided by the peer's number of epochs, is our time per epoch.
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks import cost, generate, note
from gemsbok.apps.als import solver
from gemsbok.apps.als.loss import Loss
from gemsbok.kernels import kernel

THREADS = 2
BLOCKS = 8
SHAPES = {"tall": (16_000_000, 138_000, 27_000), "wide": (11_200_000, 500_000, 1_000_000)}
RANKS = (32, 64, 100, 128)
EPOCHS = 5
SPARK_EPOCHS = 3
CONSTANT = Loss(implicit=True, alpha=3, regularization=10, regularizer="constant")
COUNT = Loss(implicit=True, alpha=3, regularization=0.1, regularizer="count")


def run(data):
    results = []
    for shape in SHAPES:
        pairs = generated(shape)
        for rank in RANKS:
            results.append(beside_implicit(shape, pairs, rank))
            yield results[-1]
    ours = geometric_mean(result.ours for result in results)
    theirs = geometric_mean(result.theirs for result in results)
    yield cost("geometric mean", "implicit", ours, theirs, "s/epoch", 3)
    yield beside_spark("tall", generated("tall"), 64)


def generated(shape):
    """Users by items, holding how many events each pair had."""
    users, items = generate.events(*SHAPES[shape])
    pairs = sparse.csr_matrix((np.ones(len(users), np.float32), (users, items)))
    note(f"{shape}: {pairs.nnz:,} pairs, {pairs.shape[0]:,} users, {pairs.shape[1]:,} items")
    return pairs


def start(pairs, rank):
    return [solver.initial(rows, rank, seed) for seed, rows in enumerate(pairs.shape)]


def beside_implicit(shape, pairs, rank):
    from implicit.cpu.als import AlternatingLeastSquares

    confidence = pairs.copy()
    confidence.data = 1 + CONSTANT.alpha * confidence.data
    seconds = []
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            rank, CONSTANT.regularization, iterations=EPOCHS, use_cg=True, num_threads=THREADS
        )
        model.user_factors, model.item_factors = start(pairs, rank)
        model.fit(confidence, show_progress=False, callback=lambda _, s, __: seconds.append(s))
    goal = objective(CONSTANT, pairs, model.user_factors, model.item_factors)
    ours = seconds_to_reach(goal, CONSTANT, pairs, rank)
    case = f"{shape}, rank {rank}"
    return cost(case, "implicit", ours / EPOCHS, sum(seconds) / EPOCHS, "s/epoch", 2)


def beside_spark(shape, pairs, rank):
    from pyspark.ml.recommendation import ALS
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        file, rows = Path(folder, "pairs.parquet"), pairs.tocoo()
        table = pa.table({"user": rows.row, "item": rows.col, "rating": rows.data})
        pq.write_table(table, file)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "6g",
            "spark.local.dir": folder,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        with (
            SparkSession.builder.master(f"local[{THREADS}]")
            .config(map=settings)
            .getOrCreate() as spark
        ):
            ratings = spark.read.parquet(str(file)).cache()
            ratings.count()
            als = ALS(rank=rank, implicitPrefs=True, alpha=COUNT.alpha, seed=0)
            als.setRegParam(COUNT.regularization).setNumBlocks(THREADS)

            def fit(epochs, ratings):
                began = perf_counter()
                return als.setMaxIter(epochs).fit(ratings), perf_counter() - began

            fit(1, ratings.where("user < 5000"))  # for the JVM's compiler
            _, short = fit(1, ratings)
            model, long = fit(SPARK_EPOCHS, ratings)
            factors = [
                np.stack(side.toArrow().sort_by("id")["features"].to_numpy())
                for side in (model.userFactors, model.itemFactors)
            ]
    ours = seconds_to_reach(objective(COUNT, pairs, *factors), COUNT, pairs, rank) / SPARK_EPOCHS
    theirs = (long - short) / (SPARK_EPOCHS - 1)  # without Spark's set-up
    return cost(f"{shape}, rank {rank}", "Spark MLlib", ours, theirs, "s/epoch", 20)


def seconds_to_reach(goal, loss, pairs, rank):
    """The time of as many whole epochs as bring the loss down to `goal`."""
    solver.warm(rank)
    factors, seconds = start(pairs, rank), 0
    for number, spent in enumerate(islice(epochs(loss, pairs, *factors), 5 * EPOCHS), 1):
        seconds += spent
        if (reached := objective(loss, pairs, *factors)) <= goal:
            note(f"rank {rank}: loss {reached:,.0f} in {number} epochs; the peer's is {goal:,.0f}")
            return seconds
    raise RuntimeError(f"the loss is {reached:,.0f} and does not reach {goal:,.0f}")


def epochs(loss, pairs, users, items):
    """Train in place for ever, yielding each epoch's seconds."""
    sides = (pairs, users, items), (pairs.T.tocsr(), items, users)
    with ThreadPoolExecutor(THREADS) as pool:
        while True:
            with threadpool_limits(1, "blas"):
                began = perf_counter()
                for side in sides:
                    half_epoch(pool, loss, *side)
                spent = perf_counter() - began
            yield spent


def half_epoch(pool, loss, rows, factors, other):
    gram = sum(pool.map(solver.gram, np.array_split(other, THREADS)))

    def improve(cut):
        indptr, block = rows.indptr[cut[0] : cut[1] + 1], factors[cut[0] : cut[1]]
        solver.improve(loss, indptr, rows.indices, rows.data, other, gram, block)

    list(pool.map(improve, pairwise(np.linspace(0, len(factors), BLOCKS + 1, dtype=int))))


def objective(loss, pairs, users, items):
    """Hu, Koren and Volinsky's loss for positive strengths. It shares no code with any solver."""
    total = observed_error(pairs.indptr, pairs.indices, pairs.data, loss.alpha, users, items)
    grams = []
    for factors, axis in (users, 1), (items, 0):
        blocks = np.array_split(factors, 100)
        grams.append(sum((block.T @ block).astype(np.float64) for block in blocks))
        norms = np.einsum("ij,ij->i", factors, factors).astype(np.float64)
        scale = pairs.getnnz(axis) if loss.regularizer == "count" else 1
        total += loss.regularization * (scale * norms).sum()
    return total + (grams[0] * grams[1]).sum()  # every score squared, as if none were observed


@kernel(fastmath=True)
def observed_error(indptr, indices, strengths, alpha, users, items):
    """What the observed pairs add to the sum of all squared scores."""
    total = 0.0
    for user in range(len(users)):
        for pair in range(indptr[user], indptr[user + 1]):
            score = np.float32(0)
            for k in range(users.shape[1]):
                score += users[user, k] * items[indices[pair], k]
            total += (1 + alpha * strengths[pair]) * (1 - score) ** 2 - score**2
    return total
