"""Records of foreign topics become rows or dead letters, one for one."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemsbok import tables
from gemsbok.app import Unsettled
from gemsbok.bus.feeds import feeds
from gemsbok.catalog import create_app
from gemsbok.errors import BadInput, BadSettings, Unavailable
from gemsbok.settings import ModelSettings, Settings, validated
from gemsbok.settings.follow import Follow
from gemsbok_ingest.formats import format_of
from gemsbok_ingest.packer import INLINE, REQUEST_BYTES
from gemsbok_ingest.sifting import sift
from gemsbok_schemas import codec
from tests.foreign import framed, record, registry

SENT = 1_700_000_000_000
CLICK = record("Click", user="long", item="string")


def app_of(name="als", **settings):
    return create_app("m", ModelSettings(app=name, **settings))


def read(values, app=None, step=1, **follow):
    app = app or app_of()
    form = format_of(Follow(topic="t", **follow) if follow else None, app, "follow")
    values = [json.dumps(each) if isinstance(each, dict) else each for each in values]
    values = [each.encode() if isinstance(each, str) else each for each in values]
    records = [
        SimpleNamespace(offset=n * step, timestamp=SENT + n, value=value)
        for n, value in enumerate(values)
    ]
    try:
        letters, pieces = sift(app, form, records, "s", bool(follow))
    except Unsettled as first:
        app = app.using(app.settings, first.proposal)
        letters, pieces = sift(app, form, records, "s", bool(follow))
    rows = tables.concat(rows for rows, _ in pieces)
    times = rows["time"].cast(pa.int64())
    rows = app.values(rows) if app.reads == "rows" else rows.drop_columns("time")
    causes = {each.offset: cause for each, cause in letters}
    assert len(rows) + len(causes) == len(values)
    rows = rows.append_column("time", times).to_pylist()
    return SimpleNamespace(rows=rows, causes=causes, pieces=pieces)


def seen(found, *names):
    return [tuple(row[name] for name in names) for row in found.rows]


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize(
    ("line", "event"),
    [
        ("u,i,2.5,1600000000000\n", ("u", "i", 2.5, False)),
        ("u,i,,1600000000000", ("u", "i", 1, True)),
        (r'a\,b,"say \"x\" ""y""",1', ("a,b", 'say "x" "y"', 1, False)),
        (r"DOMAIN\user,a\\b\tc\n", ("DOMAIN\\user", "a\\b\tc\n", 1, False)),
        ('["a,b", 1.50, 3, 1600000000000]', ("a,b", "1.50", 3, False)),
        ('["u","i",""]', ("u", "i", 1, True)),
        ("[x, é", ("[x", " é", 1, False)),
    ],
)
def test_oryx_lines(line, event, copies):
    found = read([line] * copies, format="oryx")
    assert seen(found, "user", "item", "strength", "delete") == [event] * copies
    assert found.rows[0]["time"] == (1600000000000 if "16000" in line else SENT)


BAD_LINES = ["", " ", "u", "a,b\nc,d", '"a,b', "u,i,x", "u,i,1,-1", ",i", "[1,]", "[]", b"\xff,i"]
BAD_LINES += ['["u","i",null]', '["u",["i"]]', '["\\ud800","i"]', "u,i,1,9999999999999", "a,b\\"]
BAD_OBJECTS = ["", "7", "[]", "{", {"a": 1}, {"user": 1}, {"user": [1], "item": 1}, "[" * 5000]
BAD_OBJECTS += [{"user": 1, "item": 1, key: "x"} for key in ("strength", "time", "delete")]


@given(st.lists(st.integers(0, 40) | st.just(40), min_size=1, max_size=120), st.booleans())
def test_each_record_is_one_row_or_one_dead_letter(picks, lines):
    bad = BAD_LINES if lines else BAD_OBJECTS
    values = [
        bad[pick] if pick < len(bad) else f"{n},i" if lines else {"user": n, "item": "i"}
        for n, pick in enumerate(picks)
    ]
    found = read(values, format="oryx" if lines else "json")
    good = [n for n, pick in enumerate(picks) if pick >= len(bad)]
    assert seen(found, "user", "time") == [(str(n), SENT + n) for n in good]
    requests = [request for _, each in found.pieces for request in each]
    assert [r.start + n for r in requests for n in range(r.rows)] == good
    assert [r.start + n for r in requests for n in range(r.rejected)] == list(found.causes)


