import gzip
import io
import json
import zipfile
import zlib

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemsbok.errors import BadInput, BadRow, TooLarge, WrongType
from gemsbok.reading.bodies import lines, parts
from gemsbok.reading.events import check, from_csv, from_json, one_event
from gemsbok.reading.rules import PLAIN

FORM = "multipart/form-data; boundary=xyz"
T = 1_700_000_000_000


def rows(table):
    assert table.schema == PLAIN
    table = table.set_column(3, "time", table["time"].cast(pa.int64()))
    return [tuple(row.values()) for row in table.to_pylist()]


def zipped(**files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return out.getvalue()


def form(*contents):
    head = b'--xyz\r\nContent-Disposition: form-data; name="f"\r\n\r\n'
    return b"".join(head + content + b"\r\n" for content in contents) + b"--xyz--\r\n"


@pytest.mark.parametrize(
    ("body", "kind", "encoding", "expected"),
    [
        (b"a", "", "", [b"a"]),
        (b"a", "Text/CSV; charset=utf-8", "identity", [b"a"]),
        (b"a+b", "application/x-www-form-urlencoded", "", [b"a+b"]),
        (gzip.compress(b"a") + gzip.compress(b"b"), "text/csv", "gzip", [b"ab"]),
        (zlib.compress(b"a"), "text/csv", "deflate", [b"a"]),
        (zlib.compress(b"a", wbits=-15), "text/csv", "deflate", [b"a"]),
        (gzip.compress(b"a"), "application/gzip", "", [b"a"]),
        (zipped(x="a", y="b", **{"__MACOSX/x": "z"}), "application/zip", "", [b"a", b"b"]),
        (form(b"a", gzip.compress(b"b"), zipped(x="c")), FORM, "", [b"a", b"b", b"c"]),
        (gzip.compress(form(b"a")), FORM, "gzip", [b"a"]),
    ],
    ids=range(10),
)
def test_bodies_are_unpacked(body, kind, encoding, expected):
    assert parts(body, kind, encoding, 1000) == expected


@pytest.mark.parametrize(
    ("body", "kind", "encoding", "status"),
    [
        (b"a", "image/png", "", WrongType.status),
        (b"a", "text/csv", "br", WrongType.status),
        (b"a", "application/zip", "", 400),
        (b"abc", "text/csv", "gzip", 400),
        (gzip.compress(b"abc")[:-3], "text/csv", "gzip", 400),
        (zlib.compress(b"abc")[:-3], "text/csv", "deflate", 400),
        (zipped(x="a")[:-9], "application/zip", "", 400),
        (form(), FORM, "", 400),
        (form(b"a")[:-9], FORM, "", 400),
        (form(b"a"), "multipart/form-data", "", 400),
        (gzip.compress(bytes(1001)), "text/csv", "gzip", TooLarge.status),
        (zlib.compress(bytes(1001)), "text/csv", "deflate", TooLarge.status),
        (form(gzip.compress(bytes(600)), zipped(x=bytes(600))), FORM, "", TooLarge.status),
    ],
    ids=range(13),
)
def test_bad_bodies_are_refused(body, kind, encoding, status):
    with pytest.raises(BadInput) as caught:
        parts(body, kind, encoding, 1000)
    assert caught.value.status == status


def test_lines_leave_out_blanks_and_keep_parts_apart():
    assert lines([b"\xef\xbb\xbfa b\r\n \n", b"c", b"d"])["text"].to_pylist() == ["a b", "c", "d"]


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("u,i", ("u", "i", 1, None, None, False)),
        ("u,i,", ("u", "i", 1, None, None, True)),
        ("u,i,,5", ("u", "i", 1, 5, None, True)),
        ("007,a/б,-2.5,5,more", ("007", "a/б", -2.5, 5, None, False)),
        ('"a,b","c""\nd", 2', ("a,b", 'c"\nd', 2, None, None, False)),
    ],
)
def test_oryx_lines(text, row, copies):
    body = "\ufeff" + f"{text}\r\n\r\nsome,thing,3\n" * copies
    other = ("some", "thing", 3, None, None, False)
    assert rows(from_csv([body.encode()])) == [row, other] * copies


