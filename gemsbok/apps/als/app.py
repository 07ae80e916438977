"""The recommender, as the services see it."""

import pyarrow as pa

from gemsbok.app import App, Arrays, History, Model, Trained
from gemsbok.apps.als.queries import QUERIES
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.clock import Clock
from gemsbok.reading import bodies, events
from gemsbok.routes import Write


def _ingest(parts: list[bytes]) -> pa.Table:
    """Write lines of `user,item[,strength[,epoch milliseconds]]`; an empty strength deletes"""
    return events.from_csv(parts)


def _events(parts: list[bytes]) -> pa.Table:
    """Write a JSON object, array or lines: `user`, `item`, `strength`, `time`, `type`, `delete`"""
    return events.from_json(parts)


def _set(parts: list[bytes], user: str, item: str) -> pa.Table:
    """Write one event; the body is its strength, 1 if blank"""
    return events.one_event(user, item, bodies.text_of(b"".join(parts)))


def _delete(parts: list[bytes], user: str, item: str) -> pa.Table:
    """Forget what a user did with an item"""
    return events.one_event(user, item, "", delete=True)


class Recommender(App[AlsSettings]):
    """Modules with compiled code are imported when first needed, which ingest never does."""

    Settings = AlsSettings
    record = "Interaction"
    reads = "events"
    writes = (
        Write("POST", "ingest", _ingest, "text/csv"),
        Write("POST", "events", _events, "application/json"),
        Write("POST", "pref/{user}/{item}", _set),
        Write("DELETE", "pref/{user}/{item}", _delete, None),
    )
    queries = QUERIES

    def check(self, rows: pa.Table) -> None:
        events.check(rows)

    def urgent(self, rows: pa.Table) -> pa.Table:
        return rows.filter(rows["delete"])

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
