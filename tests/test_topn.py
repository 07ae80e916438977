import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemsbok.apps.als.topn import QUICK, Index, build_index
from gemsbok.errors import BadInput, Damaged

NOTHING = np.empty(0, np.int32)


def gaussian(random, *shape):
    return random.standard_normal(shape, np.float32)


def indexed(factors):
    return Index(factors, build_index(factors))


def scaled(low, high):
    def make(random, rows, rank):
        return gaussian(random, rows, rank) * 10 ** random.uniform(low, high, (rows, 1))

    return make


SHAPES = {
    "gaussian": gaussian,
    "long tail": scaled(-3, 1),
    "huge": scaled(36, 37.5),
    "subnormal": scaled(-46, -40),
    "every size": scaled(-46, 37.5),
    "spiky": lambda r, *shape: gaussian(r, *shape) * 10 ** r.uniform(-30, 30, shape),
    "near copies": lambda r, n, rank: gaussian(r, 1, rank) + 1e-5 * gaussian(r, n, rank),
    "copies": lambda r, n, rank: gaussian(r, 5, rank)[r.integers(5, size=n)],
    "mostly zero": lambda r, n, rank: gaussian(r, n, rank) * (r.random((n, 1)) < 0.1),
    "zero": lambda r, *shape: np.zeros(shape),
    "positive": lambda r, *shape: 1 + r.random(shape),
    "negative": lambda r, *shape: -1 - r.random(shape),
    "level": lambda r, n, rank: np.ones((n, rank)) * r.random((n, 1)),
    "whole": lambda r, *shape: r.integers(-2, 3, shape),
}


def check(index, factors, query, count, exclude=NOTHING, **options):
    """Compare with brute force, allowing only for the order of a float64 sum."""
    vectors, norms = options.get("live") or (factors[:0], np.empty(0))
    wide, target = np.concatenate([factors, vectors]).astype(float), query.astype(float)
    scores, noise = wide @ target, np.abs(wide) @ np.abs(target) * 1e-13
    if options.get("cosine"):
        lengths = np.linalg.norm(wide, axis=1) * np.linalg.norm(target)
        scores, noise = (part / np.where(lengths > 0, lengths, 1) for part in (scores, noise))
    if extra := options.get("extra"):
        scores[extra[0]] += extra[1]
    noise += np.abs(scores) * 1e-13
    eligible = np.concatenate([np.ones(len(factors), bool), norms >= 0])
    eligible &= options.get("mask", True) & ~np.isin(np.arange(len(wide)), exclude)

    found, given_scores = index.top(query, count, exclude, **options)
    assert (found.dtype, given_scores.dtype) == (np.int32, np.float64)
    assert len(set(found)) == len(found) == min(count, eligible.sum())
    assert eligible[found].all()
    assert (np.abs(given_scores - scores[found]) <= noise[found]).all()
    assert (np.lexsort((found, -given_scores)) == np.arange(len(found))).all()
    eligible[found] = False
    if len(found):
        assert ((scores - noise)[eligible] <= given_scores[-1]).all()
    return found