@pytest.mark.parametrize("every", [1, 2, 50])
def test_the_work_is_linear_however_many_records_are_bad(every, monkeypatch):
    app, handed = app_of(), []
    real = app.from_lines
    monkeypatch.setattr(app, "from_lines", lambda lines: handed.append(len(lines)) or real(lines))
    found = read(["u,i,1" if n % every else ",i,1" for n in range(2000)], app, format="oryx")
    assert len(found.causes) == 2000 // every
    assert sum(handed) < 6 * 2000


def test_json_is_mapped_by_name_and_path():
    fields = {"user": "who.id", "item": "cart.0", "time": "at", "type": ""}
    found = read(
        [
            {"who": {"id": 7}, "cart": ["a"], "at": "2024-01-01T01:00:00+01:00", "type": {}},
            {"who.id": 10**25 + 1, "cart": [2**63], "Strength": 2, "extra": [1]},
            b'\0\0\0\0\1{"who": {"id": "x"}, "cart": ["b"], "at": 1600000000}',
            {"who": None, "cart": ["a"]},
        ],
        format="json",
        fields=fields,
    )
    assert seen(found, "user", "item", "strength", "time") == [
        ("7", "a", 1, 1704067200000),
        (str(10**25 + 1), str(2**63), 2, SENT + 1),
        ("x", "b", 1, 1600000000000),
    ]
    assert "'user' is missing" in found.causes[3]


def test_a_word_counter_takes_lines_as_they_are_and_text_with_a_time():
    app = app_of("wordcount")
    assert seen(read([r"a\,b c", " "], app, format="oryx"), "text") == [(r"a\,b c",)]
    objects = [{"body": "a b", "time": "1970-01-02"}, {"body": 1}, {"body": "c"}]
    found = read(objects, app, format="json", fields={"text": "body"})
    assert seen(found, "text", "time") == [("a b", 86_400_000), ("c", SENT + 2)]
    late = codec.encode_fields("Line", {"text": "a", "time": 2**62})
    assert "2099" in read([late], app).causes[0]


def test_avro_with_logical_types_from_a_file(tmp_path):
    schema = record(
        "Sale",
        user={"type": "string", "logicalType": "uuid"},
        item="bytes",
        price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        weight="double",
        time=["null", {"type": "long", "logicalType": "timestamp-micros"}],
        more=record("More", day={"type": "int", "logicalType": "date"}),
    )
    (path := tmp_path / "sale.avsc").write_text(json.dumps(schema))
    sale = {"user": UUID(int=1), "item": b"tent", "price": Decimal("2.50"), "weight": float("nan")}
    sale |= {"time": datetime(1971, 1, 1, 0, 0, 0, 5000, UTC), "more": {"day": date(1970, 1, 3)}}
    good, timeless = framed(7, schema, sale), framed(7, schema, sale | {"time": None})
    values = [good, timeless, good[:-1], good + b"x", b"text!", b"", framed(8, schema, sale)]
    found = read(values, format="avro", schemas={7: path}, fields={"strength": "price"})
    event = str(UUID(int=1)), "tent", 2.5
    assert seen(found, "user", "item", "strength", "time") == [
        (*event, 365 * 86_400_000 + 5),
        (*event, SENT + 1),
    ]
    says = ["does not fit", "1 bytes more", "a zero", "a zero", "schema id 8"]
    assert all(part in cause for part, cause in zip(says, found.causes.values(), strict=True))
    dated = read(values[-1:], format="avro", schemas=path, fields={"time": "more.day"})
    assert seen(dated, "time") == [(2 * 86_400_000,)]
    weighed = read([good], format="avro", schemas=path, fields={"strength": "weight"})
    assert "not a number" in weighed.causes[0]


def test_a_registry_gives_schemas_and_its_own_faults_are_no_dead_letters():
    outer = record("Outer", click="Click")
    reference = {"name": "Click", "subject": "a/b", "version": 2}
    pages = {
        "/schemas/ids/1": {"schema": json.dumps(outer), "references": [reference]},
        "/subjects/a%2Fb/versions/2": {"schema": json.dumps(CLICK)},
        "/schemas/ids/2": {"schema": "message A {}", "schemaType": "PROTOBUF"},
    }
    values = [framed(n, CLICK, {"user": 5, "item": "i"}) for n in (1, 2, 3)]
    with registry(pages) as server:
        follow = server.settings | {"format": "avro"}
        found = read(values, fields={"user": "click.user", "item": "click.item"}, **follow)
        assert seen(found, "user", "item") == [("5", "i")]
        assert "PROTOBUF" in found.causes[1] and "no schema 3" in found.causes[2]
        with pytest.raises(Unavailable, match="registry_password"):
            read(values, **follow | {"registry_password": "wrong"})
        with pytest.raises(Unavailable, match="404"):
            read(values, **follow | {"registry": follow["registry"] + "/elsewhere"})
        server.failure = 503
        with pytest.raises(Unavailable, match="503"):
            read(values, **follow)
    with pytest.raises(Unavailable, match="does not answer"):
        read(values, **follow)


