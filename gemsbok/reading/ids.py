"""Columns of ids and labels, which are text whatever they look like."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.reading.cells import MISSING, Cells, Reader, holds, where
from gemsbok.reading.rules import shown
from gemsbok.reading.tabular import Tabular

_MARKS = pa.array(MISSING)
_MARK_BYTES = b"Nn"  # every mark has one of these
_GROUPED = r"^\d{1,3}([,. \x{a0}\x{202f}]\d{3})*$"
_FLOATS_NOTE = "whole numbers that were written as floats, so 123.0 is read as 123"


class Ids(Reader):
    """Once every piece has been read, call `settle`, and pass the values through `finish`."""

    def __init__(
        self, table: Tabular, column: int, what: str, keep_marks: bool, optional: bool = False
    ) -> None:
        super().__init__(table, column)
        self._what, self._optional = what, optional
        self._marks = table.separator is not None and not keep_marks
        self._whole, self._pointed = True, False

    def read(self, raw: pa.Array) -> Cells:
        if pa.types.is_floating(raw.type):
            return self._read_floats(raw)
        if pa.types.is_integer(raw.type):
            return Cells(raw.cast(pa.string()), {})
        if raw.type != pa.string():
            raise self.wrong_type(raw, "text or numbers")
        faults: dict[int, str] = {}

        def refuse(mask: pa.Array, cause: str) -> None:
            rows = where(mask)
            for at, text in zip(rows.tolist(), raw.take(rows).to_pylist(), strict=True):
                faults[at] = f"the {self._what} {shown(text)} {cause}"

        if self._optional:
            absent = pa.array(["", *(MISSING if self._marks else ())])
            raw = pc.if_else(pc.is_in(raw, absent), None, raw)
        elif self._marks and holds(raw, _MARK_BYTES):
            refuse(pc.is_in(raw, _MARKS), "marks a missing value; --keep-na takes it as an id")
        if self.table.separator and holds(raw, b"\n+"):
            refuse(
                pc.match_substring(raw, "\n"),
                "spans lines, as it would if a closing quote were missing",
            )
            rounded = pc.match_substring_regex(raw, r"^\d[.,]\d+[eE]\+\d+$")
            refuse(rounded, "was written with an exponent, which loses digits; export it as text")
        if faults:
            raw = pc.if_else(np.isin(np.arange(len(raw)), list(faults)), None, raw)
        if self._whole and pc.ascii_is_decimal(raw).false_count:
            whole = pc.match_substring_regex(raw, r"^(-?\d+|-?(0|[1-9]\d*)\.0+|)$")
            if whole.false_count:
                self._whole = False
                if not pc.match_substring_regex(raw, _GROUPED).false_count:
                    self.notes.add("like numbers with thousands separators, but kept as written")
            elif holds(raw, b"."):
                self._pointed = True
        return Cells(raw, faults)

    def _read_floats(self, raw: pa.Array) -> Cells:
        numbers = raw.to_numpy(zero_copy_only=False)
        limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        rounded, missing = np.abs(numbers) >= limit, np.isnan(numbers)
        whole = (numbers == np.floor(numbers)) & ~rounded
        texts = pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=~whole).cast("string")
        if (whole | missing | rounded).all():
            self.notes.add(_FLOATS_NOTE)
        else:
            texts = pc.coalesce(texts, pa.array(numbers, mask=missing).cast(pa.string()))
        cause = "is too large for a float to hold exactly; export the column as text or integers"
        faults = {int(at): f"the {self._what} {numbers[at]} {cause}" for at in rounded.nonzero()[0]}
        return Cells(texts, faults)

    def settle(self) -> None:
        if self._whole and self._pointed:
            self.notes.add(_FLOATS_NOTE)

    def finish(self, values: pa.Array) -> pa.Array:
        if self._whole and self._pointed:
            return pc.list_element(pc.split_pattern(values, ".", max_splits=1), 0)
        return values


class Labels(Reader):
    def read(self, raw: pa.Array) -> Cells:
        if pa.types.is_nested(raw.type):
            raise self.wrong_type(raw, "text")
        texts = raw.cast(pa.string())
        filled = pc.binary_length(texts).cast(pa.bool_())
        return Cells(pc.if_else(filled, texts, None) if filled.false_count else texts, {})
