"""Tombstones. Each takes one user's earlier events out of whatever reads the archive."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gemsbok import archive
from gemsbok.routes import ERASURES as ERASURES
from gemsbok.store import Store
from gemsbok_schemas.records import ArchiveFile

USER = "user"


@dataclass(frozen=True)
class Tombstones:
    rows: pa.Table | None  # each user, and the position of their last erasure
    until: int | None = None  # everyone's events from this position are left out as well

    @classmethod
    def of(
        cls, store: Store, files: Sequence[ArchiveFile], until: int | None = None
    ) -> "Tombstones":
        return cls(archive.read_extra(store, archive.files_of(files, ERASURES), USER), until)

    def __bool__(self) -> bool:
        return self.rows is not None or self.until is not None

    def spare(self, events: pa.Table) -> pa.Table:
        """Those of some events, with their positions, that no later tombstone names."""
        if self.until is not None:
            events = events.filter(pc.less(events[archive.POSITION], self.until))
        if self.rows is None:
            return events
        erased_at = self.rows[archive.POSITION].take(pc.index_in(events[USER], self.rows[USER]))
        kept = pc.greater(events[archive.POSITION], erased_at).fill_null(True)
        return events if pc.all(kept).as_py() else events.filter(kept)

    def read(self, store: Store, file: ArchiveFile, columns: Sequence[str] | None) -> pa.Table:
        """As `archive.read_rows`, without what was erased."""
        if not self:
            return archive.read_rows(store, file.file, columns)
        needed = columns and list({*columns, USER, archive.POSITION})
        rows = self.spare(archive.read_placed(store, file, needed)).drop_columns(archive.POSITION)
        return (
            rows.select([name for name in columns if name in rows.schema.names])
            if columns
            else rows
        )
