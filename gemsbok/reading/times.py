"""Columns of times: epoch numbers, dates as people write them, and Parquet's own types.

Texts are grouped by shape, which is the text with every digit made a 0. A column has few shapes,
so each is matched once, and NumPy then picks the digits of all its rows from fixed places.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gemsbok.errors import BadInput
from gemsbok.reading.cells import Cells, Once, Reader, each_distinct, text_bytes, without_missing
from gemsbok.reading.rules import END_OF_TIME, shown
from gemsbok.reading.tabular import Tabular

Integers = NDArray[np.int64]

# What looks like a date. Whether it is one is for the reader to say.
DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ]\pL{3,9}[- ,]+\d{2,4}"
    r"|\pL{3,9} \d\d?, \d{4})([T ,]+\d\d?:\d\d.*)?$"
)
_NO_TIME = np.iinfo(np.int64).min
_DAY = 86_400_000
# Each unit's name, its length in milliseconds, and the least number that is taken to be in it.
_UNITS = {
    "s": ("epoch seconds", 1000, 10**8),
    "ms": ("epoch milliseconds", 1, 10**11),
    "us": ("epoch microseconds", 1e-3, 10**14),
    "ns": ("epoch nanoseconds", 1e-6, 10**17),
}
_ORDERS = ("day-first", "month-first")
_FORMATS = (*_UNITS, "excel", *_ORDERS)
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_DAY_NUMBER = r"(?P<day>00?)(?:st|nd|rd|th|\.)?"
_CLOCK = (
    r"(?P<hour>00?):(?P<minute>00)(?::(?P<second>00)(?:[.,](?P<milli>0{1,3})0*)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r" ?(?P<utc>z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<hours>00):?(?P<minutes>00)?)?"
_REST = rf"(?:(?:t|_|:|,? +(?:at )?){_CLOCK}{_ZONE})?"
_SPELLINGS = [
    re.compile(spelling.encode(), re.IGNORECASE)
    for spelling in (
        rf"(?P<year>0000)[-/.](?P<month>00?)[-/.](?P<day>00?){_REST}",
        rf"(?P<first>00?)(?P<by>[-/.])(?P<next>00?)(?P=by)(?P<year>0000|00){_REST}",
        rf"{_WEEKDAY}{_DAY_NUMBER}[-/ ]?{_NAME}[-/, ]*(?P<year>0000|00){_REST}",
        rf"{_WEEKDAY}{_NAME}[- ]+{_DAY_NUMBER}[-, ]+(?P<year>0000){_REST}",
        rf"{_WEEKDAY}{_NAME} +{_DAY_NUMBER} {_CLOCK}{_ZONE} (?P<year>0000)",
        r"(?P<year>0000)(?P<month>00)(?P<day>00)"
        rf"[t ](?P<hour>00)(?P<minute>00)(?P<second>00)?{_ZONE}",
    )
]
_NUMERAL = re.compile(rb"[-+]?0+(\.0*)?([eE][-+]?0+)?")
_SHAPE = bytes.maketrans(b"123456789", b"000000000")


def check_format(form: str | None) -> None:
    if form and form not in _FORMATS and "%" not in form:
        raise BadInput(f"--time-format takes {', '.join(_FORMATS)} or a pattern such as %d.%m.%y")


class Times(Reader):
    """Gives epoch milliseconds. `form` is the value of `--time-format`."""

    def __init__(self, table: Tabular, column: int, form: str | None = None) -> None:
        super().__init__(table, column)
        self._form = form or ""
        self._order = Once(self._find_order)

    def read(self, raw: pa.Array) -> Cells:
        kind = raw.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            self.notes.add("timestamps" if getattr(kind, "tz", None) else "dates, taken as UTC")
            return Cells(raw.cast(pa.timestamp("ms"), safe=False).view(pa.int64()), {})
        if not (kind == pa.string() or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            raise self.wrong_type(raw, "dates")
        if "%" in self._form:
            self.notes.add(f"dates like {self._form}")
            return each_distinct(without_missing(raw.cast("string")), self._by_pattern, pa.int64())
        if kind == pa.string():
            with suppress(pa.ArrowInvalid):
                raw[:1].cast(pa.int64())  # a cast that fails is slow, so try one cell first
                raw = raw.cast(pa.int64())
        if raw.type == pa.string():
            raw = without_missing(raw)
            times = self._from_texts(raw.fill_null("") if raw.null_count else raw)
        else:
            times = self._from_numbers((raw.fill_null(0) if raw.null_count else raw).to_numpy())
        bad = (times < 0) | (times >= END_OF_TIME)
        if not bad.any() and not raw.null_count:
            return Cells(pa.array(times), {})
        empty = raw.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(bad & ~empty)
        faults = dict(zip(rows.tolist(), map(_cause, raw.take(rows).to_pylist()), strict=True))
        return Cells(pa.array(times, mask=bad | empty), faults)

    def moments(self, texts: pa.Array) -> pa.Array:
        """For dates of any year, with null for a text that is none."""
        if "%" in self._form:
            return self.read(texts).values
        times = self._from_texts(texts.fill_null(""))
        return pa.array(times, mask=times == _NO_TIME)

    def _by_pattern(self, text: str) -> int:
        try:
            moment = datetime.strptime(text, self._form)
        except (ValueError, re.error):
            raise ValueError(f"the time {shown(text)} does not fit {self._form}") from None
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)

    def _from_numbers(self, numbers: NDArray[Any]) -> Integers:
        if self._form == "excel":
            self.notes.add("spreadsheet serial dates, taken as UTC")
            return _scaled(np.round((numbers - 25569.0) * 86400), 1000)
        if self._form in _UNITS:
            self.notes.add(_UNITS[self._form][0])
            return _scaled(numbers, _UNITS[self._form][1])
        times = np.full(len(numbers), _NO_TIME)
        least, most = (numbers.min(), numbers.max()) if len(numbers) else (0, 0)
        # From 1973 to 2099, the numbers of one unit are never those of another.
        for name, length, start in _UNITS.values():
            end = END_OF_TIME / length
            if not (most < start or least >= end):
                if start <= least and most < end and (length != 1 or least > 21 * 10**10):
                    self.notes.add(name)
                    return _scaled(numbers, length)
                rows = (numbers >= start) & (numbers < end)
                if length == 1:
                    rows &= ~_is_packed_date(numbers, 10**4)
                if rows.any():
                    self.notes.add(name)
                    times[rows] = _scaled(numbers[rows], length)
        for name, scale in (("yyyymmdd", 1), ("yyyymmddhhmm", 10**4), ("yyyymmddhhmmss", 10**6)):
            if (rows := _is_packed_date(numbers, scale)).any():
                self.notes.add(f"{name}, taken as UTC")
                date, clock = np.divmod(numbers[rows].astype(np.int64) * (10**6 // scale), 10**6)
                times[rows] = _moments(*_in_pairs(date), *_in_pairs(clock))
        return times

    def _from_texts(self, texts: pa.Array) -> Integers:
        times = np.full(len(texts), _NO_TIME)
        data = text_bytes(texts)
        offsets = np.zeros(len(texts) + 1, np.int32)
        np.cumsum(pc.binary_length(texts).to_numpy(), out=offsets[1:])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.tobytes().translate(_SHAPE))]
        shapes = pa.Array.from_buffers(pa.binary(), len(texts), buffers).dictionary_encode()
        codes = shapes.indices.to_numpy()
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
        for shape, rows in zip(shapes.dictionary.to_pylist(), groups, strict=False):
            if _NUMERAL.fullmatch(shape):
                whole = shape.isdigit() and len(shape) < 19
                numbers = texts.take(rows).cast(pa.int64() if whole else pa.float64())
                times[rows] = self._from_numbers(numbers.to_numpy())
            elif match := _spelling(shape):
                cells = np.lib.stride_tricks.sliding_window_view(data, len(shape))[offsets[rows]]
                times[rows] = self._from_spelling(match, cells)
        return times

    def _from_spelling(self, match: re.Match[bytes], cells: NDArray[np.uint8]) -> Integers:
        """`cells` has a row of bytes for each text of the shape that `match` describes."""
        found = {key: value.decode().lower() for key, value in match.groupdict().items() if value}

        def number(field: str) -> Integers:
            value = np.zeros(len(cells), np.int32)
            for at in range(*match.span(field)) if field in found else ():
                value = value * 10 + (cells[:, at] - ord("0"))
            return value.astype(np.int64)

        year, month, day, hour = map(number, ("year", "month", "day", "hour"))
        order = ""
        if "name" in found:
            months = [name.startswith(found["name"]) for name in _MONTHS.split()]
            month += months.index(True) + 1 if any(months) else 0
        elif "first" in found:
            first, second = number("first"), number("next")
            order = self._order_of(found, first, second, cells)
            day, month = (first, second) if order == "day-first" else (second, first)
        if len(found["year"]) == 2:
            year += np.where(year < 70, 2000, 1900)
        if "half" in found:
            hour = np.where(hour > 12, 24, hour % 12 + 12 * (found["half"] == "p"))
        times = _moments(year, month, day, hour, number("minute"), number("second"))
        east = (number("hours") * 60 + number("minutes")) * (-1 if found.get("sign") == "-" else 1)
        shift = number("milli") * 10 ** (3 - len(found.get("milli", ""))) - east * 60_000
        zone = "with their zones" if "utc" in found or "sign" in found else "taken as UTC"
        self.notes.add(f"{order} dates, {zone}".strip())
        return np.where(times == _NO_TIME, _NO_TIME, times + shift)

    def _order_of(
        self, found: dict[str, str], first: Integers, second: Integers, cells: NDArray[np.uint8]
    ) -> str:
        if self._form in _ORDERS:
            return self._form
        options = "give --time-format day-first or --time-format month-first"
        text = cells[0].tobytes().decode()
        if len(found["year"]) == 2:
            raise self.ambiguous(text, f"has a short year; {options}, or a pattern: %y/%m/%d")
        order, place = self._order() or ("day-first" if found["by"] == "." else "", "")
        if not order:
            raise self.ambiguous(text, f"may have the day or the month first; {options}")
        day, month = (first, second) if order == "day-first" else (second, first)
        if len(contrary := np.flatnonzero((month > 12) & (month < 32) & (day <= 12))):
            text = cells[contrary[0]].tobytes().decode()
            raise self.ambiguous(text, f"is not {order}, as {place} is; {options}")
        return order

    def _find_order(self) -> tuple[str, str] | None:
        day, month = "(1[3-9]|2[0-9]|3[01])", "(0?[1-9]|1[0-2])"
        if found := self.first(rf"^\s*({day}[-/.]{month}|{month}[-/.]{day})[-/.]\d{{4}}"):
            place, text = found
            return _ORDERS[not re.match(rf"\s*{day}", text)], place
        return None


@lru_cache(maxsize=4096)
def _spelling(shape: bytes) -> re.Match[bytes] | None:
    matches = (spelling.fullmatch(shape) for spelling in _SPELLINGS if len(shape) < 80)
    return next(filter(None, matches), None)


def _scaled(numbers: NDArray[Any], length: float) -> Integers:
    if numbers.dtype.kind == "f":
        fits = np.abs(numbers) < 2**60 / max(length, 1)
        millis = np.round(np.where(fits, numbers, 0).astype(np.float64) * length)
        return np.where(fits, millis.astype(np.int64), _NO_TIME)
    whole = numbers.astype(np.int64, copy=False)
    return whole // round(1 / length) if length < 1 else whole.clip(-1, END_OF_TIME) * int(length)


def _is_packed_date(numbers: NDArray[Any], scale: int) -> NDArray[np.bool_]:
    return (numbers >= 19700101 * scale) & (numbers < 21000000 * scale)


def _in_pairs(number: Integers) -> tuple[Integers, Integers, Integers]:
    return number // 10_000, number // 100 % 100, number % 100


_MONTH_STARTS = np.arange("0000-01", "10000-02", dtype="datetime64[M]").astype("datetime64[D]")


def _moments(
    year: Integers,
    month: Integers,
    day: Integers,
    hour: Integers,
    minute: Integers,
    second: Integers,
) -> Integers:
    starts, index = _MONTH_STARTS.view(np.int64), year * 12 + month.clip(1, 12) - 1
    days = starts[index] + day - 1
    real = (month >= 1) & (month <= 12) & (day >= 1) & (days < starts[index + 1])
    real &= (hour < 24) & (minute < 60) & (second <= 60)
    return np.where(real, days * _DAY + ((hour * 60 + minute) * 60 + second) * 1000, _NO_TIME)


def _cause(value: object) -> str:
    with suppress(ValueError):
        if 0 <= float(str(value)) < 19700101:
            return (
                f"the time {value} is too small to tell its unit; give --time-format s, ms or "
                "excel (spreadsheet dates), or --time none to leave the column out"
            )
    return (
        f"the time {shown(value)} is not a date from 1970 to 2099 in a known spelling; "
        "--time-format takes a pattern, and --time another column"
    )
