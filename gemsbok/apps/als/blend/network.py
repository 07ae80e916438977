"""Scores candidates from their features: a linear term plus one small hidden layer."""

import math
from typing import NamedTuple

import numpy as np

from gemsbok.app import Array
from gemsbok.kernels import reads, typed

HIDDEN = 32
_SHOWN = 64  # of an ask's candidates, in fitting
_BATCH, _RATE, _DECAY = 32, 0.02, 0.1
_PRIOR = 12  # the L2 penalty on the summed loss, which tames a network with few lessons


def _units(weights: Array, features: Array) -> Array:
    """A row for each hidden unit, and a last one for the linear term."""
    units: Array = weights[:-1].T @ features.T
    np.maximum(units[:-1], 0, out=units[:-1])
    return units


def logits(weights: Array, features: Array) -> Array:
    """`weights` has a row for each feature, of which the first is 1, and then the output's row."""
    found: Array = weights[-1] @ _units(weights, features)
    return found


@typed(reads("float32"))
def chances(logits: Array) -> Array:
    """One ask's softmax, with no share quite 0."""
    shares, highest, total = np.empty(len(logits)), -np.inf, 0.0
    for logit in logits:
        highest = max(highest, logit)
    for at in range(len(logits)):
        shares[at] = math.exp(max(logits[at] - highest, -69.0))
        total += shares[at]
    for at in range(len(logits)):
        shares[at] /= total
    return shares


def _softmax(values: Array) -> Array:
    powers = np.exp(values - values.max(axis=-1, keepdims=True))
    shares: Array = powers / powers.sum(axis=-1, keepdims=True)
    return shares


def linear(slopes: Array) -> Array:
    weights = np.zeros((len(slopes) + 1, HIDDEN + 1), np.float32)
    weights[:, -1] = [*slopes, 1]
    return weights


class Lesson(NamedTuple):
    """One ask: its candidates' features, and how often each was then taken."""

    features: Array
    taken: Array

    def hits(self, scores: Array, count: int = 10) -> float:
        return float(self.taken[np.argsort(-scores, kind="stable")[:count]].sum())

    def loss(self, weights: Array) -> float:
        shares = chances(logits(weights, self.features))
        return float(-self.taken @ np.log(shares) / self.taken.sum())


class Course:
    """Lessons cut to one size, and standardised."""

    def __init__(self, lessons: list[Lesson]) -> None:
        random, shape = np.random.default_rng(0), (len(lessons), _SHOWN)
        self._features = np.zeros((*shape, lessons[0].features.shape[1]), np.float32)
        self._taken, self._offsets = np.zeros(shape, np.float32), np.full(shape, -1e4, np.float32)
        for at, (features, taken) in enumerate(lessons):
            kept = np.argsort(random.random(len(taken)) - (taken > 0))[:_SHOWN]
            self._features[at, : len(kept)] = features[kept]
            self._taken[at, : len(kept)] = taken[kept]
            # An item that was not taken stands in for those that were cut.
            self._offsets[at, : len(kept)] = np.log(len(taken) / len(kept)) * (taken[kept] == 0)
        some = self._features[self._offsets >= 0][:: 1 + len(lessons) // 300]
        self._mean, self._spread = some.mean(axis=0), some.std(axis=0) + np.float32(0.05)
        self._mean[0], self._spread[0] = 0, 1
        self._used = some.any(axis=0)
        self._features -= self._mean
        self._features /= self._spread

    def fit(self, steps: int, lessons: int | None = None, only: Array | None = None) -> Array:
        """Minimise the softmax loss of the first `lessons` by AdamW. `only` masks the features."""
        random, (count, _, width) = np.random.default_rng(0), self._features.shape
        used = np.append(self._used if only is None else self._used & only, True)[:, None]
        weights = linear(np.zeros(width))
        weights[:-1, :-1] = random.normal(0, width**-0.5, (width, HIDDEN))
        weights[-1, :-1] = random.normal(0, 0.05, HIDDEN)
        weights *= used
        drift, spread = np.zeros_like(weights), np.zeros_like(weights)
        for step in range(1, steps + 1):
            slope = self._slope(weights, random.integers(lessons or count, size=_BATCH)) * used
            slope[1:] += _PRIOR / (lessons or count) * weights[1:]
            slope[-1, -1] = 0  # the linear term needs no second factor
            drift += 0.1 * (slope - drift)
            spread += 0.01 * (slope**2 - spread)
            move = drift / (1 - 0.9**step) / (np.sqrt(spread / (1 - 0.99**step)) + 1e-8)
            move[:, :-1] += _DECAY * weights[:, :-1]
            weights -= _RATE * (1 - step / steps) * move
        weights[:-1] /= self._spread[:, None]  # so that it takes features as they come
        weights[0] -= self._mean @ weights[:-1]
        return weights

    def _slope(self, weights: Array, batch: Array) -> Array:
        features, taken = self._features[batch].reshape(_BATCH * _SHOWN, -1), self._taken[batch]
        units = _units(weights, features)
        shares = _softmax((weights[-1] @ units).reshape(taken.shape) + self._offsets[batch])
        errors = ((shares * taken.sum(axis=1, keepdims=True) - taken) / taken.sum()).reshape(-1)
        active = (units > 0).astype(np.float32)
        active[-1] = 1
        return np.vstack([((active * errors) @ features).T * weights[-1], units @ errors])
