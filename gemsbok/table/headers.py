"""Tells a table's header from its first row."""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadInput
from gemsbok.reading.numbers import NUMERIC
from gemsbok.reading.rules import shown
from gemsbok.table.layout import Declared, Layout, Names, numbered
from gemsbok.table.values import FLAGS, NO_NUMBER, key

_YEARS = set(map(str, range(1900, 2100)))


def named(header: Sequence[str]) -> list[str]:
    """Blank and repeated names become what pandas makes of them, so that its DataFrames fit."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for at, cell in enumerate(header):
        name = stem = " ".join(cell.splitlines()).strip() or f"Unnamed: {at}"
        while name in names:
            repeats[stem] = repeats.get(stem, 0) + 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
    return list(names)


def has_names(known: Names, cells: Sequence[str]) -> bool:
    """Whether most of a row is names of columns. Numbers prove little: they may be values."""
    hits = {cell for cell in cells if known.get(cell) is not None}
    worded = any(isinstance(key(cell.strip()), str) for cell in hits)
    if hits and len(cells) == len(known.names) and _is_exactly(known, named(cells)):
        return worded or len(_counting(cells)) > 5 or _YEARS.issuperset(cells)
    return worded and len(hits) > max(1, sum(map(bool, cells)) / 2)


def _is_exactly(known: Names, names: list[str]) -> bool:
    return all(known.get(name) == at for at, name in enumerate(names))


class Headers:
    """`advice` says how the user can settle a doubt."""

    def __init__(self, declared: Declared, layout: Layout | None, advice: str) -> None:
        self._advice, self._settled = advice, layout is not None
        self._known = layout.index if layout else declared.columns and Names(declared.columns)
        given = [declared.target] if declared.target else list(declared.types)
        self._some = Names([name for name in given if not name.isdecimal()])
        self._by_number = bool(given) and not self._some.names

    def by_names(self, cells: list[str]) -> bool:
        if self._known:
            return has_names(self._known, cells)
        return sum(map(bool, cells)) > 1 and any(self._some.get(c) is not None for c in cells)

    def by_values(self, first: list[str], below: list[list[str]]) -> bool:
        """Whether a row without known names is a header, by how it differs from those below."""
        if not below:
            unaided = not (self._known or self._by_number or self._some.names)
            return unaided and all(isinstance(key(c), str) for c in first) and self._doubt(first)
        words = numbers = strangers = 0
        years: list[str] = []
        for cell, *column in zip(first, *below, strict=True):
            column = [each for each in column if each.lower() not in NO_NUMBER]
            if cell.lower() in NO_NUMBER or not column:
                continue
            top, *rest = pc.match_substring_regex(pa.array([cell, *column]), NUMERIC).to_pylist()
            if sum(rest) >= 0.8 * len(rest):
                if cell in _YEARS and not _YEARS.intersection(column):
                    years.append(cell)
                elif top or cell.lower() in FLAGS or cell in column:
                    numbers += 1
                else:
                    words += 1
            elif cell in column:
                numbers += 1  # a value that comes again is as good a sign of data
            elif len(column) >= 5 * len(set(column)):
                strangers += 1
        if len(years) > 1 and all(int(b) - int(a) in (1, 5, 10) for a, b in pairwise(years)):
            return not numbers and (len(years) < len(first) or self._doubt(first))
        numbers += len(years)
        if words > numbers:
            return True
        run = [] if self._settled else _counting(first)
        if len(run) > 5:
            return True
        if len(run) > 2 and not all(row[at].isdecimal() for row in below for at in run):
            return self._doubt(first)
        if numbers:
            return bool(words) and not self._known and not self._by_number and self._doubt(first)
        if strangers > 1:
            return True
        if self._known or self._by_number:
            return bool(strangers) and not self._settled and self._doubt(first)
        return not self._some.names and self._doubt(first)

    def _doubt(self, first: list[str]) -> bool:
        row = shown(",".join(first))
        raise BadInput(f"cannot tell whether {row} is a header or a row; {self._advice}")


def _counting(cells: Sequence[str]) -> list[int]:
    """Where a row's numbers are, if they count up from 0 or 1, as an export's names may."""
    places = [at for at, cell in enumerate(cells) if not isinstance(key(cell.strip()), str)]
    found, counted = [cells[at] for at in places], numbered(len(places) + 1)
    return places if found in (counted[:-1], counted[1:]) else []
