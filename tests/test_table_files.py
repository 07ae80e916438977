"""Files of tables: what is inferred from the first, and how each is read."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pytest

from gemsbok.errors import BadInput
from gemsbok.reading import content
from tests.table_models import Table

N = 60
VALUES = {"city": ["Köln", "Lyon", None], "price": [1234.5, -2.25, None], "y": ["a", "b", "a"]}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join(",".join(map(str, row)) for row in [columns, *rows]) + "\n"


def cycle(*values):
    return [values[at % len(values)] for at in range(N)]


@pytest.mark.parametrize(
    "data",
    [
        "city,price,y\nKöln,1234.5,a\nLyon,-2.25,b\n,,a",
        '\ufeffSales, 2024\n\ncity,price,y\r\n"Köln","1,234.5",a\r\n,,\r\nLyon, -2.25, b\r\n?,NA,a',
        "Sales;;\ncity;price;y\nKöln;1.234,5;a\nLyon;(2,25);b\nNULL;-;a\n",
        "city\tprice\ty\t\nKöln\t$1,234.50\ta\t\nLyon\t-$2.25\tb\t\n\t\ta\t\n",
        "city|price|y\nKöln|1 234,50 €|a\nLyon|-225%|b\n||a\n",
        gzip.compress("city,price,y\nKöln,1234.5,a\nLyon,-2.25,b\n,,a".encode()),
        '{"city":"Köln","price":1234.5,"y":"a"}\n{"y":"b","city":"Lyon","price":"-2.25"}\n{"y":"a"}',
        json.dumps(pa.table(VALUES).to_pylist(), indent=2),
        pa.table(VALUES | {"__index_level_0__": [5, 3, 9]}),
    ],
    ids=range(9),
)
def test_every_way_to_save_a_table_gives_the_same_rows(data):
    assert Table(target="y").ingest(data).values == VALUES
    later = Table(target="y").post("city,price,y\nx,1,a")
    assert later.ingest(data).app.values(later.stored[1]).to_pydict() == VALUES


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("Id", range(500, 500 + 3 * N, 3), "ignore"),
        ("PassengerId", range(N), "ignore"),
        ("customer_id", [f"c{at // 3 * 2 + at % 2}" for at in range(N)], "ignore"),
        ("userid", range(0, 7 * N, 7), "ignore"),
        ("Order No", range(0, 7 * N, 7), "ignore"),
        ("n", range(1, N + 1), "ignore"),
        ("email", [f"u{at}@example.org" for at in range(N)], "ignore"),
        ("card", range(10**18, 10**18 + 7 * N, 7), "ignore"),
        ("when", cycle("2024-01-31", "2024-02-01 13:00:00", "31/01/2024"), "ignore"),
        ("store_id", cycle(3, 7, 9), "category"),
        ("zip", cycle("01234", "98765"), "category"),
        ("member", cycle("True", "false"), "category"),
        ("children", cycle(*[0, 1, 2] * 3, "3+"), "category"),
        ("fnlwgt", [at * at + 12285 for at in range(N)], "number"),
        ("paid", range(0, 7 * N, 7), "number"),
        ("number_of_reviews", range(0, 7 * N, 7), "number"),
        ("year", range(1950, 1950 + N), "number"),
        ("same", cycle(0), "number"),
        ("flag", cycle(0, 1, "?"), "number"),
        ("review", [f"this is review number {at}" for at in range(N)], "text"),
        ("nothing", cycle("", "NA"), "undecided"),
    ],
)
def test_a_columns_type(name, cells, kind):
    text = text_of(**{name: cells, "other": cycle(0.5, 1.5)})
    assert Table().ingest(text).types[name] == Table().post(text).types[name] == kind


@pytest.mark.parametrize(
    ("cells", "given", "task"),
    [
        (cycle(0, 1), {}, "classification"),
        (cycle(2.5, 4), {}, "classification"),
        (cycle("x", "y", "z"), {}, "classification"),
        (cycle(1, 2, 3), {"task": "classification"}, "classification"),
        (cycle(1, 2, 3), {"types": {"id": "number"}}, "regression"),
        (cycle(0.5, 1, 1.5), {}, "regression"),
        (range(N), {}, "regression"),
    ],
)
def test_the_targets_values_tell_the_task_and_it_is_never_left_out(cells, given, task):
    about = Table(target="id", **given).ingest(text_of(a=range(N), id=cells)).app.about()
    assert about["task"] == task
    assert [column["role"] for column in about["columns"]] == ["input", "target"]


def test_types_come_from_the_whole_file(monkeypatch):
    monkeypatch.setattr(content, "BLOCK", 256)
    late = {"code": cycle(1) + cycle("x", "y"), "n": cycle("") + cycle(1.5)}
    table = Table(target="y").ingest(text_of(**late, y=cycle(0, 1) + cycle(0.5, 7)))
    assert table.types == {"code": "category", "n": "number", "y": "number"}


def test_typos_among_numbers_are_bad_rows_that_can_be_mended():
    text = "line;n;y\n" + "a;1,5;0\nb;2;1\n" * 20 + "c;1O;1\nd;2,5;o\nshort\n"
    table = Table(target="y")
    with pytest.raises(BadInput, match=r"line 42: column 'n': '1O' is not .* types = { n = "):
        table.ingest(text)
    assert table.app.inferred is None
    outcome = table.ingest(text, skip_bad=True).outcome
    assert (outcome.rows, outcome.bad) == (40, 3)
    mended = outcome.set_aside.read_text().replace('"1O"', "10").replace('"o"', "0")
    table.ingest(mended, skip_bad=True)
    assert [cells[40:] for cells in table.values.values()] == [["c", "d"], [10, 2.5], ["1", "0"]]


@pytest.mark.parametrize(
    ("text", "given", "names"),
    [
        ("1,2\n3,4\n", {}, "0 1"),
        ("1,5;2,5\n3,5;4,5\n", {}, "0 1"),
        ("a,1,\nb,2,\n", {}, "0 1"),
        ("x,y\n1,2\n", {}, "x y"),
        ("0,1,2,3,4,5\n" + "5,3,1,2,2,9\n" * 2, {}, "0 1 2 3 4 5"),
        (",0,1,2,3,4,5\n0,5,3,1,2,2,9\n", {}, "Unnamed:_0 0 1 2 3 4 5"),
        ("land,2019,2020\nfr,1.5,2\nde,3,4\n", {}, "land 2019 2020"),
        (",a,a\n0,1,2\n", {}, "Unnamed:_0 a a.1"),
        ("p,x\ne,y\np,y\n", {}, "0 1"),
        ("class,cap\n" + "p,x\ne,y\n" * 10, {}, "class cap"),
        ("class,cap\np,x\n", {"target": "class"}, "class cap"),
        ("hi there\tham\nbuy\tspam\n", {"columns": ["text", "label"]}, "text label"),
        ("Label,Text\nham,hi\n", {"columns": ["text", "label"]}, "text label"),
        ("x,y\n1,2\n", {"columns": ["a", "b"]}, "a b"),
    ],
)
def test_headers_are_told_from_rows(text, given, names):
    table = Table(**given).ingest(text)
    assert [name.replace(" ", "_") for name in table.types] == names.split()
    headless = text.startswith(("1", "a", "p", "hi"))
    assert len(table.rows) == text.count("\n") - (not headless)
    if not {";", "\t"} & set(text):
        assert len(Table(**given).post(text).rows) == len(table.rows)


@pytest.mark.parametrize(
    "text",
    ["name,city\nann,rome\nbo,oslo\n", "k,1,2,3\na,.5,1,1\nb,1,1,1\n", "2019,2020\n1.5,2\n3,4\n"],
)
def test_a_header_in_doubt_is_not_guessed(text):
    with pytest.raises(BadInput, match=r"cannot tell whether .* --header or --no-header"):
        Table().ingest(text)
    assert len(Table().ingest(text, header=True).rows) == 2
    assert len(Table().ingest(text, header=False).rows) == 3


def test_later_files_match_by_name_or_by_position_and_count_once():
    table = Table().ingest("id,a,b\n1,2,x\n")
    for text in (" B ,A\ny,3\n", "9,4,z\n", "9,4,z\n"):
        table.ingest(text)
    assert table.values == {"id": ["1", None, "9"], "a": [2, 3, 4], "b": ["x", "y", "z"]}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("size,colour,yy\n1,x,a\n", "unknown column 'yy'; the nearest is 'y'"),
        ("size,y\n1,a\n", "the column 'colour' is absent"),
        ("size,colour\n1,x\n", "the target 'y' is not among its columns"),
        ("1,x\n", "its rows have 2 fields, where the model has 3 columns"),
        ("size,colour,y\n1,x,\n", "line 2: column 'y': the target has no value"),
        ("size,colour,y\n-inf,x,a\n", "line 2: column 'size': '-inf' is not a finite number"),
        ("size,colour,y\n1,x,a\nsize,colour,y\n", "line 3: the header is repeated"),
        ("size,colour,y\n1,x,a\n2,x,b\n3,,Total\n", "line 4: the last row holds totals"),
        ("size;colour;y\n1.234;x;a\n", "line 2: '1.234' in 'size' may have decimals or thousands"),
        ('[1,"x","a"]\n', "line 1 is a JSON array"),
        (pa.table({"size": [[1]], "colour": ["x"], "y": ["a"]}), "'size' holds list"),
    ],
)
def test_a_file_that_does_not_fit_sends_nothing(text, says):
    table = Table(target="y").post("size,colour,y\n1,x,a")
    with pytest.raises(BadInput, match=says):
        table.ingest(text)
    assert len(table.rows) == 1


def test_a_later_file_reports_classes_that_the_first_lacked():
    table = Table(target="y").ingest("a,y\n1,no\n2,yes\n")
    assert table.ingest("3,no\n").outcome.explanation[1:] == []
    assert table.ingest("3,no\n4,yes.\n").outcome.explanation[1:] == [
        "the model's first rows had the classes 'no', 'yes'; this file adds 'yes.'"
    ]


def test_one_column_settles_the_decimal_mark_for_the_others():
    assert Table().ingest("a;b\n1.234;0,5\n").values == {"a": [1234], "b": [0.5]}


def test_long_numbers_in_json_keep_their_digits():
    table = Table().ingest('{"k":123456789012345678901,"a":1.5}\n')
    assert table.values["k"] == ["123456789012345678901"]


def test_a_file_without_rows_settles_nothing():
    table = Table(target="y").ingest("a,y\n")
    assert (table.outcome.rows, table.app.inferred) == (0, None)
    with pytest.raises(BadInput, match="cannot tell whether 'a,y' is a header"):
        Table().ingest("a,y\n")


def test_a_file_is_read_again_if_another_writer_settled_the_columns_first():
    table = Table()
    propose = table.request

    def too_late(*arguments, **options):
        table.post("b,a\nx,1")
        propose(*arguments, **options)

    table.request = too_late
    assert table.ingest("a,b\n2,007\n").values == {"b": ["x", "007"], "a": [1, 2]}


def test_the_first_files_report_shows_the_columns_and_how_to_keep_one():
    table = Table(target="y").ingest(
        text_of(**{"Row ID": range(N)}, n=cycle(2, 3), c=cycle("x"), y=cycle("a", "b"))
    )
    assert table.outcome.explanation[1:] == [
        "target: 'y', for classification",
        "numbers: 'n'",
        "categories: 'c'",
        "left out: 'Row ID', as its name and values are those of an identifier; "
        'to keep it, set types = { "Row ID" = "category" } or "number"',
    ]
    assert not list(Path().glob("*.bad*"))


def test_the_report_offers_no_number_for_dates_and_warns_of_a_tiny_first_file():
    *_, dates, tiny = Table(target="y").ingest("day,n,y\n2024-01-31,1.5,a\n").outcome.explanation
    assert dates.endswith('set types = { day = "category" }')
    assert tiny.startswith("so few rows may hide an identifier")


def test_a_name_is_not_matched_to_the_nearest_of_numbered_columns():
    table = Table(target="1").ingest("1.5,a\n2.5,b\n")
    with pytest.raises(BadInput, match=r'unknown column .age.; .* "0" to "1"'):
        table.post('{"age": 3}')
