"""Reads CSV without quotes straight into a matrix, for predictions in bulk.

The kernel knows only plain decimals. It hands each other distinct cell to the rules, once.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from gemsbok import threads
from gemsbok.app import Array
from gemsbok.kernels import kernel, reads, typed, writes

_SLOTS, _BYTES_FOR_A_THREAD = 1 << 14, 500_000
_DONE, _UNUSUAL = -1, -2
_COMMA, _NEWLINE, _RETURN, _SPACE, _MINUS, _POINT, _ZERO = b",\n\r -.0"
_POWERS = np.array([float(10**n) for n in range(19)])
_EXACT = 2**53  # up to here, one division rounds as a full parser does (Clinger 1990)


@kernel(inline="always")
def _byte(data: Array, at: int) -> Any:
    return data[np.uint64(at)]  # unsigned, or each read would test for a negative index


@typed(
    reads("uint8"),
    reads("int64"),
    reads("boolean"),
    "int64",
    writes("float64"),
    writes("int64"),
    reads("float64"),
    writes("int64"),
)
def _scan(
    data: Array,
    inputs: Array,
    numeric: Array,
    width: int,
    out: Array,
    cells: Array,
    meanings: Array,
    progress: Array,
) -> int:
    """Returns a slot whose meaning it needs. `cells` has the start, end and field of each slot."""
    at, row, last = progress[0], progress[1], len(inputs) - 1
    while at < len(data):
        if _byte(data, at) == _NEWLINE:
            at += 1
            continue
        progress[0], progress[1] = at, row
        for field in range(last + 1):
            start, plain, value = at, False, 0.0
            if numeric[field]:
                while _byte(data, at) == _SPACE:
                    at += 1
                negative = _byte(data, at) == _MINUS
                at += negative
                first, point, digits = at, -1, np.int64(0)
                while True:
                    digit = np.int64(_byte(data, at)) - _ZERO
                    if 0 <= digit <= 9:
                        digits = digits * 10 + digit
                    elif _byte(data, at) == _POINT and point < 0:
                        point = at
                    else:
                        break
                    at += 1
                if at - first > 18 or digits > _EXACT:
                    return _UNUSUAL
                plain = at - first > (point >= 0)
                value = digits / _POWERS[at - point - 1] if point >= 0 else float(digits)
                value = -value if negative else value
            code = np.uint64(field)
            if not plain or (
                _byte(data, at) != _COMMA
                and _byte(data, at) != _NEWLINE
                and _byte(data, at) != _RETURN
            ):
                at, plain = start, False
                while (
                    _byte(data, at) != _COMMA
                    and _byte(data, at) != _NEWLINE
                    and _byte(data, at) != _RETURN
                ):
                    code = code * np.uint64(31) + np.uint64(_byte(data, at))
                    at += 1
            end = at
            at += _byte(data, at) == _RETURN and field == last
            if _byte(data, at) != (_NEWLINE if field == last else _COMMA):
                return _UNUSUAL
            at += 1
            if inputs[field] < 0:
                continue
            if not plain:
                slot = np.int64(code * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(50))
                for probe in range(33):
                    if probe == 32:  # the table is crowded
                        return _UNUSUAL
                    known = cells[3 * slot]
                    if known < 0:
                        cells[3 * slot], cells[3 * slot + 1], cells[3 * slot + 2] = (
                            start,
                            end,
                            field,
                        )
                        return int(slot)
                    if cells[3 * slot + 2] == field and cells[3 * slot + 1] - known == end - start:
                        same = 0
                        while same < end - start and data[known + same] == data[start + same]:
                            same += 1
                        if same == end - start:
                            break
                    slot = (slot + 1) % _SLOTS
                value = meanings[slot]
            out[row * width + inputs[field]] = value
        row += 1
    progress[1] = row
    return _DONE


def matrix(
    body: bytes,
    start: int,
    inputs: Sequence[int],
    numeric: Sequence[bool],
    rules: Sequence[Callable[[str], float]],
    check_rows: Callable[[int], None],
) -> Array:
    """Raises `ValueError` at anything unusual, and another reader then decides.

    For each field, `inputs` has its column in the matrix or -1, and `numeric` whether that column
    is of numbers. `rules` are by column. `check_rows` may refuse the number of lines.
    """
    body = body if body.endswith(b"\n") else body + b"\n"
    data, fields = np.frombuffer(body, np.uint8), (np.array(inputs), np.array(numeric), len(rules))
    marks = np.linspace(start, len(body), threads.shares(len(body), _BYTES_FOR_A_THREAD) + 1)
    spans = list(pairwise([start, *(body.index(b"\n", int(at) - 1) + 1 for at in marks[1:])]))
    lines = threads.each(lambda span: np.count_nonzero(data[slice(*span)] == _NEWLINE), spans)
    check_rows(int(sum(lines)))
    # In Arrow's memory, which is used again; NumPy's would be fresh pages each time.
    room = pa.allocate_buffer(8 * int(sum(lines)) * len(rules))
    whole = np.frombuffer(room, np.float64).reshape(-1, len(rules))

    def read(lot: tuple[tuple[int, int], Array]) -> Array:
        (begin, stop), out = lot
        progress = np.array([begin, 0])
        cells, meanings = np.full(3 * _SLOTS, -1), np.empty(_SLOTS)
        while (slot := _scan(data[:stop], *fields, out.ravel(), cells, meanings, progress)) >= 0:
            first, end, field = cells[3 * slot : 3 * slot + 3].tolist()
            meanings[slot] = rules[inputs[field]](body[first:end].decode())
        if slot == _UNUSUAL:
            raise ValueError
        return out[: progress[1]]

    outs = np.split(whole, np.cumsum(lines)[:-1])
    parts = threads.each(read, list(zip(spans, outs, strict=True)))
    return whole if sum(map(len, parts)) == len(whole) else np.concatenate(parts)  # blank lines
