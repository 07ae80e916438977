"""Rows in requests: every form means the same, and what does not fit is named."""

import csv
import io
import json
import math
import pickle
import subprocess
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gemsbok import TargetSettings, archive, tables, threads
from gemsbok.app import Unsettled
from gemsbok.errors import BadInput, BadRow, TooLarge
from gemsbok.store import Store
from gemsbok.table import bodies, scan
from tests.table_models import Plain, Table, body

NAN = math.nan
NAMES = ["size", "colour", "grade", "kind"]
FIRST = """size,colour,grade,kind
1.5,red,1,a
2,red,1,b
3,red,1,a
4,"New York, NY",2.5,a
5,"New York, NY",2.5,b
6,Zürich,true,a
"""


def model():
    return Table(target="kind", types={"grade": "category"}).post(FIRST)


FEATURES = model().features()
MISSING = [(each, NAN) for each in (None, "", " ", "?", " ?", "NA", "NaN", "null", "None")]
SIZES = st.one_of(
    st.sampled_from([*MISSING, (" 7 ", 7), ("+1e3", 1000), (".5", 0.5), ("n/A", NAN), (True, 1)]),
    st.floats(allow_nan=False, allow_infinity=False).map(lambda x: (x, x)),
    st.integers(-(10**20), 10**20).map(lambda x: (x, float(x))),
)
COLOURS = st.sampled_from(
    [
        *MISSING,
        *[("red", 0), (" red ", 0), ("New York, NY", 1), ("New\xa0York, NY", 1), ("Zürich", 2)],
        *[("Zu\u0308rich", 2), ("Red", 3), ('a "b"', 3), ("two\nlines", 3), ("},{", 3), (5, 3)],
    ]
)
GRADES = st.sampled_from(
    [*MISSING, *[(one, 0) for one in (1, 1.0, "1", "1.0", " 01", True, "TRUE")], (2.5, 1), (3, 2)]
)


def as_csv(rows, mark=","):
    csv.writer(out := io.StringIO(), delimiter=mark).writerows(rows)
    return out.getvalue()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(SIZES, COLOURS, GRADES), min_size=1, max_size=3), st.booleans())
