import bz2
import gzip
import json
import lzma
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from typer.testing import CliRunner

from gemsbok.cli.ingest import ingest
from gemsbok.errors import BadInput, Unavailable
from gemsbok.reading import content, sending
from gemsbok.reading.files import Options
from tests.test_reading_requests import rows, zipped

T = 1_706_706_000_000  # 2024-01-31 13:00 UTC
MIDNIGHT = T - 13 * 3_600_000


class Server:
    """Counts each source's rows as the real one does, and goes away after `lives` requests."""

    def __init__(self, lives=1000):
        self.tables, self.sources, self.lives = [], {}, lives

    def model(self, name):
        return {"name": name or "default", "reads": "events"}

    def source_rows(self, model, source):
        return self.sources.get(source, 0)

    def send_rows(self, model, table, source, start):
        if len(self.tables) == self.lives:
            raise Unavailable("gone")
        assert start == self.source_rows(model, source)
        self.sources[source] = start + len(table)
        self.tables.append(table)

    def close(self):
        pass

    @property
    def events(self):
        return [row for table in self.tables for row in rows(table)]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(content, "BLOCK", 256)


def send(server, data, skip_bad=False, again=False, reads="events", **options):
    if isinstance(data, pa.Table):
        pq.write_table(data, "f")
    else:
        Path("f").write_bytes(data.encode() if isinstance(data, str) else data)
    return sending.send_file(server, "m", "f", reads, Options(**options), skip_bad, again)


def read(data, **options):
    send(server := Server(), data, **options)
    return server.events


def column(name, cells, **options):
    text = "".join(f"u;i;{cell}\n" for cell in cells)
    at = {"rating": 2, "time": 3}[name]
    return [event[at] for event in read(f"user;item;{name}\n{text}", **options)]


def users(data, **options):
    return [event[0] for event in read(data, **options)]


