"""Each event counts once, wherever a reader starts."""

from types import SimpleNamespace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemsbok import ledger, tables
from gemsbok.control.fold import fold
from gemsbok.ledger import KEY_WINDOW, Ledger
from gemsbok.store import Store
from gemsbok_batch.archiver import Archiver
from gemsbok_schemas import codec
from gemsbok_schemas.records import Archived, ArchiveFile, ControlState, Events, Request, StoredFile

SCHEMA = pa.schema({"n": pa.int64()})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    return Store(str(folder), "model", folder)


def taking(wanted):
    return lambda kind, schema: kind == "events" and schema in (None, wanted)


def record(offset, time, *requests):
    numbers = [
        n for request in requests for n in range(request.start, request.start + request.rows)
    ]
    rows = tables.to_bytes(pa.table({"n": numbers}, SCHEMA))
    return SimpleNamespace(
        offset=offset, timestamp=time, value=codec.encode(Events(list(requests), rows))
    )


def kept(entry):
    return entry.inline["n"].to_pylist() if entry.count else []


def test_a_key_is_a_repeat_within_the_window_only(store, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_KEYS", 3)
    book = Ledger(store, ControlState(), taking(SCHEMA))
    sent = [
        (0, 1),
        (KEY_WINDOW - 1, 1),
        (KEY_WINDOW, 1),
        *((KEY_WINDOW, k) for k in (2, 3, 1, 4, 1)),
    ]
    counts = [
        book.admit(record(n, time, Request(1, key))).count for n, (time, key) in enumerate(sent)
    ]
    assert counts == [1, 0, 1, 1, 1, 0, 1, 1]


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 6)), min_size=1))
def test_a_source_that_keeps_going_back_gives_each_row_once(store, steps):
    book, seen, end = Ledger(store, ControlState(), taking(SCHEMA)), [], 0
    for offset, (back, rows) in enumerate(steps):
        start = max(0, end - back)
        seen += kept(book.admit(record(offset, 0, Request(rows, None, "s", start))))
        end = max(end, start + rows)
    assert seen == list(range(end))


requests = st.builds(
    Request,
    st.integers(1, 3),
    st.none() | st.integers(0, 4),
    st.sampled_from([None, "a"]),
    st.integers(0, 9),
)


@given(
    st.lists(
        st.tuples(st.integers(0, KEY_WINDOW), st.lists(requests, min_size=1, max_size=3)),
        max_size=12,
    ),
    st.data(),
)
def test_a_reader_that_starts_from_the_archive_decides_as_one_that_saw_all(store, steps, data):
    log = [record(n, sum(s[0] for s in steps[: n + 1]), *own) for n, (_, own) in enumerate(steps)]
    cut = data.draw(st.integers(0, len(log)))
    first = Ledger(store, ControlState(), taking(SCHEMA))
    entries, files = Archiver(SimpleNamespace(store=store))._store(first, log[:cut])
    sources = {name: at for entry in entries for name, at in entry.sources.items()}
    second = Ledger(
        store, fold(ControlState(), Archived(0, cut, 0, files, sources, 0, 0)), taking(SCHEMA)
    )
    assert [kept(second.admit(r)) for r in log[cut:]] == [kept(first.admit(r)) for r in log[cut:]]


def test_a_record_whose_rows_do_not_fit_is_a_fault(store):
    book = Ledger(store, ControlState(), taking(pa.schema({"other": pa.string()})))
    entry = book.admit(record(0, 0, Request(1, 5)))
    assert (entry.count, entry.keys, "do not fit" in entry.fault) == (0, [], True)


def test_a_hole_in_a_file_is_a_fault_until_it_is_filled(store):
    book = Ledger(store, ControlState(), taking(SCHEMA))
    entries = [book.admit(record(0, 0, Request(2, None, "file:a", at))) for at in (0, 4, 2, 4)]
    assert [kept(entry) for entry in entries] == [[0, 1], [], [2, 3], [4, 5]]
    assert "rows from 2 were lost" in entries[1].fault


def test_a_missing_upload_is_a_fault_and_can_be_sent_again(store):
    book, request = Ledger(store, ControlState(), taking(SCHEMA)), Request(2, 7, "file:a")
    lost = codec.encode(Events([request], file=StoredFile("archive/lost", 0, "")))
    assert (
        "missing"
        in book.admit(SimpleNamespace(offset=0, timestamp=0, value=lost), store.read).fault
    )
    assert kept(book.admit(record(1, 0, request))) == [0, 1]


def test_lost_keys_are_reported_and_stop_nothing(store):
    keys = ArchiveFile(StoredFile("keys/lost", 0, ""), "keys", 1, 0, 1, 0, 0)
    book = Ledger(store, ControlState(files=[keys]), taking(SCHEMA))
    assert ("keys/lost" in book.damage, kept(book.admit(record(0, 0, Request(1, 7))))) == (
        True,
        [0],
    )


def test_rows_that_were_read_before_a_reset_are_refused_after_it(store):
    book, rows = Ledger(store, ControlState(resets=1), taking(SCHEMA)), pa.table({"n": [1]}, SCHEMA)
    sent = (Events([Request(1)], tables.to_bytes(rows), resets=n) for n in (None, 0, 1))
    records = (SimpleNamespace(offset=0, timestamp=0, value=codec.encode(each)) for each in sent)
    entries = list(map(book.admit, records))
    assert [entry.count for entry in entries] == [1, 0, 1]
    assert "before its reset" in entries[1].fault
