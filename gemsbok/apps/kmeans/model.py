"""A generation's centres, moved by the rows that came after it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gemsbok import threads
from gemsbok.app import Array, Arrays, Model, Tables
from gemsbok.apps.kmeans.distances import Assignment
from gemsbok.apps.kmeans.space import Space
from gemsbok.table.features import Features

# Rows that are assigned against the same centres, as a share of those seen. Centres move so little
# meanwhile that a lot of any size ends nearly where its rows would have one by one.
_AT_ONCE = 0.01
_ROWS_FOR_A_THREAD = 10_000


class Clusters(NamedTuple):
    centres: Array
    sizes: Array


class KMeansModel(Model):
    """`clusters` is replaced and never changed, so a query that reads it once sees a whole set."""

    def __init__(self, arrays: Arrays) -> None:
        self.features = Features.open(arrays)
        self.space = Space(self.features.inputs, arrays["scaling"])
        self.clusters = self._built = Clusters(arrays["centres"], arrays["sizes"])
        self.ids = np.array([str(number) for number in range(len(arrays["sizes"]))], object)

    def nearest(self, values: Array) -> tuple[Array, Array]:
        centres, rows = self.clusters.centres, values.shape[1]
        if (shares := threads.shares(rows, _ROWS_FOR_A_THREAD)) == 1:
            return self.space.nearest(values, centres)
        lots = np.array_split(values, shares, axis=1)
        labels, squares = zip(
            *threads.each(lambda lot: self.space.nearest(lot, centres), lots), strict=True
        )
        return np.concatenate(labels), np.concatenate(squares)

    def learn(self, rows: pa.Table) -> Tables:
        values, before = np.array(self.features.vectors(rows)), self.clusters
        centres, sizes, start = before.centres.copy(), before.sizes.copy(), 0
        while start < len(rows):
            stop = start + max(1, int(_AT_ONCE * sizes.sum()))
            new = Assignment(self.space.points(values[:, start:stop]), centres)
            sizes += new.sizes.astype(np.int64)
            centres += (new.sums - new.sizes[:, None] * centres) / sizes[:, None]
            start = stop
        self.clusters = Clusters(centres, sizes)
        return self._since(before)

    def apply(self, changes: Tables) -> None:
        changed = changes["clusters"]
        centres, sizes = (each.copy() for each in self.clusters)
        ids, moved = changed["id"].to_numpy(), changed["centre"].combine_chunks().flatten()
        centres[ids] = moved.to_numpy().reshape(-1, self.space.width)
        sizes[ids] = changed["size"].to_numpy()
        self.clusters = Clusters(centres, sizes)

    def changes(self) -> Tables:
        return self._since(self._built)

    def _since(self, before: Clusters) -> Tables:
        centres, sizes = self.clusters
        ids = np.flatnonzero(sizes != before.sizes)
        moved = pa.FixedSizeListArray.from_arrays(centres[ids].ravel(), self.space.width)
        return {"clusters": pa.table({"id": ids, "size": sizes[ids], "centre": moved})}
