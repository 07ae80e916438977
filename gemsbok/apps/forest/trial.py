"""Chooses `features_per_split` and `min_leaf`, by small forests on a sample of the rows.

No one value of either suits both noisy and exact targets, or both few and many useful columns.
"""

from math import sqrt
from typing import Any

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.forest import leaves
from gemsbok.apps.forest.grow import Rules, Sample, grow
from gemsbok.apps.forest.settings import ForestSettings
from gemsbok.dataflow import Flow, Shared

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 300, 18_000, 6_000_000  # cells are rows × classes
_CLEARLY = 1.5  # standard errors, by which a value has to beat the usual one


def usual_features(sample: Sample, shallow: bool) -> int:
    """Deep regression trees gain by differing more. Shallow ones cannot spare a poor split."""
    width = len(sample.columns)
    return round(sqrt(width)) if sample.classes else width if shallow else -(-width * 2 // 3)


def tuned(sample: Sample, rules: Rules, settings: ForestSettings) -> Rules:
    """Try other values for each of the two that the settings leave open, one at a time."""
    width, total = sample.columns.shape
    wider = {min(width, 2 * rules.features_per_split)}
    others = wider if sample.classes else {-(-width // 3), -(-width * 2 // 3), width}
    choices = {
        "features_per_split": sorted(others - {rules.features_per_split}),
        "min_leaf": [4, 12],
    }
    changes: list[dict[str, Any]] = [
        {name: value}
        for name, values in choices.items()
        if getattr(settings, name) is None
        for value in values
    ]
    count = min(total, _MOST_ROWS, _MOST_CELLS // max(1, sample.classes))
    if not changes or count < _LEAST_ROWS or np.ptp(sample.targets) == 0:
        return rules
    rows = np.random.default_rng([settings.seed, 1]).choice(total, count, replace=False)
    small = sample._replace(columns=sample.columns[:, rows], targets=sample.targets[rows])
    tried = Flow.of(rules._replace(**change) for change in [{}, *changes])
    usual, *losses = tried.map(_losses, Shared.of(small), settings.trees, settings.seed)
    for at in np.argsort([-loss.mean() for loss in losses]):  # so that the best is applied last
        lead = usual - losses[at]
        if lead.mean() > _CLEARLY * lead.std() / sqrt(len(lead)):
            rules = rules._replace(**changes[at])
    return rules


def _losses(rules: Rules, sample: Sample, forest: int, seed: int) -> Array:
    """For a third of the rows, the squared error of `forest` trees grown on the rest.

    Fewer trees stand in for them, less the part of their variance that the others would remove.
    """
    held, trees = len(sample.targets) // 3, min(16, max(4, forest // 6))
    binned, wanted = sample.columns[:, :held].T.copy(), sample.targets[:held, None]
    rest = sample._replace(columns=sample.columns[:, held:].copy(), targets=sample.targets[held:])
    if sample.classes:
        wanted = wanted == np.arange(sample.classes)
    centre, unit = wanted.mean(axis=0), np.ptp(sample.targets) if not sample.classes else 1
    wanted, unit = wanted - centre, unit or 1
    sums, squares = np.zeros(wanted.shape), np.zeros(held)
    rules, live = rules._replace(draws=len(rest.targets)), leaves.Live.empty()
    for number in range(trees):
        tree, _ = grow(rest, rules, np.random.default_rng([seed, 2, number]))
        found = leaves.answers(tree, live, tree.leaves(binned), sample.classes)
        found = (found - centre) / unit
        sums += found
        squares += _dots(found, found)
    mean = sums / trees
    variance = (squares - trees * _dots(mean, mean)) / (trees - 1)
    length = _dots(mean, mean) - variance * (1 / trees - 1 / forest)
    agreement = _dots(mean, wanted / unit)
    # Probabilities that are merely timid pick the same classes, so stretch them first.
    stretch = agreement.sum() / length.sum() if sample.classes and length.sum() > 0 else 1
    losses: Array = stretch * (stretch * length - 2 * agreement)  # up to a constant for each row
    return losses


def _dots(one: Array, other: Array) -> Array:
    dots: Array = np.einsum("ij,ij->i", one, other)
    return dots
