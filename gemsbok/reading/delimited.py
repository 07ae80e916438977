"""CSV and its relatives: finds the separator, title lines and header, then splits the rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gemsbok.errors import BadInput
from gemsbok.reading.content import LONGEST_LINE, Block, Content
from gemsbok.reading.tabular import Broken, Piece, Rows, Tabular

_SEPARATORS = {
    "\t": "tabs",
    "::": "'::'",
    ";": "semicolons",
    ",": "commas",
    "|": "'|'",
    " ": "spaces",
}
_STAND_IN = "\x1f"  # for a separator of several bytes, which no CSV parser takes
_SAMPLE, _MOST_TITLES = 200, 30
_DIGIT = re.compile(r"\d")
_NUMERIC = re.compile(r"[-+]?[\d.,:/ -]*\d")

Record = tuple[int, list[str]]
Judge = Callable[[list[str], list[list[str]]], bool]  # whether a row is the header of those below
Numbers = NDArray[np.int64]  # of lines

csv.field_size_limit(LONGEST_LINE)


class Delimited(Tabular):
    """`is_header` knows a header by its names; failing that, `judge` by its values."""

    separator: str

    def __init__(
        self,
        content: Content,
        is_header: Callable[[list[str]], bool],
        separator: str | None = None,
        header: bool | None = None,
        judge: Judge | None = None,
    ) -> None:
        self._content = content
        lines = _lines(next(content.blocks(quoted=True)).data)[: _SAMPLE * 10]
        declared = re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE)
        if declared:
            lines[0] = "\n"
        self.separator = separator or (declared[1] if declared else _separator(lines, is_header))
        records = _sample(lines, self.separator)
        if not records:
            raise BadInput("the file has no rows")
        judge = (lambda first, below: True) if header else judge or _has_no_numbers
        at = None if header is False else _header(records, is_header, judge)
        self.has_header = at is not None
        if at is None:
            comment = re.compile(rf"\s*$|# |#(?!.*{re.escape(self.separator)})")
            self._skip = len(list(takewhile(comment.match, lines)))
            records = [record for record in records if record[0] > self._skip]
            self.names = [str(number + 1) for number in range(_usual_width(records)[0])]
        else:
            line, self.names = records[at]
            self._skip = line + sum(name.count("\n") for name in self.names)
        self.description = (
            f"text separated by {_SEPARATORS.get(self.separator, repr(self.separator))}, "
            + ("with no header" if at is None else f"with a header on line {records[at][0]}")
        )

    def most_rows(self) -> int:
        return sum(block.lines for block in self._content.blocks(self._skip))

    def pieces(self, wanted: list[int], exact: Collection[int] = ()) -> Iterator[Piece]:
        for block in self._content.blocks(self._skip, quoted=True):
            yield Piece(partial(self._parse, block, wanted), block.done)

    def _parse(self, block: Block, wanted: list[int]) -> Rows:
        numbers = np.arange(block.line, block.line + block.lines)
        return (
            self._parse_regular(block.data, numbers, wanted)
            or self._parse_apart(block.data, numbers, wanted)
            or self._parse_any(block.data, numbers, wanted)
        )

    def _parse_apart(self, data: bytes, numbers: Numbers, wanted: list[int]) -> Rows | None:
        """Keep a few odd lines from slowing all the others, where no row spans lines."""
        lines = pc.split_pattern(pa.array([data[:-1]], pa.binary()), "\n").values
        if b'"' in data and (pc.count_substring(lines, '"').to_numpy() % 2).any():
            return None
        separators = pc.count_substring(lines, self.separator).to_numpy()
        usual = separators == len(self.names) - 1
        usual &= pc.binary_length(lines).to_numpy() > separators * len(self.separator)
        if usual.all() or not usual.any():
            return None
        most = self._parse_regular(_joined(lines.filter(usual)), numbers[usual], wanted)
        if not most:
            return None
        rest = self._parse_any(_joined(lines.filter(~usual)), numbers[~usual], wanted)
        found = np.concatenate([most.lines, rest.lines])
        order = np.argsort(found, kind="stable")
        pairs = zip(most.columns, rest.columns, strict=True)
        return Rows(
            [pa.concat_arrays(pair).take(order) for pair in pairs], found[order], rest.broken
        )

    def _parse_any(self, data: bytes, numbers: Numbers, wanted: list[int]) -> Rows:
        width, kept, lines = len(self.names), [], []
        broken: list[Broken] = []
        texts = _lines(data)
        for at, cells in _records(texts, self.separator, broken):
            if len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
                kept.append(cells)
                lines.append(at)
            else:
                usual = "the header has" if self.has_header else "most rows have"
                cause = f"{len(cells)} field{'s' * (len(cells) > 1)}, where {usual} {width}"
                span = 1 + sum(cell.count("\n") for cell in cells)
                broken.append(Broken(at, cause, "".join(texts[at - 1 : at - 1 + span])[:-1]))
        return Rows(
            [_trimmed(pa.array([cells[at] for cells in kept], pa.string())) for at in wanted],
            numbers[np.array(lines, np.int64) - 1],
            [fault._replace(line=int(numbers[fault.line - 1])) for fault in broken],
        )

    def _parse_regular(self, data: bytes, numbers: Numbers, wanted: list[int]) -> Rows | None:
        """The quick way, for a block in which every line is one full row."""
        separator = self.separator
        if quoted := _is_one_byte(separator) and b'"' in data:
            last = data[data.rfind(b"\n", 0, -1) + 1 :]
            if last.count(b'"') % 2 or f'{separator} "'.encode() in data:
                return None
        if separator == " " and (b"  " in data or b"\n " in data or data.startswith(b" ")):
            return None
        if not _is_one_byte(separator):
            data, separator = data.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN
        names = [str(at) for at in range(len(self.names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, quote_char='"' if quoted else False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[at] for at in wanted],
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != len(numbers):
            return None
        columns = [column.chunk(0) for column in table.combine_chunks().columns]
        if b" " in data or (separator != "\t" and b"\t" in data):
            columns = [_trimmed(column) for column in columns]
        filled = np.zeros(len(numbers), bool)
        for column in columns:
            filled |= pc.binary_length(column).to_numpy() > 0
            if filled.all():
                return Rows(columns, numbers, [])
        return None


def _is_one_byte(separator: str) -> bool:
    return len(separator.encode()) == 1


def _joined(lines: pa.Array) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(whole, b"\n")[0].as_py()) + b"\n"


def _trimmed(column: pa.Array) -> pa.Array:
    return pc.ascii_trim(column, " \t")


def _lines(data: bytes) -> list[str]:
    return list(map(bytes.decode, data.splitlines(keepends=True)))


def _records(lines: list[str], separator: str, broken: list[Broken]) -> Iterator[Record]:
    """Each record that is not blank, with its line. A misquoted line is added to `broken`."""
    if not _is_one_byte(separator):
        split = enumerate((line[:-1].split(separator) for line in lines), 1)
        yield from (record for record in split if "".join(record[1]).strip())
        return
    done = 0
    while done < len(lines):
        start, rest = done, map(lines.__getitem__, range(done, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield done + 1, cells
                done = start + reader.line_num
        except csv.Error:
            cause = "a field opens a double quote and does not end with one"
            broken.append(Broken(done + 1, cause, lines[done][:-1]))
            done += 1


def _sample(lines: list[str], separator: str) -> list[Record]:
    records = islice(_records(lines, separator, []), _SAMPLE)
    return [(line, [cell.strip() for cell in cells]) for line, cells in records]


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """The commonest number of fields, and how many records have it."""
    widths = Counter(len(cells) for _, cells in records)
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _separator(lines: list[str], is_header: Callable[[list[str]], bool]) -> str:
    def merit(separator: str) -> tuple[bool, bool, float, bool, bool, int]:
        records = _sample(lines, separator)
        split = [record for record in records if len(record[1]) > 1]
        width, count = _usual_width(split)
        share = count / max(len(records), 1)
        # Ids, dates and titles hold spaces, and rarely tabs.
        named = any(is_header(cells) for _, cells in split[:_MOST_TITLES])
        likely = separator != " " and (named or len(split) * 2 > len(records))
        # Between semicolons, the commas of 1,5;2,5 separate nothing.
        commas = [cell for _, cells in split for cell in cells if "," in cell]
        decimal = separator == ";" and all(map(_NUMERIC.fullmatch, commas))
        return likely, named, share, separator == "\t", decimal, width

    return max(_SEPARATORS, key=merit)


def _header(
    records: list[Record], is_header: Callable[[list[str]], bool], judge: Judge
) -> int | None:
    width = _usual_width(records)[0]
    for at, (_, cells) in enumerate(records[:_MOST_TITLES]):
        if is_header(cells):
            return at
    # A title fills fewer cells than a header, where only an index column may lack a name.
    full = (
        at for at, (_, cells) in enumerate(records) if sum(map(bool, cells)) >= max(width - 1, 2)
    )
    at = next(full, 0)
    at = at if at < _MOST_TITLES else 0
    first = records[at][1]
    below = [cells for _, cells in records[at + 1 :] if len(cells) == len(first)]
    return at if judge(first, below) else None


def _has_no_numbers(first: list[str], below: list[list[str]]) -> bool:
    if below and not any(map(_NUMERIC.fullmatch, first)):
        for name, column in zip(first, zip(*below, strict=True), strict=True):
            kind = _NUMERIC.fullmatch if _DIGIT.search("".join(first)) else _DIGIT.search
            if name and sum(map(bool, map(kind, column))) >= 0.9 * len(column):
                return True
    return False
