"""The recommender, as the services see it."""

from typing import Any

import pyarrow as pa

from gemsbok.app import Arrays, History, Model, Score, Trained
from gemsbok.apps.als.export import EXPORTS
from gemsbok.apps.als.queries import QUERIES
from gemsbok.apps.als.rescore import rescorer
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.clock import Clock
from gemsbok.kinds import EventApp


class Recommender(EventApp[AlsSettings]):
    """Modules with compiled code are imported when first needed, which ingest never does."""

    Settings = AlsSettings
    sample_rows = 400_000
    live = frozenset({"known_items", "rescorers"})
    queries = QUERIES
    exports = EXPORTS

    def __init__(self, settings: AlsSettings) -> None:
        super().__init__(settings)
        for name in settings.rescorers:
            rescorer(name)  # a faulty one is refused at the start

    def train(self, history: History) -> Trained:
        from gemsbok.apps.als.train import train

        return train(history, self.settings)

    def load(self, arrays: Arrays, clock: Clock) -> Model:
        from gemsbok.apps.als.model import AlsModel

        self.warm()
        return AlsModel(arrays, self.settings, clock)

    def score(self, model: Any, test: pa.Table) -> Score | None:
        from gemsbok.apps.als.score import score

        return score(model, test)

    def warm(self) -> None:
        from gemsbok.apps.als import model, solver, topn  # noqa: F401

        solver.warm(self.settings.rank)
        topn.warm(self.settings.rank)
        if self.settings.rescorers:
            from gemsbok.apps.als import exhaustive  # noqa: F401
