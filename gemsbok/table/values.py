"""What a cell means. The functions of one value are the rules, and those of a column obey them."""

import math
import unicodedata
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.reading.cells import MISSING, Cells, each_distinct, without_nan
from gemsbok.reading.rules import shown

# With all that pandas takes for missing, so that a file and its DataFrame agree.
MARKS = frozenset(
    {*MISSING, "?", "#NA", "#N/A N/A", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
NO_NUMBER = frozenset({"", "-", "--", "–", "—", ".", *map(str.lower, MARKS)})  # in any letter case
FLAGS = {"true": 1.0, "false": 0.0}

Marks = frozenset[str]
Key = str | float


def text(value: Any) -> str | None:
    """A value as it is stored in a column that is not of numbers."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, float):
        return None if math.isnan(value) else repr(value).removesuffix(".0")
    if isinstance(value, int):
        return str(value).lower()
    if value is not None:
        raise ValueError(f"{shown(value)} is not one number or text")
    return None


def number(value: Any, marks: Marks) -> float:
    """NaN if it is missing, and a `ValueError` if it is no finite number."""
    try:
        found = float(value)
    except (ValueError, TypeError, OverflowError):
        word = text(value) or ""
        if word in marks or word.lower() in NO_NUMBER:
            return math.nan
        if word.lower() in FLAGS:
            return FLAGS[word.lower()]
    else:
        if math.isinf(found):
            raise ValueError(f"{shown(text(value))} is not a finite number")
        if not (isinstance(value, str) and "_" in value):
            return found
    raise ValueError(f"{shown(text(value))} is not a number")


def key(word: str) -> Key:
    """Equal for all spellings of one category, such as 1, 1.0, 01 and true."""
    with suppress(ValueError):
        if not math.isnan(found := number(word, MARKS)):
            return int(word) if word.lstrip("+-").isdecimal() else found
    return normal(word)


def normal(word: str) -> str:
    """Without differences that cannot be seen: kinds of spaces, and ways to write an accent."""
    return unicodedata.normalize("NFC", " ".join(word.replace("\0", "").split()))


def texts(column: pa.Array) -> pa.Array:
    """`text` of each value."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return texts(column.dictionary).take(column.indices)
    if pa.types.is_floating(kind):
        column = without_nan(column.cast(pa.float32()) if kind == pa.float16() else column)
    if pa.types.is_timestamp(kind):  # as a file would have it: no zeros that say nothing
        column = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        return pc.replace_substring_regex(column, r"( 00:00:00)?(\.0+)?$", "", max_replacements=1)
    if kind not in (pa.string(), pa.large_string()):
        return column.cast(pa.string())
    column = pc.utf8_trim_whitespace(column.cast(pa.string()))
    filled = pc.binary_length(column).cast(pa.bool_())
    return pc.if_else(filled, column, None) if filled.false_count else column


def numbers(column: pa.Array, marks: Marks) -> Cells:
    """`number` of each value, with null for NaN."""
    exact = column.type in (pa.float64(), pa.bool_()) or pa.types.is_integer(column.type)
    if not exact and column.type != pa.string():
        column = texts(column)  # a float32 too: 0.1 is meant, not 0.10000000149
    for tidy in (False, True):
        with suppress(pa.ArrowInvalid):
            values = (texts(column) if tidy else column).cast(pa.float64(), safe=False)
            if not pc.is_finite(values).false_count:
                return Cells(values, {})
            if exact and not pc.is_inf(values).true_count:
                return Cells(without_nan(values), {})
    values, faults = each_distinct(column, partial(number, marks=marks), pa.float64())
    return Cells(without_nan(values), faults)


def unmarked(words: pa.Array, marks: Marks) -> pa.Array:
    """With nulls for the marks of a missing value."""
    marked = pc.is_in(words, pa.array(marks, pa.string()))
    return pc.if_else(marked, None, words) if marked.true_count else words


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
