"""What the services do to an app, done in this process with the same encodings."""

import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import numpy as np
import orjson
import pyarrow as pa

from gemsbok import archive, dataflow, generations, tables
from gemsbok.app import App, History, Model, Score, Tables, Unsettled
from gemsbok.catalog import configured, create_app
from gemsbok.errors import BadInput, NotFound, unknown
from gemsbok.http.endpoints import Endpoint, Router
from gemsbok.routes import EVENTS, Ask, Query, Slow, Write, read_params
from gemsbok.selection.split import Survey
from gemsbok.settings import ModelSettings
from gemsbok.store import Store
from gemsbok_schemas.records import Generation

T = TypeVar("T")
Route = TypeVar("Route", Query, Write)
# Text is sent as it is, a sequence of texts as lines, and all else as JSON.
Body = str | bytes | Mapping[str, Any] | Sequence[Any]


def start(app: type[App[Any]] | str, settings: Mapping[str, Any]) -> App[Any]:
    """`app` is the class, or its name in `gemsbok.toml`."""
    if isinstance(app, str):
        started = create_app("test", ModelSettings(app=app, **settings))
    else:
        started = configured(app, dict(settings), "settings")
    started.warm()
    return started


def ingest(
    app: App[Any], body: Body, now: int, path: str | None = None, method: str = "POST"
) -> tuple[App[Any], pa.Table]:
    """The app with what it has inferred, and the rows. With no `path`, the body's form decides."""
    parts, is_json = _parts(body)
    if path is None:
        plain = [each for each in app.writes if each.method == method and "{" not in each.path]
        fitting = [each for each in plain if (each.body == "application/json") == is_json]
        if not fitting:
            raise NotFound(f"{type(app).__name__} has no route that takes this body; name a path")
        path = fitting[0].path
    write, segments = _find(app.writes, method, path)
    try:
        rows = write.parse(app, parts, *segments)
    except Unsettled as first:
        app = app.using(app.settings, first.proposal)
        rows = write.parse(app, parts, *segments)
    app.extras.get(write.kind, app).check(rows)
    times = rows["time"].fill_null(pa.scalar(now, rows["time"].type))
    rows = rows.set_column(rows.schema.get_field_index("time"), "time", times)
    return app, tables.from_bytes(tables.to_bytes(rows))


def kind_of(app: App[Any], path: str | None, method: str) -> str:
    """Of the rows that a route writes."""
    return EVENTS if path is None else _find(app.writes, method, path)[0].kind


class Built:
    """A generation, trained on `blocks` Parquet files of the rows, saved and mapped read-only."""

    def __init__(
        self, app: App[Any], rows: pa.Table, now: int, blocks: int = 1, extras: Tables | None = None
    ) -> None:
        with _history(app, rows, now, blocks) as (history, store):
            saved = generations.save(store, app.train(replace(history, extra=(extras or {}).get)))
            settings = app.settings.model_dump_json(exclude=set(app.live))
            self._generation = Generation(1, app.format, settings, 0, len(rows), now, 0, saved)
            self._arrays = generations.map_arrays(store, self._generation)
        self._app, self.now = app, now

    def load(self) -> Model:
        """A fresh copy, from an app that did not see the training."""
        app = generations.trained_as(self._app, self._generation)
        return app.load(self._arrays, lambda: self.now)


def split(app: App[Any], rows: pa.Table, now: int, fraction: float) -> tuple[pa.Table, pa.Table]:
    """Rows to train on and rows to test on, as a build divides them."""
    with _history(app, rows, now, 1) as (history, _):
        if (sides := Survey(history, app.timed).split(fraction, len(rows))) is None:
            raise BadInput("there are too few rows for a test")
        return tables.concat(sides[0].read()), sides[1]


def score(app: App[Any], train: pa.Table, test: pa.Table, now: int) -> Score | None:
    return app.score(Built(app, train, now).load(), test)


def sent(changes: Tables) -> Tables:
    """As another process gets them."""
    return generations.decode_changes(generations.encode_changes(changes))


def answer(
    app: App[Any], model: Model, target: str, body: Body | None, as_json: bool, hurry: bool = True
) -> tuple[Query, bytes]:
    """The route, and its answer to a GET, or with a `body` to a POST."""
    path, _, params = target.partition("?")
    query, segments = _find(app.queries, "GET" if body is None else "POST", path)
    ask = Ask(read_params(query.params, params.encode()), hurry and query.quick)
    ask.parts = () if body is None else _parts(body)[0]
    try:
        return query, query.shape.render(query.answer(model, ask, *segments), as_json)
    except Slow:
        if not ask.hurried:
            raise
    return answer(app, model, target, body, as_json, hurry=False)


def _parts(body: Body) -> tuple[list[bytes], bool]:
    """And whether they are JSON."""
    if isinstance(body, str | bytes):
        return [body.encode() if isinstance(body, str) else body] if body else [], False
    if isinstance(body, Mapping) or not all(isinstance(line, str) for line in body):
        return [orjson.dumps(body)], True
    return _parts("\n".join(map(str, body)))


def _find(routes: Sequence[Route], method: str, path: str) -> tuple[Route, list[Any]]:
    endpoints = (Endpoint("", each.method, each.path, None, cast(Any, each)) for each in routes)
    found = Router(endpoints, "").find(method, b"/" + path.removeprefix("/").encode())
    if found is None:
        raise NotFound(unknown("route", path, [each.path for each in routes]))
    return cast(Route, found[0].handle), found[1]


@contextmanager
def _history(
    app: App[Any], rows: pa.Table, now: int, blocks: int
) -> Iterator[tuple[History, Store]]:
    with TemporaryDirectory() as folder, _as_on_ray(app):
        store = Store(folder, "test", Path(folder))
        cuts = np.unique(np.linspace(0, len(rows), blocks + 1).astype(int)).tolist()
        files = [archive.write(store, rows[start:stop]) for start, stop in pairwise(cuts)]

        def read(columns: Sequence[str] | None = None) -> dataflow.Flow:
            stores = dataflow.Flow.of([store] * len(files))
            return stores.map(archive.read_rows, dataflow.Flow.of(files), columns and list(columns))

        yield History(read, len(rows), now), store


@contextmanager
def _as_on_ray(app: App[Any]) -> Iterator[None]:
    """Steps run here, but they and their results are pickled, and their arrays are read-only."""
    from ray import cloudpickle

    def carried(value: T) -> T:
        buffers: list[pickle.PickleBuffer] = []
        data = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return cast(T, pickle.loads(data, buffers=[bytes(each.raw()) for each in buffers]))

    module = sys.modules[type(app).__module__]
    if (file := getattr(module, "__file__", None)) and Path(file).with_name(
        "gemsbok.toml"
    ).exists():
        cloudpickle.register_pickle_by_value(module)  # as `cluster.connect` does
    with dataflow.in_process(carried):
        yield
