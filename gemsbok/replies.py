"""The shapes of answers, as Oryx writes them in text and in JSON."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import orjson


@dataclass(frozen=True)
class Shape:
    text: Callable[[Any], str]
    plain: Callable[[Any], Any]  # what is written as JSON
    schema: dict[str, Any]

    def render(self, value: Any, as_json: bool) -> bytes:
        return orjson.dumps(self.plain(value)) if as_json else self.text(value).encode()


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


def _pairs(name: str, kind: str) -> Shape:
    def text(pairs: Iterable[tuple[str, float]]) -> str:
        return "".join([f"{_cell(key)},{number_text(value)}\n" for key, value in pairs])

    fields = {"id": {"type": "string"}, name: {"type": kind}}
    return Shape(
        text,
        lambda pairs: [{"id": key, name: value} for key, value in pairs],
        _array({"type": "object", "properties": fields}),
    )


def _same(value: Any) -> Any:
    return value


SCORES = _pairs("value", "number")
COUNTS = _pairs("count", "integer")
STRINGS = Shape(
    lambda texts: "".join([_cell(text) + "\n" for text in texts]), _same, _array({"type": "string"})
)
NUMBERS = Shape(
    lambda values: "".join([number_text(value) + "\n" for value in values]),
    _same,
    _array({"type": "number"}),
)
NUMBER = Shape(lambda value: number_text(value) + "\n", _same, {"type": "number"})
TALLY = Shape(
    lambda tally: "{" + ", ".join([f"{key}={count}" for key, count in tally.items()]) + "}",
    _same,
    {"type": "object", "additionalProperties": {"type": "integer"}},
)
