"""Builds a clustering in a few rounds of tasks, none of which needs all rows.

1. Each block gives its columns' moments and a weighted sample.
2. One task searches for centres on the sample.
3. Lloyd's steps over all blocks refine them. If the first shows that the sample missed something,
   a new sample is drawn by distance to those centres, and the search goes on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemsbok.app import Array, History, Trained
from gemsbok.apps.kmeans import search
from gemsbok.apps.kmeans.distances import Assignment, Points
from gemsbok.apps.kmeans.settings import KMeansSettings
from gemsbok.apps.kmeans.space import Moments, Space, moments
from gemsbok.dataflow import Flow
from gemsbok.table.features import Features

_ONE_TASK = 100_000  # rows
_SAMPLE, _SAMPLE_PER_CENTRE = (6000, 20_000), 120  # an eighth of the rows, within these bounds
_OF_A_BLOCK = 100  # the least that is drawn, since a small block may hold a whole new cluster
_MOMENTUM = 0.7
_SURPRISE = 1.03  # of the cost of all rows over the sample's, beyond chance and overfitting


class _Sample(NamedTuple):
    values: Array  # [column, row]
    weights: Array


class _Tally(NamedTuple):
    sums: Array
    sizes: Array
    cost: float


def train(features: Features, history: History, settings: KMeansSettings) -> Trained:
    blocks = features.read(history).map(features.vectors)
    wanted = max(int(np.clip(history.rows // 8, *_SAMPLE)), _SAMPLE_PER_CENTRE * settings.k)
    if history.rows <= max(_ONE_TASK, wanted):
        first, *rest = (blocks.only([number]) for number in range(len(blocks)))
        ((space, tally),) = Flow.of([features]).map(_alone, settings, wanted, first, *rest)
    else:
        space, tally = _spread(features, settings, wanted, blocks, history.rows)
    sizes = tally.sizes[tally.sizes > 0]
    centres = tally.sums[tally.sizes > 0] / sizes[:, None]
    # Like data gives like ids, whatever the start. The weights keep symmetric centres from tying.
    order = np.argsort(centres @ np.arange(1, space.width + 1) ** -0.5, kind="stable")
    own = {"centres": centres[order], "sizes": sizes[order].astype(np.int64)}
    return {**features.arrays(), **own, "scaling": space.scaling}


def _alone(
    features: Features, settings: KMeansSettings, wanted: int, *blocks: Sequence[Array]
) -> tuple[Space, _Tally]:
    values = np.hstack([np.array(block) for block in blocks])
    space = Space.fit(features.inputs, [moments(features.inputs, list(values))], settings.scale)
    points, random = space.points(values), np.random.default_rng(settings.seed)
    k, steps = settings.k, settings.iterations
    from_mean = Assignment(points, _mean(points))
    sample = points.take(*search.sample(from_mean.labels, from_mean.first, wanted, random))
    rough = search.search(sample, k, settings.init, steps, random)
    found = search.settle(points, rough.centres, steps)
    if _surprises(found.cost, rough.cost, k, wanted):
        found = search.settle(points, search.improve(found, k, steps, random).centres, steps)
    return space, _Tally(found.assigned.sums, found.assigned.sizes, found.cost)


def _spread(
    features: Features, settings: KMeansSettings, wanted: int, blocks: Flow, rows: int
) -> tuple[Space, _Tally]:
    share, numbers = wanted / rows, Flow.of(range(len(blocks)))
    blocks, surveys, samples = blocks.map(_survey, numbers, features, settings, share).unzip(3)
    space = Space.fit(features.inputs, surveys.collect(), settings.scale)
    centres, expected = _searched(space, settings, None, samples)
    tally = _step(blocks, space, centres)
    if _surprises(tally.cost, expected, settings.k, wanted):
        samples = blocks.map(_draw, numbers, space, centres, share, settings.seed + 1).run()
        centres, _ = _searched(space, settings, centres, samples)
        tally = _step(blocks, space, centres)
    last = None
    for _ in range(settings.iterations - 1):
        means = search.means(tally.sums, tally.sizes, centres)
        if ((means - centres) ** 2).sum(1) @ tally.sizes <= search.SETTLED * tally.cost:
            break
        # Centres that are still drifting are sent ahead, which saves rounds.
        centres, last = means if last is None else means + _MOMENTUM * (means - last), means
        tally = _step(blocks, space, centres)
    return space, tally


def _surprises(cost: float, expected: float, k: int, sampled: int) -> bool:
    return cost > expected * (_SURPRISE + 2 * k / sampled)


def _mean(points: Points) -> Array:
    return Assignment(points, np.zeros((1, points.width))).sums / points.size


def _survey(
    block: list[Array], number: int, features: Features, settings: KMeansSettings, share: float
) -> tuple[list[Array], list[Moments], _Sample]:
    """The block's own scale will do to draw by, since weights make up for any chances."""
    found = moments(features.inputs, block)
    space = Space.fit(features.inputs, [found], settings.scale)
    some = space.points(np.array([vector[:: 1 + len(vector) // 1000] for vector in block]))
    return block, found, _draw(block, number, space, _mean(some), share, settings.seed)


def _draw(
    block: list[Array], number: int, space: Space, centres: Array, share: float, seed: int
) -> _Sample:
    labels, costs = space.nearest(block, centres)
    random = np.random.default_rng([seed, number])
    which, weights = search.sample(labels, costs, max(_OF_A_BLOCK, share * len(costs)), random)
    return _Sample(np.array([vector[which] for vector in block]), weights)


def _searched(
    space: Space, settings: KMeansSettings, start: Array | None, samples: Flow
) -> tuple[Array, float]:
    each = (samples.only([number]) for number in range(len(samples)))
    ((centres, cost),) = Flow.of([space]).map(_search, settings, start, *each)
    return centres, cost


def _search(
    space: Space, settings: KMeansSettings, start: Array | None, *samples: _Sample
) -> tuple[Array, float]:
    points = space.points(*map(np.hstack, zip(*samples, strict=True)))
    k, steps, random = settings.k, settings.iterations, np.random.default_rng(settings.seed)
    if start is None:
        found = search.search(points, k, settings.init, steps, random)
    else:
        found = search.improve(search.settle(points, start, steps), k, steps, random)
    found = search.settle(points, found.centres, steps)
    return found.centres, found.cost


def _step(blocks: Flow, space: Space, centres: Array) -> _Tally:
    sums, sizes, cost = np.zeros(centres.shape), np.zeros(len(centres)), 0.0
    for each in blocks.map(_tally, space, centres):
        sums, sizes, cost = sums + each.sums, sizes + each.sizes, cost + each.cost
    return _Tally(sums, sizes, cost)


def _tally(block: list[Array], space: Space, centres: Array) -> _Tally:
    sums, sizes, cost = np.zeros(centres.shape), np.zeros(len(centres)), 0.0
    for piece in space.pieces(block):
        each = Assignment(piece, centres)
        sums, sizes, cost = sums + each.sums, sizes + each.sizes, cost + each.first.sum()
    return _Tally(sums, sizes, cost)