@settings(max_examples=800, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_any_finite_input_gives_what_brute_force_does(seed):
    random = np.random.default_rng(seed)
    rank = int(random.choice([1, 2, 3, 7, 8, 9, 50, 64, 250, 512]))
    rows, late = int(random.choice([0, 1, 15, 16, 17, 300, 1500])), int(random.choice([0, 0, 90]))
    items, queries = (SHAPES[name] for name in random.choice(list(SHAPES), 2))
    vectors = items(random, rows + late, rank).astype(np.float32)
    factors, total = vectors[:rows], rows + late
    index = indexed(factors)
    for query in [*queries(random, 2, rank).astype(np.float32), *vectors[:1], *-vectors[:1]]:
        options = {"cosine": bool(random.random() < 0.4)}
        if late:
            with np.errstate(over="ignore"):
                norms = np.linalg.norm(vectors[rows:], axis=1)
            norms[random.random(late) < 0.2] = -1
            options["live"] = vectors[rows:], norms
        if random.random() < 0.4:
            options["mask"] = random.random(total) < random.choice([0, 0.01, 0.1, 0.9])
        if random.random() < 0.4:
            lifted = random.permutation(total)[: random.choice([3, 150])].astype(np.int32)
            options["extra"] = lifted, gaussian(random, len(lifted)) * 10
        exclude = random.integers(-3, total + 3, random.choice([0, 5, total]), np.int32)
        count = int(random.choice([1, 1, 10, 10, 100, 2000]))
        found = check(index, factors, query, count, exclude, **options)
        hurried = index.top(query, count, exclude, budget=int(random.integers(10**6)), **options)
        assert hurried is None or np.array_equal(hurried[0], found)


@pytest.mark.parametrize("rank", [2, 8, 64, 512])
@pytest.mark.parametrize("cosine", [False, True])
def test_a_query_along_the_rounding_error_finds_its_item(rank, cosine):
    """Cauchy-Schwarz is tight here: each value lies at the top of what its code stands for."""
    random = np.random.default_rng(rank)
    factors = np.tile(random.integers(-7, 8, rank) * 16.0, (400, 1))
    factors -= random.uniform(0.01, 0.02, factors.shape)
    factors[:, 0] = -127.99
    factors, query = factors.astype(np.float32), np.ones(rank, np.float32)
    query[0] = 0
    for sign in 1, -1:
        check(indexed(factors), factors, sign * query, 3, cosine=cosine)


@pytest.mark.parametrize("query", [[1, -2, 1], [0, 0, 0]])
def test_ties_go_to_the_lower_number_so_pages_agree(query):
    factors = np.random.default_rng(0).integers(-2, 3, (5000, 3)).astype(np.float32)
    query, index = np.array(query, np.float32), indexed(factors)
    expected = np.argsort(-(factors @ query), kind="stable")
    for count in 1, 10, 700:
        assert np.array_equal(index.top(query, count, NOTHING)[0], expected[:count])


def test_a_short_vector_wins_when_every_score_is_negative():
    factors = np.array([[-10, 100]] * 40 + [[-1, 0]], np.float32)
    assert indexed(factors).top(np.array([1, 0], np.float32), 1, NOTHING)[0] == [40]


def test_scores_are_summed_in_float64():
    factors, query = np.array([[1e8, 1, -1e8]], np.float32), np.array([1, 0.1, 1], np.float32)
    score = indexed(factors).top(query, 1, NOTHING)[1][0]
    assert math.isclose(score, 0.1, rel_tol=1e-6)


@pytest.fixture(scope="module")
def large():
    factors = gaussian(np.random.default_rng(0), 300_000, 32)
    return indexed(factors), factors


def test_the_largest_count_beside_a_long_exclusion(large):
    exclude = np.random.default_rng(1).integers(-5, 300_000, 150_000, np.int32)
    check(*large, large[1][0], 100_000, exclude)


def test_quick_is_too_little_for_a_full_scan(large):
    index, factors = large
    assert index.top(factors[0], 10, NOTHING, budget=QUICK) is None
    assert index.top(factors[0], 10, NOTHING, budget=QUICK, cosine=True) is None


def test_quick_is_enough_for_a_narrow_mask_a_zero_query_or_a_long_tail(large):
    index, factors = large
    check(index, factors, factors[0], 10, mask=np.arange(300_000) % 1000 == 7, budget=QUICK)
    check(index, factors, 0 * factors[0], 10, budget=QUICK)
    tail = factors / np.random.default_rng(1).permutation(np.arange(1, 300_001, dtype="f"))[:, None]
    check(indexed(tail), tail, factors[0], 10, budget=QUICK)


def test_threads_share_an_index(large):
    index, factors = large

    def best(query):
        return index.top(query, 10, NOTHING)[0].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(best, factors[:100])) == list(map(best, factors[:100]))


def test_bad_input_is_refused():
    factors = np.ones((20, 4), np.float32)
    index = indexed(factors)
    with pytest.raises(BadInput, match="not finite"):
        build_index(factors * np.nan)
    with pytest.raises(BadInput, match="not finite"):
        index.top(factors[0] * np.inf, 1, NOTHING)
    with pytest.raises(Damaged, match="does not fit"):
        Index(factors[:5], build_index(factors))
    for wrong in (
        {"query": factors[0, :3]},
        {"count": 0},
        {"mask": np.ones(19, bool)},
        {"live": (factors, factors[0])},
        {"extra": (NOTHING, factors[0])},
    ):
        with pytest.raises(ValueError, match="shapes"):
            index.top(**{"query": factors[0], "count": 1, "exclude": NOTHING, **wrong})


AFTER_WARMING = """
import itertools, sys
import numpy as np
from numba.core import event
from gemsbok.apps.als import topn

with event.install_recorder("numba:compile") as warming:
    topn.warm(5)

def mapped(array, names=itertools.count()):
    path = f"{sys.argv[1]}/{next(names)}.npy"
    np.save(path, array)
    return np.load(path, mmap_mode="r")

with event.install_recorder("numba:compiler_lock") as later:
    for form in np.array, mapped, lambda array: np.repeat(array, 2, axis=0)[::2]:
        factors = form(np.eye(5, dtype="f"))
        index = topn.Index(factors, {k: form(v) for k, v in topn.build_index(factors).items()})
        ones, item = form(np.ones(5, "f")), form(np.array([0], "i"))
        for options in (
            {}, {"live": (factors, ones)}, {"mask": form(ones > 0)}, {"extra": (item, ones[:1])},
            {"cosine": True}, {"budget": topn.QUICK},
        ):
            assert index.top(ones, 2, item, **options)[0].tolist() == [1, 2]
print(len(warming.buffer), len(later.buffer))
"""


def test_nothing_compiles_after_warming_and_a_second_process_loads_the_cache(tmp_path):
    def compilations():
        command = [sys.executable, "-c", AFTER_WARMING, tmp_path]
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return [int(n) for n in subprocess.check_output(command, env=environment).split()]

    warming, later = compilations()
    assert warming > 0
    assert later == 0
    assert compilations() == [0, 0]
