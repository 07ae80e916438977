"""Tells each column's type from a model's first rows."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadInput
from gemsbok.reading.names import is_name_of
from gemsbok.reading.numbers import NUMERIC
from gemsbok.reading.times import DATE
from gemsbok.table import values
from gemsbok.table.layout import LONGEST_NAME, Declared, Found, Inferred, Names, numbered
from gemsbok.table.settings import MOST_COLUMNS, Task, Type

_CODE = r"^(0\d{2,}|[-+]?\d{16,})$"  # a float would lose its zeros, or its last digits
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_ID_WORDS = {"id", "uuid", "guid", "uid", "identifier"}
_SERIAL_WORDS = {"no", "nr", "number", "key", "code", "serial"}
_INDEX = re.compile(r"unnamed: 0|index|idx|row|row_?(names?|num|number)|#", re.IGNORECASE)
_SAMPLE = 20_000  # values, among which the distinct ones are counted
ENOUGH = 20  # values, below which being all different means nothing
_FEW = 30  # distinct values


@dataclass
class Profile:
    """What is known of a column. Profiles of its pieces add up, in order."""

    filled: int = 0
    numeric: int = 0
    codes: int = 0
    dates: int = 0
    spaces: int = 0
    whole: bool = True
    least: float = math.inf
    most: float = -math.inf
    levels: set[Any] = field(default_factory=set)  # distinct numbers, until they are many
    words: set[str] = field(default_factory=set)  # likewise for the other values
    sample: list[pa.Array] = field(default_factory=list)  # the distinct ones of the first values
    sampled: int = 0

    @classmethod
    def of(cls, column: pa.Array, declared: Declared) -> "Profile":
        self = cls()
        if pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64()):
            found = _array(column.drop_null())
            found = found[~np.isnan(found)]
            self.filled = self.numeric = len(found)
            self.codes = 0 if found.dtype.kind == "f" else (abs(found) >= 10**15).sum()
            self.sample, self.sampled = [pa.array(np.unique(found[:_SAMPLE]))], len(found[:_SAMPLE])
            self._measure(found.astype(float))
            return self
        counted = (column if column.type == pa.string() else values.texts(column)).value_counts()
        words = values.texts(counted.field(0)).fill_null("")
        absent = pa.array([*values.NO_NUMBER, *map(str.lower, declared.missing or ())])
        present = pc.invert(pc.is_in(pc.ascii_lower(words), absent))
        words, counts = words.filter(present), counted.field(1).filter(present).to_numpy()
        self.sample = [words] if len(words) else []
        self.filled = self.sampled = counts.sum()
        try:
            self.numeric, numbers = self.filled, words.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            numeric = _array(pc.match_substring_regex(words, NUMERIC))
            self.numeric, numbers = counts[numeric].sum(), _roughly(words.filter(numeric))
            self.words = set(words.filter(~numeric)[: _FEW + 1].to_pylist())
            self.dates = counts[_array(pc.match_substring_regex(words, DATE))].sum()
            self.spaces = counts @ pc.count_substring(words, " ").to_numpy()
        self._measure(numbers)
        if self.whole and len(numbers):
            self.codes = counts[_array(pc.match_substring_regex(words, _CODE))].sum()
        return self

    def _measure(self, numbers: Any) -> None:
        if len(numbers):
            self.whole = bool((numbers == np.floor(numbers)).all())
            self.least, self.most = numbers.min(), numbers.max()
            self.levels = set(pa.array(numbers[:_SAMPLE]).unique()[: _FEW + 1].to_pylist())
            if len(self.levels) <= _FEW:
                self.levels = set(pa.array(numbers).unique()[: _FEW + 1].to_pylist())

    def add(self, other: "Profile") -> None:
        if self.sampled < _SAMPLE and other.sampled:
            self.sample += other.sample
            self.sampled += other.sampled
        for count in ("filled", "numeric", "codes", "dates", "spaces"):
            setattr(self, count, getattr(self, count) + getattr(other, count))
        self.whole &= other.whole
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        for own, more in ((self.levels, other.levels), (self.words, other.words)):
            if len(own) <= _FEW:
                own |= more

    def is_of_numbers(self) -> bool:
        """Even with typos, which are then bad rows."""
        odd, many = self.filled - self.numeric, len(self.levels) > _FEW
        if odd <= 1:
            return not odd or self.numeric >= 3
        if len(self.words) <= 3 and many:  # such as "unknown" among amounts
            return self.numeric >= odd
        # "3+" among 0, 1 and 2 is a level, and no typo.
        level = not many and odd >= max(5, 3 * len(self.words), self.filled / 50)
        return not level and self.numeric >= 0.9 * self.filled

    def task(self) -> Task | None:
        if not self.is_of_numbers():
            return "classification"
        count = len(self.levels)
        if count == 2 and (self.numeric > 3 or self.levels <= {-1, 0, 1}):
            return "classification"
        spread = count == self.numeric > 2 and self.most - self.least > 100
        return None if self.whole and count <= _FEW and not spread else "regression"

    def found(self, name: str, alone: bool, target: bool) -> Found:
        kind, why = self._type(name, alone)
        # A first request may have no target at all; it is then refused for that.
        task = self.task() if self.filled else "classification"
        listed = target and not self.numeric and 0 < sum(map(len, self.words)) < 1000
        classes = sorted(self.words) if listed and len(self.words) <= _FEW else None
        return Found(name=name, type=kind, why=why, task=task, classes=classes)

    def _type(self, name: str, alone: bool) -> tuple[Type | Literal["undecided"], str | None]:
        if not self.filled:
            return "undecided", None
        numeric = self.is_of_numbers()
        if numeric and not self.whole:
            return "number", None
        if not numeric and self.dates >= 0.9 * self.filled:
            return "ignore", "it holds dates"
        distinct = len(pa.chunked_array(map(values.texts, self.sample)).unique())
        unique = self.filled >= ENOUGH and distinct >= 0.9 * self.sampled
        words = [word.lower() for word in _WORDS.findall(name)] or [""]
        if {words[0], words[-1]} & _ID_WORDS or _is_run_together_id(name):
            if distinct > min(self.sampled / 2, 1000):
                return "ignore", "its name and values are those of an identifier"
            return "category", None
        serial = unique and words[-1] in _SERIAL_WORDS
        if serial or (_INDEX.fullmatch(name) and distinct == self.sampled):
            return "ignore", "its name and values are those of an identifier"
        if numeric and not self.codes:
            dense = distinct == self.sampled and self.most - self.least + 1 == self.numeric
            if dense and not alone and self.filled >= (ENOUGH if self.least in (0, 1) else 500):
                return "ignore", "it counts the rows"
            return "number", None
        if self.spaces >= 4 * self.filled and distinct > self.sampled / 2:
            return "text", None
        if unique:
            return "ignore", "nearly every value is different, like an identifier"
        return "category", None


def _array(column: pa.Array) -> Any:
    return column.to_numpy(zero_copy_only=False)


def _roughly(words: pa.Array) -> Any:
    """Numbers in any locale, well enough to tell whether they are whole and how many differ."""
    with suppress(pa.ArrowInvalid):
        return words.cast(pa.float64()).to_numpy()
    for pattern, better in (
        (r"[eE].*|[^-\d.,]|-$", ""),
        (r"^(-?[1-9]\d{0,2}),(\d{3})$", r"\1\2"),
        (r"[.,](\d{3})[.,](\d{3})\b", r"\1\2"),
        (r"[.,](\d{2,3}[.,])", r"\1"),
        (",", "."),
    ):
        words = pc.replace_substring_regex(words, pattern, better)
    plain = pc.match_substring_regex(words, r"^-?(\d+\.?\d*|\.\d+)$")
    return words.filter(plain).cast(pa.float64()).to_numpy()


def _is_run_together_id(name: str) -> bool:
    """`userid` is one, and `paid` is not."""
    return name.lower().endswith("id") and (is_name_of("user", name) or is_name_of("item", name))


def check_width(count: int) -> None:
    if count > MOST_COLUMNS:
        raise BadInput(f"a table has at most {MOST_COLUMNS:,} columns; this one has {count:,}")


def propose(
    names: Sequence[str] | None, profiles: Sequence[Profile], declared: Declared
) -> Inferred:
    """`names` are those of a header or of keys, if the rows have any."""
    check_width(len(profiles))
    if names is None:
        known = declared.columns
        names = known if known and len(known) == len(profiles) else numbered(len(profiles))
    elif declared.columns:
        try:
            placed = dict(zip(Names(declared.columns).places(names), profiles, strict=True))
        except ValueError as error:
            if len(names) != len(declared.columns):  # or else the settings rename them
                raise BadInput(f"{error}, among the `columns` of the settings") from None
        else:
            names = declared.columns
            profiles = [placed.get(at, Profile()) for at in range(len(names))]
    names = [name.encode(errors="replace").decode().strip() for name in names]
    if not names or not all(0 < len(name) <= LONGEST_NAME for name in names):
        raise BadInput(f"the first rows need columns with names of 1 to {LONGEST_NAME} characters")
    alone = len(names) - (declared.target is not None) == 1
    target = Names(declared.columns or names).get(declared.target or "")
    pairs = enumerate(zip(names, profiles, strict=True))
    return Inferred(columns=[each.found(name, alone, at == target) for at, (name, each) in pairs])
