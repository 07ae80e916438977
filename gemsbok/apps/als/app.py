"""The recommender, as the services see it."""

from gemsbok.app import Arrays, History, Model, Trained
from gemsbok.apps.als.queries import QUERIES
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.clock import Clock
from gemsbok.kinds import EventApp


class Recommender(EventApp[AlsSettings]):
    """Modules with compiled code are imported when first needed, which ingest never does."""

    Settings = AlsSettings
    queries = QUERIES

    def train(self, history: History) -> Trained:
        from gemsbok.apps.als.train import train

        return train(history, self.settings)

    def load(self, arrays: Arrays, clock: Clock) -> Model:
        from gemsbok.apps.als.model import AlsModel

        self.warm()
        return AlsModel(arrays, self.settings, clock)

    def warm(self) -> None:
        from gemsbok.apps.als import model, solver, topn  # noqa: F401

        solver.warm(self.settings.rank)
        topn.warm(self.settings.rank)
