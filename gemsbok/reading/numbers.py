"""Columns of numbers, with either decimal mark and any grouping of thousands, and of flags."""

import re
import unicodedata
from contextlib import suppress

import pyarrow as pa

from gemsbok.reading.cells import (
    Cells,
    Once,
    Reader,
    each_distinct,
    first_match,
    holds,
    without_missing,
    without_nan,
)
from gemsbok.reading.rules import shown
from gemsbok.reading.tabular import Tabular

# As any locale writes them. Whether one can be read is for the reader to say.
NUMERIC = (
    r"^[-+−(]?[$€£¥]? ?[-−]?((\d+|\d{1,3}([., '’\x{a0}\x{202f}]\d{2,3})*[., '’\x{a0}\x{202f}]\d{3})"
    r"([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?[ \x{a0}\x{202f}]?[%$€£¥]?[-)]?$|^[-+]?(?i:inf(inity)?)$"
)
# "1,234" and "1.234" may be a thousand and more, or one and a bit. No other number is in doubt.
_DOUBTFUL = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TELLING = (
    r"^[-+−(]?[$€£¥]? ?(\d*[.,](\d{1,2}|\d{4,})|(0?|\d{4,})[.,]\d{3}|\d+[.,]\d+[eE][-+]?\d+"
    r"|\d{1,3}([., '’\x{a0}\x{202f}]\d{3})+[.,]\d+)[ \x{a0}\x{202f}]?[%$€£¥]?[-)]?$"
)
_SPELLING = {
    mark: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}})([{mark}]\d*)?"
        rf"|[{mark}]\d+)([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class Numbers(Reader):
    """Gives float64. Unless `decimal` is given, the first number that tells settles the mark."""

    def __init__(
        self, table: Tabular, column: int, what: str, decimal: str | Once[str | None] | None = None
    ) -> None:
        super().__init__(table, column)
        self._what = what
        if isinstance(decimal, Once):  # which several columns share
            self._mark = decimal
        else:
            self._mark = Once(lambda: decimal or decimal_mark(table, [column]))

    def read(self, raw: pa.Array) -> Cells:
        kind = raw.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_():
            return Cells(without_nan(raw.cast(pa.float64(), safe=False)), {})
        if kind != pa.string():
            raise self.wrong_type(raw, "numbers")
        with suppress(pa.ArrowInvalid):
            values = raw.cast(pa.float64())
            if not holds(raw, b".") or (self._mark() or self._usual_mark()) == ".":
                return Cells(without_nan(values), {})
        return each_distinct(without_missing(raw), self._parse, pa.float64())

    def _usual_mark(self) -> str | None:
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        return None if self.table.separator == ";" else "."

    def _parse(self, given: str) -> float:
        text = unicodedata.normalize("NFKC", given).replace("−", "-")
        text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)  # as accountants write negatives
        mark = self._mark() if "." in text or "," in text else "."
        if mark is None and _DOUBTFUL.fullmatch(text) and ("," in text or not self._usual_mark()):
            doubt = "may have decimals or thousands; give --decimal point or --decimal comma"
            raise self.ambiguous(given, doubt)
        if not _SPELLING[mark := mark or "."].fullmatch(text):
            other = _SPELLING[".,".replace(mark, "")].fullmatch(text)
            hint = f" in a column whose decimal mark is {mark!r} (see --decimal)" if other else ""
            raise ValueError(f"the {self._what} {shown(given)} is not a number{hint}")
        if mark == ",":
            self.notes.add("with a decimal comma")
        return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))


def decimal_mark(table: Tabular, columns: list[int]) -> str | None:
    """By the first number in these columns that tells."""
    if not (found := first_match(table, columns, _TELLING)):
        return None
    last: str = re.findall("[.,]", found[1])[-1]
    return last if found[1].count(last) == 1 else ".,".replace(last, "")


class Flags(Reader):
    def read(self, raw: pa.Array) -> Cells:
        if pa.types.is_nested(raw.type):
            raise self.wrong_type(raw, "true or false")
        return each_distinct(without_missing(raw.cast(pa.string())), self._parse, pa.bool_())

    def _parse(self, text: str) -> bool:
        if text.lower() not in _FLAGS:
            label = self.table.label(self.column)
            raise ValueError(f"{shown(text)} in {label} is neither true nor false")
        return _FLAGS[text.lower()]
