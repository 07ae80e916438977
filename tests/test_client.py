"""The client against a scripted server: retries, errors, types and what it imports."""

import asyncio
import inspect
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pyarrow as pa
import pytest
from mypy import api as mypy

import gemsbok
from gemsbok import AsyncClient, Client
from gemsbok.client import link, rows
from gemsbok.launch.ports import free_port
from gemsbok.tables import from_bytes, from_upload

HANG_UP = None
ROWS = 200, b'{"name": "m", "reads": "rows", "task": "regression"}'


class Scripted(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append((self.path, self.headers, self.body))
        script = self.server.script
        if (step := script.pop(0) if len(script) > 1 else script[0]) is not HANG_UP:
            status, body, *headers = step
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """Each pause of a client, on a clock that moves only then."""
    taken = []

    class Time:
        def monotonic():
            return 1 + sum(taken)

    async def sleep(_, seconds):
        taken.append(seconds)

    monkeypatch.setattr(link, "time", Time)
    monkeypatch.setattr(link.BlockingLink, "sleep", sleep)
    monkeypatch.setattr(link.AsyncLink, "sleep", sleep)
    return taken


@pytest.fixture(params=["sync", "async"])
def ask(request, server):
    """Make one call, with either client."""

    async def awaited(call, options):
        async with AsyncClient(server.url, **options) as client:
            return await call(client)

    def ask(call, **options):
        if request.param == "async":
            return asyncio.run(awaited(call, options))
        with Client(server.url, **options) as client:
            return call(client)

    return ask


def test_a_write_is_repeated_whole_under_one_key(server, ask, pauses):
    server.script = [ROWS, HANG_UP, (502, b""), (503, b"", ("Retry-After", "7")), (204, b"")]
    table = pa.table({"x": range(200_000)})
    ask(lambda client: client.send(table))
    attempts = {(headers["Idempotency-Key"], body) for _, headers, body in server.asked[1:]}
    ((key, body),) = attempts
    assert len(server.asked) == 5 and key and from_bytes(body) == table
    assert pauses[0] <= pauses[1] < pauses[2] == 7


def test_each_write_has_a_key_of_its_own(server, ask):
    server.script = [(204, b"")]
    for _ in range(2):
        ask(lambda client: client.prefer("a", "b"))
    assert len({headers["Idempotency-Key"] for _, headers, _ in server.asked}) == 2


def test_retries_end_at_the_deadline_with_the_cause(server, ask, pauses):
    server.script = [(503, b"Kafka is away")]
    with pytest.raises(gemsbok.Unavailable, match="Kafka is away"):
        ask(lambda client: client.prefer("a", "b"), patience=10)
    assert 8 < sum(pauses) <= 10


def test_an_address_where_nothing_ever_answered_fails_at_once(pauses):
    with pytest.raises(gemsbok.Unavailable, match="gemsbok up"):
        Client(f"http://127.0.0.1:{free_port()}").status()
    assert not pauses


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ((400, b"no"), gemsbok.BadInput),
        ((400, b"row 2: no"), gemsbok.BadRow),
        ((401, b"no"), gemsbok.Refused),
        ((404, b"a/b"), gemsbok.UnknownId),
        ((404, b"no such route"), gemsbok.NotFound),
        ((413, b"no"), gemsbok.TooLarge),
        ((302, b"moved"), gemsbok.GemsbokError),
        ((500, b"no"), gemsbok.GemsbokError),
    ],
)
def test_a_refusal_is_our_error_and_is_not_repeated(server, ask, answer, kind):
    server.script = [answer]
    with pytest.raises(kind) as error:
        ask(lambda client: client.recommend("a/b"))
    assert (type(error.value), str(error.value), len(server.asked)) == (kind, answer[1].decode(), 1)


def test_a_bad_row_in_a_later_piece_is_counted_from_the_first(server, ask):
    server.script = [ROWS, (413, b""), (204, b""), (400, b"row 2: no")]
    with pytest.raises(gemsbok.BadRow, match="row 7: no") as error:
        ask(lambda client: client.send([{"x": x} for x in range(10)]))
    assert error.value.__notes__ == ["The first 5 rows were written."]