@pytest.mark.parametrize("good", [1, 200])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"u", "one field"),
        (b"u,i,x", "not a number"),
        (b"u,i,NaN", "not a number"),
        (b"u,i,1e39", "finite"),
        (b"u,i,1,0", "positive"),
        (b"u,i,1,-5", "positive"),
        (b"u,i,1,0x10", "positive"),
        (b"u,i,1,99999999999999999", "1970 to 2099"),
        (b",i", "user id is empty"),
        (b"u," + "é".encode() * 513, "1,024 bytes"),
        (b'u,"i', "not valid CSV"),
        (b"u,\xff", "UTF-8"),
    ],
    ids=range(12),
)
def test_a_bad_line_is_named_across_parts(line, cause, good):
    with pytest.raises(BadRow, match=cause) as caught:
        check(from_csv([b"a,b\n", b"a,b,1,5\n" * good + line]))
    assert caught.value.row == good + 2


@pytest.mark.parametrize("first", [b"user,item", b"userId,movieId", b'{"user":"a","item":"b"}'])
def test_a_header_or_json_is_no_event(first):
    with pytest.raises(BadRow, match=r"row 1: .*(header|JSON)"):
        from_csv([first + b"\na,b"])


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("text", "row"),
    [
        ('"user":"a","item":7,"strength":null', ("a", "7", 1, None, None, False)),
        (f'"user":{2**70},"item":1.10', (str(2**70), "1.10", 1, None, None, False)),
        ('"user":"a","item":"b","type":"x","delete":true', ("a", "b", 1, None, "x", True)),
        ('"user":"a","item":"b","time":1700000000', ("a", "b", 1, T, None, False)),
        ('"user":"a","item":"b","time":1700000000.25', ("a", "b", 1, T + 250, None, False)),
        (f'"user":"a","item":"b","time":{T}999999', ("a", "b", 1, T, None, False)),
        ('"user":"a","item":"b","time":"2023-11-14T23:13:20+01:00"', ("a", "b", 1, T, None, False)),
        ('"user":"a","item":"b","time":"2023-11-14 22:13:20"', ("a", "b", 1, T, None, False)),
    ],
)
def test_json_events(text, row, copies):
    objects = [f"{{{text}}}"] * copies
    for body in ("\n".join(objects), f"[{','.join(objects)}]"):
        assert rows(from_json([body.encode()])) == [row] * copies


@pytest.mark.parametrize("good", [0, 100])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"strenght": 1}, "nearest is 'strength'"),
        ({"user": None}, "'user' is missing"),
        ({"user": True}, "text or a number"),
        ({"item": "\ud800"}, "surrogate"),
        ({"strength": True}, "not a number"),
        ({"time": "yesterday"}, "ISO 8601"),
        ({"delete": 1}, "true or false"),
    ],
)
def test_a_bad_object_is_named(change, cause, good):
    event = {"user": 1, "item": "b", "strength": 2.5}
    with pytest.raises(BadRow, match=cause) as caught:
        check(from_json([json.dumps([event] * good + [event | change]).encode()]))
    assert caught.value.row == good + 1


def outcome(read, body):
    try:
        table = read([body.encode()])
        check(table)
    except BadInput:
        return None
    return rows(table)


VALUES = st.sampled_from(
    ["a", "", "1", "2024-01-31", "2024-01-31T10:00Z", 0, 7, -1, 2**64, T, 1.5, True, None, [], {}]
)
OPTIONAL = dict.fromkeys(["strength", "time", "type", "delete"], VALUES)
IDS = st.sampled_from(["a", 1, 1.5])


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.fixed_dictionaries({"user": IDS, "item": IDS}, optional=OPTIONAL))
def test_json_means_the_same_alone_and_in_bulk(event):
    alone = outcome(from_json, json.dumps(event))
    assert outcome(from_json, json.dumps([event] * 100)) == (alone and alone * 100)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["a", "", " ", "1", "+1", "0", ".5", "1e3", "inf"]), max_size=4))
def test_csv_means_the_same_alone_and_in_bulk(fields):
    line = ",".join(["someone", *fields]) + "\n"
    alone = outcome(from_csv, line)
    assert outcome(from_csv, line * 200) == (alone and alone * 200)


def test_one_event():
    assert rows(one_event("u", "i", " ")) == [("u", "i", 1, None, None, False)]
    assert rows(one_event("u", "i", "2.5\r\nmore")) == [("u", "i", 2.5, None, None, False)]
    assert rows(one_event("u", "i", "", delete=True))[0][-1] is True
    with pytest.raises(BadRow, match="not a number"):
        one_event("u", "i", "NaN")


def test_check_counts_rows_through_chunks_and_slices():
    table = from_csv([b"a,b\n" * 300 + b"a,\n"]).slice(100)
    check(table.slice(0, 200))
    with pytest.raises(BadRow, match="row 251: the item id is empty"):
        check(pa.concat_tables([table.slice(0, 50), table]))
