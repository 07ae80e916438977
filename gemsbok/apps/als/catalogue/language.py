"""The language of filters: from a text to a tree of tests, or to an error that shows the place."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from gemsbok.apps.als.catalogue.values import number
from gemsbok.errors import BadInput

LONGEST, DEEPEST, MOST_TESTS = 20_000, 20, 100
_SHOWN = 40  # characters on each side of a fault

_GRAMMAR = r"""
?any: all (_OR all)*
?all: term (_AND term)*
?term: _NOT term                               -> negated
     | "(" any ")"
     | field                                   -> flag
     | field COMPARISON value                  -> compared
     | field [no] _IN values                   -> among
     | field [no] _BETWEEN value _AND value    -> between
     | field _IS [no] NULL                     -> missing
values: "(" value ("," value)* ")" | "[" value ("," value)* "]"
no: _NOT
?field: WORD | DOUBLE_QUOTED | BACKQUOTED
?value: WORD | DOUBLE_QUOTED | QUOTED | NULL

_OR: "or"i
_AND: "and"i
_NOT: "not"i
_IN: "in"i
_BETWEEN: "between"i
_IS: "is"i
NULL: "null"i
COMPARISON: /==?|!=|<>|<=?|>=?/
WORD: /[\w.:+-]+/
QUOTED: /'([^']|'')*'/
DOUBLE_QUOTED: /"([^"]|"")*"/
BACKQUOTED: /`([^`]|``)*`/
%ignore /\s+/
"""
_EXPECTED = {
    "COMPARISON": "a comparison (=, !=, <, <=, >, >=, in, between, is null)",
    "BACKQUOTED": "a field",
    "QUOTED": "a value",
    "_IN": "in or between",
    "NULL": "null",
    "COMMA": "a comma or the end of the list",
    "LSQB": "a list in brackets",
    "RPAR": "and, or, or a closing bracket",
    "_OR": "and, or, or the end",
    "_AND": "and",
}


@dataclass(frozen=True)
class Test:
    """Whether a field has a value at all. A list passes a test if any of its values does."""

    field: str
    at: int  # where the field is named


@dataclass(frozen=True)
class Among(Test):
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Within(Test):
    least: float
    most: float


@dataclass(frozen=True)
class Not:
    part: "Filter"


@dataclass(frozen=True)
class Joined:
    parts: tuple["Filter", ...]
    every: bool  # and, rather than or


Filter = Test | Not | Joined


class _Fault(Exception):
    """Has a cause and a position."""


def pointing(what: str, text: str, at: int, cause: str) -> str:
    """A message whose last line has a mark under the place."""
    start = max(0, at - _SHOWN)
    shown = re.sub(r"\s", " ", text[start : at + _SHOWN])
    return f"{what}: {cause}, at character {at + 1}\n{shown}\n{' ' * (at - start)}^"


@lru_cache(1024)
def parse(text: str, what: str = "filter") -> Filter:
    if len(text) > LONGEST:
        raise BadInput(f"{what}: it is longer than {LONGEST:,} characters")
    try:
        tree: Any = parser().parse(text)
        for count, test in enumerate(tests(tree), 1):
            if count > MOST_TESTS:
                raise _Fault(f"there are more than {MOST_TESTS} tests; use `in`", test.at)
        return tree  # type: ignore[no-any-return]
    except _Fault as fault:
        cause, at = fault.args
    except UnexpectedCharacters as error:
        at, quote = error.pos_in_stream or 0, error.char in "'\"`"
        cause = "this quote is not closed" if quote else f"{error.char!r} has no meaning here"
    except UnexpectedToken as error:
        ended = error.token.type == "$END"
        at = len(text.rstrip()) if ended else error.token.start_pos or 0
        accepted = error.accepts
        wanted = next((text for name, text in _EXPECTED.items() if name in accepted), "the end")
        cause = f"expected {wanted}, not {'the end' if ended else repr(error.token[:_SHOWN])}"
    raise BadInput(pointing(what, text, at, cause))


def tests(tree: Filter, depth: int = 0) -> Iterator[Test]:
    if isinstance(tree, Test):
        yield tree
    elif depth >= DEEPEST:
        while not isinstance(tree, Test):
            tree = tree.part if isinstance(tree, Not) else tree.parts[0]
        raise _Fault(f"it is nested more than {DEEPEST} deep", tree.at)
    else:
        for part in (tree.part,) if isinstance(tree, Not) else tree.parts:
            yield from tests(part, depth + 1)


def _text(token: Token) -> str:
    return token[1:-1].replace(token[0] * 2, token[0]) if "QUOTED" in token.type else str(token)


def _place(field: Token) -> tuple[str, int]:
    return _text(field), field.start_pos or 0


def _bound(token: Token) -> float:
    if math.isnan(found := number(_text(token))):
        with suppress(ValueError):
            found = float(_text(token))
    if not math.isfinite(found):
        raise _Fault("a range takes a number, or a date such as 2024-12-31", token.start_pos)
    return found


def _unless(no: object, tree: Filter) -> Filter:
    return tree if no is None else Not(tree)


@v_args(inline=True)
class _Builder(Transformer[Token, Filter]):
    def any(self, *parts: Filter) -> Filter:
        return Joined(parts, every=False)

    def all(self, *parts: Filter) -> Filter:
        return Joined(parts, every=True)

    def negated(self, part: Filter) -> Filter:
        return Not(part)

    def flag(self, field: Token) -> Filter:
        return Among(*_place(field), ("true",))

    def values(self, *values: Token) -> tuple[Token, ...]:
        return values

    def among(self, field: Token, no: object, values: tuple[Token, ...]) -> Filter:
        texts = tuple(_text(value) for value in values if value.type != "NULL")
        found: Filter = Among(*_place(field), texts)
        if len(texts) < len(values):
            found = self.any(found, Not(Test(*_place(field))))
        return _unless(no, found)

    def between(self, field: Token, no: object, least: Token, most: Token) -> Filter:
        return _unless(no, Within(*_place(field), _bound(least), _bound(most)))

    def missing(self, field: Token, no: object, null: Token) -> Filter:
        return _unless(no, Not(Test(*_place(field))))

    def compared(self, field: Token, sign: Token, value: Token) -> Filter:
        if sign in ("=", "==", "!=", "<>"):
            return self.among(field, None if sign[0] == "=" else sign, (value,))
        bound, far = _bound(value), math.inf if sign[0] == ">" else -math.inf
        bound = bound if "=" in sign else math.nextafter(bound, far)
        return Within(*_place(field), min(bound, far), max(bound, far))


@cache
def parser() -> Lark:
    return Lark(_GRAMMAR, start="any", parser="lalr", lexer="basic", transformer=_Builder())
