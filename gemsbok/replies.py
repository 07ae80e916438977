"""The shapes of answers, as Oryx writes them in text and in JSON."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

import orjson


@dataclass(frozen=True)
class Shape:
    text: Callable[[Any], str]
    json: Callable[[Any], bytes]
    schema: dict[str, Any]

    def render(self, value: Any, as_json: bool) -> bytes:
        return self.json(value) if as_json else self.text(value).encode()


def number_text(value: float) -> str:
    """A number as Java prints it: `1.0`, `1.0E-5`."""
    if 1e-3 <= abs(value) < 1e7 or not value or isinstance(value, int):
        return repr(value)
    exact = Decimal(repr(value)).normalize()
    if not exact.is_finite():
        return str(exact)
    sign, digits, _ = exact.as_tuple()
    rest = "".join(map(str, digits[1:])) or "0"
    return f"{'-' * sign}{digits[0]}.{rest}E{exact.adjusted()}"


def _cell(text: str) -> str:
    """Quoted only where a CSV reader would otherwise split it or change it."""
    if "," in text or "\n" in text or "\r" in text or text[0] == '"':
        return '"' + text.replace('"', '""') + '"'
    return text


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _in_pieces(render: Callable[[list[str]], Any], texts: Iterable[str]) -> Iterator[Any]:
    """No one call may hold the GIL for long, and there may be millions of ids."""
    rest = iter(texts)
    while piece := list(islice(rest, 10_000)):
        yield render(piece)


def _lines(texts: list[str]) -> str:
    return "".join([_cell(text) + "\n" for text in texts])


def _more_cells(more: dict[str, Any]) -> Iterator[str]:
    """The values of `fields`, then the ids under `because`."""
    for value in more.get("fields", {}).values():
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
        yield "" if value is None or not text else _cell(text)
    yield from map(_cell, more.get("because", ()))


def _pairs(name: str, kind: str) -> Shape:
    """Ids and numbers. A row may end in a dict of further keys for its JSON object."""

    def text(rows: Iterable[tuple[Any, ...]]) -> str:
        return "".join(
            [
                ",".join([_cell(key), number_text(value), *_more_cells(more[0])]) + "\n"
                if more
                else f"{_cell(key)},{number_text(value)}\n"
                for key, value, *more in rows
            ]
        )

    def json(rows: Iterable[tuple[Any, ...]]) -> bytes:
        return orjson.dumps(
            [
                {"id": key, name: value, **more[0]} if more else {"id": key, name: value}
                for key, value, *more in rows
            ]
        )

    fields = {"id": {"type": "string"}, name: {"type": kind}}
    return Shape(text, json, _array({"type": "object", "properties": fields}))


SCORES = _pairs("value", "number")
COUNTS = _pairs("count", "integer")
STRINGS = Shape(
    lambda texts: "".join(_in_pieces(_lines, texts)),
    lambda texts: b"[%b]" % b",".join(_in_pieces(lambda some: orjson.dumps(some)[1:-1], texts)),
    _array({"type": "string"}),
)
NUMBERS = Shape(
    lambda values: "".join([number_text(value) + "\n" for value in values]),
    orjson.dumps,
    _array({"type": "number"}),
)
NUMBER = Shape(lambda value: number_text(value) + "\n", orjson.dumps, {"type": "number"})
RAW = Shape(lambda text: text, str.encode, {"type": "string"})  # unquoted even as JSON
JSON = Shape(lambda value: orjson.dumps(value).decode() + "\n", orjson.dumps, {})
TALLY = Shape(
    lambda tally: "{" + ", ".join([f"{key}={count}" for key, count in tally.items()]) + "}",
    orjson.dumps,
    {"type": "object", "additionalProperties": {"type": "integer"}},
)