CSV = "userId,movieId,rating,timestamp\n007,é/1,4.5,1706706000\n8,b,1,1706706001\n"
BODY = CSV.partition("\n")[2]
OBJECTS = [
    {"User ID": "007", "sku": "é/1", "rating": 4.5, "time": "2024-01-31T13:00:00Z"},
    {"User ID": 8, "sku": "b", "rating": 1, "time": 1706706001, "more": {"a": [1]}},
]
SPELLINGS = {
    "plain": CSV,
    "no header": BODY,
    "movielens": BODY.replace(",", "::"),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "spaces": "# a comment\n" + BODY.replace(",", "  "),
    "german": CSV.replace(",", ";").replace(".", ","),
    "german, no header": BODY.replace(",", ";").replace(".", ","),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "blank rows": CSV.replace("\n", "\n\n  \n,,,\n"),
    "padded": CSV.replace(",", " , "),
    "quoted": '"' + CSV.rstrip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "titles": "sep=,\nRatings, by day,,\nExported,2024-02-01\n\n" + CSV,
    "trailing separator": CSV.replace("\n", ",\n"),
    "trailing separator, no header": BODY.replace("\n", ",\n"),
    "recbole": "user_id:token,item_id:token,rating:float,timestamp:float\n" + BODY,
    "json lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "json array": json.dumps(OBJECTS, indent=2),
    "indented objects": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zstd": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "zip": zipped(only=CSV),
    "parquet": pa.table(
        {
            "customer": pa.array(["007", "8"]).dictionary_encode(),
            "product_id": pa.array(["é/1", "b"], pa.large_string()),
            "quantity": [89_638, 0],
            "stars": [Decimal("4.5"), Decimal("1.0")],
            "created_at": pa.array([T * 10**6 + 1, (T + 1000) * 10**6], pa.timestamp("ns", "CET")),
        }
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_events(name):
    assert read(SPELLINGS[name]) == [
        ("007", "é/1", 4.5, T, None, False),
        ("8", "b", 1, T + 1000, None, False),
    ]


@pytest.mark.parametrize(
    ("cell", "form", "expected"),
    [
        *((T * 10**6 // 10**zeros, None, T) for zeros in (0, 3, 6, 9)),
        ("1706706000.25", None, T + 250),
        ("1.706706e9", None, T),
        ("20240131", None, MIDNIGHT),
        ("202401311300", None, T),
        ("20240131130000", None, T),
        ("20240131T130000Z", None, T),
        ("2024-01-31", None, MIDNIGHT),
        ("2024-01-31 13:00:00.1239 UTC", None, T + 123),
        ("2024-01-31T07:30:00.5-05:30", None, T + 500),
        ("2024-01-31 14:00:00+01", None, T),
        ("2024/1/31 1:00 PM", None, T),
        ("1/31/2024 12:00 am", None, MIDNIGHT),
        ("31.01.2024 13:00", None, T),
        ("31-Jan-24", None, MIDNIGHT),
        ("January 31st, 2024", None, MIDNIGHT),
        ("Wed, 31 Jan 2024 13:00:00 GMT", None, T),
        ("Wed Jan 31 13:00:00 +0000 2024", None, T),
        ("01/02/24", "day-first", MIDNIGHT + 86_400_000),
        ("24/01/31 13h", "%y/%m/%d %Hh", T),
        ("45322.541666667", "excel", T),
        ("5", "s", 5000),
    ],
)
def test_times(cell, form, expected):
    assert column("time", [cell], time_format=form) == [expected]


def test_a_late_row_settles_dates_and_decimals_for_the_whole_file(small_blocks):
    assert column("time", ["01/02/2024"] * 99 + ["31/01/2024"])[0] == MIDNIGHT + 86_400_000
    assert column("rating", ["1.250"] * 99 + ["0,5"])[0] == 1250
    assert column("rating", ["1.250"] * 99 + ["0.5"])[0] == 1.25


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "1,000"], [1234.5, 1000]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1\xa0234,5", "1'000"], [1234.5, 1000]),
        (["(2)", "2-", "−2", "２", "1e2"], [-2, -2, -2, 2, 100]),
    ],
)
def test_numbers(cells, expected):
    assert column("rating", cells) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("user,item,date\na,b,01/02/2024", "line 2: '01/02/2024'.*--time-format day-first"),
        ("user,item,date\na,b,13/02/2024\na,b,02/13/2024", "line 3: .*not day-first, as line 2"),
        ("user,item,date\na,b,24/02/13", "short year"),
        ("user,item,date\na,b,2023-02-29", "line 2: the time '2023-02-29' is not a date"),
        ("user,item,date\na,b,2024-01-31 13:00 EST", "line 2: the time"),
        ("user,item,time\na,b,45322", "too small.*excel"),
        ("user,item,time\na,b,", "line 2: .*--empty-time"),
        ("user;item;rating\na;b;1.234", "line 2: '1.234'.*--decimal"),
        ('user,item,rating\na,b,"1,234"', "line 2: '1,234'.*--decimal"),
        ("user;item;rating\na;b;1,5\na;b;1.5", "line 3: .*decimal mark"),
        ("user,item,rating\na,b,", "line 2: .*--empty-strength"),
        ("user,item,rating\na,b,1e39", "line 2: .*finite"),
        ("user,item\nNA,b", "line 2: .*--keep-na"),
        ("user,item\n1.23457E+11,b", "line 2: .*loses digits"),
        ("user,item\na,b\nuser,item", "line 3: the header is repeated"),
        ('user,item,note\na,b,"x\ny"\n\na,,z', "line 5: the item id is empty"),
        ('user,item,note\na,b,"x\nc,d,"y\ne,f,z', "line 2: .*double quote"),
        ("user,item\na,b\na,b,c", "line 3: 3 fields, where the header has 2"),
        ("who,what\n1,2\n3,4", "give --user and --item"),
        ("user,product_id,movie_id\n1,2,3", "'product_id' or 'movie_id'; choose with --item"),
        (b"user,item\na,caf\xe9", "line 2 .*--encoding"),
        (CSV.encode("utf-16"), "--encoding"),
        ('{"user":1,"item":2}\n{"user":1,"item":', "line 2: not valid JSON"),
        ('{"user":1,"item":2}\n{"user":[1],"item":2}', "line 2: 'user' holds a list"),
        ('[{"user":1,"item":2},', "cut short"),
        ('// note\n{"user":1,"item":2}', "comment"),
        (gzip.compress(CSV.encode())[:-9], "cannot unpack"),
        (zipped(a=CSV, b=CSV), "2 files"),
        (b"PAR1\x15\0", "Parquet file is damaged"),
        (pa.table({"user": [2.0**53], "item": [1]}), "row 1: .*too large for a float"),
        ("", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "binary",
)
def test_a_doubtful_file_is_refused_with_its_cause_and_nothing_sent(data, message):
    with pytest.raises(BadInput, match=message):
        send(server := Server(), data)
    assert not server.tables


def test_options_settle_doubts():
    assert read("a,b,\n", empty_strength="delete")[0][2:] == (1, None, None, True)
    assert read("a,b,\n", empty_strength="1")[0][2:] == (1, None, None, False)
    assert column("time", ["", T], empty_time="now") == [None, T]
    assert column("rating", ["1.250"], decimal=",") == [1250]
    assert users("user,item\nNA,b", keep_na=True) == ["NA"]
    assert users("user,item\né,b".encode("utf-16"), encoding="utf-16") == ["é"]
    assert users("user,item\na,b", header=False) == ["user", "a"]
    assert users("a!b\n", separator="!") == ["a"]
    named = {"user": "WHAT", "item": "1", "strength": "n", "time": "none"}
    assert read("who,what,n,time\na,b,3,x", columns=named) == [("b", "a", 3, None, None, False)]


def test_a_third_column_of_times_is_no_strength():
    assert read("a,b,1706706000")[0][2:4] == (1, T)


def test_counts_are_strengths_only_when_named():
    data = "userID\tartistID\tweight\n2\t51\t13883\n"
    assert read(data)[0][2] == 1
    assert read(data, columns={"strength": "weight"})[0][2] == 13883
    assert read(data.replace("13883", "3"))[0][2] == 3


def test_whole_numbers_written_as_floats_are_those_numbers(small_blocks):
    outcome = send(server := Server(), "user,item\n" + "1,a\n" * 99 + "120.0,a\n")
    assert server.events[-1][0] == "120"
    assert "written as floats" in outcome.explanation[1]
    assert users("user,item\n" + "1.0,a\n" * 99 + "1.10,a\n1.1,a")[-3:] == ["1.0", "1.10", "1.1"]
    table = pa.table({"user": [1e15], "item": [2], "date": [date(2024, 1, 31)]})
    assert read(table) == [("1000000000000000", "2", 1, MIDNIGHT, None, False)]


def test_json_numbers_are_their_digits():
    ids = ["1", str(2**70), "1.10"]
    assert users("".join(f'{{"user":{each},"item":1}}\n' for each in ids)) == ids


def test_a_json_key_that_first_appears_late_is_read(small_blocks):
    data = '{"user":1,"item":2}\n' * 99 + '{"user":1,"item":2,"strength":5,"delete":true}\n'
    assert read(data)[-2:] == [("1", "2", 1, None, None, False), ("1", "2", 5, None, None, True)]


def test_quoted_line_breaks_survive_the_ends_of_blocks(small_blocks):
    text = "".join(f'{n},i,"one\r\n""two"",\r\n{"x" * n}"\r\n' for n in range(100))
    assert users("user,item,note\r\n" + text) == list(map(str, range(100)))


def test_bad_rows_are_set_aside_in_a_form_that_can_be_mended(small_blocks):
    good = "a,b,1,31/01/2024\n" * 40
    data = f"user,item,rating,date\n{good}c,d,x,01/02/2024\n{good}e,f\n\ng,h,,01/02/2024\n{good}"
    Path("f.bad.jsonl").write_text("earlier")
    outcome = send(server := Server(), data, skip_bad=True)
    assert (outcome.rows, outcome.bad, Path("f.bad.jsonl").read_text()) == (120, 3, "earlier")
    aside = outcome.set_aside.read_text()
    assert [json.loads(line)["line"] for line in aside.splitlines()] == [42, 83, 85]
    assert json.loads(aside.splitlines()[1])["text"] == "e,f"
    assert send(server, data, skip_bad=True).had == 120

    assert send(server, aside.replace('"x"', "2"), skip_bad=True).bad == 2
    first_of_february = datetime(2024, 2, 1, tzinfo=UTC).timestamp() * 1000
    assert server.events[120:] == [("c", "d", 2, first_of_february, None, False)]


def test_a_file_is_known_by_its_content_and_columns():
    send(server := Server(), CSV)
    assert send(server, gzip.compress(CSV.encode())).had == 2
    assert send(server, CSV, columns={"user": "1"}, time_format="s").had == 2
    assert len(server.events) == 2
    send(server, CSV, again=True)
    send(server, CSV, columns={"strength": "none"})
    assert len(server.events) == 6


def test_an_interrupted_file_resumes_in_even_chunks(small_blocks, monkeypatch):
    monkeypatch.setattr(sending, "CHUNK_ROWS", 300)
    data = "".join(f"{n},i\n" for n in range(1000))
    with pytest.raises(Unavailable):
        send(server := Server(lives=2), data)
    server.lives = 1000
    assert send(server, data).had == 500
    assert list(map(len, server.tables)) == [250] * 4
    assert [event[0] for event in server.events] == list(map(str, range(1000)))


def test_options_that_keep_other_rows_do_not_pass_for_a_resumption():
    data = "a,b,\nc,d,2\n"
    send(server := Server(), data, skip_bad=True)
    with pytest.raises(BadInput, match="kept other rows"):
        send(server, data, empty_strength="1")
    assert len(server.events) == 1


def test_text_is_sent_line_by_line():
    send(server := Server(), 'a, "b\r\n\r\nc', reads="lines")
    assert server.tables[0]["text"].to_pylist() == ['a, "b', "c"]


def test_the_command_takes_globs_and_standard_input_and_goes_on_after_a_refusal(monkeypatch):
    server, app = Server(), typer.Typer()
    monkeypatch.setattr("gemsbok.client.Client", lambda: server)
    app.command()(ingest)
    Path("a.csv").write_text("user,item\n,b\n")
    Path("b.csv").write_text(CSV)
    result = CliRunner().invoke(app, ["*.csv", "-", "b.csv"], input="x,y\n")
    assert result.exit_code == 1
    assert "a.csv: line 2: the user id is empty" in result.stderr
    assert "time: 'timestamp'; epoch seconds; 2024-01-31 to 2024-01-31" in result.stdout
    assert "b.csv: skipped" in result.stdout
    assert [event[0] for event in server.events] == ["007", "8", "x"]


def test_rows_set_aside_stay_bad_until_they_are_mended():
    data = "user,item\na,b\nuser,item\nNA,b\n1.2E+11,b\nc\n"
    outcome = send(Server(), data, skip_bad=True)
    assert outcome.bad == 4
    with pytest.raises(BadInput, match="no row is good"):
        send(Server(), outcome.set_aside.read_bytes(), skip_bad=True)