def test_a_dataframe_travels_in_plain_types_without_its_index(server, ask):
    server.script = [ROWS, (204, b"")]
    columns = {
        0: pd.array([1, None], "Int64"),
        "mixed": ["a", 2],
        "category": pd.Categorical(["a", None]),
        "band": pd.cut([1, 9], [0, 5]),
        "empty": [None, None],
    }
    ask(lambda client: client.send(pd.DataFrame(columns, pd.Index(["x", "y"], name="id"))))
    assert from_upload(pa.py_buffer(server.asked[1][2])).to_pydict() == {
        "0": [1, None],
        "mixed": ["a", "2"],
        "category": ["a", None],
        "band": ["(0, 5]", None],
        "empty": [None, None],
    }


def test_without_tls_a_password_is_never_sent(server, ask):
    challenge = "WWW-Authenticate", 'Digest realm="Oryx", qop="auth", nonce="1"'
    server.script = [(401, b"", challenge), (200, b"[]")]
    ask(lambda client: client.users(), user="ann", password="secret")
    first, second = (headers["Authorization"] for _, headers, _ in server.asked)
    assert first is None and second.startswith('Digest username="ann"')


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"url": "localhost:8080"}, "is no address"),
        ({"url": "http://ann:secret@localhost"}, "use GEMSBOK_USER"),
        ({"url": "https://localhost", "ca": "absent.pem"}, "absent.pem"),
        ({"user": "ann"}, "needs a password"),
        ({"user": "ann", "key": "k"}, "not both"),
    ],
)
def test_a_mistake_in_the_options_is_named(options, says):
    with pytest.raises(gemsbok.BadSettings, match=says):
        Client(**options)


def test_it_loads_nothing_heavy(server):
    server.script = [ROWS, (204, b""), (200, b'["1.5"]')]
    code = f"""
import sys
from gemsbok import AsyncClient, Client, Unavailable
client = Client("{server.url}")
client.send([{{"x": 1}}])
assert client.predict({{"x": 1}}) == 1.5
print(*{{"ray", "numba", "numpy", "pandas", "pyarrow", "pydantic"}} & set(sys.modules))
import pyarrow
assert client.predict(pyarrow.table({{"x": pyarrow.nulls(1)}})) == [1.5]
print(*{{"ray", "numba"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_both_clients_have_the_very_same_documented_methods():
    names = [name for name in dir(Client) if not name.startswith("_")]
    assert all(getattr(Client, name) is getattr(AsyncClient, name) for name in names)
    assert all(inspect.getdoc(getattr(Client, name)) for name in names)


TYPED = """
from typing import Any, assert_type
from gemsbok import AsyncClient, Client
from gemsbok.client.recommender import Scored

class Frame:
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...

async def use(now: Client, later: AsyncClient) -> None:
    assert_type(now.recommend("ann", how_many=3), list[Scored[float]])
    assert_type(await later.recommend("ann"), list[Scored[float]])
    assert_type(now.assign({"x": 1}), int)
    assert_type(now.assign([{"x": 1}]), list[int])
    assert_type(await later.assign(Frame()), list[int])
    assert_type(await later.probabilities("1,2"), dict[str, float])
    assert_type(now.predict([{"x": 1}]), list[Any])
    now.recommend("ann", how_mny=3)  # type: ignore[call-arg]
    later.send({"x": 1})  # type: ignore[unused-coroutine]
    await now.users()  # type: ignore[misc]
"""


CLIENT_ALONE = """
[mypy]
strict = true
follow_imports = skip
[mypy-gemsbok,gemsbok.client.*]
follow_imports = silent
"""


def test_a_type_checker_sees_values_from_one_and_awaitables_from_the_other(
    request, monkeypatch, tmp_path
):
    monkeypatch.chdir(request.config.rootpath)
    (tmp_path / "ini").write_text(CLIENT_ALONE)
    options = [f"--config-file={tmp_path}/ini", f"--cache-dir={tmp_path}"]
    report, errors, code = mypy.run([*options, "-c", TYPED])
    assert code == 0, report + errors


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        ({"user": "u", "item": "i", "strength": float("nan")}, "the strength is NaN"),
        ({"age": float("-inf")}, "'age' is -inf"),
        ([1, float("inf")], "2 is inf"),
        ("two\nlines", "several lines"),
        ("", "it is empty"),
    ],
)
def test_a_row_that_would_change_on_the_way_is_refused(bad, says):
    good = "a line\n" if isinstance(bad, str) else {"age": float("nan"), "town": None}
    batch = rows.of_list([good, bad])
    with pytest.raises(gemsbok.BadRow, match=f"row 2: .*{says}"):
        batch.encode(batch.rows)
    assert batch.encode([good, good])
