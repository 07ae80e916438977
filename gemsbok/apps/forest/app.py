"""The forest, as the services see it."""

from typing import TYPE_CHECKING

import pyarrow as pa

from gemsbok.app import Arrays, History, Model, Score, Trained
from gemsbok.apps.forest.queries import QUERIES
from gemsbok.apps.forest.settings import ForestSettings
from gemsbok.clock import Clock
from gemsbok.table.app import TableApp, table_writes

if TYPE_CHECKING:
    from gemsbok.apps.forest.model import ForestModel


def _pmml(model: "ForestModel") -> bytes:
    from gemsbok.apps.forest.export import as_pmml

    return as_pmml(model)


class Forest(TableApp[ForestSettings]):
    """Modules with compiled code are imported when first needed, which ingest never does."""

    Settings = ForestSettings
    writes = table_writes("train")
    queries = QUERIES
    exports = {"model.pmml": _pmml}

    def train(self, history: History) -> Trained:
        from gemsbok.apps.forest.train import MOST_CATEGORIES, train
        from gemsbok.table.features import Features

        return train(Features.fit(self, history, MOST_CATEGORIES), history, self.settings)

    def load(self, arrays: Arrays, clock: Clock) -> Model:
        from gemsbok.apps.forest.model import ForestModel

        return ForestModel(arrays, self.values)

    def score(self, model: "ForestModel", test: pa.Table) -> Score | None:
        return model.score(test)

    def warm(self) -> None:
        from gemsbok.apps.forest import model  # noqa: F401
