"""A file as checked rows for a model: events from columns, or lines of text."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.reading import rules
from gemsbok.reading.bodies import line_rows, split_lines
from gemsbok.reading.cells import Cells, Reader, where
from gemsbok.reading.columns import choose
from gemsbok.reading.content import Content
from gemsbok.reading.ids import Ids, Labels
from gemsbok.reading.jsonlines import JsonLines
from gemsbok.reading.numbers import Flags, Numbers
from gemsbok.reading.tabular import Piece, Rows, Tabular, in_order
from gemsbok.reading.times import Times

REPEATED = "the header is repeated"
_EMPTY_STRENGTH = "the strength has no value; give --empty-strength 1 or --empty-strength delete"
_EMPTY_TIME = "the time has no value; give --empty-time now, or --time none to leave the column out"


@dataclass(frozen=True)
class Options:
    """The command's options that bear on reading. `columns` is by role, as `choose` takes it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    empty_strength: str | None = None
    empty_time: str | None = None
    keep_na: bool = False


class Checked(NamedTuple):
    good: pa.RecordBatch
    bad: list[dict[str, Any]]  # in order; each has its line, its cause, and then the row
    done: float


class RowFile(Protocol):
    """What `gemsbok ingest` needs of a file."""

    unit: str

    def meaning(self) -> str:
        """What, beside the content, tells one reading of the file from another."""

    def most_rows(self) -> int: ...

    def read(self) -> Iterator[Checked]: ...

    def reconsider(self) -> bool:
        """Called after `read`. If true, the columns have changed and it must be read again."""

    def finish(self, rows: pa.Table) -> pa.Table:
        """Apply to good rows what only the whole file could tell."""

    def explain(self) -> list[str]: ...


class LineFile:
    unit = "line"

    def __init__(self, content: Content) -> None:
        self._content = content

    def meaning(self) -> str:
        return "lines"

    def most_rows(self) -> int:
        return sum(block.lines for block in self._content.blocks())

    def read(self) -> Iterator[Checked]:
        for block in self._content.blocks():
            for batch in line_rows(split_lines(block.data.decode())).to_batches():
                yield Checked(batch, [], block.done)

    def reconsider(self) -> bool:
        return False

    def finish(self, rows: pa.Table) -> pa.Table:
        return rows

    def explain(self) -> list[str]:
        return ["text: a row for each line that is not blank"]


