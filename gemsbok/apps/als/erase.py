"""Takes a user out of the live model. Batch takes them out of all that is stored."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gemsbok.app import App, Extra, Tables
from gemsbok.errors import BadRow
from gemsbok.reading.rules import MOST_BYTES, SCHEMA, event_table
from gemsbok.routes import ERASURES, Write

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

_SCHEMA = pa.schema([SCHEMA.field("user"), SCHEMA.field("time")])


def _check(rows: pa.Table) -> None:
    for row, user in enumerate(rows["user"].to_pylist(), 1):
        if not user or len(user.encode()) > MOST_BYTES:
            raise BadRow(row, f"a user id has 1 to {MOST_BYTES:,} bytes")


def _tombstone(app: App[Any], parts: list[bytes], user: str) -> pa.Table:
    """Erase all that a user has done so far, from the answers and then from the store"""
    return pa.table({"user": [user], "time": [None]}, _SCHEMA)


EXTRA = Extra(_SCHEMA, "user", _check)
WRITE = Write("DELETE", "users/{user}", _tombstone, None, ERASURES)


def erase(model: "AlsModel", rows: pa.Table) -> Tables:
    """Delete each of their events, as of its own time: one may be dated in the future."""
    from gemsbok.apps.als.history import settle  # ingest imports this module, and compiles nothing

    users = np.unique(model.users.ids.find_all(rows["user"]))
    users = users[users >= 0]
    past = settle(model.users.journal.gather(users))
    if not (count := len(past.others)):
        return {}
    deletes = event_table(
        model.users.ids.take(np.repeat(users, np.diff(past.starts))).cast(pa.string()),
        model.items.ids.take(past.others).cast(pa.string()),
        pa.array(np.zeros(count, np.float32)),
        pa.array(past.times, SCHEMA.field("time").type),
        pa.nulls(count, pa.string()),
        pa.array(np.ones(count, bool)),
    )
    return model.learn(deletes)
