"""Good centres for weighted points that fit in one process."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from gemsbok.app import Array
from gemsbok.apps.kmeans.distances import Assignment, Points, squares

Init = Literal["k-means||", "random"]

_ROUNDS, _OVERSAMPLING = 3, 1.5  # of k-means||
_ROUGH, SETTLED = 3e-4, 1e-4  # a step that gains less of the cost ends a trial, or a build
_TRIAL_STEPS = 8
_EFFORT = 6e7  # points × centres × columns: a smaller problem gets more starts and swaps
_MOST_STARTS, _MOST_SWAPS, _FAILURES = 4, 12, 3


class Solution(NamedTuple):
    centres: Array
    assigned: Assignment
    cost: float


def search(points: Points, k: int, init: Init, steps: int, random: Generator) -> Solution:
    """At most `k` centres: fewer only if there are fewer distinct points."""
    starts = int(np.clip(_effort(points, k) / 5, 1, _MOST_STARTS))
    start = _parallel_start if init == "k-means||" else _random_start
    tried = (lloyd(points, start(points, k, random), steps, _ROUGH) for _ in range(starts))
    return improve(min(tried, key=lambda each: each.cost), k, steps, random)


def improve(best: Solution, k: int, steps: int, random: Generator) -> Solution:
    """Leave local optima: add centres where they gain most, then drop those missed least.

    This is Fritzke's "breathing k-means". Lloyd's steps alone never move a centre across a gap.
    """
    points, count, failures = best.assigned.points, max(2, round(k**0.5)), 0
    # A sample earns more effort, as it spares steps over all rows.
    swaps = _effort(points, k) + points.weights.mean() + 2
    for _ in range(min(_MOST_SWAPS, int(swaps))):
        if not best.cost or failures == _FAILURES:
            break
        more = _extend(points, best.centres, best.assigned.first, count, random)
        fewer = _reduce(lloyd(points, more, min(steps, _TRIAL_STEPS // 2), _ROUGH), k)
        trial = lloyd(points, fewer, min(steps, _TRIAL_STEPS), _ROUGH)
        if trial.cost > best.cost * (1 - 2 * _ROUGH):
            count, failures = max(1, count // 2), failures + 1
        best = min(best, trial, key=lambda each: each.cost)
    return best


def settle(points: Points, centres: Array, steps: int) -> Solution:
    """The last steps, which go on for longer where they are cheap."""
    return lloyd(points, centres, steps, SETTLED / max(1, 2 * _effort(points, len(centres))) ** 2)


def lloyd(points: Points, centres: Array, steps: int, tolerance: float) -> Solution:
    """Lloyd's steps, until one gains no more than `tolerance` of the cost.

    With Hamerly's bounds, a step measures only the points that might change sides.
    """
    assigned = Assignment(points, centres)
    cost, slack = assigned.costs.sum(), _slack(assigned, slice(None))
    for _ in range(steps):
        before, centres = centres, means(assigned.sums, assigned.sizes, centres)
        moves = ((centres - before) ** 2).sum(1)
        if (gain := moves @ assigned.sizes) <= tolerance * cost:
            break
        cost, moves = cost - gain, np.sqrt(moves)
        slack -= (moves + moves.max())[assigned.labels]
        unsure = np.flatnonzero(slack <= 0)
        if not assigned.revise(unsure, centres):
            break
        slack[unsure] = _slack(assigned, unsure)
    assigned = Assignment(points, centres)
    return Solution(centres, assigned, float(assigned.costs.sum()))


def means(sums: Array, sizes: Array, centres: Array) -> Array:
    """The centre of an empty cluster stays where it is. No point weighs less than 1."""
    return np.divide(sums, sizes[:, None], out=centres.copy(), where=sizes[:, None] > 0.5)


def sample(labels: Array, costs: Array, count: float, random: Generator) -> tuple[Array, Array]:
    """About `count` rows, and weights with which they stand for all.

    Some are drawn evenly, some by cost and some by cluster, so outliers and small clusters show.
    """
    chances = np.ones(len(costs))
    if count < len(costs):
        sizes = np.bincount(labels)
        even = 0.4 / len(costs) + 0.2 / np.count_nonzero(sizes) / np.maximum(1, sizes)
        chances = np.minimum(1, count * (even[labels] + costs * (0.4 / (costs.sum() or 1))))
    which = np.flatnonzero(random.random(len(chances)) < chances)
    return which, 1 / chances[which]


def _effort(points: Points, k: int) -> float:
    return _EFFORT / (points.size * (k + 20) * (points.columns + 8))


def _slack(assigned: Assignment, which: Array | slice) -> Array:
    slack: Array = np.sqrt(assigned.second[which]) - np.sqrt(assigned.first[which])
    return slack


def _draw(weights: Array, count: int, random: Generator) -> Array:
    """Up to `count` different points, with chances in proportion to their weights."""
    running = np.cumsum(weights)
    return np.unique(np.searchsorted(running, (1 - random.random(count)) * running[-1]))


def _random_start(points: Points, k: int, random: Generator) -> Array:
    centres = np.unique(points.as_centres(_draw(points.weights, k, random)), axis=0)
    return _extend(points, centres, Assignment(points, centres).first, k - len(centres), random)


def _parallel_start(points: Points, k: int, random: Generator) -> Array:
    """k-means|| (Bahmani et al. 2012): draw many candidates by cost, weigh them, and pick k."""
    picked = _draw(points.weights, 1, random)
    first = points.as_centres(picked)
    nearest, owners = squares(points, first)[0], np.zeros(points.size, np.int64)
    for _ in range(_ROUNDS):
        more = _draw(nearest * points.weights, int(_OVERSAMPLING * k) + 8, random)
        found = Assignment(points, points.as_centres(more))
        owners = np.where(found.first < nearest, found.labels + len(picked), owners)
        nearest, picked = np.minimum(nearest, found.first), np.concatenate([picked, more])
    candidates = points.take(picked, np.bincount(owners, points.weights, len(picked)))
    centres = _extend(candidates, first, squares(candidates, first)[0], k - 1, random)
    if len(centres) == k:
        return centres
    return _extend(points, centres, Assignment(points, centres).first, k - len(centres), random)


def _extend(points: Points, centres: Array, nearest: Array, count: int, random: Generator) -> Array:
    """Greedy k-means++: each new centre is the best of a few points that are drawn by cost."""
    added, tries = [centres], 4 + int(np.log(len(centres) + count))
    for _ in range(count):
        if not (costs := nearest * points.weights).any():
            break
        options = points.as_centres(_draw(costs, tries, random))
        after = np.minimum(squares(points, options), nearest)
        best = np.argmin(after @ points.weights)
        nearest = after[best]
        added.append(options[best : best + 1])
    return np.concatenate(added)


def _reduce(solution: Solution, k: int) -> Array:
    """Drop the centres whose points lose least by going to their second nearest."""
    centres, assigned, _ = solution
    detours = (assigned.second - assigned.first) * assigned.points.weights
    losses = np.bincount(assigned.labels, detours, len(centres))
    kept = np.ones(len(centres), bool)
    for _ in range(len(centres) - k):
        left = np.flatnonzero(kept)
        dropped = left[np.argmin(losses[left])]
        kept[dropped] = False
        if assigned.sizes[dropped]:  # its neighbour seemed as needless, and now is not
            gaps = ((centres - centres[dropped]) ** 2).sum(1)
            losses[np.argmin(np.where(kept, gaps, np.inf))] = np.inf
    remaining: Array = centres[kept]
    return remaining