class EventFile:
    def __init__(self, table: Tabular, options: Options) -> None:
        self._table, self._options, self.unit = table, options, table.unit
        self._span: list[int] = []
        self._choose()

    def _choose(self) -> None:
        table, options = self._table, self._options
        self._names = table.names
        self._columns = choose(table, options.columns, options.decimal)
        roles = self._columns.roles
        optional = ("user", "basket") if "basket" in roles else ()
        self._ids: dict[str, Ids] = {
            role: Ids(table, roles[role], f"{role} id", options.keep_na, role in optional)
            for role in ("user", "item", "basket")
            if role in roles
        }
        others: dict[str, Callable[[Tabular, int], Reader]] = {
            "strength": partial(Numbers, what="strength", decimal=options.decimal),
            "time": partial(Times, form=options.time_format),
            "type": Labels,
            "delete": Flags,
        }
        self._readers: dict[str, Reader] = {
            role: self._ids.get(role) or others[role](table, at) for role, at in roles.items()
        }

    def meaning(self) -> str:
        # By name, since the order in which the keys of JSON objects are met may vary.
        names, roles = self._table.names, self._columns.roles
        return json.dumps({k: (names[at], names[:at].count(names[at])) for k, at in roles.items()})

    def most_rows(self) -> int:
        return self._table.most_rows()

    def read(self) -> Iterator[Checked]:
        roles = self._columns.roles
        exact = [at for role, at in roles.items() if role in (*self._ids, "type")]
        pieces = self._table.pieces(list(roles.values()), exact)
        yield from in_order(partial(self._check, piece) for piece in pieces)
        for ids in self._ids.values():
            ids.settle()

    def reconsider(self) -> bool:
        if self._table.names == self._names:
            return False
        if choose(self._table, self._options.columns, self._options.decimal) == self._columns:
            return False
        self._choose()
        return True

    def finish(self, rows: pa.Table) -> pa.Table:
        for role, ids in self._ids.items():
            at = rows.schema.get_field_index(role)
            rows = rows.set_column(at, rows.field(at), ids.finish(rows[role]))
        return rows

    def explain(self) -> list[str]:
        table, roles = self._table, self._columns.roles
        lines = [table.description]
        for role, reader in self._readers.items():
            notes = sorted(reader.notes)
            if role == "time" and self._span:
                notes.append(f"{_iso(min(self._span))[:10]} to {_iso(max(self._span))[:10]}")
            lines.append("; ".join([f"{role}: {table.label(reader.column)}", *notes]))
        if "basket" in roles:
            lines.append("a row without a user is part of an anonymous visit")
        for role, default in (("strength", "counts 1"), ("time", "gets the time of sending")):
            if role not in roles:
                lines.append(f"{role}: no column, so every event {default}")
        if rest := [table.label(at) for at in range(len(table.names)) if at not in roles.values()]:
            lines.append(f"left out: {', '.join(rest[:30])}{', …' * (len(rest) > 30)}")
        return lines + self._columns.remarks

    def _check(self, piece: Piece) -> Checked:
        rows = piece.parse()
        raw = dict(zip(self._readers, rows.columns, strict=True))
        cells = {role: reader.read(raw[role]) for role, reader in self._readers.items()}
        faults = self._repeated_headers(raw)
        for column in cells.values():
            faults = column.faults | faults
        gaps: dict[int, str] = {}
        events = self._events(raw, cells, gaps)
        faults = gaps | dict(rules.faults(events)) | faults
        bad = self._set_aside(rows, raw, cells, faults)
        if faults:
            keep = np.ones(len(events), bool)
            keep[list(faults)] = False
            events = events.filter(pa.array(keep))
        if events["time"].null_count < len(events):
            self._span += pc.min_max(events["time"].view(pa.int64())).as_py().values()
        return Checked(events, bad, piece.done)

    def _repeated_headers(self, raw: dict[str, pa.Array]) -> dict[int, str]:
        """Joined exports have them, and between columns of text nothing else would object."""
        if not (self._table.separator and self._table.has_header):
            return {}
        (first, name), (second, other), *_ = (
            (raw[role], self._table.names[ids.column]) for role, ids in self._ids.items()
        )
        suspects = where(pc.equal(first, name)).tolist()
        return {at: REPEATED for at in suspects if second[at].as_py() == other}

    def _events(
        self, raw: dict[str, pa.Array], cells: dict[str, Cells], gaps: dict[int, str]
    ) -> pa.RecordBatch:
        """Fill in the defaults, adding to `gaps` where an empty cell has no agreed meaning."""
        count = len(cells["item"].values)

        def values(role: str) -> pa.Array:
            kind = rules.SCHEMA.field(role).type
            return cells[role].values.cast(kind) if role in cells else pa.nulls(count, kind)

        def allow(role: str, empty: pa.Array, meaning: str | None, usual: str, cause: str) -> None:
            if role not in cells or not empty.true_count:
                return
            reader = self._readers[role]
            if self._is_own_key(role) and not meaning:
                empty = pc.and_(empty, raw[role].is_valid())
            if meaning or not empty.true_count:
                reader.notes.add(f"where empty: {meaning or usual}")
                return
            for at in where(empty).tolist():
                gaps.setdefault(at, cause)

        strength, time, delete = values("strength"), values("time"), values("delete")
        delete = delete.fill_null(False)
        empty = pc.and_not(strength.is_null(), delete)
        allow("strength", empty, self._options.empty_strength, "1", _EMPTY_STRENGTH)
        allow("time", time.is_null(), self._options.empty_time, "now", _EMPTY_TIME)
        if "strength" in cells and self._options.empty_strength == "delete":
            delete = pc.or_(delete, empty)
        strength = strength.fill_null(1) if strength.null_count else strength
        columns = [values("user"), values("item"), strength, time, values("type"), delete]
        if "basket" in cells:
            return pa.RecordBatch.from_arrays([*columns, values("basket")], schema=rules.SCHEMA)
        return pa.RecordBatch.from_arrays(columns, schema=rules.PLAIN)

    def _is_own_key(self, role: str) -> bool:
        """Under Gemsbok's own keys, a null in JSON means the default, as it does in a request."""
        name = self._table.names[self._columns.roles[role]]
        return isinstance(self._table, JsonLines) and name == role

    def _set_aside(
        self,
        rows: Rows,
        raw: dict[str, pa.Array],
        cells: dict[str, Cells],
        faults: dict[int, str],
    ) -> list[dict[str, Any]]:
        """Bad rows as JSON events: good cells as they were understood, bad ones as they were."""
        bad = [{**fault._asdict(), "user": None, "item": None} for fault in rows.broken]
        if faults:
            at = np.array(sorted(faults))
            fields = {
                "line": rows.lines[at].tolist(),
                "cause": [faults[row] for row in at.tolist()],
            }
            for role, column in cells.items():
                fields[role] = column.values.take(at).to_pylist()
                if role in ("strength", "time", "delete"):
                    given = raw[role].take(at).cast(pa.string()).to_pylist()
                    own, pairs = self._is_own_key(role), zip(fields[role], given, strict=True)
                    fields[role] = [_mendable(role, own, value, text) for value, text in pairs]
            bad += [
                dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)
            ]
        for row in bad:
            if row["cause"] == REPEATED:  # or ingesting the bad rows would make it an event
                row.update(dict.fromkeys(self._ids.keys() - {"item"}))
        return sorted(bad, key=lambda row: row["line"])


def _mendable(role: str, own: bool, value: Any, text: str | None) -> Any:
    if value is None or not np.isfinite(value):
        return text if own else text or ""
    if role == "time":
        return _iso(value) if 0 <= value < rules.END_OF_TIME else text
    return value


def _iso(millis: int) -> str:
    return datetime.fromtimestamp(millis / 1000, UTC).isoformat(timespec="milliseconds")
