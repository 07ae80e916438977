"""Builds a forest: bins the history once, shares it, and grows the trees side by side."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from gemsbok.app import Array, History, Trained, packed
from gemsbok.apps.forest import trial
from gemsbok.apps.forest.bins import Bins
from gemsbok.apps.forest.grow import Rules, Sample, grow
from gemsbok.apps.forest.settings import ForestSettings
from gemsbok.apps.forest.trees import Trees
from gemsbok.dataflow import Flow, Shared, workers
from gemsbok.errors import BadInput, BadSettings
from gemsbok.table.features import Features

MOST_CATEGORIES, MOST_CLASSES = 1022, 10_000
_EDGE_ROWS, _EDGE_CELLS = 200_000, 20_000_000  # of the sample that places the bins
_MOST_ROWS, _MOST_CELLS = 20_000_000, 500_000_000  # of the binned table, at two bytes a cell
_MOST_DRAWS = 200_000_000  # by all trees together
_MAGNITUDE = 400  # in bits, of the largest target while trees grow


def train(features: Features, history: History, settings: ForestSettings) -> Trained:
    classes = _classes(features, settings)
    bins, columns, targets = _binned(features, history, settings.max_bins)
    scale = 0 if classes else _MAGNITUDE - int(np.frexp(np.abs(targets).max())[1])
    sample = Sample(columns, bins.sizes, bins.categorical, np.ldexp(targets, scale), classes)
    count = len(targets)
    tried = settings.features_per_split or trial.usual_features(sample, bool(settings.max_depth))
    usual = Rules(
        draws=min(count, _MOST_DRAWS // settings.trees),
        max_depth=min(count, settings.max_depth or count),
        max_leaves=settings.max_leaves // settings.trees,
        min_leaf=min(count, settings.min_leaf or 1),
        features_per_split=min(len(columns), tried),
        entropy=settings.impurity == "entropy",
    )
    rules = trial.tuned(sample, usual, settings)
    lots = np.array_split(np.arange(settings.trees), min(settings.trees, 5 * workers()))
    parts, gains = zip(
        *Flow.of(lots).map(_grow, Shared.of(sample), rules, settings.seed), strict=True
    )
    trees, gained = Trees.joined(parts), np.concatenate(gains).sum(axis=0)
    np.ldexp(trees.means, -scale, out=trees.means)
    about = {
        "importances": (gained / (gained.sum() or 1)).tolist(),
        "baseline": float(
            np.bincount(targets.astype(np.intp)).argmax()
            if classes
            else np.ldexp(sample.targets.mean(), -scale)
        ),
    }
    return features.arrays() | bins._asdict() | trees._asdict() | {"about": packed(about)}


def _classes(features: Features, settings: ForestSettings) -> int:
    labels = features.target.categories if features.target else None
    if settings.impurity and (settings.impurity == "variance") != (labels is None):
        task = "a regression" if labels is None else "classification"
        raise BadSettings(f"impurity: {settings.impurity!r} is not for {task}; leave it out")
    if labels and len(labels) > MOST_CLASSES:
        raise BadInput(
            f"{settings.target!r} has {len(labels):,} classes, and a forest takes "
            f'{MOST_CLASSES:,}; if they are numbers, set task = "regression"'
        )
    return len(labels or ())


def _binned(features: Features, history: History, most: int) -> tuple[Bins, Array, Array]:
    """The bins, and the binned columns and targets of the rows that have a target."""
    width, blocks = len(features.inputs), features.read(history)
    categories = [len(each.categories) if each.categories else None for each in features.inputs]
    share = min(_EDGE_ROWS, _EDGE_CELLS / width) / history.rows
    counts = history.read(["time"]).map(len) if share < 1 else [0] * len(blocks)
    firsts = Flow.of(np.cumsum([0, *counts])[:-1].tolist())
    columns, targets = _joined(blocks.map(_sampled, firsts, share, features))
    if not len(targets):
        raise BadInput("no row has a value in the target's column")
    bins = Bins.of(columns.T, categories, most)
    if share >= 1:
        return bins, *_bin((columns, targets), bins)
    share = min(_MOST_ROWS, _MOST_CELLS / width) / history.rows
    return bins, *_joined(blocks.map(_sampled, firsts, share, features).map(_bin, bins))


def _sampled(rows: pa.Table, first: int, share: float, features: Features) -> tuple[Array, Array]:
    """Rows are picked by their place in the history, however that is cut into blocks."""
    if share < 1:
        chance = np.random.Generator(np.random.PCG64(0).advance(first)).random(len(rows))
        rows = rows.filter(chance < share)
    columns, targets = np.array(features.vectors(rows)), features.targets(rows)
    known = ~np.isnan(targets)
    return (columns, targets) if known.all() else (columns[:, known], targets[known])


def _bin(block: tuple[Array, Array], bins: Bins) -> tuple[Array, Array]:
    return bins.binned(block[0].T).T.copy(), block[1]


def _joined(blocks: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
    columns, targets = zip(*blocks, strict=True)
    return np.concatenate(columns, axis=1), np.concatenate(targets)


def _grow(numbers: Array, sample: Sample, rules: Rules, seed: int) -> tuple[Trees, Array]:
    grown = [grow(sample, rules, np.random.default_rng([seed, 0, number])) for number in numbers]
    trees, gains = zip(*grown, strict=True)
    return Trees.joined(trees), np.array(gains)
