"""The four measures of a clustering, on rows that it was not built from."""

import math

import numpy as np
import xxhash

from gemsbok.app import Array, Score
from gemsbok.apps.kmeans.distances import Assignment, Points, squares
from gemsbok.apps.kmeans.model import KMeansModel
from gemsbok.apps.kmeans.settings import KMeansSettings

_NAMES = {
    "silhouette": "silhouette",
    "dunn": "Dunn index",
    "davies_bouldin": "Davies-Bouldin index",
    "sse": "sum of squared errors",
}
_PROBES, _REFERENCES = 1000, 2000  # a silhouette compares so many rows with so many others
_AT_ONCE = 64  # probes or centres


def score(model: KMeansModel, values: Array, settings: KMeansSettings) -> Score:
    """`values[column, row]` are the test rows. A measure that they leave undefined is NaN."""
    (centres, sizes), points = model.clusters, model.space.points(values)
    assigned, random = Assignment(points, centres), np.random.default_rng(0)
    silhouettes = _silhouettes(points, assigned.labels, random)
    dunn, davies_bouldin = _separation(assigned, centres)
    found = {
        "silhouette": float(silhouettes.mean()),
        "dunn": dunn,
        "davies_bouldin": davies_bouldin,
        "sse": float(assigned.first.sum()),
    }
    baseline = error = 0.0
    if settings.measure == "silhouette":
        error = silhouettes.std() / len(silhouettes) ** 0.5
    elif settings.measure == "sse":
        baseline = squares(points, (sizes @ centres / sizes.sum())[None]).sum()
        error = (assigned.first / (found["sse"] or 1)).std() * found["sse"] * points.size**0.5
    elif settings.measure == "davies_bouldin":  # one cluster has none, so take random centres
        some = np.unique(points.as_centres(random.permutation(points.size)[:_PROBES]), axis=0)
        some = random.permutation(some)[: len(centres)]
        baseline = _separation(Assignment(points, some), some)[1]
    measure = f"{_NAMES[settings.measure]} {_where(model, settings.scale)}"
    lower = settings.measure in ("davies_bouldin", "sse")
    return Score(measure, found.pop(settings.measure), float(baseline), float(error), lower, found)


def _where(model: KMeansModel, scaled: bool) -> str:
    """Scores in different spaces must not be compared, so the name has a digest of the columns."""
    columns = sorted((each.name, each.categories is None) for each in model.features.inputs)
    digest = xxhash.xxh32_hexdigest(ascii(columns).encode())[:6]
    kind = ("scaled" if scaled else "unscaled") + (" columns" if len(columns) > 1 else " column")
    return f"over {len(columns)} {kind} (set {digest})"


def _silhouettes(points: Points, labels: Array, random: np.random.Generator) -> Array:
    """For some rows, (b - a) / max(a, b), from mean distances: a in its cluster, b to the next."""
    chosen = random.permutation(points.size)[: max(_REFERENCES, 10 * int(labels.max()))]
    probes, chosen = chosen[:_PROBES], chosen[np.argsort(labels[chosen], kind="stable")]
    present, starts, counts = np.unique(labels[chosen], return_index=True, return_counts=True)
    if len(present) == 1:
        return np.zeros(1)
    references, sums = points.take(chosen), []
    for start in range(0, len(probes), _AT_ONCE):
        apart = squares(references, points.as_centres(probes[start : start + _AT_ONCE]))
        sums.append(np.add.reduceat(np.sqrt(apart, out=apart), starts, axis=1))
    totals, own = np.concatenate(sums), np.searchsorted(present, labels[probes])
    rows = np.arange(len(probes))
    within = totals[rows, own] / np.maximum(1, counts[own] - 1)
    totals[rows, own] = np.inf
    between = (totals / counts).min(1)
    larger = np.maximum(within, between)
    defined = (counts[own] > 1) & (larger > 0)
    found: Array = np.divide(between - within, larger, out=np.zeros(len(rows)), where=defined)
    return found


def _separation(assigned: Assignment, centres: Array) -> tuple[float, float]:
    """The Dunn and Davies-Bouldin indexes, of the clusters that have rows."""
    present = np.flatnonzero(assigned.sizes)
    if len(present) < 2:
        return math.nan, math.nan
    sums = np.bincount(assigned.labels, np.sqrt(assigned.first))
    spreads, centres = sums[present] / assigned.sizes[present], centres[present]
    dense = Points(centres.T.copy(), np.zeros((0, 0), np.uint32), spreads, centres.shape[1])
    least, worst = math.inf, 0.0
    for start in range(0, len(centres), _AT_ONCE):
        gaps = np.sqrt(squares(dense, centres[start : start + _AT_ONCE]))
        np.fill_diagonal(gaps[:, start:], np.inf)
        least = min(least, gaps.min())
        worst += ((spreads[start : start + _AT_ONCE, None] + spreads) / gaps).max(1).sum()
    return float(least / spreads.max()) if spreads.any() else math.nan, float(worst / len(centres))
