"""The records of Oryx's input topic: CSV with backslash escapes, or a JSON array."""

import json
import re
from collections.abc import Sequence

from gemsbok.errors import BadRow
from gemsbok.reading.events import EXACT_JSON

_SPECIAL = '"\\[\r\n'
_UNUSUAL = re.compile(f"[{re.escape(_SPECIAL)}]")
_FIELD = re.compile(
    r'(?:"((?:[^"\\]++|""|\\.)*+)"\s*+|(?!")((?:[^,\\\r\n]++|\\.)*+))(,|\Z)', re.DOTALL
)
_ESCAPE, _ESCAPE_IN_QUOTES = re.compile(r"\\.", re.DOTALL), re.compile(r'\\.|""', re.DOTALL)
# As in Commons CSV, which Oryx reads with. Before any other character, a backslash stays.
_MEANINGS = {'""': '"'} | {
    f"\\{written}": meant
    for written, meant in zip('nrtbf\n\r\t\b\f,"\\', '\n\r\t\b\f\n\r\t\b\f,"\\', strict=True)
}


def as_csv(lines: Sequence[str]) -> bytes:
    """Plain RFC 4180 with a record for each line, or `BadRow`."""
    joined = "".join(lines)
    if not any(each in joined for each in _SPECIAL) and all(map(str.strip, lines)):
        return "\n".join(lines).encode()
    records: list[bytes] = []
    try:
        records.extend(_record(line).encode() for line in lines)
    except ValueError as error:
        raise BadRow(len(records) + 1, str(error)) from None
    return b"\n".join(records)


def without_escapes(line: str) -> str:
    """The same record, for a reader that takes a backslash as it is. Or `ValueError`."""
    return line if "\\" not in line or _is_array(line) else _quoted(_of_csv(line))


def _record(line: str) -> str:
    if line.strip() and not _UNUSUAL.search(line):
        return line
    fields = _of_array(line) if _is_array(line) else _of_csv(line)
    if len(fields) < 2 and not "".join(fields).strip():
        raise ValueError("the line is blank")
    return _quoted(fields)


def _is_array(line: str) -> bool:
    return line.startswith("[") and line.endswith("]")


def _quoted(fields: list[str]) -> str:
    return '"' + '","'.join([field.replace('"', '""') for field in fields]) + '"'


def _of_array(line: str) -> list[str]:
    try:
        values = EXACT_JSON.decode(line)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not a valid JSON array: {error}") from None
    if not all(isinstance(value, str | bool) for value in values):
        raise ValueError("the array holds something other than text and numbers")
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def _of_csv(line: str) -> list[str]:
    fields, at = [], 0
    while found := _FIELD.match(line, at):
        quoted, bare, comma = found.groups()
        text, escape = (bare, _ESCAPE) if quoted is None else (quoted, _ESCAPE_IN_QUOTES)
        fields.append(escape.sub(lambda each: _MEANINGS.get(each[0], each[0]), text))
        if not comma:
            return fields
        at = found.end()
    raise ValueError(f"field {len(fields) + 1} has a stray quote, backslash or line break")
