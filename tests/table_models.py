"""A table model in this process, which settles its columns as the services do."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gemsbok import Features, History, TableApp, TableSettings, TargetSettings, tables
from gemsbok.app import Unsettled
from gemsbok.dataflow import Flow, in_process
from gemsbok.reading.files import Options
from gemsbok.reading.sending import send_file


class Plain(TableApp):
    def train(self, history):
        raise NotImplementedError

    def load(self, arrays, clock):
        raise NotImplementedError


class Table:
    """Also the client that `send_file` talks to."""

    def __init__(self, **settings):
        self.app, self.stored, self.sources = None, [], {}
        self.configure(**settings)

    def configure(self, **settings):
        section = TargetSettings if "target" in settings else TableSettings
        inferred = self.app and self.app.inferred
        self.app = Plain(section(**settings)).using(section(**settings), inferred)

    def write(self, read):
        try:
            rows = read(self.app)
        except Unsettled as first:
            self.app = self.app.using(self.app.settings, first.proposal)
            rows = read(self.app)
        if len(rows):
            assert self.app.fits(rows.schema)
            self.stored.append(rows)
        return self

    def post(self, *parts):
        return self.write(lambda app: app.from_body(list(map(body, parts))))

    def ingest(self, data, skip_bad=False, **options):
        if isinstance(data, pa.Table):
            pq.write_table(data, "f")
        else:
            Path("f").write_bytes(body(data))
        self.outcome = send_file(self, "m", "f", "rows", Options(**options), skip_bad)
        return self

    def model(self, name):
        return self.app.about()

    def request(self, method, path, content):
        [route] = [
            w for w in self.app.writes if (w.method, f"/models/m/{w.path}") == (method, path)
        ]
        self.write(lambda app: route.parse(app, [content]))

    def source_rows(self, model, source):
        return self.sources.get(source, 0)

    def send_rows(self, model, rows, source, start):
        self.write(lambda app: app.from_upload(tables.to_buffer(rows)))
        self.sources[source] = start + len(rows)

    @property
    def rows(self):
        return tables.concat(self.stored)

    @property
    def values(self):
        return self.app.values(self.rows).to_pydict()

    @property
    def types(self):
        return {column["name"]: column["type"] for column in self.app.about()["columns"]}

    def features(self, most_categories=32):
        def read(columns):
            return Flow.of(rows.select(columns) for rows in self.stored)

        with in_process():
            fitted = Features.fit(self.app, History(read, len(self.rows), 0), most_categories)
        return Features.open(fitted.arrays())


def body(data):
    if isinstance(data, pa.Table):
        return tables.to_bytes(data)
    return data.encode() if isinstance(data, str) else data
