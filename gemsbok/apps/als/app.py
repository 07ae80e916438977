"""The recommender, as the services see it."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from gemsbok.app import Arrays, History, Model, Score, Trained
from gemsbok.apps.als import erase
from gemsbok.apps.als.catalogue import routes as catalogue
from gemsbok.apps.als.catalogue.language import parser
from gemsbok.apps.als.export import EXPORTS
from gemsbok.apps.als.queries import QUERIES
from gemsbok.apps.als.rescore import rescorer
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.clock import Clock
from gemsbok.evaluation import Plan, Report
from gemsbok.kinds import EventApp
from gemsbok.reading.items import ITEMS
from gemsbok.routes import ERASURES

_RULES: dict[str, Any] = {"filter": None, "boosts": {}, "caps": {}}


class Recommender(EventApp[AlsSettings]):
    """Modules with compiled code are imported when first needed, which ingest never does."""

    Settings = AlsSettings
    sample_rows = 400_000
    live = frozenset({"known_items", "rescorers", *_RULES})
    formerly = {"ranking": "als", "weights": {}}
    extras = {ITEMS: catalogue.EXTRA, ERASURES: erase.EXTRA}
    writes = (*EventApp.writes, *catalogue.WRITES, erase.WRITE)
    queries = (*QUERIES, catalogue.QUERY)
    exports = EXPORTS

    def __init__(self, settings: AlsSettings) -> None:
        super().__init__(settings)
        for name in settings.rescorers:
            rescorer(name)  # a faulty one is refused at the start

    def train(self, history: History) -> Trained:
        # A trial is scored by its factors alone.
        if self.settings.ranking == "blend" and not history.trial:
            from gemsbok.apps.als.blend.fit import train
        else:
            from gemsbok.apps.als.train import train

        trained = train(history, self.settings)
        if history.trial or not (items := history.extra(ITEMS)):
            return trained
        from gemsbok.apps.als.catalogue.build import with_catalogue

        return with_catalogue(trained, items)

    def load(self, arrays: Arrays, clock: Clock) -> Model:
        from gemsbok.apps.als.model import AlsModel

        self.warm()
        return AlsModel(arrays, self.settings, clock)

    def score(self, model: Any, test: pa.Table) -> Score | None:
        from gemsbok.apps.als.score import score

        return score(model, test)

    def evaluate(
        self, rows: pa.Table, plan: Plan, progress: Callable[[str, float], None]
    ) -> Report:
        from gemsbok.apps.als.evaluate import evaluate

        # A file of events has no catalogue for the rules to go by.
        plain = self.using(self.settings.model_copy(update=_RULES), self.inferred)
        return evaluate(plain, rows, plan, progress)

    def warm(self) -> None:
        from gemsbok.apps.als import exhaustive, model, solver, topn  # noqa: F401

        parser()
        solver.warm(self.settings.rank)
        topn.warm(self.settings.rank)
        if self.settings.ranking == "blend":
            from gemsbok.apps.als.blend import scorers  # noqa: F401
