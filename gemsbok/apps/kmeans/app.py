"""The clustering app, as the services see it."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gemsbok.app import Arrays, History, Model, Score, Trained
from gemsbok.apps.kmeans.queries import QUERIES
from gemsbok.apps.kmeans.settings import KMeansSettings
from gemsbok.clock import Clock
from gemsbok.table.app import TableApp, table_writes

if TYPE_CHECKING:
    from gemsbok.apps.kmeans.model import KMeansModel

MOST_CATEGORIES = 250  # of a column; each widens every centre, and a rarer one can hardly move any


def _pmml(model: "KMeansModel") -> bytes:
    from gemsbok.apps.kmeans.export import to_pmml

    return to_pmml(model)


class KMeans(TableApp[KMeansSettings]):
    """Modules with compiled code are imported when first needed, which ingest never does."""

    Settings = KMeansSettings
    writes = table_writes("add")
    queries = QUERIES
    exports = {"model.pmml": _pmml}

    def train(self, history: History) -> Trained:
        from gemsbok.apps.kmeans.train import train
        from gemsbok.table.features import Features

        return train(Features.fit(self, history, MOST_CATEGORIES), history, self.settings)

    def load(self, arrays: Arrays, clock: Clock) -> Model:
        from gemsbok.apps.kmeans.model import KMeansModel

        return KMeansModel(arrays)

    def score(self, model: "KMeansModel", test: pa.Table) -> Score:
        from gemsbok.apps.kmeans.quality import score

        return score(model, np.array(model.features.vectors(test)), self.settings)

    def warm(self) -> None:
        from gemsbok.apps.kmeans import model  # noqa: F401