@pytest.mark.parametrize("step", [1, 3])
def test_pieces_fit_a_record_even_when_rows_outgrow_theirs_or_offsets_have_gaps(step):
    app = app_of("kmeans", columns=[f"c{n}" for n in range(100)])
    first = {f"c{n}": 1.5 for n in range(100)}
    found = read([first] + [{"c0": n / 2} for n in range(6000)], app, step, format="json")
    assert len(found.rows) == 6001 and len(found.pieces) > 1
    for rows, requests in found.pieces:
        assert rows.get_total_buffer_size() + REQUEST_BYTES * len(requests) <= INLINE
        assert len(rows) == sum(request.rows for request in requests)
    starts = [r.start + n for _, each in found.pieces for r in each for n in range(r.rows)]
    assert starts == list(range(0, 6001 * step, step))


def test_a_table_infers_its_columns_from_the_good_records():
    lines = ["junk"] + [f"{n / 2},a\\,{n % 2}" for n in range(40)] + ["[0.5, 1, 2]", '[9, "b"]']
    found = read(lines, app_of("kmeans"), format="oryx")
    assert list(found.causes) == [0, 41]
    assert seen(found, "0", "1")[::20] == [(0, "a,0"), (10, "a,0"), (9, "b")]

    objects = [{"x": n / 2, "y": "ab"[n % 2], "meta": {"z": n / 4}} for n in range(40)]
    app = app_of("forest", target="y")
    found = read([{"other": 1}, *objects], app, format="json", fields={"z": "meta.z"})
    assert (list(found.causes), found.rows[1]) == (
        [0],
        {"x": 0.5, "y": "b", "z": 0.25, "time": SENT + 2},
    )
    on_input = [codec.encode_fields("Row", {"values": {"x": 0.5, "y": y}}) for y in ("a", None)]
    assert list(read(on_input, app).causes) == [1]


@pytest.mark.parametrize(("target", "says"), [("why", "the nearest is 'y'"), ("y", "task")])
def test_a_table_s_first_records_wait_while_its_settings_do_not_suit_them(target, says):
    objects = [{"x": n / 2, "y": n % 5} for n in range(100)]
    with pytest.raises(BadInput, match=says):
        read(objects, app_of("forest", target=target), format="json")


def test_records_wait_if_fields_names_a_column_that_turns_out_not_to_exist():
    app = app_of("kmeans")
    form = format_of(Follow(topic="t", format="json", fields={"agee": "a"}), app, "follow")
    with pytest.raises(Unsettled) as first:
        app.from_objects([{"age": 0.5}])
    records = [SimpleNamespace(offset=0, timestamp=SENT, value=b'{"a": 1}')]
    with pytest.raises(BadInput, match="the nearest is 'age'"):
        sift(app.using(app.settings, first.value.proposal), form, records, "s", True)


@pytest.mark.parametrize(
    ("follow", "says"),
    [
        ({"format": "avro"}, "needs registry or schemas"),
        ({"format": "avro", "schemas": "absent.avsc"}, "cannot read absent.avsc"),
        ({"format": "avro", "registry": "http://a:b@127.0.0.1"}, "credentials go in"),
        ({"format": "json", "fields": {"usr": "id"}}, "the nearest is 'user'"),
        ({"format": "oryx", "fields": {"user": "id"}}, "by position"),
        ({"format": "json", "start": "soon"}, '"earliest", "latest" or a time'),
        ({"format": "json", "topic": "gemsbok.m.input"}, "already reads"),
    ],
)
def test_a_mistake_in_follow_names_its_fix(follow, says):
    with pytest.raises(BadSettings, match=says):
        settings = validated(Settings, {"models": {"m": {"follow": [{"topic": "t"} | follow]}}})
        format_of(feeds(settings, "m")[1].follow, app_of(), "follow")
