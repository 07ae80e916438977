"""The contracts. What was released stays readable, by us and by any Avro library."""

import dataclasses
import io
import json

import avro.io
import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from hypothesis import given
from hypothesis import strategies as st

from gemsbok_schemas import catalog, codec, records

# A released file never changes: add `Name.vN.avsc` with the next N, and its fingerprint here.
RELEASED = {
    "Activation": ["80d7f0790382b46a"],
    "ArchiveFile": ["44e692cc2bb0ee1f"],
    "Archived": ["d56da0b206033eb7"],
    "Built": ["885b1ae486e17336", "0a0f827f0e24d862", "61bf0d855992ade4"],
    "Changes": ["a5a399ef66960c2e"],
    "Checkpoint": ["d9c3cca18036bb90"],
    "Command": ["5137b65ea005c833", "5f037a671e0476cb"],
    "Compacted": ["a42d8aa77e0ee6a6"],
    "ControlState": ["fdbc0875c7d765ae", "24cca97a7bc2f1ee", "0303c84a1eec0c22"],
    "DeadLetter": ["9a2d5cf206c86eed"],
    "Erased": ["08953ba1db6e6367"],
    "Evaluation": ["2bee4bbfd34c58ff"],
    "Events": ["6ca5be08c857757c", "5f93881a48c40bbd"],
    "Generation": ["9556754a9b20372a", "45f51598c9ce78e4", "decd391fd5d5ef03"],
    "Heartbeat": ["888d4c238c8d001a"],
    "Hold": ["511b432648c589f0"],
    "Inferred": ["6d0a1cbec3973d11"],
    "Interaction": ["b480e91ca910d872", "416973ee09ffc957"],
    "Line": ["a6fae5348d27f5b1"],
    "LogOpened": ["9d92b2cdd194f52b"],
    "Notice": ["0f21e7a3b501318d"],
    "Outcome": ["76bf8dc421dbbd74"],
    "Progress": ["d90019a999a564e8"],
    "Request": ["b201dfafd1329f14"],
    "Retired": ["7d3505a9efc9907c"],
    "Row": ["8daadd99a6c89a78"],
    "Started": ["076e3223bbfddfa4"],
    "StoredArray": ["605551ec7204f1fe"],
    "StoredFile": ["3f8121823852fc58"],
    "Trial": ["5deb45529a9037fe"],
    "Update": ["f455d2d4cf796a75"],
}
TYPED = [name for name in catalog.names() if hasattr(records, name)]


def parsed(schema):
    return avro.schema.parse(json.dumps(schema))


def compatible(reader, writer):
    result = ReaderWriterCompatibilityChecker().get_compatibility(parsed(reader), parsed(writer))
    return result.compatibility is SchemaCompatibilityType.compatible


def test_no_released_schema_has_changed():
    found = {n: [codec.header(s)[2:].hex() for s in catalog.versions(n)] for n in catalog.names()}
    assert found == RELEASED


@pytest.mark.parametrize("name", catalog.names())
def test_the_newest_version_reads_every_other_and_is_documented(name):
    newest = catalog.versions(name)[-1]
    assert all(compatible(newest, old) for old in catalog.versions(name))
    assert all(part["doc"] for part in [newest, *newest["fields"]])
    assert "logicalType" not in json.dumps(newest)  # libraries disagree on their fingerprints
    assert parsed(newest).fingerprint() == codec.header(newest)[2:]


def test_an_older_version_is_read_as_the_newest_and_an_incompatible_one_is_caught(monkeypatch):
    old = catalog.versions("Line")[-1]
    data = codec.encode_fields("Line", {"text": "a"})
    added = {"name": "language", "type": "string"}
    assert not compatible(old | {"fields": [*old["fields"], added]}, old)
    new = old | {"fields": [*old["fields"], added | {"default": "en"}]}
    monkeypatch.setattr(catalog, "versions", lambda name: [old, new])
    monkeypatch.setattr(catalog, "names", lambda: ["Line"])
    monkeypatch.setattr(codec, "_writer", codec._writer.__wrapped__)
    monkeypatch.setattr(codec, "_readers", codec._readers.__wrapped__)
    assert codec.decode_fields(data) == ("Line", {"text": "a", "time": None, "language": "en"})


@pytest.mark.parametrize("name", TYPED)
def test_a_typed_record_has_its_schemas_fields(name):
    fields = [field.name for field in dataclasses.fields(getattr(records, name))]
    assert fields == [field["name"] for field in catalog.versions(name)[-1]["fields"]]


def test_apache_avro_reads_what_we_write():
    record = records.Events(
        [records.Request(2, -5, "s", 7)], file=records.StoredFile("a/b", 1, "c")
    )
    reader = avro.io.DatumReader(parsed(catalog.versions("Events")[-1]))
    data = codec.encode(record)
    assert reader.read(avro.io.BinaryDecoder(io.BytesIO(data[10:]))) == dataclasses.asdict(record)
    assert codec.decode(data, records.Events) == record


@given(st.sampled_from(catalog.names()), st.binary(max_size=40))
def test_any_bytes_are_a_record_or_a_clear_error(name, tail):
    try:
        found, _ = codec.decode_fields(codec.header(catalog.versions(name)[-1]) + tail)
    except codec.BadRecord as error:
        assert name in str(error)
    else:
        assert found == name