def test_every_form_of_the_same_rows_gives_the_same_matrix(drawn, many):
    drawn = drawn * (700 // len(drawn) if many else 1)
    rows = [[*(cell for cell, _ in row), "a"] for row in drawn]
    expected = np.array([[value for _, value in row] for row in drawn], float)
    objects = [dict(zip(NAMES, row, strict=True)) for row in rows]
    columns = map(bodies.as_array, zip(*rows, strict=True))
    forms = [
        as_csv(rows),
        as_csv(row[::-1] for row in [NAMES, *rows]),
        *(as_csv([NAMES, *rows], mark) for mark in ";\t|"),
        json.dumps(rows),
        json.dumps(objects),
        json.dumps(objects, indent=1),
        "\n".join(map(json.dumps, rows)),
        "\n".join(json.dumps({k: v for k, v in o.items() if v is not None}) for o in objects),
        pa.table(list(columns), NAMES),
    ]
    for form in forms:
        assert_array_equal(FEATURES.many([body(form)]), expected)
        assert_array_equal(FEATURES.matrix(WRITER.from_body([body(form)])), expected)
    for text in (as_csv(rows[:1]).rstrip("\r\n"), json.dumps(rows[0]), json.dumps(objects[0])):
        assert_array_equal(FEATURES.one(text), expected[0])
        assert_array_equal(FEATURES.matrix(WRITER.from_lines([text])), expected[:1])


WRITER = model().app


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_plain_csv_is_read_in_one_scan_to_the_last_bit(end, monkeypatch):
    rng = np.random.default_rng(0)
    sizes = [f"{rng.normal() * 10.0 ** rng.integers(6):.{rng.integers(9)}f}" for _ in range(3000)]
    sizes += ["-", ".", "-.5", "5.", " 7", "7 ", "", "1e3", "+2", "007", "NA", "true", "-0"]
    words = ["red", " red", "Zürich", "", "1", "1.0", *map(str, range(500))]
    lines = [f"{size},{rng.choice(words)},{rng.choice(words[:6])}," for size in sizes]
    expected = list(map(FEATURES.one, lines))
    monkeypatch.setattr(bodies, "cells", None)
    for head in ("\ufeff", f"size,colour,grade,kind{end}"):
        assert_array_equal(FEATURES.many([(head + end.join(lines)).encode()]), expected)


@pytest.mark.parametrize(
    "options", [{}, {"dtype": {"size": "float32", "colour": "category"}}, {"dtype": str}]
)
def test_a_data_frame_predicts_as_its_file(options):
    text = "size,colour,grade,kind\n0.1,None,1,\nNA,red,,\n3,Zürich,2.5,\n"
    frame = pd.read_csv(io.StringIO(text), **options).iloc[[0, 2, 1]]
    found = FEATURES.many([body(pa.Table.from_pandas(frame))])
    assert_array_equal(found, [[0.1, NAN, 0], [3, 2, 1], [NAN, 0, NAN]])
    assert_array_equal(found[[0, 2, 1]], FEATURES.many([text.encode()]))


@pytest.mark.parametrize("before", [0, 250, 2000])
@pytest.mark.parametrize(
    ("good", "bad", "says"),
    [
        ("1,red,1,a", "x,red,1,a", "column 'size': 'x' is not a number"),
        ("1,red,1,a", "1_0,red,1,a", "column 'size': '1_0' is not a number"),
        ("1,red,1,a", "inf,red,1,a", "column 'size': 'inf' is not a finite number"),
        ("1,red,1,a", "1,red,1", "3 fields, .* 4 columns: it ends before 'kind'"),
        ("1,red,1,a", "1,red,1,a,b", "5 fields"),
        ("1,red,1,a", "1;red;1;a", "1 field.*separated by commas"),
        ("1,red,1,a", '1,red,1,"a', "a field opens a double quote"),
        ('{"size":1,"kind":"a"}', '{"color":1}', "unknown column 'color'; the nearest is 'colour'"),
        ('{"size":1,"kind":"a"}', '{"size":1,"SIZE":2}', "the column 'size' is given twice"),
        ('{"size":1,"kind":"a"}', '{"colour":[1]}', "column 'colour': .1. is not one number"),
        ('{"size":1,"kind":"a"}', '{"size":1e999}', "column 'size': 'inf' is not a finite"),
        ('{"size":1,"kind":"a"}', '{"size":', "not valid JSON"),
        ('{"size":1,"kind":"a"}', "null", "a row in JSON is an object"),
    ],
)
def test_a_row_that_does_not_fit_is_named(good, bad, says, before):
    parts = [f"{good}\n".encode(), (f"{good}\n" * (before + 1) + bad).encode()]
    for read in (FEATURES.many, WRITER.from_body):
        with pytest.raises(BadRow, match=f"^row {before + 3}: {says}"):
            read(parts)


@pytest.mark.parametrize("before", [0, 2000])
@pytest.mark.parametrize(
    ("row", "says"),
    [
        ("1,red,1,", "column 'kind': the target has no value"),
        ("1,red,1,NA", "column 'kind': the target has no value: 'NA' marks a missing one"),
        (f"1,{'é' * 50_001},1,a", "column 'colour': the value is longer than 100,000 bytes"),
    ],
    ids=range(3),
)
def test_a_row_to_learn_from_needs_a_target_and_cells_of_a_sane_size(row, says, before):
    with pytest.raises(BadRow, match=f"^row {before + 1}: {says}"):
        WRITER.from_body([("1,red,1,a\n" * before + row).encode()])


def test_a_header_must_have_every_input_but_need_not_have_the_target():
    assert_array_equal(FEATURES.many([b" Grade ,size,colour\n2.5,1,red"]), [[1, 0, 1]])
    with pytest.raises(BadInput, match="the column 'grade' is absent"):
        FEATURES.many([b"size,colour,kind\n1,red,a"])


@pytest.mark.parametrize("before", [0, 2000])
def test_a_decimal_comma_between_semicolons_is_refused_not_misread(before):
    text = "size;colour;grade;kind\n" + "1;red;1;a\n" * before + "1,5;red;1;a"
    for read in (FEATURES.many, WRITER.from_body):
        with pytest.raises(BadRow, match=f"^row {before + 1}: column 'size': '1,5' is not a"):
            read([text.encode()])


@pytest.mark.parametrize("before", [0, 2000])
def test_a_point_between_semicolons_must_be_shown_to_be_decimal(before):
    text = "size;colour;grade;kind\n" + "1;red;1;a\n" * before + "1.234;red;1;a\n"
    for read in (FEATURES.many, WRITER.from_body):
        with pytest.raises(BadInput, match=r"1\.234 may have decimals or thousands"):
            read([text.encode()])
    assert FEATURES.many([f"{text}0.5;red;1;a".encode()])[-2, 0] == 1.234


def test_declared_columns_tell_the_separator_of_a_first_request():
    table = Table(target="y", columns=["a", "y"]).post("y\ta\np, q\t1.5\n")
    assert table.values == {"a": [1.5], "y": ["p, q"]}


def test_the_built_in_apps_take_rows_without_loading_numba():
    code = """
import sys
from gemsbok.apps.forest.app import Forest
from gemsbok.apps.kmeans.app import KMeans
for kind, given in ((Forest, {"target": "y"}), (KMeans, {})):
    settings = kind.Settings(**given)
    app = kind(settings).using(settings, sys.argv[1])
    assert len(app.from_body([b"1.5,p\\n" * 5000])) == 5000
assert "numba" not in sys.modules
"""
    inferred = Table(target="y").post("a,y\n1.5,p\n").app.inferred
    subprocess.run([sys.executable, "-c", code, inferred], check=True)


def test_a_body_without_rows_gives_none_and_settles_nothing():
    assert FEATURES.many([b" \n"]).shape == FEATURES.many([b"[]"]).shape == (0, 3)
    assert Table().post("\n").app.inferred is None


def test_a_few_bytes_cannot_ask_for_a_huge_table(monkeypatch):
    monkeypatch.setattr(bodies, "MOST_CELLS", 100)
    with pytest.raises(TooLarge, match="25 rows"):
        FEATURES.many([b"{}" * 26])


@pytest.mark.parametrize(
    ("first", "says"),
    [
        ("a,y\n1,p\n2,\n", "row 2: column 'y'"),
        ("a,y\n1,p\n2\n", "row 3: 1 field"),
        ("a,z\n1,p\n", "target: unknown column 'y'"),
        ("1,p\n2,q\n", 'they are "0" to "1": write one of these, or name all 2 with columns ='),
        ("a,y\n1,1\n2,2\n3,3\n", 'add task = "classification" or task = "regression"'),
        ("a;y\n1;p\n", "separated by commas"),
        ("A title\na,y\n1,p\n", "row 2: 2 field.*, where the first row has 1"),
    ],
)
def test_a_first_request_that_is_refused_settles_nothing(first, says):
    table = Table(target="y")
    with pytest.raises(BadInput, match=says):
        table.post(first)
    assert table.app.inferred is None


def test_an_apps_own_check_comes_before_the_proposal():
    class Fussy(Plain):
        def check(self, rows):
            if "no" in self.values(rows)["a"].to_pylist():
                raise BadRow(1, "not that")

    app = Fussy(TargetSettings(target="y"))
    with pytest.raises(BadRow, match="not that"):
        app.from_objects([{"a": "no", "y": "p"}])
    with pytest.raises(Unsettled):
        app.from_objects([{"a": "yes", "y": "p"}])


def test_types_can_be_corrected_after_rows_were_stored():
    table = Table().post("id,zip,n\n00012345678901234567,10,x\n00012345678901234568,20,7\n")
    assert table.types == {"id": "ignore", "zip": "number", "n": "category"}
    table.configure(types={"id": "category", "zip": "category", "n": "number"})
    table.post("00012345678901234568,20.0,8")
    features = table.features()
    assert [each.categories for each in features.inputs] == [
        ["00012345678901234568", "00012345678901234567"],
        ["20", "10"],
        None,
    ]
    expected = [[1, 1, NAN], [0, 0, 7], [0, 0, 8]]
    assert_array_equal(features.matrix(table.rows), expected)
    assert_array_equal(np.vstack([features.matrix(rows) for rows in table.stored]), expected)


def test_declaring_columns_later_renames_them_by_position():
    table = Table().post("a,b\n1,2\n")
    table.configure(columns=["x", "y"])
    assert table.post('{"y": 4, "x": 3}', "b,a\n6,5").values == {"x": [1, 3, 5], "y": [2, 4, 6]}
    for columns, says in ((["x"], "name 1 columns, but the rows have 2"), (["b", "a"], "move")):
        table.configure(columns=columns)
        assert says in table.app.about()["problem"]
        assert table.app.fits(table.rows.schema)
        with pytest.raises(BadInput, match=says):
            table.post("1,2")


def test_rare_categories_share_a_code_and_classes_do_not():
    table = Table(target="y").post("a,y\np,None\np,None\nq,low\nr,high\n?,low\n")
    features = pickle.loads(pickle.dumps(table.features(most_categories=1)))
    assert features.target.categories == ["None", "low", "high"]
    assert_array_equal(features.vectors(table.rows), [[0, 0, 1, 1, NAN]])
    assert_array_equal(features.targets(table.rows), [0, 0, 1, 2, 1])


def test_the_marks_of_missing_values_can_be_changed_later():
    table = Table().post("region,n\nNA,1\nEU,2\nunknown,3")
    table.configure(missing=["unknown"])
    assert table.post("NA,unknown", "NA,NA").values == {
        "region": ["NA", "EU", None, "NA", "NA"],
        "n": [1, 2, 3, None, None],
    }


def test_a_column_that_was_empty_at_first_gets_its_type_at_each_build():
    table = Table().post('{"a": 1, "n": null, "c": "", "never": null}')
    assert [each.name for each in table.features().inputs] == ["a"]
    inputs = table.post("2,2.5,x,").features().inputs
    assert [(each.name, each.categories) for each in inputs] == [
        ("a", None),
        ("n", None),
        ("c", ["x"]),
    ]


def test_columns_may_have_the_names_that_the_archive_uses(tmp_path):
    when = [datetime(2024, 1, 31), datetime(2024, 1, 31, 13, 0, 0, 500_000)] * 1000
    table = Table().post(pa.table({"time": when, "position": [1, 2] * 1000}))
    store = Store(str(tmp_path / "store"), "m", tmp_path / "cache")
    file = archive.write(store, archive.with_position(table.rows, [7], [2000]))
    assert table.app.values(archive.read_rows(store, file, None))[:2].to_pydict() == {
        "time": ["2024-01-31", "2024-01-31 13:00:00.500000"],
        "position": [1, 2],
    }


def test_avro_rows_keep_their_times():
    records = [{"values": {"size": 2, "kind": "a"}, "time": time} for time in (5000, None, -1)]
    assert WRITER.from_records(records[:2])["time"].cast("int64").to_pylist() == [5000, None]
    with pytest.raises(BadRow, match="row 3: the time"):
        WRITER.from_records(records)


@pytest.mark.parametrize(
    ("column", "says"),
    [
        (pa.array([[1]]), "column 'size' holds list"),
        (pa.nulls(10**6), "unpacks to too much"),
        (pa.DictionaryArray.from_arrays(np.zeros(10**5, "int8"), ["x" * 10**4]), "too much"),
    ],
    ids=range(3),
)
def test_an_arrow_stream_must_be_flat_and_small(column, says):
    with pytest.raises(BadInput, match=says):
        WRITER.from_upload(tables.to_buffer(pa.table({"size": column})))


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_body_that_is_scanned_in_several_threads_keeps_its_rows_in_order(monkeypatch, gap):
    monkeypatch.setattr(threads, "shares", lambda size, least: 7)
    body = "head\n" + "".join(f"{n},w{n % 3}\n{gap * (n % 9 == 0)}" for n in range(100))
    rules, limit = [float, lambda word: int(word[1])], []
    found = scan.matrix(body.rstrip().encode(), 5, [0, 1], [True, False], rules, limit.append)
    assert found.tolist() == [[n, n % 3] for n in range(100)]
    assert limit == [100 + 11 * len(gap)]
