"""One model of a deployment, in this process."""

from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok import clock, tables
from gemsbok.app import App, Model, Score
from gemsbok.errors import BadInput, NotFound, Unavailable, unknown
from gemsbok.replies import RAW
from gemsbok.routes import ERASURES, EVENTS
from gemsbok.testing import services
from gemsbok.testing.services import Body, Built


class Sandbox:
    """Send, train and ask, as over HTTP. What would be an error status is raised.

        box = Sandbox("wordcount")
        box.send(["to be", "or not to be"])
        box.train()
        assert box.ask("count/be") == 2

    `app` is a class, or a name as in `gemsbok.toml`. The keywords are its settings.
    """

    def __init__(self, app: type[App[Any]] | str, /, **settings: Any) -> None:
        self.app = services.start(app, settings)
        self._now = clock.now()
        self._rows: list[pa.Table] = []
        self._extras: dict[str, pa.Table] = {}
        self._copies: tuple[Model, Model] | None = None  # speed's and serving's

    @property
    def model(self) -> Model:
        """The copy that answers."""
        if self._copies is None:
            raise Unavailable("there is no model yet: send rows, then call train()")
        return self._copies[1]

    def send(self, body: Body = "", path: str | None = None, method: str = "POST") -> None:
        """Write text, a list of lines, or JSON objects. A trained model learns them at once."""
        self.app, rows = services.ingest(self.app, body, self._now, path, method)
        if not len(rows):
            return
        if (kind := services.kind_of(self.app, path, method)) == EVENTS:
            self._rows.append(rows)
        else:
            self._keep(kind, rows)
        if self._copies:
            speed = self._copies[0]
            changes = speed.learn(rows) if kind == EVENTS else speed.learn_extra(kind, rows)
            self.model.apply(services.sent(changes))

    def _keep(self, kind: str, rows: pa.Table) -> None:
        """As the archive does: the latest row for each key, and no erased user's events."""
        key = self.app.extras[kind].key
        if kind == ERASURES:
            self._rows = [
                own.filter(pc.invert(pc.is_in(own[key], rows[key]))) for own in self._rows
            ]
        rows = pa.concat_tables([self._extras.get(kind, rows[:0]), rows])
        latest = {value: at for at, value in enumerate(rows[key].to_pylist())}
        self._extras[kind] = rows.take(sorted(latest.values()))

    def train(self) -> None:
        """Build a generation from all that was sent, and serve it."""
        built = Built(self.app, self._sent(), self._now, extras=self._extras)
        self._copies = built.load(), built.load()

    def score(self, test_fraction: float = 0.1) -> Score | None:
        """What a build would record."""
        train, test = services.split(self.app, self._sent(), self._now, test_fraction)
        return services.score(self.app, train, test, self._now)

    def ask(self, path: str, body: Body | None = None) -> Any:
        """The answer in JSON, decoded. `path` may end in `?params`; with a `body` it is a POST."""
        query, content = services.answer(self.app, self.model, path, body, as_json=True)
        return content.decode() if query.shape is RAW else orjson.loads(content)

    def text(self, path: str, body: Body | None = None) -> str:
        """As `ask`, for the answer in plain text."""
        return services.answer(self.app, self.model, path, body, as_json=False)[1].decode()

    def export(self, file: str) -> bytes:
        if file not in self.app.exports:
            raise NotFound(unknown("file", file, self.app.exports))
        return self.app.exports[file](self.model)

    def _sent(self) -> pa.Table:
        if not self._rows:
            raise BadInput("there are no rows yet: call send() first")
        return tables.concat(self._rows)
