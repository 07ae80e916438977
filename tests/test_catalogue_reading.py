"""Catalogues from files, bodies and DataFrames."""

import gzip
from datetime import date
from decimal import Decimal

import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gemsbok.client import frames
from gemsbok.errors import BadInput
from gemsbok.reading import items
from gemsbok.reading.files import Options
from gemsbok.reading.item_files import from_body
from gemsbok.reading.sending import send_items

PLAIN = """sku,title,price,stock,added,genres,zip
007,"Tent, ""big"" \\ small",1299.50,true,2024-12-31,a|b,01234
8,Mug | blue,3,false,1950-01-02,a,12345
9,,,,,,
"""
LOCAL = """Product export
SKU;title;price;stock;added;genres;zip
007;"Tent, ""big"" \\ small";1.299,50 €;Yes;31.12.2024;a | b;01234

8;Mug | blue;3,00 €;no;02.01.1950;a;12345
9;NULL;N/A;;;;
"""
NAMES = ["title", "price", "stock", "added", "genres", "zip"]
EXPECTED = {
    "007": dict(
        zip(
            NAMES,
            ['Tent, "big" \\ small', 1299.5, True, "2024-12-31", ["a", "b"], "01234"],
            strict=True,
        )
    ),
    "8": dict(zip(NAMES, ["Mug | blue", 3, False, "1950-01-02", ["a"], "12345"], strict=True)),
    "9": dict.fromkeys(NAMES),
}
OBJECTS = [{"id": key} | fields for key, fields in EXPECTED.items()]


def by_id(rows):
    items.check(rows)
    return {row["id"]: orjson.loads(row["fields"]) for row in rows.to_pylist()}


class Receiver:
    def send_item_rows(self, model, rows):
        self.items = by_id(rows)


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, skip_bad=False, **options):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        run.outcome = send_items(client := Receiver(), "m", "file", Options(**options), skip_bad)
        return client.items

    return run


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        LOCAL,
        gzip.compress(PLAIN.replace("\n", "\r\n").encode("utf-8-sig")),
        orjson.dumps(OBJECTS, option=orjson.OPT_INDENT_2),
        b"\n".join(map(orjson.dumps, OBJECTS)),
    ],
    ids=["plain", "local", "gzip", "json", "lines"],
)
def test_spellings_of_one_catalogue_agree(ingest, content):
    assert ingest(content) == EXPECTED


def test_bodies_are_read_as_files_are():
    for body in PLAIN.encode(), orjson.dumps(OBJECTS), b"".join(map(orjson.dumps, OBJECTS)):
        assert by_id(from_body([body])) == EXPECTED


def test_the_report_says_how_it_was_read(ingest):
    ingest(LOCAL + "8;Mug;ask;;;;\n" + "".join(f"1{n};;{n};;;;\n" for n in range(9)))
    told = "\n".join(ingest.outcome.explanation)
    for part in (
        "id: 'SKU'",
        "decimal comma",
        "'ask' and any",
        "day-first",
        "kept as text: 'zip'",
        "1 rows repeat",
    ):
        assert part in told


def test_typed_columns(ingest):
    columns = {
        "product_id": [1.0, 2.0],
        "price": [Decimal("1.50"), None],
        "weight": [0.1, float("nan")],
        "added": [date(2024, 1, 2), None],
        "seen": pd.to_datetime(["2024-01-02 10:00+01:00", None]),
        "tags": [["a\n", None], None],
        "size": [{"eu": 41}, None],
        "id2": ["x", "y"],
    }
    frame = pd.DataFrame(columns)
    first = {"price": 1.5, "weight": 0.1, "added": "2024-01-02", "seen": "2024-01-02T09:00:00Z"}
    first |= {"tags": ["a\n"], "size": {"eu": 41}, "id2": "x"}
    expected = {"1": first, "2": dict.fromkeys(first) | {"id2": "y"}}
    assert by_id(frames.items(frame, Options())) == expected
    assert by_id(frames.items(frame.set_index("product_id"), Options())) == expected
    pq.write_table(pa.Table.from_pandas(frame), sink := pa.BufferOutputStream())
    assert ingest(sink.getvalue().to_pybytes()) == expected


def test_the_id_column(ingest):
    assert ingest("1::Up (2009)::A|B\n2::Heat::C\n")["2"] == {"column2": "Heat", "column3": ["C"]}
    assert ingest("product_name,product_id\nMug,a\n") == {"a": {"product_name": "Mug"}}
    assert ingest("id,handle\n1,mug\n", columns={"item": "handle"}) == {"mug": {"id_2": "1"}}
    assert ingest("id\nmug\n") == {"mug": {}}
    with pytest.raises(BadInput, match="name one with --item"):
        ingest("handle,price\nmug,3\n")
    with pytest.raises(BadInput, match="'sku' and 'isbn' may each be"):
        ingest("sku,isbn\n1,2\n")


def test_doubt_is_refused_until_an_option_settles_it(ingest):
    with pytest.raises(BadInput, match=r"line 2.*--time-format"):
        ingest("id,added\na,01/02/2024\n")
    assert ingest("id,added\na,01/02/2024\n", time_format="day-first") == {
        "a": {"added": "2024-02-01"}
    }
    with pytest.raises(BadInput, match="--decimal"):
        ingest('id,price\na,"$1,234"\n')


def test_bad_rows_stop_the_file_or_are_set_aside(ingest):
    content = "id,price\na,1\n,2\nid,price\nb,3,4\nc,5\n"
    with pytest.raises(BadInput, match=r"line 3: the item id is empty. Nothing"):
        ingest(content)
    assert ingest(content, skip_bad=True) == {"a": {"price": 1}, "c": {"price": 5}}
    mended = ingest.outcome.set_aside.read_text().replace('"id":""', '"id":"d"')
    assert ingest(mended, skip_bad=True) == {"d": {"price": 2}}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('[{"id": "a"}, {"name": "b"}]', "row 2: the key 'id' is missing"),
        ('{"id": 1.5}', "text or an integer"),
        ('{"id": ""}', "empty"),
        ('{"id": "\\ud800"}', "row 1"),
        ('{"id": "a"} {', "row 2: not valid JSON"),
        ("[1]", "a JSON object"),
        ('{"id": "a", "x": %s}' % ("[" * 253 + "]" * 253), "cannot be kept"),
        ('{"id": "a", "x": "%s"}' % ("x" * 70_000), "64 KB"),
        ("a,1\nb,2\n", "call it 'id'"),
    ],
    ids=range(9),
)
def test_bad_bodies(body, cause):
    with pytest.raises(BadInput, match=cause):
        items.check(from_body([body.encode()]))
